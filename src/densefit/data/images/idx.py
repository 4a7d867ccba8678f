"""The IDX format of MNIST and its relatives, gzipped or not."""

import gzip
import io
import math
import re
import struct

import numpy as np

from densefit.data.archives import Bundle, refuse_web_page
from densefit.data.arrays import as_array
from densefit.data.raw_dataset import RawDataset, RawRows
from densefit.support import limits
from densefit.support.errors import DensefitError, listing, reading

IDX_NAME = re.compile(r"(.*?)(train|t10k|test)[-_.](images|labels)[-_.]idx\d[-_.]\w+(\.gz)?")

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def parse_idx(content: bytes, name: str) -> np.ndarray:
    with reading(name, "an IDX file"):
        refuse_web_page(content[:64])
        file: io.BufferedIOBase = io.BufferedReader(io.BytesIO(content))
        for _ in range(3):  # Some browsers gzip a download again.
            if file.peek(2).startswith(b"\x1f\x8b"):  # type: ignore[attr-defined]
                file = gzip.GzipFile(fileobj=file, mode="rb")
        zeros, type_code, axes = struct.unpack(">HBB", file.read(4))
        if zeros or type_code not in _TYPES or not axes:
            raise DensefitError("it does not start like an IDX file")
        shape = struct.unpack(f">{axes}I", file.read(4 * axes))
        size = math.prod(shape) * np.dtype(_TYPES[type_code]).itemsize
        limits.UNPACKED.check(size, "by its header, it")
        data = file.read(size + 1)
        if len(data) != size:
            found = "more" if len(data) > size else f"{len(data):,}"
            raise DensefitError(f"its header promises {size:,} bytes, but it has {found}")
        return np.frombuffer(data, _TYPES[type_code]).reshape(shape)


def read_idx_set(bundle: Bundle) -> RawDataset:
    """Pair the files of images with those of labels. A lone test set becomes the training set."""
    matches = [match for match in map(IDX_NAME.fullmatch, bundle) if match]
    if len({match[1] for match in matches}) > 1:
        raise DensefitError(f"it mixes several IDX sets: {listing(sorted(bundle))}")
    names = {(match[2] == "train", match[3]): match.string for match in matches}

    def part(is_train: bool) -> RawRows | None:
        images = names.get((is_train, "images"))
        labels = names.get((is_train, "labels"))
        if images and labels:
            pixels = parse_idx(bundle[images], images)
            numbers = parse_idx(bundle[labels], labels)
            if numbers.ndim != 1:
                raise DensefitError(f"{labels} holds an array of shape {numbers.shape}, not labels")
            return RawRows(as_array(pixels), numbers)
        if images or labels:
            raise DensefitError(f"{images or labels} lacks its {'labels' if images else 'images'}")
        return None

    train = part(is_train=True)
    test = part(is_train=False)
    if train is None and test is not None:
        return RawDataset(test)
    assert train is not None  # The caller found an IDX name.
    return RawDataset(train, test=test)
