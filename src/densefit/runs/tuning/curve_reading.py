"""The points of a learning curve, and what they show about the use of more data."""

from typing import NamedTuple

import numpy as np

from densefit.model.history import HistoryEntry
from densefit.report.evidence import LossComparison, beats_guessing
from densefit.tasks.metrics import title_of
from densefit.training.trained_model import TrainedModel

_NEARLY_PERFECT = 0.995
# These two are shares of the smaller size's loss.
_LEAST_GAIN = 0.01  # More data helps if the whole confidence interval of its gain is above this.
_SMALL_GAIN = 0.1  # It would do little if the whole interval is below this.
_NO_GAP = 0.85  # The training loss, as a share of the validation loss.
_FEWEST_FOLDS = 4
_MOST_GROWTH = 4  # A gain over a longer step may all have come at its start.


class CurvePoint(NamedTuple):
    """The training and validation results for one size of training set."""

    rows: int
    training_loss: float
    validation_loss: float
    training_score: float
    validation_score: float
    history: list[HistoryEntry]
    score_name: str = "accuracy"

    def figures(self) -> dict[str, float]:
        """The numbers by column name, with the score named after its metric."""
        return {
            "rows": self.rows,
            "training_loss": self.training_loss,
            "validation_loss": self.validation_loss,
            f"training_{self.score_name}": self.training_score,
            f"validation_{self.score_name}": self.validation_score,
        }


def interpret_curve(
    points: list[CurvePoint], row_losses: list[np.ndarray], model: TrainedModel
) -> str:
    """Compare `model`, which is the last point, with the one that has about half of its rows.

    Each point has its `row_losses` for the same validation rows.
    """
    *smaller, full = points
    place = np.argmin([abs(np.log(2 * point.rows / full.rows)) for point in smaller])
    half = smaller[place]
    conclusion = _conclusion(half, full, row_losses[place], row_losses[-1], model)
    spelled = model.validate().definitions[full.score_name].format
    return (
        f"{conclusion} With {half.rows:,} rows, the validation "
        f"{title_of(full.score_name)} is {spelled(half.validation_score)}. With "
        f"{full.rows:,}, it is {spelled(full.validation_score)}. On the training rows "
        f"themselves, it is {spelled(full.training_score)}."
    )


def _conclusion(
    half: CurvePoint,
    full: CurvePoint,
    half_losses: np.ndarray,
    full_losses: np.ndarray,
    model: TrainedModel,
) -> str:
    evaluation = model.validate()
    if not beats_guessing(evaluation):
        # On noise too the loss falls with more rows, as the model comes closer to a constant.
        return "Even with all the rows, the model is not clearly better than guessing."
    if evaluation.score > _NEARLY_PERFECT:
        return "Neither more data nor a larger model has much left to gain."

    validation = model.validation_result
    assert validation
    # The rows of one fold share their networks' luck, so folds are the units if there are enough.
    has_enough_folds = len(validation.folds) >= _FEWEST_FOLDS
    groups = validation.fold_numbers if has_enough_folds else validation.rows.groups
    losses = LossComparison.of(full_losses, half_losses, validation.training_weights, groups)
    if losses.low > _LEAST_GAIN * losses.reference:
        if full.rows > _MOST_GROWTH * half.rows:
            return "More data has helped, but the sizes are too far apart to tell if it still does."
        return "More data should help."
    if losses.high > _SMALL_GAIN * losses.reference:
        return "These rows cannot tell whether more data would help."
    if full.training_loss > _NO_GAP * full.validation_loss:
        return (
            "More data would gain little. The model does hardly better on its own training rows, "
            "so a gain would have to come from a larger model or from better inputs."
        )
    return "More data would gain little."
