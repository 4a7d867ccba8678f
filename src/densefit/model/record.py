"""Earlier names, until their callers have moved."""

from densefit.model.member import Member
from densefit.model.model_file import file_size
from densefit.model.predictor import Objective
from densefit.model.predictor import Predictor as ModelRecord

__all__ = ["Member", "ModelRecord", "Objective", "file_size"]
