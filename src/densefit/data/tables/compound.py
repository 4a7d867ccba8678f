"""Microsoft's compound file ([MS-CFB]), which holds an xls workbook as a chain of sectors."""

import struct
from collections.abc import Container

import numpy as np

SIGNATURE = bytes.fromhex("d0cf11e0a1b11ae1")
_SMALL_STREAM, _SMALL_SECTOR, _ENTRY = 4096, 64, 128


def read_stream(content: bytes, names: Container[str]) -> bytes:
    """Return the first stream with one of these names, or raise LookupError."""
    size = 1 << struct.unpack_from("<H", content, 30)[0]
    directory, _, _, small_table, _, extra = struct.unpack_from("<6I", content, 48)
    sectors = _cut(content[size:], size)
    # The header lists the first sectors of the allocation table. Each further list ends with the
    # number of the sector that holds the next.
    listed = _numbers(content[76:512])
    while extra < len(sectors) and len(listed) < len(sectors):
        *more, extra = _numbers(sectors[extra])
        listed += more
    table = _numbers(b"".join(sectors[number] for number in listed if number < len(sectors)))

    entries = _cut(_chain(sectors, table, directory), _ENTRY)
    for entry in entries:
        if entry[:64].decode("utf-16-le", "replace").partition("\0")[0] in names:
            start, length = struct.unpack_from("<II", entry, 116)
            if length < _SMALL_STREAM:  # Small streams share the first entry's stream.
                shared = _chain(sectors, table, *struct.unpack_from("<I", entries[0], 116))
                table = _numbers(_chain(sectors, table, small_table))
                sectors = _cut(shared, _SMALL_SECTOR)
            return _chain(sectors, table, start)[:length]
    raise LookupError("the compound file has no such stream")


def _chain(sectors: list[bytes], table: list[int], number: int) -> bytes:
    found: dict[int, bytes] = {}
    while number < len(sectors) and number not in found:
        found[number], number = sectors[number], table[number]
    return b"".join(found.values())


def _cut(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]


def _numbers(data: bytes) -> list[int]:
    return np.frombuffer(data, "<u4", len(data) // 4).tolist()
