"""Training once more, on every row, after the validation rows have said for how long."""

from dataclasses import replace

import msgspec

from densefit.settings.config import Config, make_config
from densefit.training.clock import Clock
from densefit.training.fit import Hooks, Interrupted, TrainedModel, fit
from densefit.training.history import Check
from densefit.training.loop import LoopState
from densefit.training.problem import Problem

# A schedule that runs down learns more slowly than one that is cut off at its best check.
_STRETCH = 1.5


def fit_and_refit(
    problem: Problem,
    config: Config,
    hooks: Hooks,
    clock: Clock | None = None,
    resume: LoopState | None = None,
) -> TrainedModel:
    """`fit`, then any refit, which keeps the first model's calibration, history and settings."""
    first = fit(problem, config, hooks, clock, resume)
    config = first.config
    if not (config.refit and problem.validation):
        return first
    whole = replace(problem, train=problem.train + problem.validation, validation=None)
    unjudged = {"patience": 0, "keep_best": False, "calibrate": False, "refit": False}
    epochs = refit_epochs(first.history, bool(config.keep_best))
    settings = make_config(config, epochs=epochs, **unjudged)

    def show(done: float, _status: str) -> None:
        hooks.progress(done, "again, on all rows")

    try:
        second = fit(whole, settings, Hooks(hooks.initialiser, hooks.augment, progress=show))
    except Interrupted as interruption:
        raise Interrupted(first, interruption.signal_number) from None
    record = msgspec.structs.replace(second.record, temperature=first.record.temperature)
    return TrainedModel(
        record, config, first.history, first.seconds + second.seconds, before_refit=first
    )


def refit_epochs(history: list[Check], is_trusted: bool) -> int:
    """If the validation rows are too few to trust, go only halfway to what they suggest."""
    taken = history[-1].epoch
    suggested = _STRETCH * min(history, key=lambda check: check.validation_loss or 0).epoch
    return max(1, round(min(taken, suggested if is_trusted else (suggested * taken) ** 0.5)))
