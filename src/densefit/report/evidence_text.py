"""The sentences in which a verdict gives its evidence: the score, and how the baselines did."""

from densefit.report.evidence import Baseline, Comparison
from densefit.training.fit import TrainedModel


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def describe_score(model: TrainedModel, part: str, with_guessing: bool) -> str:
    shown = model.evaluations[part]
    score = shown.headline
    return joined(
        f"This model's {score.title} on the {part} rows is {score.format(score.value)}.",
        "That score does not measure your own loss." * (model.config.loss == "custom"),
        f"Always answering with {shown.guess} gets {score.format(score.guessing)}." * with_guessing,
    )


def describe_test_rows(model: TrainedModel) -> list[str]:
    """A sentence if the test rows cannot be scored, or score below the validation rows."""
    test, validation = model.evaluations.get("test"), model.evaluations.get("validation")
    if test and test.unscorable_reason:
        return [f"The test rows cannot judge the model, since they have {test.unscorable_reason}."]
    if test and validation and test.headline.high < validation.headline.low:
        return [
            "The validation rows scored clearly higher, so the test rows may be unlike the "
            "training data."
        ]
    return []


def describe_baselines(comparison: Comparison, shown_loss: float) -> list[str]:
    """`shown_loss` is the network's loss as the reader has already seen it."""
    sentences = [_describe_baseline(baseline) for baseline in comparison.baselines]
    if any(
        f"{each.paired_losses.loss:.3g}" != f"{shown_loss:.3g}" for each in comparison.baselines
    ):
        sentences.append(
            "The network's loss is not quite the one above, because it is measured here in the "
            "same way as each baseline's."
        )
    for reason in dict.fromkeys(comparison.absent.values()):
        names = [name for name, why in comparison.absent.items() if why == reason]
        verb = "were" if len(names) > 1 else "was"
        sentences.append(
            f"{' and '.join(names).capitalize()} {verb} not compared, because {reason}."
        )
    return sentences


def _describe_baseline(baseline: Baseline) -> str:
    network, other = _format_losses(baseline.paired_losses.loss, baseline.paired_losses.reference)
    name = "a constant" if baseline.is_constant else baseline.name
    finding = {
        "network": f"The network is better than {name}",
        "baseline": f"The network is worse than {name}",
        None: f"The network does not clearly differ from {name}",
    }[baseline.better]
    preface = (
        f"{baseline.name.capitalize()} does no better than a constant. " * baseline.is_constant
    )
    is_slight = baseline.better == "baseline" and not (baseline.wins or baseline.is_constant)
    remark = " That may be too little to matter." * is_slight
    return f"{preface}{finding}, with a loss of {network} against {other}.{remark}"


def _format_losses(first: float, second: float) -> tuple[str, str]:
    """Write both to three significant digits, or to four if they would look the same."""
    digits = 3 if f"{first:.3g}" != f"{second:.3g}" else 4
    return f"{first:#.{digits}g}", f"{second:#.{digits}g}"
