"""Choosing the precision of training's matrix products."""

from densefit.engines.choice import engine_type
from densefit.model.settings.config import Config, fill

# In narrower layers, rounding the factors takes about as long as the quicker products save.
_LEAST_UNITS = 256


def with_precision(config: Config) -> Config:
    """Choose bfloat16 where it is quicker. Layers that are yet to be chosen count as wide."""
    is_wide = config.hidden is None or max(config.hidden, default=0) >= _LEAST_UNITS
    may_round = config.recipe == "auto" and config.backend == "fused" and is_wide
    is_quicker = may_round and engine_type("fused", "cpu").gains_from_bfloat16()
    return fill(config, precision="bfloat16" if is_quicker else "float32")
