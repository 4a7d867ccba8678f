"""The batch, rate and weight decay that suit the optimiser and the normalisation in use."""

import math

from densefit.model.settings.config import Config, fill

# Without normalisation, the weights' size matters and so large steps hurt.
RATE_WITHOUT_NORMALISATION = 0.2


def batch_size_near(rows: float) -> int:
    """Multiples of 48 fill the vectors of the kernels exactly."""
    return 48 * 2 ** min(3, round(math.log2(rows / 48))) if rows >= 48 else max(16, round(rows))


def tune_optimiser(config: Config, rate: float, shrinkage: float) -> Config:
    """`rate` is for AdamW or Muon; `shrinkage` is the weight decay in one step."""
    if config.optimiser == "sgd":
        config = fill(config, momentum=0.9, learning_rate=0.1 if config.batch_norm else 0.02)
    rate = config.learning_rate or float(f"{rate:.2g}")
    return fill(config, learning_rate=rate, weight_decay=float(f"{min(shrinkage / rate, 1):.2g}"))
