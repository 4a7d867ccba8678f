"""The learning rate as a function of the step."""

from collections.abc import Sequence

import numpy as np

from densefit.settings.plans import Descent


def progress_at(steps: np.ndarray, stages: Sequence[int], stage_count: int) -> np.ndarray:
    """The share of the schedule done after so many steps. Each stage is an equal share."""
    return np.interp(steps, np.cumsum([0, *stages]), np.arange(len(stages) + 1) / stage_count)


def learning_rates(plan: Descent, progress: np.ndarray, epochs_done: np.ndarray) -> np.ndarray:
    if plan.schedule == "linear":
        rising = progress / max(plan.warm_up, 1e-12)
        return plan.learning_rate * np.minimum(rising, (1 - progress) / (1 - plan.warm_up))
    return plan.learning_rate * (plan.decay if plan.schedule == "decay" else 1.0) ** epochs_done
