"""The help. `--help` fits a screen and starts with examples, and `--help-all` has every option."""

import re
import shutil
import textwrap
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from typer.core import TyperArgument, TyperOption

from densefit.cli.options import FILE_SETTINGS
from densefit.data.options import READING
from densefit.model.settings.config import SETTINGS
from densefit.model.settings.scope import inapplicable_settings
from densefit.support.errors import DensefitError

EXAMPLES = {
    "train": (
        "titanic.csv --target Survived",
        "houses.csv --target price --metric mae --time 5m",
        "digits",
    ),
    "inspect": ("titanic.csv --target Survived", "titanic.csv --out titanic.toml"),
    "evaluate": ("runs/titanic labelled.csv", "runs/titanic labelled.csv --by Sex"),
    "predict": ("runs/titanic new.csv --out answers.csv", "runs/mnist seven.png"),
    "serve": ("runs/titanic --port 8000",),
    "drift": ("runs/titanic new.csv --out drift.html", "runs/titanic new.csv --fail-on-drift"),
    "compare": ("runs/old runs/new labelled.csv", "runs/new predictions.csv labelled.csv"),
    "update": ("runs/titanic labelled.csv --out runs/titanic-updated",),
    "search": ("titanic.csv --target Survived --trials 30", "digits --vary dropout=0:0.5"),
    "curve": ("titanic.csv --target Survived",),
    "export": ("runs/titanic --out titanic.onnx",),
    "tutorial": ("mnist", "cifar10 --only 1 --only 2"),
}
# What `--help` lists. For any other command, it is every option but those for reading files.
_MAIN_OPTIONS = {
    "train": "target ignore metric time fold_column test out quiet verbose",
    "search": "target metric trials vary test out quiet verbose",
    "curve": "target points smallest out quiet verbose",
    "inspect": "target ignore numeric categorical dates text missing task out",
    "predict": "out decide coverage quantiles explain background id_column quiet",
}
_FILE_OPTIONS = (*FILE_SETTINGS, "in_memory", "image_size", "transpose")
_COLUMNS = "Columns"
_WIDEST = 100
_WIDEST_NAME = 24

Entry = tuple[str, str]  # A name, and what it means.


def group_help(summaries: Mapping[str, str]) -> str:
    """The help of `densefit` itself, given each command's summary."""
    return _page(
        "Train fully connected networks on tables and images.",
        "",
        f"  densefit train {EXAMPLES['train'][0]}",
        f"  densefit predict {EXAMPLES['predict'][0]}",
        "",
        "Usage: densefit COMMAND [OPTIONS]",
        *_entries(list(summaries.items())),
        "",
        "See also: densefit COMMAND --help, --version and --install-completion.",
    )


def short_help(name: str, summary: str, parameters: Sequence[object]) -> str:
    options = _options_by_name(parameters)
    if name in _MAIN_OPTIONS:
        shown = [option for option in _MAIN_OPTIONS[name].split() if option in options]
    else:
        shown = [option for option in options if option not in FILE_SETTINGS]
    entries = [_entry(options[option], is_brief=True) for option in shown]
    if len(shown) < len(options):
        entries.append(("--help-all", f"Show all {len(options)} options."))
    return _page(*_opening(name, summary, parameters), "", *_entries(entries))


def full_help(
    name: str, summary: str, parameters: Sequence[object], given: Mapping[str, object]
) -> str:
    """Every option by its group. `given` has any arguments, which may rule some options out."""
    left_out = _inapplicable(given)
    groups: dict[str, list[Entry]] = {"Options": [], _COLUMNS: []}
    for option_name, option in _options_by_name(parameters).items():
        if option_name not in left_out:
            groups.setdefault(_group_of(option_name), []).append(_entry(option, is_brief=False))

    lines = _opening(name, summary, parameters)
    for title, entries in groups.items():
        if entries:
            lines += ["", f"{title}:", *_entries(entries)]
    if left_out:
        lines += ["", "The options that do not apply to this data are left out."]
    elif "recipe" in given:
        lines += ["", f"densefit {name} DATA --help-all leaves out what does not apply to DATA."]
    return _page(*lines)


def _opening(name: str, summary: str, parameters: Sequence[object]) -> list[str]:
    arguments = [
        (str(parameter.metavar), str(parameter.help))
        for parameter in parameters
        if isinstance(parameter, TyperArgument)
    ]
    usage = ["Usage: densefit", name, *(metavar for metavar, _ in arguments), "[OPTIONS]"]
    return [
        textwrap.fill(summary, _width()),
        "",
        *(f"  densefit {name} {example}" for example in EXAMPLES[name]),
        "",
        " ".join(usage),
        *_entries(arguments),
    ]


def _options_by_name(parameters: Sequence[object]) -> dict[str, TyperOption]:
    return {
        str(parameter.name): parameter
        for parameter in parameters
        if isinstance(parameter, TyperOption) and not parameter.hidden
    }


def _group_of(name: str) -> str:
    if name not in SETTINGS:
        return "Options"
    if SETTINGS[name].group == READING and name not in _FILE_OPTIONS:
        return _COLUMNS
    return SETTINGS[name].group


def _entry(option: TyperOption, is_brief: bool) -> Entry:
    title = ", ".join(sorted(option.opts, key=len))
    if option.secondary_opts:
        title = title.replace("--", "--[no-]")
    if not option.is_flag:
        title += f" {option.metavar}"

    description = str(option.help)
    if is_brief and option.name in SETTINGS:
        first_sentence, _, _ = description.partition(". ")
        description = first_sentence.removesuffix(".") + "."
    choices = SETTINGS[option.name].choices if option.name in SETTINGS else ()
    if not set(choices) <= set(re.findall(r"\w+", description)):
        description += f" One of {', '.join(choices)}."
    if not option.is_flag and option.default not in (None, ""):
        description += f" The default is {option.default}."
    return title, description


def _entries(entries: Sequence[Entry]) -> list[str]:
    """Two columns. A description goes below a name that is too long for the first."""
    longest = max((len(title) for title, _ in entries), default=0)
    indent = " " * (min(longest, _WIDEST_NAME) + 4)
    lines = []
    for title, description in entries:
        start = f"  {title}  ".ljust(len(indent))
        if len(start) > len(indent):
            lines.append(start.rstrip())
            start = indent
        lines += textwrap.wrap(
            description,
            _width(),
            initial_indent=start,
            subsequent_indent=indent,
            break_on_hyphens=False,
        )
    return lines


def _width() -> int:
    return max(min(shutil.get_terminal_size().columns, _WIDEST), 2 * _WIDEST_NAME)


def _page(*lines: str) -> str:
    return "\n".join(lines)


def _inapplicable(given: Mapping[str, object]) -> Collection[str]:
    """The settings that the data or the task on the command line rules out."""
    task = str(given.get("task"))
    data = given.get("data")
    if not isinstance(data, str) or "task" not in given:
        return inapplicable_settings(None, task)

    from densefit.data.glance import has_images, is_table

    with suppress(DensefitError, OSError):  # Data that cannot be read must not keep help away.
        names = inapplicable_settings(has_images(data), task)
        if not is_table(data):
            names.update(name for name in SETTINGS if _group_of(name) == _COLUMNS)
            names.update(set(FILE_SETTINGS) - {"encoder", "skip_damaged"}, ["in_memory"])
            names.discard("audit")
        return names
    return inapplicable_settings(None, task)
