"""The kinds of features that a model file may hold."""

from densefit.features.images.compact import CompactImage
from densefit.features.standard import Standardised
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.target_encoding import TargetEncoded

AnyFeatures = Standardised | CompactImage | Expansion | TargetEncoded
