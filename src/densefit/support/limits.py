"""Limits on the size of input, and a check of free memory. docs/reference/data.md lists them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil

from densefit.support.errors import DensefitError

CONTROL_GROUPS = Path("/sys/fs/cgroup")
OWN_CONTROL_GROUPS = Path("/proc/self/cgroup")
# For each cgroup controller: the file with its limit, the file with its usage, and the prefix of
# its keys in memory.stat. The controller is "memory" in cgroup v1 and unnamed in cgroup v2.
_MEMORY_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str

    def check(self, count: int, what: str) -> None:
        """Raise an error if `count` exceeds the limit. `what` names the input in the message."""
        if count > self.most:
            raise DensefitError(f"{what} has {count:,} {self.unit}; the limit is {self.most:,}")


PIXELS = Limit(150_000_000, "pixels")
COLUMNS = Limit(50_000, "columns")
SPARSE_COLUMNS = Limit(20_000_000, "columns")
ROW = Limit(2**24, "characters")
CATEGORIES = Limit(500_000, "categories")
CLASSES = Limit(10_000, "classes")
EXPLAINED_COLUMNS = Limit(1000, "columns")
UNPACKED = Limit(8 * 2**30, "bytes when unpacked")
_SMALL_SIZE = 20_000_000  # Asking what is free takes a millisecond, which is not worth it.


def check_memory(size: int, what: str, advice: str) -> None:
    """Raise an error if `size` bytes are not free, rather than have the process killed."""
    if size < _SMALL_SIZE:
        return
    available = min([psutil.virtual_memory().available, *_free_in_control_groups()])
    if size > available:
        raise DensefitError(
            f"{what} needs {size / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB "
            f"is free; {advice}"
        )


def _free_in_control_groups() -> Iterator[int]:
    """The bytes left under each cgroup limit, as set by a container, Slurm or systemd."""
    for controller, (limit, usage, prefix) in _MEMORY_FILES.items():
        for folder in _control_group_folders(controller):
            # A group without a limit has no such file, or the file says "max".
            with suppress(OSError, ValueError):
                most = int((folder / limit).read_text())
                used = int((folder / usage).read_text())
                figures = dict(line.split() for line in _lines(folder / "memory.stat"))
                # Cached files count as free, since the kernel drops them before it kills a process.
                cached = (figures.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                yield max(0, most - used + sum(map(int, cached)))


def _control_group_folders(controller: str) -> list[Path]:
    """The folders of this process's cgroup and its ancestors, whose limits all apply to it."""
    root = CONTROL_GROUPS / controller
    entries = (line.split(":", 2) for line in _lines(OWN_CONTROL_GROUPS))
    own = next((path for _, names, path in entries if controller in names.split(",")), "/")
    parts = PurePosixPath(own).parts[1:]
    # A container may mount its own group as the root, while the path still starts at the host's.
    while parts and not os.access(root.joinpath(*parts), os.F_OK):
        parts = parts[1:]
    return [root.joinpath(*parts[:depth]) for depth in range(len(parts) + 1)]


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes()).splitlines()
    return []
