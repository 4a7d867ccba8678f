"""Choosing and fitting the schema that suits a dataset's inputs."""

from dataclasses import replace

from densefit.data.images.pixel_table import PixelColumns
from densefit.data.options import ReadOptions
from densefit.data.raw_dataset import RawDataset
from densefit.data.table import Table
from densefit.features.images.schema import ImageSchema
from densefit.features.matrices import MatrixSchema
from densefit.features.pretrained.encoder import Encoder
from densefit.features.pretrained.schema import EncodedImageSchema
from densefit.features.tables.schema import Reasons, TableSchema
from densefit.features.tables.schema_fitting import (
    fit_table_schema,
    id_column,
    infer_columns,
    note_left_out,
)
from densefit.support.errors import DensefitError, listing
from densefit.support.notices import Notes

# The kinds of schema that a model file may hold.
AnySchema = MatrixSchema | ImageSchema | TableSchema | EncodedImageSchema


def fit_schema(raw: RawDataset, options: ReadOptions, reasons: Reasons, notes: Notes) -> AnySchema:
    """`reasons` names the columns that are already known to be left out, and says why."""
    schema = _plain_schema(raw, options, reasons, notes)
    if not options.encoder:
        return schema
    if isinstance(schema, ImageSchema):
        return EncodedImageSchema.around(schema, options.encoder)
    if isinstance(schema, TableSchema) and "text" in schema.column_kinds:
        return schema.with_encoder(Encoder.open(options.encoder, for_pictures=False))
    raise DensefitError("an encoder needs pictures, or a column of text, which --text can name")


def _plain_schema(
    raw: RawDataset, options: ReadOptions, reasons: Reasons, notes: Notes
) -> AnySchema:
    inputs = raw.train.inputs
    if not isinstance(inputs, Table):
        if len(inputs.shape) == 2:
            return MatrixSchema.fit(raw)
        return ImageSchema.fit(raw, options)
    if pixels := PixelColumns.find(inputs):
        beside, unused = infer_columns(inputs.without(pixels.names), options, reasons)
        names = [column.name for column in beside]
        if pixels.are_called_pixels or not beside:
            note_left_out(unused | dict.fromkeys(names, "beside pixels"), options, notes)
            images = replace(raw, train=replace(raw.train, inputs=pixels.images(inputs)))
            return ImageSchema.fit(images, options, id_column(unused, options))
        notes.warn(
            f"Read the pixels as plain columns, so as to use {listing(names)} too; with those "
            "under --ignore they are images"
        )
    return fit_table_schema(raw, options, reasons, notes)
