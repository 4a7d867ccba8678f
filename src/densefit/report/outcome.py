"""Everything that is reported about a finished run, each part computed when first needed."""

from dataclasses import dataclass
from functools import cached_property

import msgspec

from densefit.features.rows import Rows
from densefit.model.training_summary import SCORED_PARTS
from densefit.report.evidence import SHORT_NAMES, BaselineComparison
from densefit.report.verdict import Verdict, reach_verdict
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.numbers import Numbers
from densefit.tasks.thresholds import decision_facts
from densefit.training.splits.dataset import Dataset
from densefit.training.trained_model import BaselineResult, Conclusion, TrainedModel


@dataclass(frozen=True)
class Outcome:
    """A trained model with its data, from which the verdict, metrics.json and the report come."""

    model: TrainedModel
    dataset: Dataset
    parts: dict[str, Rows]  # The rows behind each of the model's evaluations.
    has_report: bool = False

    @property
    def reported_part(self) -> str:
        """The most independent part that was scored: "test", else "validation", else "train"."""
        return list(self.parts)[-1]

    @property
    def evaluation(self) -> Evaluation:
        return self.model.evaluations[self.reported_part]

    @property
    def judged_part(self) -> str | None:
        """The verdict's rows: "test" if they can be scored, else "validation" if those can."""
        for part in ("test", "validation"):
            if part in self.parts and not self.model.evaluations[part].unscorable_reason:
                return part
        return None

    @cached_property
    def comparison(self) -> BaselineComparison:
        """Fit the baselines and compare them with the network, or give the reason not to."""
        part = self.judged_part
        if part is None:
            return BaselineComparison.none("no held-out rows could judge them")
        reason = self._reason_not_to_compare()
        if reason:
            return BaselineComparison.none(reason)
        # The baselines import scikit-learn, which takes a while.
        from densefit.report.baselines import compare_with_baselines

        return compare_with_baselines(self.model, self.dataset, part)

    @cached_property
    def verdict(self) -> Verdict:
        return reach_verdict(self.model, self.dataset, self.judged_part, self.comparison)

    def conclusion(self) -> Conclusion:
        """The verdict in brief, and the baselines that were scored on the reported part."""
        results = []
        if self.judged_part == self.reported_part:
            for baseline in self.comparison.baselines:
                if baseline.is_constant:  # It is judged as guessing, which has its own column.
                    continue
                name = SHORT_NAMES[baseline.name]
                result = BaselineResult(name, baseline.evaluation, baseline.network_evaluation)
                results.append(result)
        verdict = self.verdict
        return Conclusion(verdict.brief, verdict.has_fault, verdict.is_alarm, tuple(results))

    def metrics(self) -> dict[str, object]:
        """The content of metrics.json."""
        model = self.model
        baselines, absent = self.comparison
        return {
            "task": model.task,
            **dict.fromkeys(SCORED_PARTS),
            **{part: evaluation.summary() for part, evaluation in model.evaluations.items()},
            "verdict": f"{self.verdict.title}. {self.verdict.text}",
            # Lists in place of tuples, so that these metrics equal those read back from the file.
            "advice": msgspec.json.decode(msgspec.json.encode(self.verdict.advice.settings)),
            "baselines": {
                baseline.name.removeprefix("a "): baseline.figures() for baseline in baselines
            },
            "not_compared": {name.removeprefix("a "): reason for name, reason in absent.items()},
            **decision_facts(model.predictor.task),
            "seconds": model.seconds,
            "epochs": model.history[-1].epoch if model.history else 0,
            "split": self._split_summary(),
            "folds": len(self.dataset.folds),
            "parameters": model.predictor.parameter_count,
            "provenance": model.provenance.to_dict(),
        }

    def _split_summary(self) -> dict[str, object] | None:
        """The two counts let `densefit.load` put out_of_fold.csv back in the data's order."""
        summary = self.model.split_summary
        input_rows = self.dataset.input_rows
        if not (summary and input_rows):
            return summary
        return summary | {"input_rows": input_rows.total, "skipped_rows": input_rows.skipped}

    def _reason_not_to_compare(self) -> str | None:
        config = self.model.config
        task = self.dataset.task
        if not self.dataset.schema.column_names:
            return "they are no fair match for a network on images"
        if config.loss == "custom":
            return "they cannot be trained on your own loss"
        if isinstance(task, Numbers) and (
            task.has_custom_loss or task.exposure or task.loss_name == "tweedie"
        ):
            return "they cannot be given the same loss and exposure"
        if config.increasing or config.decreasing:
            return "they are not held to the same monotone constraints"
        if self.dataset.stored:
            return "they cannot train from disk"
        if not self.has_report:
            return "they are fitted only for a report"
        return None
