"""The kinds of features that a model file may hold."""

from densefit.features.images.compact import CompactImage
from densefit.features.standard import Standardised
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.statistics import WithStatistics

AnyFeatures = Standardised | CompactImage | Expansion | WithStatistics
