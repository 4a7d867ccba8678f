"""The container for models and checkpoints: one checked, versioned safetensors file.

A tree of records is stored as one JSON value, with each array replaced by a tensor's name.
"""

import hashlib
import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from densefit.support.errors import DensefitError, reading
from densefit.support.files import PathLike, write_file

FORMAT_VERSION = 1

Record = TypeVar("Record")


def write_archive(path: PathLike, kind: str, record: object) -> None:
    tensors: dict[str, np.ndarray] = {}

    def store(array: np.ndarray) -> dict[str, str]:
        name = f"tensor{len(tensors)}"
        # safetensors would save the wrong values for a strided array.
        tensors[name] = np.ascontiguousarray(array)
        return {"tensor": name}

    content = msgspec.to_builtins(record, enc_hook=store, str_keys=True)
    header = {
        "kind": kind,
        "version": FORMAT_VERSION,
        "sha256": _checksum(content, tensors),
        "content": content,
    }
    write_file(path, safetensors.numpy.save(tensors, {"densefit": json.dumps(header)}))


def read_archive(path: PathLike, kind: str, record_type: type[Record]) -> Record:
    Path(path).stat()  # Its error names a missing file; that of safetensors does not.
    with reading(path, f"a densefit {kind}"), safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if "densefit" not in metadata:
            raise DensefitError("densefit did not write this safetensors file")
        header = json.loads(metadata["densefit"])
        if header["version"] > FORMAT_VERSION:
            raise DensefitError(
                f"a newer densefit wrote this file (format {header['version']}, and this "
                f"release reads up to {FORMAT_VERSION}); upgrade densefit"
            )
        if header["kind"] != kind:
            raise DensefitError(f"this is a {header['kind']}, not a {kind}")
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["sha256"] != _checksum(header["content"], tensors):
            raise DensefitError("the file is damaged: its checksum does not match")
        return msgspec.convert(
            header["content"], record_type, dec_hook=lambda _, link: tensors[link["tensor"]]
        )


def _checksum(content: Any, tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
