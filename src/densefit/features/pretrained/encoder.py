"""`Encoder`, a model's stored reference to a pretrained encoder, which it runs on demand."""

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
from densefit.features.pretrained.pooling import pooling_file
from densefit.features.pretrained.probe import is_same_encoding
from densefit.features.pretrained.weights import (
    files_checksum,
    is_listed,
    locate,
    shareable_path,
    weights_checksum,
)
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError, import_extra
from densefit.support.progress import progress_bar

if TYPE_CHECKING:
    from densefit.features.pretrained.running import Runner

# A text, a picture's file, or a picture.
Item = str | Path | Image.Image
_PICTURES_AT_ONCE = 16
_TEXTS_AT_ONCE = 512  # Enough for most texts to find others with as many tokens to share a batch.
DECODED_SIDE = 512  # Files are decoded to at least this size, which is more than encoders take.


class Encoder(msgspec.Struct, frozen=True):
    name: str  # Its name on the hub, or a folder's absolute path.
    revision: str | None
    checksum: str  # Of the weights.
    width: int
    scale: PixelScale = PixelScale()  # For files of more than 8 bits.
    probe: tuple[float, ...] | None = None  # The encoding of a fixed input. Format 2 has none.

    @classmethod
    def open(cls, name: str, for_pictures: bool) -> Self:
        folder, revision = locate(name, None)
        checksum = weights_checksum(folder)
        runner = _runner(folder, is_format_2=False)
        if runner.takes_pictures and not for_pictures:
            raise DensefitError(f"{name} encodes pictures, and this data has texts")
        if for_pictures and not runner.takes_pictures:
            raise DensefitError(f"{name} encodes texts, and this data has pictures")
        if revision and not (for_pictures or is_listed(name, revision) or pooling_file(folder)):
            raise DensefitError(
                f"the hub cannot be reached to check whether the cached {name} lacks its pooling "
                f"settings; connect once, or take it as it is with --encoder {folder}"
            )
        place = name if revision else shareable_path(folder)
        probe = tuple(runner.probe.tolist())
        return cls(place, revision, checksum, len(probe), probe=probe)

    def at(self, name: str) -> Self:
        """A reference to the same weights under another name or in another folder."""
        folder, revision = locate(name, None)
        place = name if revision else shareable_path(folder)
        return msgspec.structs.replace(self, name=place, revision=revision)

    def __call__(self, items: Sequence[Item]) -> np.ndarray:
        folder, _ = locate(self.name, self.revision)
        if weights_checksum(folder) != self.checksum:
            raise DensefitError(
                f"the weights of {self.name} are not those that this model was trained with; give "
                "--encoder a folder that has those, or train again"
            )
        # The cache is named after the files and the probe, so a changed encoder gets a new one.
        identity = repr((files_checksum(folder), self.probe))
        cache = Cache(hashlib.sha256(identity.encode()).hexdigest()[:32])
        keys = list(map(self._key, items))
        found = cache.read(keys)
        missing = {key: item for key, item in zip(keys, items) if key not in found}
        waiting = sorted(missing, key=lambda key: len(str(missing[key])))
        are_texts = len(items) > 0 and isinstance(items[0], str)
        at_once = _TEXTS_AT_ONCE if are_texts else _PICTURES_AT_ONCE
        with progress_bar("Encoding", len(waiting) > at_once) as show:
            for batch in slices(len(waiting), at_once):
                opened = [self._opened(missing[key]) for key in waiting[batch]]
                runner = self._checked_runner(folder)
                new = dict(zip(waiting[batch], runner(opened)))
                cache.write(new)
                found |= new
                show(batch.stop / len(waiting), "")
        return np.array([found[key] for key in keys], np.float32).reshape(len(keys), self.width)

    def _checked_runner(self, folder: Path) -> "Runner":
        runner = _runner(folder, is_format_2=self.probe is None)
        if self.probe is not None and not is_same_encoding(self.probe, runner.probe):
            raise DensefitError(
                f"{self.name} no longer encodes as it did when this model was trained: its "
                "tokenizer, preprocessing or pooling, or transformers itself, has changed; give "
                "--encoder a folder that has the original files, or train again"
            )
        return runner

    def _key(self, item: Item) -> bytes:
        if isinstance(item, str):
            return hashlib.sha256(item.encode()).digest()
        content = item.read_bytes() if isinstance(item, Path) else item.tobytes()
        size = 0 if isinstance(item, Path) else item.size
        settings = repr((self.scale.white, self.scale.black, size))
        return hashlib.sha256(content + settings.encode()).digest()

    def _opened(self, item: Item) -> str | Image.Image:
        if isinstance(item, Path):
            return as_rgb(open_picture(item, DECODED_SIDE), self.scale)
        return item


def _runner(folder: Path, is_format_2: bool) -> "Runner":
    import_extra("torch", "pretrained")
    from densefit.features.pretrained.running import open_runner

    return open_runner(folder, files_checksum(folder), is_format_2)
