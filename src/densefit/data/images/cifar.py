"""CIFAR-10 and CIFAR-100, in their binary and Python versions."""

import io
import pickle
import re
from typing import Any

import numpy as np

from densefit.data.archives import Bundle, refuse_web_page
from densefit.data.raw_dataset import RawDataset, RawRows
from densefit.support.errors import DensefitError, reading

CIFAR_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
CIFAR_CLASS_NAMES = re.compile(r"(batches\.)?meta(\.txt)?|fine_label_names\.txt")
_PIXELS = 3 * 32 * 32


def read_cifar(bundle: Bundle) -> RawDataset:
    """Read a set's files. Each batch is removed from `bundle` once it has been read."""
    names = _class_names(bundle)
    suffix = ".bin" if any(name.endswith(".bin") for name in bundle) else ""
    batch_count = sum(bool(re.fullmatch(rf"data_batch_\d+{suffix}", name)) for name in bundle)
    train = [f"train{suffix}"]
    if batch_count:
        train = [f"data_batch_{number}{suffix}" for number in range(1, batch_count + 1)]
    test = [name for name in (f"test_batch{suffix}", f"test{suffix}") if name in bundle]
    for name in train:
        if name not in bundle:
            raise DensefitError(f"the CIFAR file {name} is missing")
    return RawDataset(
        _examples(bundle, train, names), test=_examples(bundle, test, names) if test else None
    )


def _examples(bundle: Bundle, files: list[str], class_names: list[str]) -> RawRows:
    images = []
    labels = []
    for name in files:
        with reading(name, "a CIFAR batch"):
            content = bundle.pop(name)
            refuse_web_page(content[:64])
            is_hundred = "batch" not in name
            if name.endswith(".bin"):
                pixels, numbers = _binary(content, label_bytes=2 if is_hundred else 1)
            else:
                pixels, numbers = _pickled(content)
            classes = len(class_names) or (100 if is_hundred else 10)
            if numbers.min() < 0 or numbers.max() >= classes:
                raise DensefitError(f"it has labels outside 0 to {classes - 1}")
            images.append(pixels.reshape(len(numbers), 3, 32, 32).transpose(0, 2, 3, 1))
            labels.append(np.array(class_names)[numbers] if class_names else numbers)
    whole = np.empty((sum(map(len, images)), 32, 32, 3), np.uint8)
    start = 0
    while images:  # Each file's bytes are let go as they are copied, so none is held twice.
        batch = images.pop(0)
        whole[start : start + len(batch)] = batch
        start += len(batch)
    return RawRows(whole, np.concatenate(labels))


def _binary(content: bytes, label_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    record = label_bytes + _PIXELS
    if not content or len(content) % record:
        raise DensefitError(
            f"it is cut short: {len(content):,} bytes are not records of {record:,}"
        )
    records = np.frombuffer(content, np.uint8).reshape(-1, record)
    return records[:, label_bytes:], records[:, label_bytes - 1].astype(np.int64)


def _pickled(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    batch = _unpickle(content)
    labels = batch["fine_labels"] if "fine_labels" in batch else batch["labels"]
    return np.frombuffer(batch["data"].content, np.uint8), np.fromiter(labels, np.int64)


def _class_names(bundle: Bundle) -> list[str]:
    for name in ("batches.meta.txt", "fine_label_names.txt", "batches.meta", "meta"):
        if name in bundle:
            with reading(name, "a list of CIFAR's classes"):
                if name.endswith(".txt"):
                    lines = bundle[name].decode("utf-8-sig").splitlines()
                    return [line.strip() for line in lines if line.strip()]
                meta = _unpickle(bundle[name])
                return [
                    _text(label) for label in meta.get("fine_label_names") or meta["label_names"]
                ]
    return []


def _unpickle(content: bytes) -> dict[str, Any]:
    loaded = _InertUnpickler(io.BytesIO(content), encoding="bytes").load()
    return {_text(key): value for key, value in loaded.items()}


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value


class _InertArray:
    """Stands in for NumPy's classes, and only keeps an array's bytes."""

    def __init__(self, content: Any = None, *_rest: Any) -> None:
        self.content = content

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.content = state[-1]


# The pure Python unpickler, because the C one allocates whatever a damaged memo index asks for.
class _InertUnpickler(pickle._Unpickler):
    """Never imports or calls what the file names."""

    def find_class(self, module: str, name: str) -> Any:
        is_numpy = module.partition(".")[0] == "numpy"
        if is_numpy and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return lambda *arguments: _InertArray(*arguments)
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _encoding: text.encode("latin-1")
        raise DensefitError(f"it tries to run {module}.{name}, which no CIFAR file does")
