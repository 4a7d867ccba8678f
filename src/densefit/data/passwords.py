"""Setting the passwords in a database's URL apart, so that they reach its host and nothing else."""

import re
from urllib.parse import quote, unquote_to_bytes

from densefit.support.errors import DensefitError

# What follows the user and the password: hosts with their ports, a database, and parameters.
_HOST = r"(?:[\w.%-]*|\[[\w:.%]+\])(?::\d*)?"
_PARAMETER = r"[a-z_]{4,}=[^&]*"  # The shortest names are user, host and port.
_ADDRESS = re.compile(
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?P<database>/[^/?]*)?"
    rf"(?:\?(?P<parameters>{_PARAMETER}(?:&{_PARAMETER})*)?&?)?"
)


def without_password(location: str) -> str:
    """What to call a source in messages and files."""
    if "://" not in location:
        return location
    try:
        return _rewritten(location, keep_passwords=False)
    except DensefitError:
        return location.partition("://")[0] + "://..."


def escaped_url(url: str) -> str:
    """The URL for the driver, in which no @ can be mistaken for the start of the host."""
    return _rewritten(url, keep_passwords=True)


def _rewritten(url: str, keep_passwords: bool) -> str:
    scheme, _, rest = url.partition("://")
    login, address = _split_login(rest)
    # An @ in the database's name could also be the end of a password that holds a slash.
    if not address or "@" in (address["database"] or ""):
        raise DensefitError(
            "cannot tell the host from the password in this URL; within a name or a password, "
            "write @ as %40, / as %2F and & as %26"
        )
    user, _, password = login.partition(":")
    pairs = [pair.split("=", 1) for pair in (address["parameters"] or "").split("&") if pair]
    if password:
        pairs.insert(0, ["password", password])
    if not keep_passwords:
        pairs = [pair for pair in pairs if not pair[0].endswith(("password", "secret"))]
    result = f"{scheme}://{_escaped(user)}@" if user else f"{scheme}://"
    result += address["hosts"] + (address["database"] or "")
    if pairs:
        result += "?" + "&".join(f"{name}={_escaped(value)}" for name, value in pairs)
    return result


def _split_login(text: str) -> tuple[str, re.Match[str] | None]:
    """People paste passwords that hold an @, so the login ends at the first before an address."""
    for start in [0, *(at.end() for at in re.finditer("@", text))]:
        if address := _ADDRESS.fullmatch(text, start):
            return text[:start].removesuffix("@"), address
    return "", None


def _escaped(text: str) -> str:
    return quote(unquote_to_bytes(text), safe="/")
