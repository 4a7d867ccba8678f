"""Finding or downloading an encoder's files, and computing checksums to recognise them by."""

import hashlib
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from densefit.support.errors import DensefitError, import_extra, refuse_password
from densefit.support.notices import log

# The files to download, which include neither code nor pickles.
_WANTED = ["*.json", "*.txt", "*.model", "model*.safetensors"]
# All that a model, its tokenizer and its preprocessing are loaded from.
_READ = ("*.safetensors", "*.json", "*/*.json", "*.txt", "*.model")


def locate(name: str, revision: str | None) -> tuple[Path, str | None]:
    """The folder with its files and, if they came from the hub, their revision there."""
    refuse_password(name)
    import_extra("transformers", "pretrained")
    path = Path(name).expanduser()
    if path.is_dir() and not revision:
        return path.resolve(), None
    if path.is_absolute() or name.startswith((".", "~")):
        raise DensefitError(
            f"the encoder's folder {name} is not there; give its place with --encoder"
        )
    try:
        folder = _complete_snapshot(name, revision)
    except Exception as error:  # The hub's client raises its own kinds and its libraries'.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise DensefitError(
            f"the encoder {name} is no folder, and could not be downloaded: {cause}"
        ) from error
    return folder, folder.name


def shareable_path(folder: Path) -> str:
    """The path to store in a model file. The home folder is `~`, since it has the user's name."""
    home = Path.home().resolve()
    if folder.is_relative_to(home):
        return str("~" / folder.relative_to(home))
    return str(folder)


def is_listed(name: str, revision: str | None) -> bool:
    """Whether the hub's cache has the list of the model's files, and so can tell what it lacks."""
    from huggingface_hub import errors, get_cached_repo_tree

    try:
        get_cached_repo_tree(name, revision=revision)
    except errors.CachedRepoTreeNotFoundError:
        return False
    return True


def _complete_snapshot(name: str, revision: str | None) -> Path:
    """Other programs leave in the cache only the files that they needed, such as the weights."""
    from huggingface_hub import errors, snapshot_download

    fetch = partial(snapshot_download, name, revision=revision, allow_patterns=_WANTED)
    if is_listed(name, revision):
        with suppress(errors.LocalEntryNotFoundError):
            return Path(fetch(local_files_only=True))
    log.info("Fetching the encoder %s", name)
    return Path(fetch())


def weights_checksum(folder: Path) -> str:
    paths = sorted(folder.glob("*.safetensors"))
    if not paths:
        raise DensefitError(
            f"{folder} has no *.safetensors file; an encoder's weights must be safetensors"
        )
    return _checksum(paths)


def files_checksum(folder: Path) -> str:
    """A checksum that changes with any file that can change an encoding."""
    return _checksum(sorted(path for pattern in _READ for path in folder.glob(pattern)))


def _checksum(paths: list[Path]) -> str:
    digests = (_digest(path, path.stat().st_mtime_ns, path.stat().st_size) for path in paths)
    return hashlib.sha256(b"".join(digests)).hexdigest()


@lru_cache(256)
def _digest(path: Path, _modified: int, _size: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
