"""The advice that a verdict gives, with the settings to try next."""

import shlex
from collections.abc import Sequence

from densefit.features.schema import Schema
from densefit.model.settings.config import Config, spell
from densefit.report.evidence import Baseline
from densefit.tasks.evaluation import Advice
from densefit.training.fit import TrainedModel
from densefit.training.splits.dataset import Dataset

_NARROW = 32
_USUAL_HIDDEN = (128, 128)
_FEW_PHOTOS = 10_000
_STILL_FALLING = 0.02  # The fall of the validation loss in the second half of training.

Settings = dict[str, object]


def for_harmful_settings(config: Config, schema: Schema) -> Advice | None:
    """Advice on any settings that no recipe chooses, and that can stop a network from learning."""
    found = []
    if config.features in ("raw", "centred"):
        is_compact = schema.image_shape and config.recipe == "auto" and config.optimiser != "lbfgs"
        text = f"--features {config.features} leaves the inputs unscaled."
        found.append(Advice(text, {"features": "compact" if is_compact else "standard"}))
    usual_rate = 0.01 if config.optimiser == "sgd" else 0.001
    if config.optimiser != "lbfgs" and (config.learning_rate or 0) > 100 * usual_rate:
        text = f"--learning-rate {spell(config.learning_rate)} takes very large steps."
        found.append(Advice(text, {"learning_rate": usual_rate}))
    return combined(found) if found else None


def for_losing(model: TrainedModel, winner: Baseline) -> Advice:
    """Advice for a network that a baseline has beaten."""
    training_loss = model.evaluations["train"].loss
    if training_loss > winner.evaluation.loss and (settings := _against_underfitting(model)):
        text = (
            f"The network underfits: it does worse on its own training rows than {winner.name} "
            "does on held-out ones."
        )
        return Advice(text, settings)
    if training_loss < winner.network_evaluation.loss / 2 and not model.held_out:
        text = (
            "The network overfits: its test loss is more than twice its training loss, and no "
            "validation rows could stop it early."
        )
        return Advice(text, {"validation": 0.2, "keep_best": True})
    return Advice(f"If that lead matters to you, use {winner.name} from scikit-learn.")


def for_few_photos(dataset: Dataset) -> Advice:
    if not dataset.schema.has_shrunk_photos or len(dataset.train) >= _FEW_PHOTOS:
        return Advice("")
    text = "With this few photos, a pretrained encoder usually beats a network on pixels."
    return Advice(text, {"encoder": "facebook/dinov2-small"})


def combined(pieces: Sequence[Advice]) -> Advice:
    settings: Settings = {}
    for advice in pieces:
        settings |= advice.settings
    return Advice(" ".join(advice.text for advice in pieces if advice.text), settings)


def format_advice(advice: Advice) -> str:
    """The advice's text, followed by its settings as command-line options."""
    if not advice.settings:
        return advice.text
    words = []
    for name, value in advice.settings.items():
        words.append("--" + name.replace("_", "-"))
        if value is not True:
            words.append(shlex.quote(spell(value)))
    return f"{advice.text} Try {' '.join(words)}.".strip()


def _against_underfitting(model: TrainedModel) -> Settings:
    """Relax any setting that limits the network, and train longer if the loss was still falling."""
    config = model.config
    settings: Settings = {}
    if config.activation != "custom" and min(config.hidden or (0,)) < _NARROW:
        settings["hidden"] = _USUAL_HIDDEN
    dropouts = config.dropout if isinstance(config.dropout, tuple) else (config.dropout or 0,)
    if max(dropouts, default=0) > 0.45:
        settings["dropout"] = 0.1
    if (config.l2 or 0) > 0.005:
        settings["l2"] = 0.0001
    if (config.weight_decay or 0) > 1:
        settings["weight_decay"] = 0.1
    least_rate = 0.005 if config.optimiser == "sgd" else 0.0005
    if config.optimiser != "lbfgs" and (config.learning_rate or 1) < least_rate:
        settings["learning_rate"] = 10 * least_rate
    # The recipe's own choices differ among the networks, and are best left to it.
    settings = {name: settings[name] for name in settings if name not in (config.diversify or ())}
    if _was_still_falling(model):
        settings |= _longer(model)
    return settings


def _was_still_falling(model: TrainedModel) -> bool:
    losses = [entry.validation_loss for entry in model.history if entry.validation_loss]
    first_half = losses[: (len(losses) + 1) // 2]
    return len(losses) < 2 or losses[-1] < (1 - _STILL_FALLING) * min(first_half)


def _longer(model: TrainedModel) -> Settings:
    config = model.config
    if config.epochs:
        return {"epochs": max(4 * config.epochs, 20)}
    # If the recipe chose the steps, a budget lengthens every network of the ensemble.
    if config.steps and "steps" not in (config.diversify or ()):
        return {"steps": 4 * config.steps}
    return {"time": max(2, round(4 * (config.time or model.seconds)))}
