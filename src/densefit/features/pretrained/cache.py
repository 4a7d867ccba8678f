"""A cache on disk of an encoder's outputs, keyed by a hash of the text or picture."""

import sqlite3
from contextlib import closing, suppress

import numpy as np

from densefit.support.files import cache_folder
from densefit.support.forks import fork_safe_lock

_MOST_BYTES = 2**30
# SQLite forbids carrying an open connection into a forked child.
_LOCK = fork_safe_lock()


class Cache:
    """Failures to read or write are ignored, since a missing entry is just computed again."""

    def __init__(self, name: str) -> None:
        self.path = cache_folder() / "encodings" / f"{name}.sqlite"

    def read(self, keys: list[bytes]) -> dict[bytes, np.ndarray]:
        found = {}
        with _LOCK, suppress(OSError, sqlite3.Error), closing(self._connect()) as store:
            for key in keys:
                for (stored,) in store.execute("SELECT value FROM encodings WHERE key = ?", (key,)):
                    found[key] = np.frombuffer(stored, "<f4")
        return found

    def write(self, encodings: dict[bytes, np.ndarray]) -> None:
        rows = [(key, value.astype("<f4").tobytes()) for key, value in encodings.items()]
        with _LOCK, suppress(OSError, sqlite3.Error), closing(self._connect()) as store, store:
            if self.path.stat().st_size < _MOST_BYTES:
                store.executemany("INSERT OR IGNORE INTO encodings VALUES (?, ?)", rows)

    def _connect(self) -> sqlite3.Connection:
        # The folder is private, because encodings reveal much about the user's data.
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        store = sqlite3.connect(self.path)
        store.execute("CREATE TABLE IF NOT EXISTS encodings (key BLOB PRIMARY KEY, value BLOB)")
        return store
