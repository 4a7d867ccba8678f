"""The advice that a verdict gives, with the settings to try next."""

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from densefit.features.schema import Schema
from densefit.model.settings.config import Config, spell
from densefit.report.evidence import Baseline
from densefit.report.parts import paragraph
from densefit.tasks.scored_rows import ScoredClasses
from densefit.tasks.weighting import effective_rows
from densefit.training.splits.dataset import Dataset
from densefit.training.trained_model import TrainedModel

_NARROW = 32
_USUAL_HIDDEN = (128, 128)
_FEW_PHOTOS = 10_000
_STILL_FALLING = 0.02  # The fall of the validation loss in the second half of training.
_RARE = 0.4  # A class is rare if it has less than this part of an equal share.
_FEWEST_RARE_ROWS = 10

Settings = dict[str, object]


class Advice(NamedTuple):
    """Sentences for the verdict, and the settings that they suggest."""

    text: str = ""
    settings: Mapping[str, object] = {}

    def describe(self) -> str:
        """The text, followed by the settings as command-line options."""
        if not self.settings:
            return self.text
        words = []
        for name, value in self.settings.items():
            words.append("--" + name.replace("_", "-"))
            if value is not True:
                words.append(shlex.quote(spell(value)))
        return paragraph(self.text, f"Try {' '.join(words)}.")


def combined(pieces: Sequence[Advice]) -> Advice:
    settings: Settings = {}
    for advice in pieces:
        settings |= advice.settings
    return Advice(paragraph(*(advice.text for advice in pieces)), settings)


def for_harmful_settings(config: Config, schema: Schema) -> list[Advice]:
    """Advice on any settings that no recipe chooses, and that can stop a network from learning."""
    found = []
    if config.features in ("raw", "centred"):
        is_compact = schema.image_shape and config.recipe == "auto" and config.optimiser != "lbfgs"
        text = f"--features {config.features} leaves the inputs unscaled."
        found.append(Advice(text, {"features": "compact" if is_compact else "standard"}))
    rate = config.learning_rate
    usual_rate = 0.01 if config.optimiser == "sgd" else 0.001
    if config.optimiser != "lbfgs" and rate and rate > 100 * usual_rate:
        text = f"--learning-rate {spell(rate)} takes very large steps."
        found.append(Advice(text, {"learning_rate": usual_rate}))
    return found


def for_losing(model: TrainedModel, winner: Baseline) -> Advice:
    """Advice for a network that a baseline has beaten."""
    training_loss = model.evaluations["train"].loss
    settings = _against_underfitting(model)
    if training_loss > winner.evaluation.loss and settings:
        text = (
            f"The network underfits: it does worse on its own training rows than {winner.name} "
            "does on held-out ones."
        )
        return Advice(text, settings)
    if training_loss < winner.network_evaluation.loss / 2 and not model.validation_result:
        text = (
            "The network overfits: its test loss is more than twice its training loss, and no "
            "validation rows could stop it early."
        )
        return Advice(text, {"validation": 0.2, "keep_best": True})
    return Advice(f"If the baseline's lead matters to you, use {winner.name} from scikit-learn.")


def for_few_photos(dataset: Dataset) -> Advice:
    if not dataset.schema.has_shrunk_photos or len(dataset.first_train) >= _FEW_PHOTOS:
        return Advice()
    text = "With this few photos, a pretrained encoder usually beats a network on pixels."
    return Advice(text, {"encoder": "facebook/dinov2-small"})


def for_rare_class(scored: ScoredClasses) -> Advice:
    """Advice to set a threshold, if the predictions miss much of a rare class."""
    shares = scored.support / scored.row_weights.sum()
    recall = scored.recall
    rare = []
    for index in np.flatnonzero(shares * scored.class_count < _RARE):
        rows = effective_rows(scored.row_weights[scored.labels == index])
        if round(rows) >= _FEWEST_RARE_ROWS:
            rare.append(int(index))
    if scored.decision or not rare:
        return Advice()
    weakest = rare[recall[rare].argmin()]
    if recall[weakest] >= 0.75 * np.nanmax(recall):
        return Advice()

    name = scored.names[weakest]
    settings: Settings = {}
    if scored.class_count != 2 or weakest != scored.positive:
        settings["positive"] = name
    settings["decide"] = "recall=0.9"
    text = (
        f"Only {shares[weakest]:.1%} of the rows are {name!r}, and the model finds just "
        f"{recall[weakest]:.0%} of those. A lower threshold finds more of them, at the price of "
        "more false alarms."
    )
    return Advice(text, settings)


def for_class_weights(scored: ScoredClasses) -> Advice:
    """Advice on how class weights have biased the probabilities."""
    total = scored.row_weights.sum()
    shares = scored.support / total
    mean_probabilities = scored.row_weights @ np.exp(scored.log_probabilities) / total
    favoured = int(np.argmax(mean_probabilities - shares))

    name = scored.names[favoured]
    settings: Settings = {"class_weight": "equal"}
    if scored.class_count > 2:
        settings["positive"] = name
    if not scored.decision:
        settings["decide"] = "f1"
    text = (
        f"Class weights bias the probabilities. The mean probability of {name!r} is "
        f"{mean_probabilities[favoured]:.2f}, but its true rate is {shares[favoured]:.2f}. A "
        "threshold finds as many rows, and leaves the probabilities true."
    )
    return Advice(text, settings)


def _against_underfitting(model: TrainedModel) -> Settings:
    """Relax any setting that limits the network, and train longer if the loss was still falling."""
    config = model.config
    # The recipe's own choices differ among the networks, and are best left to it.
    settings = {
        name: value
        for name, value in _relaxed_limits(config).items()
        if not _is_recipe_s_choice(config, name)
    }
    if _was_still_falling(model):
        settings |= _longer(model)
    return settings


def _relaxed_limits(config: Config) -> Settings:
    settings: Settings = {}
    is_narrow = not config.hidden or min(config.hidden) < _NARROW
    if is_narrow and config.activation != "custom":
        settings["hidden"] = _USUAL_HIDDEN
    if config.dropout and np.max(config.dropout) > 0.45:
        settings["dropout"] = 0.1
    if config.l2 and config.l2 > 0.005:
        settings["l2"] = 0.0001
    if config.weight_decay and config.weight_decay > 1:
        settings["weight_decay"] = 0.1
    least_rate = 0.005 if config.optimiser == "sgd" else 0.0005
    if config.optimiser != "lbfgs" and config.learning_rate and config.learning_rate < least_rate:
        settings["learning_rate"] = 10 * least_rate
    return settings


def _is_recipe_s_choice(config: Config, setting: str) -> bool:
    return config.diversify is not None and setting in config.diversify


def _was_still_falling(model: TrainedModel) -> bool:
    losses = [entry.validation_loss for entry in model.history if entry.validation_loss]
    if len(losses) < 2:
        return True
    first_half = losses[: (len(losses) + 1) // 2]
    return losses[-1] < (1 - _STILL_FALLING) * min(first_half)


def _longer(model: TrainedModel) -> Settings:
    config = model.config
    if config.epochs:
        return {"epochs": max(4 * config.epochs, 20)}
    # If the recipe chose the steps, a budget lengthens every network of the ensemble.
    if config.steps and not _is_recipe_s_choice(config, "steps"):
        return {"steps": 4 * config.steps}
    seconds = config.time if config.time else model.seconds
    return {"time": max(2, round(4 * seconds))}
