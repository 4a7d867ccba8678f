"""A former name, until its callers use `Evaluation` and `ScoredRows`."""

from densefit.tasks.class_evaluation import former_class
from densefit.tasks.scored_rows import ScoredNumbers

NumberEvaluation = DevianceEvaluation = former_class(ScoredNumbers)
