"""Keeping a database's password out of messages and files."""

import re

# People paste passwords that hold @ or / without escaping them, so this runs to the last @.
_IN_AUTHORITY = re.compile(r"^([a-zA-Z][\w+.-]*://[^:/]*):(.*)(?=@[^@]*$)", re.DOTALL)
_IN_PARAMETERS = re.compile(r"(?<=[?&])(?:ssl)?password=([^&]*)&?")


def split_password(location: str) -> tuple[str, str | None]:
    """Return a URL without its password, and that password. Any other text has none."""
    if "://" not in location:
        return location, None
    given = _IN_PARAMETERS.search(location)
    location = _IN_PARAMETERS.sub("", location).rstrip("?&") if given else location
    if match := _IN_AUTHORITY.match(location):
        return match[1] + location[match.end() :], match[2]
    return location, given[1] if given else None


def without_password(location: str) -> str:
    return split_password(location)[0]
