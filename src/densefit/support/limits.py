"""The stated limits on input. docs/data.md lists them for users."""

from dataclasses import dataclass

import psutil

from densefit.support.errors import DensefitError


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
EXPLAINED_COLUMNS = Limit(1000, "columns to explain")
UNPACKED = Limit(8 * 2**30, "bytes when unpacked")


def check_memory(size: int, what: str, advice: str) -> None:
    """Refuse before the operating system has to kill the process."""
    available = psutil.virtual_memory().available
    if size > available:
        raise DensefitError(
            f"{what} needs {size / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB "
            f"is free; {advice}"
        )
