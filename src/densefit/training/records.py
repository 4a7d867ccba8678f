"""Putting trained members together with all else that a model file holds."""

from collections.abc import Sequence

from msgspec.structs import replace

from densefit.features.images.views import View
from densefit.features.schemas import AnySchema
from densefit.model.background import draw_background
from densefit.model.model import Model
from densefit.model.record import Member, ModelRecord
from densefit.model.training_range import TrainingRange
from densefit.preparation.dataset import Part
from densefit.support import limits
from densefit.targets.choice import AnyTarget
from densefit.training.extrapolation import fit_extrapolation
from densefit.training.input_ranges import InputRanges
from densefit.training.sharing import shareable_schema


def build_record(
    schema: AnySchema,
    target: AnyTarget,
    members: Sequence[Member],
    views: tuple[View, ...],
    trained_on: Part,
) -> ModelRecord:
    """`trained_on` are all the rows that any member learnt from."""
    background = draw_background(
        schema, trained_on.rows, trained_on.index, trained_on.weights, trained_on.groups
    )
    record = ModelRecord(
        shareable_schema(schema, members), target, tuple(members), views, background
    )
    return replace(record, training_range=_training_range(record, trained_on))


def _training_range(record: ModelRecord, trained_on: Part) -> TrainingRange | None:
    if trained_on.rows.shape[1] > limits.COLUMNS.most or not record.schema.column_names:
        return None
    ranges = InputRanges.fit(record.schema, trained_on)
    lows, highs = ranges.ends
    if not record.target.has_intervals:
        return TrainingRange(lows, highs)
    return TrainingRange(lows, highs, fit_extrapolation(Model(record), ranges, trained_on))
