"""The learning rate as a function of the step, and how many steps there are."""

from collections.abc import Sequence

import numpy as np

from densefit.settings.config import Resolved

# A timed run decides the length of each stage as it gets there, from its speed so far.
TIMED_STAGES = 20


def progress_at(steps: np.ndarray, stages: Sequence[int], stage_count: int) -> np.ndarray:
    """The share of the schedule done after so many steps. Each stage is an equal share."""
    return np.interp(steps, np.cumsum([0, *stages]), np.arange(len(stages) + 1) / stage_count)


def learning_rates(config: Resolved, progress: np.ndarray, epochs_done: np.ndarray) -> np.ndarray:
    if config.schedule == "linear":
        rising = progress / max(config.warm_up, 1e-12)
        return config.learning_rate * np.minimum(rising, (1 - progress) / (1 - config.warm_up))
    return (
        config.learning_rate * (config.decay if config.schedule == "decay" else 1.0) ** epochs_done
    )


def steps_per_epoch(rows: int, batch_size: int) -> int:
    return -(-rows // batch_size)
