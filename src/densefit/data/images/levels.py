"""Folders and files whose names say that they hold training, validation or test data."""

import re
from pathlib import Path

from densefit.data.bundle import is_litter

_WORDS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing"),
}
_PART_OF_WORD = {word: part for part, words in _WORDS.items() for word in words}
_FILLERS = re.compile(r"(?:data)?(?:sets?|data|images?|imgs?|split|labels?)$")


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_litter(path.name))


def part_named(name: str) -> tuple[str | None, str]:
    """The part that a name mentions, as seg_train or TestSet do, and the rest of the name."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    words = [_FILLERS.sub("", word) for word in words]
    parts = {_PART_OF_WORD[word] for word in words if word in _PART_OF_WORD}
    rest = "".join(word for word in words if word not in _PART_OF_WORD)
    return (parts.pop() if len(parts) == 1 else None), rest


def find_levels(folder: Path) -> dict[str, Path]:
    """A folder such as freight_train is a level only if it has classes, or a twin for testing."""
    named = {child: part_named(child.name) for child in subfolders(folder)}
    levels: dict[str, Path] = {}
    for child, (part, rest) in sorted(named.items(), key=lambda pair: len(pair[1][1])):
        has_twin = any(other not in (None, part) and rest == same for other, same in named.values())
        is_alone = [other for other, _ in named.values()].count(part) == 1
        if part and (not rest or has_twin or (is_alone and len(subfolders(child)) > 1)):
            levels.setdefault(part, child)
    return levels


def unwrapped(folder: Path) -> Path:
    """Archives often unpack to a folder inside a folder."""
    while len(children := subfolders(folder)) == 1 and subfolders(children[0]):
        folder = children[0]
    return folder
