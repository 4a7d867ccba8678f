"""Leaving out of a model's schema whatever its networks do not use."""

from collections.abc import Sequence

from densefit.features.schemas import AnySchema
from densefit.model.record import Member


def shareable_schema(schema: AnySchema, members: Sequence[Member]) -> AnySchema:
    return schema.pruned([member.features for member in members])
