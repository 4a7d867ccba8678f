"""Describing a run: what its settings planned, what then happened, and the losses it reached."""

from densefit.features.augmentation import Augmentation
from densefit.model.history import HistoryEntry
from densefit.model.settings.config import Config
from densefit.model.settings.specs import Spec
from densefit.report.parts import PART_WORDS, Breakdown
from densefit.support.errors import counted
from densefit.support.formatting import format_loss
from densefit.training.trained_model import TrainedModel

_FEATURES = {
    "compact": "images reduced to a side of {}",
    "sparse": "columns scaled and encoded",
    "robust": "robustly scaled inputs",
    "standard": "standardised inputs",
    "centred": "centred inputs",
    "raw": "unscaled inputs",
}


def describe_config(config: Config) -> list[str]:
    """Summarise a resolved config, in which the recipe has filled every open setting."""
    spec = Spec.of(config)
    title = "First design" if config.members else "Network"
    plan = _describe_optimiser(spec)
    if spec.patience:
        plan = f"up to {plan}"
    lines = [f"{title}: {_describe_network(config)}", f"Training plan: {plan}"]
    if config.folds and config.folds > 1:
        lines.append(f"Averaging: each of {config.folds} folds trains its own networks")
    if config.members:
        designs = ", ".join(dict.fromkeys(config.members))
        lines.append(f"Ensemble: these designs may also train, and stay if they help: {designs}")
    if config.refit:
        lines.append("Refit: after validation, the network trains again on all rows")
    transforms = _describe_augmentation(spec.augmentation)
    if transforms:
        lines.append(f"Augmentation: {transforms}")
    if spec.views > 1:
        lines.append(f"Test-time augmentation: predictions average {spec.views} views of an image")
    return lines


def _describe_network(config: Config) -> str:
    if config.hidden:
        parts = [f"hidden layers of {', '.join(map(str, config.hidden))}"]
    elif config.activation == "custom":
        parts = ["your own blocks"]
    else:
        parts = ["no hidden layer"]
    if config.spatial_prior and config.tiles:
        parts.append(f"spatial prior on {len(config.tiles)} of them")
    if config.gates:
        parts.append("learnt column selection")
    features = config.features if config.features else "standard"
    parts.append(_FEATURES[features].format(config.side))
    return "; ".join(parts)


def _describe_optimiser(spec: Spec) -> str:
    if spec.is_solved:
        return f"{spec.optimiser} regression, with the penalty that suits the validation rows"
    if spec.optimiser == "lbfgs":
        length = f"{spec.epochs:,} epochs" if spec.epochs else f"{spec.time:g} s"
        return f"{length} of lbfgs"
    if sum(spec.stages):
        length = f"{sum(spec.stages):,g} steps"
    elif spec.time:
        length = f"{spec.time:,g} s"
    elif spec.epochs:
        length = f"{spec.epochs:,g} epochs"
    else:
        length = f"{spec.steps:,g} steps"
    return (
        f"{length} of {spec.optimiser}, rate {spec.learning_rate:g}, batches of {spec.batch_size}"
    )


def _describe_augmentation(augmentation: Augmentation) -> str:
    amounts = {
        f"shifts of {augmentation.shift} px": augmentation.shift,
        f"rotation to {augmentation.rotation:g}°": augmentation.rotation,
        f"stretching to {augmentation.scale:.0%}": augmentation.scale,
        f"bending by {augmentation.elastic:g} px": augmentation.elastic,
        "mirroring": augmentation.mirror,
    }
    return ", ".join(name for name, amount in amounts.items() if amount)


def describe_training(model: TrainedModel) -> list[str]:
    """What was run, as the history recorded it. The settings hold only what was planned."""
    network_count = len(model.predictor.members)
    parameters = counted(model.predictor.parameter_count, "parameter")
    if network_count > 1:
        size = f"The saved model averages {network_count} networks, with {parameters} in all."
        subject = "The first network"
    else:
        size = f"The saved model is one network, with {parameters}."
        subject = "It"
    sentences = [f"Training took {model.seconds:.1f} seconds.", size]
    kept = model.kept_check
    if kept is None:
        return sentences

    if Spec.of(model.config).takes_steps:
        last = model.history[-1]
        sentences.append(
            f"{subject} ran for {counted(last.step, 'step')}, or {last.epoch:,.1f} epochs."
        )
        sentences += _describe_stop(model)
        if kept is not last:
            sentences.append(
                f"The weights of epoch {kept.epoch:,.1f} were kept, since they had the lowest "
                "validation loss."
            )
    if model.config.refit and model.validation_result:
        sentences.append(
            "The network that is saved was then trained afresh on all rows, including the "
            "validation rows."
        )
    return sentences


def _describe_stop(model: TrainedModel) -> list[str]:
    """If training ended before its planned length, what that was and why."""
    config = model.config
    last = model.history[-1]
    if config.steps and last.step < config.steps:
        planned = counted(config.steps, "step")
    elif config.epochs and last.epoch < config.epochs - 0.5:
        planned = counted(config.epochs, "epoch")
    else:
        return []
    sentences = [f"Up to {planned} were planned."]

    losses = [entry.validation_loss for entry in model.history if entry.validation_loss is not None]
    if model.validation_result and config.patience and losses:
        waited = len(losses) - 1 - losses.index(min(losses))
        if waited >= config.patience:
            sentences.append(
                "Early stopping ended it, because the validation loss had not improved in "
                f"{counted(waited, 'measurement')}."
            )
    return sentences


def loss_table(model: TrainedModel) -> Breakdown:
    """The losses on the curve beside the final ones, with the reasons why they differ."""
    rows = _curve_rows(model.kept_check)
    for part, evaluation in model.evaluations.items():
        title = f"Final, on {PART_WORDS[part]} rows"
        score = evaluation.headline.format(evaluation.headline.value)
        rows.append((title, f"{len(evaluation):,}", score, format_loss(evaluation.loss)))
    text = [
        "The curve follows one network, on that network's own split of the rows.",
        "The table gives the curve's losses at the dotted line.",
        "Training batches can have a much higher loss, since it includes any dropout, "
        "augmentation, label smoothing or loss for prediction intervals.",
        "The final losses have none of these, and come after calibration and any averaging.",
        "The final training rows may be a sample.",
    ]
    header = ("Measured", "Rows", model.evaluations["train"].headline.title, "Loss")
    return Breakdown("Losses", " ".join(text), header, rows)


def _curve_rows(kept: HistoryEntry | None) -> list[tuple[str, str, str, str]]:
    if kept is None:
        return []
    losses = {"training batches": kept.training_loss, "validation": kept.validation_loss}
    return [
        (f"Curve, {name}", "", "", format_loss(loss))
        for name, loss in losses.items()
        if loss is not None
    ]
