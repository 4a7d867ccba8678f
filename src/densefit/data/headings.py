"""The words of a column's heading.

A heading is weak evidence. It counts only by whole words, since "salary" is no "year" and
"candidate" no "date", and only to break a tie that the column's values leave.
"""

import re

_START_OF_CAPITALISED_WORD = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W\d_]+|\d+|#")


def words(heading: str) -> list[str]:
    """The words in lower case. `OrderID`, `order_id` and `Order Id.` all give "order" and "id"."""
    spaced = _START_OF_CAPITALISED_WORD.sub(" ", heading)
    return _WORD.findall(spaced.casefold())


def last_word(heading: str) -> str:
    """The word that says what a column holds, as "id" does in `customer id`."""
    found = words(heading)
    return found[-1] if found else ""
