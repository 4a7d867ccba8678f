"""Finding an encoder's files, and knowing them again."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from densefit.support.errors import DensefitError, import_extra
from densefit.support.notices import log

# Neither code nor pickles.
_WANTED = ["*.json", "*.txt", "*.model", "model*.safetensors"]


def locate(name: str, revision: str | None) -> tuple[Path, str | None]:
    """The folder with its files and, if they came from the hub, their revision there."""
    import_extra("transformers", "pretrained")
    path = Path(name).expanduser()
    if path.is_dir() and not revision:
        return path.resolve(), None
    if path.is_absolute() or name.startswith("."):
        raise DensefitError(
            f"the encoder's folder {name} is not there; give its place with --encoder"
        )
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, "config.json", revision=revision)
        folder = Path(cached).parent if isinstance(cached, str) else None
        if not (folder and any(folder.glob("*.safetensors"))):
            log.info("Downloading the encoder %s", name)
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=_WANTED))
    except Exception as error:  # The hub's client raises its own kinds and its libraries'.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise DensefitError(
            f"the encoder {name} is no folder, and could not be downloaded: {cause}"
        ) from error
    return folder, folder.name


def checksum(folder: Path, pattern: str = "*.safetensors") -> str:
    paths = sorted(folder.glob(pattern))
    if not paths:
        raise DensefitError(
            f"{folder} has no {pattern} file; an encoder's weights must be safetensors"
        )
    return _digest(tuple((path, path.stat().st_mtime_ns, path.stat().st_size) for path in paths))


@lru_cache(16)
def _digest(files: Iterable[tuple[Path, int, int]]) -> str:
    digest = hashlib.sha256()
    for path, *_ in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
