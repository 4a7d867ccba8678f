"""The file format of models and checkpoints: safetensors, with a version and a checksum.

A record (a tree of msgspec structs) is stored as JSON in the file's metadata. Each array in it is
stored as a tensor, and the JSON holds that tensor's name in its place. No pickle is involved.

Equal arrays, such as the features that several members share, are stored once. A migration from
format 4 or later must therefore put a changed array under a new name, and leave the old one alone.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from densefit.support.errors import DensefitError, reading, refuse_password
from densefit.support.files import PathLike, write_file

FORMAT_VERSION = 4

Record = TypeVar("Record")
Content = dict[str, Any]  # Decoded JSON, before it is validated against a record's type.
# Turns the content of one format into that of the next.
Migration = Callable[[Content, dict[str, np.ndarray]], Content]


@dataclass(frozen=True)
class Archive(Generic[Record]):
    """Writes and reads one kind of record, migrating files of older formats as they are read."""

    kind: str
    record_type: type[Record]
    # Keyed by the format that each upgrades from. A format that only gained fields needs none.
    migrations: Mapping[int, Migration]

    def write(self, path: PathLike, record: Record) -> None:
        write_file(path, self.encode(record))

    def encode(self, record: Record) -> bytes:
        tensors: dict[str, np.ndarray] = {}
        names: dict[tuple[np.dtype, tuple[int, ...], bytes], str] = {}

        def store(array: np.ndarray) -> dict[str, str]:
            # safetensors would save the wrong values for a strided array.
            array = np.ascontiguousarray(array)
            key = (array.dtype, array.shape, array.tobytes())
            name = names.setdefault(key, f"tensor{len(names)}")
            tensors[name] = array
            return {"tensor": name}

        content = msgspec.to_builtins(record, enc_hook=store, str_keys=True)
        header = {
            "kind": self.kind,
            "version": FORMAT_VERSION,
            "sha256": _checksum(content, tensors),
            "content": content,
        }
        return safetensors.numpy.save(
            tensors, {"densefit": json.dumps(header, separators=(",", ":"))}
        )

    def read(self, path: PathLike) -> Record:
        refuse_password(path)
        Path(path).stat()  # Unlike safetensors, this names the file if it is missing.
        with reading(path, f"a densefit {self.kind}"), safetensors.safe_open(path, "numpy") as file:
            header = self._header(file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            content = header["content"]
            if header["sha256"] != _checksum(content, tensors):
                raise DensefitError("the file is damaged: its checksum does not match")
            for version in range(header["version"], FORMAT_VERSION):
                if version in self.migrations:
                    content = self.migrations[version](content, tensors)
            return msgspec.convert(
                content,
                self.record_type,
                str_keys=True,
                # Each use gets a copy, since users and training may edit one of them in place.
                dec_hook=lambda _, link: tensors[link["tensor"]].copy(),
            )

    def _header(self, metadata: dict[str, str]) -> Content:
        if "densefit" not in metadata:
            raise DensefitError("densefit did not write this safetensors file")
        header = json.loads(metadata["densefit"])
        if header["version"] > FORMAT_VERSION:
            raise DensefitError(
                f"a newer densefit wrote this file (format {header['version']}, and this "
                f"release reads up to {FORMAT_VERSION}); upgrade densefit"
            )
        if header["kind"] != self.kind:
            raise DensefitError(f"this is a {header['kind']}, not a {self.kind}")
        return header


def _checksum(content: Content, tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
