"""The numbers or names by which a user knows their folds."""

import re

from densefit.data.spelling import is_missing

FoldLabel = int | str

_WHOLE_NUMBER = re.compile(r"(-?\d{1,18})(\.0*)?", re.ASCII)


def fold_labels(texts: list[str]) -> list[FoldLabel | None]:
    """Integers if all the texts are whole numbers, and else the texts. None stands for a blank.

    A mark such as NA is a blank among numbers, but among names it may be a region.
    """
    numbers: list[FoldLabel | None] = []
    for text in texts:
        if whole := _WHOLE_NUMBER.fullmatch(text):
            numbers.append(int(whole[1]))
        elif is_missing(text):
            numbers.append(None)
        else:
            return [text or None for text in texts]
    return numbers
