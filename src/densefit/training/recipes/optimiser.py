"""The learning rate and weight decay that suit the optimiser and the normalisation in use."""

from dataclasses import replace

from densefit.model.settings.config import Config
from densefit.model.settings.specs import Spec

# Without normalisation, the weights' size matters and so large steps hurt.
RATE_WITHOUT_NORMALISATION = 0.2


def with_rates(spec: Spec, request: Config, rate: float, shrinkage: float) -> Spec:
    """`rate` is for AdamW or Muon. `shrinkage` is the weight decay in one step."""
    if spec.optimiser == "sgd":
        spec = replace(spec, momentum=0.9)
        rate = 0.1 if spec.batch_norm else 0.02
    rate = request.learning_rate or _to_two_digits(rate)
    weight_decay = _to_two_digits(min(shrinkage / rate, 1))
    return replace(spec, learning_rate=rate, weight_decay=weight_decay).overridden_by(request)


def _to_two_digits(number: float) -> float:
    return float(f"{number:.2g}")
