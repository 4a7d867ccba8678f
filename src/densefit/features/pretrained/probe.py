"""A fixed input, whose encoding a model stores so that it can recognise its encoder later.

A checksum covers the weights, but the encoding also depends on the tokenizer, the preprocessing,
the pooling and the library. Stored models rely on these inputs, so they must never change.
"""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

_TEXT = (
    "The Quick brown fox, a naïve café's 2 dogs & 3.14 [cats]: a b c d e f g h i j k l m n o p q r "
    "s t u v w x y z. Привет, 你好! Unbelievably, it was not bad at all."
)
# Another processor's rounding moves an encoding by about a millionth of its length.
_TOLERANCE = 1e-3


def probe_item(for_pictures: bool) -> str | Image.Image:
    if not for_pictures:
        return _TEXT
    # It is not square and has both gradients and edges, so cropping and resizing show.
    row, column = np.mgrid[:96, :128]
    channels = [2 * row, 2 * column, 255 * ((row // 12 + column // 20) % 2)]
    return Image.fromarray(np.dstack(channels).astype(np.uint8))


def is_same_encoding(expected: ArrayLike, found: ArrayLike) -> bool:
    if np.shape(expected) != np.shape(found):
        return False
    distance = np.linalg.norm(np.subtract(found, expected))
    return bool(distance <= _TOLERANCE * np.linalg.norm(expected))
