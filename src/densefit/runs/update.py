"""`densefit.update`: from a trained model and new rows to a new model.

It takes the steps of `train`: read, prepare, fit and write. But its members start from the earlier
model's, and it is judged against that model, where a new one is judged against baselines.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Unpack

import msgspec
import numpy as np

from densefit.features.encoded import Encoded
from densefit.features.rows import Rows
from densefit.features.schema_choice import AnySchema
from densefit.features.tables.extension import new_category_features
from densefit.features.tables.schema import TableSchema
from densefit.features.tables.sparse import CategoryFeatures
from densefit.model.comparison import Comparison, changed_decisions, criterion_differences
from densefit.model.loading import load
from densefit.model.member import Member
from densefit.model.model import Model, find_model_file
from densefit.model.model_file import file_size
from densefit.model.predictor import Predictor
from densefit.model.provenance import Provenance
from densefit.model.settings.config import Config, make_config, size_in_bytes
from densefit.model.settings.keywords import UpdateSettings
from densefit.net import Loss
from densefit.runs.folder import Destination, write_update
from densefit.runs.progress import announce
from densefit.runs.user_data import UserData
from densefit.support.arrays import map_arrays
from densefit.support.errors import DensefitError, counted, listing
from densefit.support.files import PathLike
from densefit.support.notices import Notes, notify
from densefit.support.progress import progress_bar
from densefit.tasks.choice import AnyTask
from densefit.tasks.classes import Classes
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.numbers import Numbers, has_prediction_intervals, relax_bounds
from densefit.tasks.scored_rows import ScoredClasses
from densefit.tasks.thresholds import decision_facts, with_criterion_of, with_decision
from densefit.training.hooks import CustomComponents
from densefit.training.importances import lazy_importances
from densefit.training.out_of_fold import OutOfFold
from densefit.training.profile.fitting import with_profile
from densefit.training.profile.histograms import with_dependence_of
from densefit.training.recipes.updates import update_spec
from densefit.training.splits.dataset import Dataset
from densefit.training.updates.evidence import loss_terms, shows_broken_promise, shows_gain
from densefit.training.updates.fine_tuning import FineTuned, FineTuner, ready_for_tuning
from densefit.training.updates.new_rows import prepare_new_rows
from densefit.training.updates.selected_rows import change_in_shares, lacking_range

Change = Literal["refused", "kept", "recalibrated", "fine-tuned"]


class UpdatedModel(Model):
    """What `densefit.update` returns: a `Model`, and how it compares with the earlier one.

    Its `config` is that of the first training. Its validation scores and its importances are
    measured on the new rows, unless those left the model as it was.

    Attributes:
        comparison: Both models on the validation rows. `a` is the earlier one and `b` is this one.
        folder: The folder that it was written to, if any.
    """

    def __init__(self, predictor: Predictor, config: Config | None, comparison: Comparison) -> None:
        super().__init__(predictor, config)
        self.comparison = comparison
        self.folder: Path | None = None


def update(
    model: Model | PathLike,
    data: object,
    labels: object = None,
    *,
    out: PathLike | bool | None = None,
    overwrite: bool = False,
    loss: Loss | None = None,
    progress: bool = True,
    **settings: Unpack[UpdateSettings],
) -> UpdatedModel:
    """Train a model further on new rows, and return a new one. The given model never changes.

    The networks, the threshold and the prediction intervals change only if new validation rows
    clearly call for it, and `metrics["change"]` says whether they did. Rows that nearly lack an
    outcome change nothing, and raise a notice.

    ```python
    newer = densefit.update("runs/churn", "march.csv")
    print(newer.metrics["verdict"])
    ```

    Args:
        model: A model, or its file or run folder.
        data: The new rows, in any form that `train` takes. They must not include rows that the
            model was trained on.
        labels: The labels, if `data` does not hold them.
        out: A folder for the new model and its metrics, or True for a new one under `runs/`.
        overwrite: Whether to replace a run that `out` already holds.
        loss: The custom loss that the model was trained with, if it had one.
        progress: Whether to show a summary and a progress bar, in a terminal or a notebook.
        **settings: `decide`, `seed`, `threads`, `backend`, and the settings for reading files.

    Returns:
        The new model, whose `comparison` says whether it is better than the earlier one.
    """
    request = make_config(None, **settings)
    others = sorted(settings.keys() - UpdateSettings.__optional_keys__)
    if others:
        raise DensefitError(f"an update keeps the model's own settings, so give no {others[0]}")
    user_data = UserData(data, labels)
    inputs = user_data.paths
    if not isinstance(model, Model):
        inputs = [*inputs, find_model_file(model)]
        model = load(model, encoder=request.encoder)
    destination = Destination(out, overwrite, inputs)
    destination.refuse_if_taken()
    earlier = model.predictor
    if earlier.objective.has_custom_loss and not loss:
        raise DensefitError("this model was trained with a custom loss; pass it again, as loss=")

    raw = user_data.read(request, template=earlier.schema.template)
    dataset = prepare_new_rows(raw, earlier, request)
    announce(dataset.notes, progress)
    with destination.open(f"{dataset.name}-updated") as folder:
        # The earlier model reads the rows with its own schema, which lacks the new categories.
        encoded = earlier.schema.encode(raw.train.inputs, Notes())
        updated = _Update(model, dataset, encoded, request, loss, progress).result()
        added = _new_categories(earlier, updated.predictor.schema)
        if added and updated.metrics["rounds"]:
            names = [dataset.schema.column_names[features.column] for features in added]
            announce(Notes().tell(f"Learnt new categories in {listing(names)}"), progress)
        if folder:
            write_update(folder, updated)
            updated.folder = folder
    return updated


def _ready_members(earlier: Predictor, dataset: Dataset) -> list[Member]:
    added = _new_categories(earlier, dataset.schema)
    return [ready_for_tuning(member, added) for member in earlier.members]


def _new_categories(earlier: Predictor, schema: AnySchema) -> tuple[CategoryFeatures, ...]:
    if isinstance(earlier.schema, TableSchema) and isinstance(schema, TableSchema):
        return new_category_features(earlier.schema, schema)
    return ()


@dataclass(frozen=True)
class _Update:
    """Makes the new model, which differs from the earlier one only where the rows call for it."""

    model: Model
    dataset: Dataset
    encoded: Encoded  # The new rows, as the earlier model reads them.
    request: Config
    loss: Loss | None
    progress: bool

    def result(self) -> UpdatedModel:
        earlier = self.model.predictor
        shares = change_in_shares(earlier, self._validation_rows, self._outputs)
        if shares and shares.is_extreme:
            return self._refused(shares.description)

        tuned = self._fine_tune()
        if not self._gains(tuned):
            return self._with_earlier_networks()
        lack = lacking_range(earlier, self._validation_rows, self._outputs, tuned.predictions())
        if lack:
            return self._refused(lack)
        if shares:
            notify(
                f"{shares.description}. The new model takes that to be real, so keep the old one "
                "if the rows were chosen by their outcome"
            )
        return self._calibrated("fine-tuned", tuned)

    @property
    def _earlier_config(self) -> Config | None:
        """A model that was loaded from a file alone may have none."""
        return getattr(self.model, "config", None)

    @cached_property
    def _validation_rows(self) -> Rows:
        return self.dataset.folds.scored

    @cached_property
    def _outputs(self) -> np.ndarray:
        """The earlier model's, for the validation rows."""
        return self.model.predictor.outputs(self.encoded, self._validation_rows.index)

    def _evaluate(self, task: AnyTask) -> Evaluation:
        """Score the earlier networks, with this task's calibration and threshold."""
        rows = self._validation_rows
        novelty = self.model.predictor.novelty(self.encoded, rows.index)
        return rows.evaluate(task, self._outputs, novelty)

    def _fine_tune(self) -> FineTuned:
        earlier = self.model.predictor
        custom = CustomComponents(loss=self.loss)
        spec = update_spec(custom.applied_to(self.request), self.dataset, earlier)
        tuner = FineTuner(spec, self.dataset, custom, earlier.views)
        with progress_bar("Updating", self.progress) as show:
            return tuner.tune(_ready_members(earlier, self.dataset), show)

    def _gains(self, tuned: FineTuned) -> bool:
        """Whether fine-tuning clearly beats the earlier model, on rows that did not steer it."""
        task = self.model.predictor.task
        validation = tuned.cross_fitted
        rows = self._validation_rows.with_weights(validation.training_weights)
        before = rows.evaluate(task, self._outputs)
        if before.unscorable_reason:
            return False
        after = validation.evaluate(with_class_weights=True)
        return shows_gain(
            self.dataset,
            before,
            loss_terms(validation.with_outputs(self._outputs), before, self.loss),
            loss_terms(validation, after, self.loss),
        )

    def _refused(self, finding: str) -> UpdatedModel:
        notify(
            f"{finding}, so nothing was learnt from them. If they were chosen by their outcome, "
            "add the other rows of the same period. If the change is real, train a new model"
        )
        task = with_decision(self.model.predictor.task, None, self.request.decide)
        predictor = self.model.predictor.with_task(task)
        return self._model("refused", predictor, self._evaluate(task), 0)

    def _with_earlier_networks(self) -> UpdatedModel:
        earlier = self.model.predictor
        task = self._sound_task()
        if task is None:
            return self._calibrated("recalibrated", self._untuned())
        predictor = earlier.with_task(task)
        if not earlier.reference or self.model.predictor.drift([self.encoded]).drifted:
            # The model has done well enough on such rows, so they are no longer unusual.
            predictor = self._predictor(task, self._untuned())
        return self._model("kept", predictor, self._evaluate(task), 0)

    def _sound_task(self) -> AnyTask | None:
        """The earlier task with any new criterion, or None if it needs the new rows' help."""
        try:
            task = with_decision(self.model.predictor.task, None, self.request.decide)
        except DensefitError:
            return None
        if isinstance(task, Numbers) and not has_prediction_intervals(task):
            return None
        if shows_broken_promise(self.dataset, self._evaluate(task)):
            return None
        return task

    def _untuned(self) -> FineTuned:
        """The earlier networks and their corrections, in the form of a fine-tuning."""
        earlier = self.model.predictor
        validation = OutOfFold(
            self.dataset.folds,
            self._outputs,
            relax_bounds(earlier.task, self._validation_rows.labels),
            earlier.objective.class_weight,
            calibrates=False,
        )
        return FineTuned(_ready_members(earlier, self.dataset), validation, validation, 0)

    def _calibrated(self, change: Change, tuned: FineTuned) -> UpdatedModel:
        """A model of these networks, with a threshold or intervals from the new rows."""
        earlier = self.model.predictor.task
        decide = self.request.decide
        task = _decided(tuned.validation_result.calibrated(), earlier, decide)
        after = tuned.cross_fitted.evaluate(task)
        if isinstance(task, Classes) and not decide:
            task, after = _with_earlier_threshold(task, after, earlier)
        return self._model(change, self._predictor(task, tuned), after, tuned.rounds)

    def _predictor(self, task: AnyTask, tuned: FineTuned) -> Predictor:
        earlier = self.model.predictor
        if self._earlier_config and self._earlier_config.max_size:
            task = task.compact()
        predictor = with_profile(
            Predictor(self.dataset.schema, task, tuple(tuned.members), earlier.views),
            self.dataset.labelled,
            (tuned.validation_result.outputs, self._validation_rows.weights),
            earlier.training_range,
            self.dataset.dependence,
        )
        reference = predictor.reference
        if reference and earlier.reference:
            reference = with_dependence_of(earlier.reference, reference)
        return msgspec.structs.replace(predictor, reference=reference, objective=earlier.objective)

    def _model(
        self, change: Change, predictor: Predictor, after: Evaluation, rounds: int
    ) -> UpdatedModel:
        before = self._evaluate(self.model.predictor.task)
        config = _config_after(self._earlier_config, predictor, self.request.decide)
        updated = UpdatedModel(_with_own_weights(predictor), config, Comparison.of(before, after))
        facts = (self.model.provenance.model_id, self.request.decide)
        updated.provenance = Provenance.of(predictor, self.dataset.checksum, *facts)
        if change in ("kept", "refused"):
            updated.metrics = _metrics(updated, change, rounds)
            updated.importances = self.model.importances
            if self.model.metrics.get("validation") and not self.request.decide:
                updated.metrics["validation"] = self.model.metrics["validation"]
            return updated

        # The scores are cross-fitted, but the decisions must be the saved model's own.
        rows = self._validation_rows
        changes = changed_decisions(before, updated.predictor.evaluate(rows))
        updated.comparison = replace(updated.comparison, changes=changes)
        updated.metrics = _metrics(updated, change, rounds)
        updated.importances = lazy_importances(predictor, rows)
        return updated


def _with_own_weights(predictor: Predictor) -> Predictor:
    """A user may edit either model's weights in place, so the two must share none."""
    members = []
    for member in predictor.members:
        network = map_arrays(np.copy, member.network)
        members.append(msgspec.structs.replace(member, network=network))
    return msgspec.structs.replace(predictor, members=tuple(members))


def _decided(task: AnyTask, earlier: AnyTask, decide: str | None) -> AnyTask:
    """Choose the threshold anew, by the earlier model's criterion unless another is given."""
    criterion = decide or decision_facts(earlier).get("decide")
    assert isinstance(criterion, str | None)
    try:
        return with_decision(task, None, criterion)
    except DensefitError as error:
        if decide:
            raise
        notify(f"On the new rows, {error}. The model has the threshold that comes nearest")
        return with_criterion_of(task, earlier)


def _with_earlier_threshold(
    task: Classes, after: Evaluation, earlier: AnyTask
) -> tuple[Classes, Evaluation]:
    """Go back to the earlier threshold for a cost or F1, unless the new one is clearly better.

    The best threshold on a few rows is mostly luck, and for calibrated probabilities it hardly
    moves. One for a precision or a recall does move with them, and so is left as it was chosen.
    """
    if not (isinstance(earlier, Classes) and earlier.decision):
        return task, after
    assert isinstance(after.scored, ScoredClasses)
    with_earlier = Evaluation(after.scored.with_decision(earlier.decision))
    if task.decision:
        differences = criterion_differences(with_earlier, after)
        difference = differences.get("cost") or differences.get("f1") or differences.get("f1_macro")
        if not difference or difference.winner == "b":
            return task, after
    return msgspec.structs.replace(task, decision=earlier.decision), with_earlier


def _config_after(
    earlier: Config | None, predictor: Predictor, decide: str | None
) -> Config | None:
    """The earlier model's settings, as far as they still hold."""
    if earlier is None:
        return None
    config = msgspec.structs.replace(earlier, decide=decide or earlier.decide)
    size = file_size(predictor) if config.max_size else 0
    if size <= size_in_bytes(config.max_size):
        return config
    notify(
        f"The updated model takes over {size / 1000:,.1f} kB, and so exceeds the max_size of "
        f"{config.max_size} that it was trained with; train again to keep within that"
    )
    return msgspec.structs.replace(config, max_size=None)


def _metrics(updated: UpdatedModel, change: Change, rounds: int) -> dict[str, object]:
    comparison = updated.comparison
    summary = comparison.summary()
    return {
        "task": updated.task,
        "change": change,
        "before": summary["a"],
        "after": summary["b"],
        "validation": summary["b"],
        "differences": summary["metrics"],
        "changed_decisions": summary["changed_decisions"],
        "winner": {"a": "before", "b": "after", None: None}[comparison.winner],
        "verdict": _verdict(updated, change),
        **decision_facts(updated.predictor.task),
        "thresholds": dict(zip(("before", "after"), comparison.thresholds)),
        "rounds": rounds,
        "provenance": updated.provenance.to_dict(),
    }


def _verdict(updated: UpdatedModel, change: Change) -> str:
    if change == "fine-tuned":
        return updated.comparison.verdict("the old model", "the new model")
    if change == "refused":
        return "Not updated: the new rows nearly lack some of the outcomes"
    rows = counted(len(updated.comparison.a), "new row")
    verdict = f"The networks stay as they were: on {rows}, training them showed no clear gain"
    if change == "kept":
        return verdict
    refitted = "prediction intervals were" if updated.task == "regression" else "threshold was"
    return f"{verdict}. The {refitted} fitted to those rows"
