"""Spelling names, strings and numbers in C, so that no text of a user's can become code."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

STRING = np.dtype(object)  # A C string, as callers give and get them.
TEXT = np.dtype("V1")  # This stands for the struct that marks out a part of a string.

_TYPES = {
    STRING: "const char *",
    np.dtype(bool): "bool",
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
}
_LONGEST_NAME = 56  # C99 tells names apart by 63 characters, and a suffix may be added.
_LONGEST_LITERAL = 4095  # A C99 compiler need not accept a longer string.
# The keywords of C and C++, and the lower-case macros and types of their usual headers.
_RESERVED = re.compile(
    """alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|co_await
    |co_return|co_yield|compl|complex|concept|const|const_cast|consteval|constexpr|constinit
    |continue|decltype|default|delete|do|double|dynamic_cast|else|enum|errno|explicit|export|extern
    |false|far|float|for|friend|goto|i386|if|imaginary|inline|int|interface|linux|long
    |math_errhandling|mutable|namespace|near|new|noexcept|noreturn|not|not_eq|nullptr|operator|or
    |or_eq|private|protected|public|register|reinterpret_cast|requires|restrict|return|short|signed
    |sizeof|small|static|static_assert|static_cast|stderr|stdin|stdout|struct|switch|template|this
    |thread_local|throw|true|try|typedef|typeid|typename|typeof|typeof_unqual|union|unix|unsigned
    |using|virtual|void|volatile|while|xor|xor_eq|(size|w?char|u?int)[0-9]*_t""",
    re.VERBOSE,
)
# These would open or close a comment, or start a trigraph.
_UNSAFE_IN_COMMENTS = r"(?<=\*)/|/(?=\*)|(?<=\?)\?"


def type_name(dtype: np.dtype) -> str:
    return _TYPES.get(dtype, f"{dtype.name}_t")


def declaration(dtype: np.dtype, name: str) -> str:
    space = "" if dtype == STRING else " "
    return type_name(dtype) + space + name


def snake_case(text: str, fallback: str) -> str:
    """Lower case keeps a name apart from macros. `fallback` starts one that has no first letter."""
    decomposed = unicodedata.normalize("NFKD", text)
    without_accents = "".join(char for char in decomposed if not unicodedata.combining(char))
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", without_accents)
    words = re.findall("[a-z0-9]+", spaced.lower())
    if not words or words[0][0].isdigit():
        words.insert(0, fallback)
    return "_".join(words)[:_LONGEST_NAME]


def member_names(columns: Sequence[str]) -> list[str]:
    """A distinct identifier for each column. One whose name is valid already keeps it."""
    wanted = {}
    for column in columns:
        name = snake_case(column, "column")
        wanted[column] = f"{name}_" if _RESERVED.fullmatch(name) else name
    given: dict[str, str] = {}
    taken: set[str] = set()
    for column in sorted(columns, key=lambda column: wanted[column] != column):
        name = wanted[column]
        number = 1
        while name in taken:
            number += 1
            name = f"{wanted[column].rstrip('_')}_{number}"
        given[column] = name
        taken.add(name)
    return [given[column] for column in columns]


def quoted(text: str) -> str:
    """Text in quotes as Python would show it, with whatever could disturb a comment escaped."""
    return re.sub(_UNSAFE_IN_COMMENTS, lambda found: f"\\x{ord(found[0]):x}", repr(text))


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def string_literal(text: str) -> str:
    """A UTF-8 string in ASCII source, which is also safe inside a comment."""
    content = utf8(text)
    if len(content) > _LONGEST_LITERAL:
        characters = "".join(f"'\\{byte:o}', " for byte in content)
        return f"(const char[]){{{characters}0}}"
    unsafe = rf'[^ -~]|["\\]|{_UNSAFE_IN_COMMENTS}'
    escaped = re.sub(unsafe, lambda found: f"\\{ord(found[0]):03o}", content.decode("latin-1"))
    return f'"{escaped}"'


def literals(values: np.ndarray) -> list[str]:
    """Each element in the fewest digits that give it back exactly."""
    if values.dtype == STRING:
        return [string_literal(str(value)) for value in values.flat]
    if values.dtype == bool:
        return ["true" if value else "false" for value in values.flat]
    suffix = ""
    if values.dtype == np.float32:
        suffix = "f"
    elif values.dtype.kind == "u":
        suffix = "u"
    named = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY", str(-(2**63)): "INT64_MIN"}
    # NumPy's print options could otherwise shorten the digits.
    with np.printoptions(legacy=False):
        return [named.get(digits, digits + suffix) for digits in map(str, values.flat)]
