"""The schema of pictures that a pretrained encoder turns into a matrix of embeddings."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from PIL import Image

from densefit.data.images.pictures import Pictures, as_rgb, decode
from densefit.data.options import Names, Template
from densefit.data.raw_dataset import Inputs
from densefit.features.encoded import Encoded
from densefit.features.images.schema import ImageSchema, pillow_images
from densefit.features.pretrained.encoder import Encoder, Item
from densefit.features.schema import Reader, Schema
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError
from densefit.support.graph import Graph, Value

_PICTURES_AT_ONCE = 2000


class EncodedImageSchema(Schema, frozen=True, tag="encoded image"):
    kind = "matrix"

    pixels: ImageSchema  # Reads the pictures that are given as arrays, and checks those in files.
    encoder: Encoder

    @classmethod
    def around(cls, pixels: ImageSchema, name: str) -> Self:
        if pixels.shape[2] not in (1, 3):
            raise DensefitError("an encoder takes grey or colour pictures")
        encoder = msgspec.structs.replace(Encoder.open(name, for_pictures=True), scale=pixels.scale)
        return cls(pixels, encoder, targets=pixels.targets, id_column=pixels.id_column)

    @property
    def template(self) -> Template:
        return self.pixels.template

    @property
    def noun(self) -> str:
        return f"pictures, encoded by {self.encoder.name},"

    @property
    def encoder_name(self) -> str:
        return self.encoder.name

    @property
    def column_names(self) -> list[str]:
        return [f"feature {place + 1}" for place in range(self.encoder.width)]

    @property
    def is_explainable(self) -> bool:
        return False

    @property
    def outside_onnx(self) -> str:
        return (
            f"The encoder {self.encoder.name} stays outside the graph, which takes 'inputs': the "
            f"{self.encoder.width} numbers for each picture that model.encode(pictures) gives"
        )

    def with_encoder_at(self, name: str) -> Self:
        return msgspec.structs.replace(self, encoder=self.encoder.at(name))

    def take(self, raw: object) -> Inputs:
        opened = pillow_images(raw)
        if opened:
            return [as_rgb(decode(picture), self.encoder.scale) for picture in opened]
        return self.pixels.take(raw)

    def reader(self, chunks: Iterable[Inputs]) -> Reader:
        return _EncodingReader(self.encoder, self.pixels.reader(chunks))

    def onnx_rows(self, graph: Graph, taken_names: Names) -> Value:
        return graph.input("inputs", np.float32, self.encoder.width)


class _EncodingReader:
    def __init__(self, encoder: Encoder, pixels: Reader) -> None:
        self.encoder = encoder
        self.pixels = pixels

    def notices(self) -> list[str]:
        return self.pixels.notices()

    def encode(self, inputs: Inputs) -> Encoded:
        return Encoded(self._embeddings(inputs))

    def _embeddings(self, inputs: Inputs) -> np.ndarray:
        if isinstance(inputs, list):
            return self.encoder(inputs)
        if isinstance(inputs, Pictures):  # These were shrunk, so read the files at full size.
            return self.encoder(list(map(Path, inputs.paths)))
        images = self.pixels.encode(inputs).cells()
        embeddings = []
        for piece in slices(len(images), _PICTURES_AT_ONCE):
            pictures = [_picture(levels) for levels in images[piece]]
            embeddings.append(self.encoder(pictures))
        return np.concatenate(embeddings)


def _picture(levels: np.ndarray) -> Item:
    if levels.shape[2] == 1:
        levels = levels[..., 0]
    return Image.fromarray(levels).convert("RGB")
