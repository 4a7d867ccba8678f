"""Choosing the form for a data set."""

from dataclasses import replace

from densefit.data.dataset import Dataset
from densefit.data.images.pixel_table import PixelColumns
from densefit.data.options import ReadOptions
from densefit.data.table import Table
from densefit.features.images.form import ImageForm
from densefit.features.matrices import MatrixForm
from densefit.features.pretrained.encoder import Encoder
from densefit.features.pretrained.form import EncodedImageForm
from densefit.features.tables import schema
from densefit.features.tables.schema import TableForm
from densefit.support.errors import DensefitError, listing
from densefit.support.notices import Notes

AnyForm = MatrixForm | ImageForm | TableForm | EncodedImageForm


def fit_form(
    dataset: Dataset, options: ReadOptions, reasons: schema.Reasons, notes: Notes
) -> AnyForm:
    form = _plain_form(dataset, options, reasons, notes)
    if not options.encoder:
        return form
    if isinstance(form, ImageForm):
        return EncodedImageForm.around(form, options.encoder)
    if isinstance(form, TableForm) and "text" in form.column_kinds:
        return form.with_encoder(Encoder.open(options.encoder, for_pictures=False))
    raise DensefitError("an encoder needs pictures, or a column of text, which --text can name")


def _plain_form(
    dataset: Dataset, options: ReadOptions, reasons: schema.Reasons, notes: Notes
) -> AnyForm:
    inputs = dataset.train.inputs
    if not isinstance(inputs, Table):
        return (
            MatrixForm.fit(dataset) if len(inputs.shape) == 2 else ImageForm.fit(dataset, options)
        )
    if pixels := PixelColumns.find(inputs):
        beside, unused = schema.infer_columns(inputs.without(pixels.names), options, reasons)
        names = [column.name for column in beside]
        if pixels.are_packed or not beside:
            schema.note_left_out(unused | dict.fromkeys(names, "beside pixels"), options, notes)
            images = replace(dataset, train=replace(dataset.train, inputs=pixels.images(inputs)))
            return ImageForm.fit(images, options, schema.id_column(unused))
        notes.warn(
            f"Read the pixels as plain columns, so as to use {listing(names)} too; with those "
            "under --ignore they are images"
        )
    return TableForm.fit(dataset, options, reasons, notes)
