"""Sources for image sets that come as several binary files: IDX, as MNIST does, and CIFAR."""

import pickle
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np

from densefit.data.adapter import FileSource, LabelledSet
from densefit.data.archives import ARCHIVE_SUFFIXES, Bundle, open_bundle
from densefit.data.images.cifar import CIFAR_BATCH, CIFAR_CLASS_NAMES, read_cifar
from densefit.data.images.idx import IDX_NAME, parse_idx, read_idx_set
from densefit.data.raw_dataset import RawDataset
from densefit.support.errors import DensefitError, reading

_FILE_NAMES = (IDX_NAME, CIFAR_BATCH, CIFAR_CLASS_NAMES)


class ImageSet(FileSource, LabelledSet):
    """A folder or an archive that holds IDX or CIFAR files."""

    def recognises_path(self) -> bool:
        if not (self.path.is_dir() or self.path.name.lower().endswith(ARCHIVE_SUFFIXES)):
            return False
        return any(IDX_NAME.fullmatch(name) or CIFAR_BATCH.fullmatch(name) for name in self._files)

    def dataset(self) -> RawDataset:
        files = self._files
        del self._files  # The CIFAR reader empties the bundle as it goes, to save memory.
        with self._reading():
            if not any(map(IDX_NAME.fullmatch, files)):
                return read_cifar(files)
            if any(map(CIFAR_BATCH.fullmatch, files)):
                raise DensefitError("it holds both IDX and CIFAR files; give the folder of one set")
            raw = read_idx_set(files)
        if self.options.transpose is None and any(name.startswith("emnist") for name in files):
            raw.notes.warn("EMNIST's files hold their images on their side; --transpose turns them")
        return raw

    @cached_property
    def _files(self) -> Bundle:
        # Listing a compressed archive takes as long as reading it, so one pass does both.
        with self._reading():
            return open_bundle(self.path, lambda name: any(n.fullmatch(name) for n in _FILE_NAMES))

    def _reading(self) -> AbstractContextManager[None]:
        return reading(self.path, "an IDX or CIFAR data set")


class ImageSetFile(FileSource):
    """One file of such a set. An IDX file's images can be predicted, but they have no labels."""

    def recognises_path(self) -> bool:
        name = self.path.name.lower()
        if not self.path.is_file():
            return False
        if name in ("train", "test"):  # These are CIFAR-100's pickles, or else somebody's tables.
            with self.path.open("rb") as file:
                return file.read(1) == pickle.PROTO
        return bool(IDX_NAME.fullmatch(name) or CIFAR_BATCH.fullmatch(name))

    def batches(self) -> Iterator[np.ndarray]:
        if not IDX_NAME.fullmatch(self.path.name.lower()):
            raise self._only_a_part()
        yield np.atleast_2d(parse_idx(self.path.read_bytes(), str(self.path)))

    def dataset(self) -> RawDataset:
        raise self._only_a_part()

    def _only_a_part(self) -> DensefitError:
        return DensefitError(f"{self.path} is only part of a data set; give its folder")
