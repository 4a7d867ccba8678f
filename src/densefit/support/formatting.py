"""How scores and other figures are written, for people and in JSON."""

import math


def percent(share: float) -> str:
    if math.isnan(share):
        return "–"
    return f"{share:.{percent_digits(share)}%}"


def percent_digits(share: float) -> int:
    """Close to 100%, a second decimal is needed to tell good models apart."""
    return 2 if 0.98 < round(share, 6) < 1 else 1


def decimals(score: float) -> str:
    """A score whose perfect value is 1, such as R²."""
    if math.isnan(score):
        return "–"
    return f"{score:z.3f}"


def format_number(value: float) -> str:
    """A number of any size, such as an error in the target's unit."""
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def format_loss(loss: float) -> str:
    return f"{loss:#.3g}".removesuffix(".")


def finite(value: float) -> float | None:
    """The value, or None if JSON cannot represent it."""
    return float(value) if math.isfinite(value) else None
