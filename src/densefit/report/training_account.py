"""The report's account of training: what happened, and how the curve and the losses relate."""

from densefit.model.history import HistoryEntry
from densefit.model.settings.specs import Descent, driver_of
from densefit.report.summary import PART_WORDS
from densefit.support.errors import counted
from densefit.tasks.evaluation import Breakdown, format_loss
from densefit.training.fit import TrainedModel


def describe_training(model: TrainedModel) -> list[str]:
    """What was run, as the history recorded it. The settings hold only what was planned."""
    networks, config = model.networks, model.config
    parameters = counted(sum(each.architecture.parameter_count for each in networks), "parameter")
    sentences = [
        f"Training took {model.seconds:.1f} seconds.",
        f"The saved model averages {len(networks)} networks, with {parameters} in all."
        if len(networks) > 1
        else f"The saved model is one network, with {parameters}.",
    ]
    if not (kept := model.kept_check):
        return sentences
    last, subject = model.history[-1], "The first network" if len(networks) > 1 else "It"
    if isinstance(driver_of(config), Descent):
        sentences.append(
            f"{subject} ran for {counted(last.step, 'step')}, or {last.epoch:,.1f} epochs."
        )
        sentences += _describe_stop(model)
        if kept is not last:
            sentences.append(
                f"The weights of epoch {kept.epoch:,.1f} were kept, since they had the lowest "
                "validation loss."
            )
    if config.refit and model.held_out:
        sentences.append(
            "The network that is saved was then trained afresh on all rows, including the "
            "validation rows."
        )
    return sentences


def _describe_stop(model: TrainedModel) -> list[str]:
    config, history = model.config, model.history
    best = min(history, key=lambda entry: entry.validation_loss or 0)
    waited, last = len(history) - 1 - history.index(best), history[-1]
    if config.steps and last.step < config.steps:
        planned = counted(config.steps, "step")
    elif config.epochs and last.epoch < config.epochs - 0.5:
        planned = counted(config.epochs, "epoch")
    else:
        return []
    is_early_stopping = model.held_out and 0 < (config.patience or 0) <= waited
    reason = (
        "Early stopping ended it, because the validation loss had not improved in "
        f"{counted(waited, 'measurement')}."
    )
    return [f"Up to {planned} were planned.", *[reason] * bool(is_early_stopping)]


def loss_table(model: TrainedModel) -> Breakdown:
    """The losses on the curve beside the final ones, with the reasons why they differ."""
    rows = [
        (
            f"Final, on {PART_WORDS[part]} rows",
            f"{len(each):,}",
            each.headline.format(each.headline.value),
            format_loss(each.loss),
        )
        for part, each in model.evaluations.items()
    ]
    text = [
        "The curve follows one network, on that network's own split of the rows.",
        "The table gives the curve's losses at the dotted line.",
        "Training batches can have a much higher loss, since it includes any dropout, "
        "augmentation, label smoothing or loss for prediction intervals.",
        "The final losses have none of these, and come after calibration and any averaging.",
        "The final training rows may be a sample.",
    ]
    header = "Measured", "Rows", next(iter(model.evaluations.values())).headline.title, "Loss"
    return Breakdown("Losses", " ".join(text), header, _curve_rows(model.kept_check) + rows)


def _curve_rows(kept: HistoryEntry | None) -> list[tuple[str, str, str, str]]:
    losses = (
        {"training batches": kept.training_loss, "validation": kept.validation_loss} if kept else {}
    )
    return [
        (f"Curve, {name}", "", "", format_loss(loss))
        for name, loss in losses.items()
        if loss is not None
    ]
