"""Leaving out of a model's schema whatever its networks do not use."""

from collections.abc import Sequence

import numpy as np

from densefit.features.schemas import AnySchema
from densefit.model.record import Member


def shareable_schema(schema: AnySchema, members: Sequence[Member]) -> AnySchema:
    codes = {
        place: np.concatenate([member.features.codes_in_use(place) for member in members])
        for place in range(len(getattr(schema, "columns", ())))
    }
    return schema.keeping(codes)
