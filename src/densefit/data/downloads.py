"""Downloading a named data set from its mirrors into a cache, verified by SHA-256."""

import gzip
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from densefit.support.errors import DensefitError
from densefit.support.notices import log

_LARGEST_UNZIPPED = 2**27
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Download:
    mirrors: tuple[str, ...]
    hashes: Mapping[str, str]  # SHA-256 by file name.
    # Mirrors recompress some files. Those are fetched as NAME.gz and checked once unzipped.
    unzip: bool = False


def cache_folder() -> Path:
    import pooch

    return Path(os.environ.get("DENSEFIT_CACHE") or pooch.os_cache("densefit"))


def fetch(name: str, download: Download) -> Path:
    """Return the folder with the set's files, downloading those that are absent or damaged."""
    import pooch

    pooch.get_logger().setLevel("ERROR")
    folder = cache_folder() / name

    def transfer(url: str, path: str, owner: Any) -> None:
        log.info("Downloading %s", url)
        pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, path, owner)
        if download.unzip:
            with gzip.open(path) as file:
                content = file.read(_LARGEST_UNZIPPED)
            Path(path).write_bytes(content)

    for file_name, sha256 in download.hashes.items():
        failures = []
        for mirror in download.mirrors:
            url = mirror + file_name + (".gz" if download.unzip else "")
            try:
                pooch.retrieve(url, f"sha256:{sha256}", file_name, folder, downloader=transfer)
                break
            except Exception as error:  # The next mirror may work, whatever went wrong.
                failures.append(f"{url}: {_cause(error)}")
        else:
            raise DensefitError(
                f"could not download {name} ({'; '.join(failures)}); "
                "you can also put its files under the folder that DENSEFIT_DATA names"
            )
    return folder


def _cause(error: Exception) -> str:
    if "does not match the known hash" in str(error):
        return "its checksum is wrong"
    return " ".join(str(error).split())[:120]
