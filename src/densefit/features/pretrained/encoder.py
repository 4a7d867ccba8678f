"""What a model records of its encoder, and encoding with it."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np
from PIL import Image

from densefit.data.images.pictures import as_rgb, open_picture
from densefit.data.images.scale import PixelScale
from densefit.features.pretrained.cache import Cache
from densefit.features.pretrained.weights import checksum, locate
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError, import_extra
from densefit.support.progress import progress_bar

if TYPE_CHECKING:
    from densefit.features.pretrained.running import Runner

# A text, a picture's file, or a picture.
Item = str | Path | Image.Image
_AT_ONCE = 16
_DECODED_SIDE = 512  # At least this, which is more than encoders take.


class Encoder(msgspec.Struct, frozen=True):
    name: str  # On the hub, or a folder's absolute path.
    revision: str | None
    checksum: str  # Of the weights.
    width: int
    scale: PixelScale = PixelScale()  # For files of more than 8 bits.

    @classmethod
    def open(cls, name: str, for_pictures: bool) -> Self:
        folder, revision = locate(name, None)
        runner = _runner(folder)
        if runner.takes_pictures != for_pictures:
            kinds = ("texts", "pictures")
            raise DensefitError(
                f"{name} encodes {kinds[not for_pictures]}, and this data has {kinds[for_pictures]}"
            )
        example = runner([Image.new("RGB", (32, 32))] if for_pictures else ["a"])
        return cls(name if revision else str(folder), revision, checksum(folder), example.shape[1])

    def at(self, name: str) -> Self:
        """The same weights, in another place."""
        folder, revision = locate(name, None)
        return msgspec.structs.replace(
            self, name=name if revision else str(folder), revision=revision
        )

    def __call__(self, items: Sequence[Item]) -> np.ndarray:
        folder, _ = locate(self.name, self.revision)
        if checksum(folder) != self.checksum:
            raise DensefitError(
                f"the weights of {self.name} are not those that this model was trained with; give "
                "--encoder a folder that has those, or train again"
            )
        cache = Cache(f"{self.checksum[:24]}-{checksum(folder, '**/*.json')[:8]}")
        keys = list(map(self._key, items))
        found = cache.read(keys)
        # Texts of like lengths need little padding.
        missing = {key: item for key, item in zip(keys, items) if key not in found}
        waiting = sorted(missing, key=lambda key: len(str(missing[key])))
        with progress_bar("Encoding", len(waiting) > _AT_ONCE) as show:
            for batch in slices(len(waiting), _AT_ONCE):
                opened = [self._opened(missing[key]) for key in waiting[batch]]
                cache.write(new := dict(zip(waiting[batch], _runner(folder)(opened))))
                found |= new
                show(batch.stop / len(waiting), "")
        return np.array([found[key] for key in keys], np.float32).reshape(len(keys), self.width)

    def _key(self, item: Item) -> bytes:
        if isinstance(item, str):
            return hashlib.sha256(item.encode()).digest()
        content = item.read_bytes() if isinstance(item, Path) else item.tobytes()
        return hashlib.sha256(
            content + repr((self.scale.white, self.scale.black, getattr(item, "size", 0))).encode()
        ).digest()

    def _opened(self, item: Item) -> str | Image.Image:
        return (
            as_rgb(open_picture(item, _DECODED_SIDE), self.scale)
            if isinstance(item, Path)
            else item
        )


def _runner(folder: Path) -> "Runner":
    import_extra("torch", "pretrained")
    digest = checksum(folder)
    from densefit.features.pretrained.running import open_runner

    return open_runner(folder, digest)
