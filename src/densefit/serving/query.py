"""The query parameters of POST /predict, which are options of `densefit predict`."""

import math
import reprlib
from collections.abc import Mapping
from typing import NamedTuple, Self

from densefit.data.numerals import BOOLEANS
from densefit.serving.refusal import QUANTILES, Refusal, check_size
from densefit.support.errors import listing
from densefit.tasks.task import DEFAULT_COVERAGE, AnswerOptions

_FLAGS = BOOLEANS | {"": 1.0, "1": 1.0, "0": 0.0}

# Each parameter, as OpenAPI describes it.
PARAMETERS: dict[str, dict[str, object]] = {
    "explain": {
        "description": "Add each column's effect on each answer.",
        "schema": {"type": "boolean", "default": False},
    },
    "coverage": {
        "description": "The share of true values that prediction intervals should hold.",
        "schema": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
    },
    "quantiles": {
        "description": "Add these quantiles of a number, such as 0.1,0.9.",
        "schema": {"type": "string"},
    },
}


class Query(NamedTuple):
    asked: AnswerOptions = AnswerOptions()
    explains: bool = False

    @classmethod
    def parse(cls, given: Mapping[str, str]) -> Self:
        for name in given:
            if name not in PARAMETERS:
                known = listing(list(PARAMETERS))
                raise Refusal(f"there is no parameter {reprlib.repr(name)}; there are {known}")
        flag = given.get("explain", "false").lower()
        if flag not in _FLAGS:
            raise Refusal(f"explain must be true or false, not {reprlib.repr(flag)}")
        coverage = _share("coverage", given.get("coverage", DEFAULT_COVERAGE))
        levels = [level for level in given.get("quantiles", "").split(",") if level]
        check_size(QUANTILES, len(levels))
        quantiles = tuple(_share("quantiles", level) for level in levels)
        return cls(AnswerOptions(coverage, quantiles), bool(_FLAGS[flag]))


def _share(name: str, given: str | float) -> float:
    try:
        share = float(given)
    except ValueError:
        share = math.nan
    if not 0 < share < 1:
        raise Refusal(f"{name} must lie between 0 and 1, such as 0.9, not {reprlib.repr(given)}")
    return share
