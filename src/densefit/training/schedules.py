"""The learning rate as a function of the step."""

from collections.abc import Sequence

import numpy as np

from densefit.model.settings.specs import Descent


def progress_at(steps: np.ndarray, stages: Sequence[int], stage_count: int) -> np.ndarray:
    """The share of the schedule done after so many steps. Each stage is an equal share."""
    return np.interp(steps, np.cumsum([0, *stages]), np.arange(len(stages) + 1) / stage_count)


def learning_rates(spec: Descent, progress: np.ndarray, epochs_done: np.ndarray) -> np.ndarray:
    if spec.schedule == "linear":
        rising = progress / max(spec.warm_up, 1e-12)
        return spec.learning_rate * np.minimum(rising, (1 - progress) / (1 - spec.warm_up))
    return spec.learning_rate * (spec.decay if spec.schedule == "decay" else 1.0) ** epochs_done
