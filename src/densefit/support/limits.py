"""The stated limits on input. docs/data.md lists them for users."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from densefit.support.errors import DensefitError

CONTROL_GROUPS = Path("/sys/fs/cgroup")
_QUOTAS = (
    ("memory.max", "memory.current", "%sactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_%sactive_file"),
)


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str

    def check(self, count: int, what: str) -> None:
        if count > self.most:
            raise DensefitError(f"{what} has {count:,} {self.unit}; the limit is {self.most:,}")


PIXELS = Limit(150_000_000, "pixels")
COLUMNS = Limit(50_000, "columns")
SPARSE_COLUMNS = Limit(20_000_000, "columns")
ROW = Limit(2**24, "characters")
CATEGORIES = Limit(100_000, "categories")
CLASSES = Limit(10_000, "classes")
EXPLAINED_COLUMNS = Limit(1000, "columns")
UNPACKED = Limit(8 * 2**30, "bytes when unpacked")


def check_memory(size: int, what: str, advice: str) -> None:
    """Refuse before the operating system has to kill the process."""
    available = min([psutil.virtual_memory().available, *_free_in_container()])
    if size > available:
        raise DensefitError(
            f"{what} needs {size / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB "
            f"is free; {advice}"
        )


def _free_in_container() -> Iterator[int]:
    """Below any quota of either version of control groups. Cached files can be let go."""
    for quota, usage, cached in _QUOTAS:
        with suppress(OSError, ValueError):  # There is no such file, or it says "max".
            most, used = (int((CONTROL_GROUPS / name).read_text()) for name in (quota, usage))
            lines = (CONTROL_GROUPS / quota).with_name("memory.stat").read_text().splitlines()
            figures = dict(line.split() for line in lines)
            yield most - used + sum(int(figures.get(cached % age, 0)) for age in ("", "in"))
