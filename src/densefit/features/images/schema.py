"""The schema of images, which may come as arrays, tables of pixels, files or Pillow images."""

from collections import Counter
from collections.abc import Iterable
from typing import Self

import msgspec
import numpy as np
from PIL import Image

from densefit.data.arrays import as_numbers
from densefit.data.frames import is_frame
from densefit.data.images.folder import picture_paths
from densefit.data.images.pictures import Decoded, Pictures, as_rgb, decode, read_pictures, resized
from densefit.data.images.pixel_table import PixelColumns
from densefit.data.images.scale import PixelScale
from densefit.data.options import Names, ReadOptions, Template
from densefit.data.raw_dataset import Inputs, RawDataset
from densefit.data.sources import as_inputs
from densefit.data.table import Table
from densefit.features.encoded import Encoded
from densefit.features.images.framing import Framing
from densefit.features.schema import Schema
from densefit.support.errors import DensefitError
from densefit.support.graph import Graph, Value
from densefit.support.notices import Notes


class ImageSchema(Schema, frozen=True, tag="image"):
    kind = "images"
    shape: tuple[int, int, int]
    framing: Framing | None = None  # Only if the images are strokes on a plain background.
    scale: PixelScale = PixelScale()
    is_transposed: bool = False  # Whether arrays have rows and columns swapped. Pictures never do.
    were_large: bool = False  # Whether training's pictures lost much detail in being shrunk.

    @classmethod
    def fit(cls, raw: RawDataset, options: ReadOptions, id_column: str | None = None) -> Self:
        inputs = raw.train.inputs
        assert not isinstance(inputs, Table)  # A table of pixels has been made into images.
        if isinstance(inputs, Pictures):
            schema = cls(inputs.images.shape[1:], scale=inputs.scale, were_large=inputs.were_large)
        else:
            height, width, channels = inputs.shape[1:]
            shape = (width, height, channels) if options.transpose else (height, width, channels)
            schema = cls(shape, scale=PixelScale.fit(inputs), is_transposed=bool(options.transpose))
        step = max(1, inputs.shape[0] // 300)
        sample = schema.encode(inputs[::step], Notes())
        return msgspec.structs.replace(
            schema,
            framing=Framing.fit(sample.cells()),
            source_columns=raw.columns,
            targets=raw.targets,
            id_column=id_column,
        )

    @property
    def template(self) -> Template:
        return super().template._replace(convert_picture=self.convert_picture)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.shape

    @property
    def noun(self) -> str:
        return f"images of {'x'.join(map(str, self.shape))}"

    @property
    def has_shrunk_photos(self) -> bool:
        return self.were_large and not self.framing

    def take(self, raw: object) -> Inputs:
        if isinstance(raw, Table | Pictures):
            return raw
        if is_frame(raw):
            return as_inputs(raw)
        paths = picture_paths(raw)
        if paths:
            return read_pictures(paths, ReadOptions(), self.template, Notes())[0]
        opened = pillow_images(raw)
        if opened:
            images = np.stack([self.convert_picture(decode(picture)) for picture in opened])
            return Pictures(images, np.arange(len(images)), self.scale)
        return as_numbers(raw)

    def reader(self, chunks: Iterable[Inputs]) -> "_ImageReader":
        return _ImageReader(self)

    def onnx_rows(self, graph: Graph, taken_names: Names) -> Value:
        return graph.input("images", np.uint8, *self.shape).op("Flatten").astype(np.float32)

    def convert_picture(self, decoded: Decoded) -> np.ndarray:
        height, width, channels = self.shape
        picture = as_rgb(decoded, self.scale)
        if channels == 3:
            return resized(picture, height, width)
        if channels != 1:
            raise DensefitError(f"the model takes {channels} channels, so it needs arrays")
        levels = resized(picture.convert("L"), height, width)
        if self.framing and not self.framing.fits(levels):
            is_ready = picture.size == (width, height) and self.framing.has_ground(levels)
            if not is_ready:
                levels = self.framing.reframe(picture, height, width)
        return levels[..., None]

    def arranged(self, array: np.ndarray) -> np.ndarray:
        """Bring one image or many, in any usual layout, to (count, height, width, channels)."""
        height, width, channels = self.shape
        if self.is_transposed:
            height, width = width, height
        channels_last: list[tuple[int, ...]] = [(height, width, channels)]
        if channels == 1:
            channels_last += [(height, width), (height * width,)]
        for images in (array, array[None]):
            if images.shape[1:] in channels_last:
                images = images.reshape(len(images), height, width, channels)
            elif images.shape[1:] == (channels, height, width):
                images = images.transpose(0, 2, 3, 1)
            else:
                continue
            if self.is_transposed:
                return np.ascontiguousarray(images.swapaxes(1, 2))
            return images
        raise DensefitError(
            f"the model takes {height}x{width} images with {channels} channel(s), not an array "
            f"of shape {array.shape}; picture files and Pillow images may have any size"
        )


def pillow_images(raw: object) -> list[Image.Image]:
    """The Pillow image or images that the user gave, or none if they gave something else."""
    if isinstance(raw, Image.Image):
        return [raw]
    if isinstance(raw, list | tuple) and raw and isinstance(raw[0], Image.Image):
        return list(raw)
    return []


class _ImageReader:
    def __init__(self, schema: ImageSchema) -> None:
        self.schema = schema
        self.surprises: Counter[str] = Counter()

    def encode(self, inputs: Inputs) -> Encoded:
        if isinstance(inputs, Pictures):
            return Encoded(inputs.images)
        if isinstance(inputs, Table):
            pixels = PixelColumns.find(inputs)
            if not pixels:
                raise DensefitError("the model takes images, and this table has no pixel columns")
            inputs = pixels.images(inputs)
        images = self.schema.arranged(inputs)
        return Encoded(self.schema.scale.apply(images, self.surprises))

    def notices(self) -> list[str]:
        return self.schema.scale.notices(self.surprises)
