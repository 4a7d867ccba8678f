"""Mistakes in a command line. Each gets one line with a hint, and the exit status 1."""

import difflib
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from typer.core import TyperOption

from densefit.cli.help import EXAMPLES
from densefit.model.settings.hints import name_hint
from densefit.support.errors import DensefitError, listing

_OTHER_COMMANDS = {"fit": "train", "test": "evaluate", "score": "evaluate", "tune": "search"}


def unknown_command(word: str) -> DensefitError:
    meant = difflib.get_close_matches(word, EXAMPLES, n=1)
    if word in _OTHER_COMMANDS:
        meant = [_OTHER_COMMANDS[word]]
    if meant:
        return DensefitError(f"there is no command {word!r}; did you mean {meant[0]}?")
    return DensefitError(f"there is no command {word!r}; densefit --help lists them")


def usage_error(error: Exception, command: str, options: Collection[str]) -> DensefitError:
    """Reword one of Typer's errors. `options` are the command's, such as --target."""
    option = getattr(error, "option_name", None)
    if option and option not in options:
        hint = name_hint(_as_name(option), list(map(_as_name, options)), _as_option)
        if not hint:
            hint = f"densefit {command} --help-all lists them"
        return DensefitError(f"{command} has no option {option}; {hint}")
    cause = error.format_message().rstrip(".")  # type: ignore[attr-defined]
    return DensefitError(f"{cause[:1].lower()}{cause[1:]}. {_example(command)}")


def extra_arguments(words: Sequence[str], command: str) -> DensefitError:
    cause = f"{command} did not expect {listing(words)}"
    if command in ("train", "search", "curve", "inspect"):
        return DensefitError(
            f"{cause}. The column to predict follows --target, and a list has commas and no "
            "spaces, as in --ignore id,name"
        )
    return DensefitError(f"{cause}. {_example(command)}")


def refuse_repeated(parameters: Sequence[object]) -> None:
    """Typer would silently keep only the last value. `parameters` has an entry for each use."""
    for option, count in Counter(parameters).items():
        if not isinstance(option, TyperOption) or option.multiple or option.is_flag:
            continue
        if count > 1:
            is_list = "," in str(option.metavar)
            remedy = "with commas between its values" if is_list else "with one value"
            raise DensefitError(f"{option.opts[0]} is repeated; give it once, {remedy}")


def refuse_swapped(arguments: Mapping[str, object], command: str) -> None:
    """Refuse data in the place of the model, if a model is in the place of the data."""
    model = arguments.get("model", arguments.get("a"))
    if model is None or _is_model(model):
        return
    inputs = arguments.get("inputs", [arguments.get("data")])
    assert isinstance(inputs, Sequence)
    for given in inputs:
        if _is_model(given):
            raise DensefitError(
                f"the model comes before the data, and {given} is the model. {_example(command)}"
            )


def _is_model(argument: object) -> bool:
    """Whether it is a run folder, or has the name of a model's file."""
    path = Path(str(argument))
    return path.suffix == ".safetensors" or os.path.isfile(path / "model.safetensors")  # noqa: PTH113


def _example(command: str) -> str:
    return f"For example: densefit {command} {EXAMPLES[command][0]}"


def _as_name(option: str) -> str:
    return option.lstrip("-").replace("-", "_")


def _as_option(name: str) -> str:
    return "--" + name.replace("_", "-")
