"""The sentences that every verdict shares: the score, and how the baselines did."""

from densefit.report.evidence import Baseline, Comparison
from densefit.training.fit import TrainedModel


def about_score(model: TrainedModel, part: str, with_guessing: bool) -> list[str]:
    shown = model.evaluations[part]
    score, said = shown.headline, [f"{part.capitalize()} rows get {shown.headline.brief}."]
    if model.config.loss == "custom":
        said.append("That score does not measure your own loss.")
    if with_guessing:
        said.append(f"Always answering with {shown.guess} gets {score.spell(score.guessing)}.")
    return said


def about_test_rows(model: TrainedModel) -> list[str]:
    """If the test rows cannot judge the model, or disagree with the validation rows."""
    test, validation = model.evaluations.get("test"), model.evaluations.get("validation")
    if test and test.blind_spot:
        return [f"The test rows cannot judge the model, since they have {test.blind_spot}."]
    if test and validation and test.headline.high < validation.headline.low:
        return ["Validation rows scored clearly higher, so the test rows may be a different kind."]
    return []


def about_baselines(comparison: Comparison) -> list[str]:
    said = [_against(baseline) for baseline in comparison.baselines]
    for reason in dict.fromkeys(comparison.absent.values()):
        names = [name for name, why in comparison.absent.items() if why == reason]
        verb = "were" if len(names) > 1 else "was"
        said.append(f"{' and '.join(names).capitalize()} {verb} not compared, because {reason}.")
    return said


def _against(baseline: Baseline) -> str:
    own, other = _told_apart(baseline.gain.own, baseline.gain.other)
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
    return f"{preface}{finding}, with a loss of {own} against {other}.{remark}"


def _told_apart(first: float, second: float) -> tuple[str, str]:
    """Both to three significant digits, or to four if they would read the same."""
    digits = 3 if f"{first:.3g}" != f"{second:.3g}" else 4
    return f"{first:#.{digits}g}", f"{second:#.{digits}g}"
