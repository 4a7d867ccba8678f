"""Reading images: a picture file as the body, or base64 and arrays of pixels in JSON."""

import base64
import io
import math
import re
import string
import threading
from collections.abc import Iterable, Iterator
from contextlib import nullcontext

import numpy as np
from PIL import Image, UnidentifiedImageError

from densefit.data.images.pictures import FORMATS, as_rgb, open_picture
from densefit.data.raw_dataset import Inputs
from densefit.features.images.schema import ImageSchema
from densefit.features.pretrained.encoder import DECODED_SIDE
from densefit.features.pretrained.schema import EncodedImageSchema
from densefit.serving.arrays import as_numbers
from densefit.serving.refusal import PIXELS, Refusal, check_size
from densefit.serving.rows import Body, Json, JsonSchema, Row, RowReader
from densefit.support.errors import DensefitError, reading

_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*[\[{"]')  # No picture file starts like this.
_DATA_URL_START = re.compile(r"\Adata:[\w/.+-]*;base64,")  # Browsers put this before base64.
_MOST_AXES = 3
_MOST_ELONGATED = 100
# Decoding takes up to about 20 bytes a pixel, so larger pictures than this take turns.
_MOST_PIXELS_IN_PARALLEL = 4_000_000
_LARGE_PICTURE_LOCK = threading.Lock()


class ImageRows(RowReader):
    """A row is {"image": ...} with base64 or pixels, or just that value."""

    file_types = ("image/*", "application/octet-stream")

    def __init__(self, schema: ImageSchema | EncodedImageSchema) -> None:
        self._schema = schema
        self._pixels = schema if isinstance(schema, ImageSchema) else schema.pixels
        self._has_encoder = schema is not self._pixels
        self.width = math.prod(self._pixels.shape)

    def parse(self, body: bytes) -> Body:
        if _JSON_START.match(body):
            return super().parse(body)
        return Body([body], is_list=False)  # The body is a picture file.

    def is_one_row(self, items: list[Json]) -> bool:
        """A list is the pixels of one image, unless its first item is a whole image."""
        if isinstance(items[0], str | dict):
            return False
        return math.prod(_shape(items[0])) != self.width

    def read(self, rows: Iterable[object]) -> Iterator[Row]:
        pixels = 0.0
        for row in rows:
            image = row.get("image") if isinstance(row, dict) else row
            if isinstance(image, list):
                encoded, notices = self._schema.read(self._array(image))
                yield Row(encoded, notices)
                continue
            content = _file_content(image)
            # A small file can unpack to a huge picture, so its header is checked first.
            count, file_format = _read_header(content)
            pixels += count
            check_size(PIXELS, pixels)
            # JPEG is decoded straight to a fraction of its size.
            is_large = count > _MOST_PIXELS_IN_PARALLEL and file_format != "JPEG"
            with _LARGE_PICTURE_LOCK if is_large else nullcontext():
                encoded, notices = self._schema.read(self._schema.take(self._picture(content)))
            yield Row(encoded, notices)

    def as_inputs(self, rows: Iterable[object]) -> Inputs:
        raise Refusal("explanations need a model of columns, not of images")

    def json_schema(self) -> JsonSchema:
        file = {
            "type": "string",
            "contentEncoding": "base64",
            "description": f"A file of any size, in one of the formats {', '.join(FORMATS)}.",
        }
        pixels = {"type": "array", "description": f"Pixels of the shape {self._pixels.shape}."}
        image = {"anyOf": [file, pixels]}
        return {"type": "object", "properties": {"image": image}, "required": ["image"]}

    def example(self) -> Json:
        height, width, channels = self._pixels.shape
        if channels not in (1, 3):
            shape = (width, height) if self._pixels.is_transposed else (height, width)
            pixels: np.ndarray = np.zeros((*shape, channels), int)
            return {"image": pixels.tolist()}
        file = io.BytesIO()
        Image.linear_gradient("L").resize((width, height)).save(file, "PNG")
        return {"image": base64.b64encode(file.getvalue()).decode()}

    def _array(self, pixels: list[Json]) -> np.ndarray:
        axes = min(len(_shape(pixels)), _MOST_AXES)
        array = as_numbers(pixels, axes, "the pixels")
        if array.size != self.width:
            raise Refusal(
                f"the model takes {self._pixels.noun}, not an array of shape {array.shape}; a "
                "picture file may have any size"
            )
        return array

    def _picture(self, content: bytes) -> Image.Image:
        with reading("the image", "a picture"):
            if self._has_encoder:
                decoded = open_picture(io.BytesIO(content), DECODED_SIDE)
            else:
                decoded = open_picture(io.BytesIO(content))
        if isinstance(decoded, np.ndarray) and not np.isfinite(decoded).all():
            raise Refusal("the image holds NaN or infinity")
        picture = as_rgb(decoded, self._pixels.scale)
        # An encoder enlarges a picture until its shorter side fits, which makes a thin one huge.
        if self._has_encoder and max(picture.size) > _MOST_ELONGATED * min(picture.size):
            raise Refusal(f"the image is more than {_MOST_ELONGATED} times as long as it is wide")
        return picture


def _shape(value: Json) -> list[int]:
    """The lengths of nested lists, as their first items show them."""
    lengths = []
    while isinstance(value, list):
        lengths.append(len(value))
        value = value[0] if value else None
    return lengths


def _file_content(image: object) -> bytes:
    if isinstance(image, bytes):
        return image
    if not isinstance(image, str):
        raise Refusal("a row needs the key 'image', with base64 or pixels", column="image")
    try:
        text = _DATA_URL_START.sub("", image).encode("ascii")
        return base64.b64decode(text.translate(None, string.whitespace.encode()), validate=True)
    except ValueError:
        cause = "the image is not base64; send a file's content, since no path or URL is ever read"
        raise Refusal(cause, column="image") from None


def _read_header(content: bytes) -> tuple[float, str | None]:
    """A picture's number of pixels, and its format."""
    with reading("the image", "a picture"):
        try:
            with Image.open(io.BytesIO(content), formats=FORMATS) as picture:
                return picture.width * picture.height, picture.format
        except Image.DecompressionBombError:
            return math.inf, None
        except UnidentifiedImageError:
            raise DensefitError(f"it is in none of the formats {', '.join(FORMATS)}") from None
