"""The `densefit inspect` command, which shows how data will be read, without training."""

from pathlib import Path
from typing import Annotated

import typer

from densefit.cli import options
from densefit.model.settings.config import SETTINGS, make_config
from densefit.support.files import refuse_inputs, refuse_others_file, write_file
from densefit.support.notices import log

_READING = [name for name, setting in SETTINGS.items() if setting.group == "Reading files"]


@options.command([*_READING, "task", "positive", "folds", "validation", "seed"])
def inspect(
    data: options.Data,
    config: Annotated[Path | None, typer.Option(help="Settings in TOML.", metavar="FILE")] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Write a config to edit and train with.", metavar="FILE.toml"),
    ] = None,
    overwrite: options.Overwrite = False,
    **settings: object,
) -> None:
    """Show how the data will be read and split, without training."""
    from densefit.runs.inspection import Inspection
    from densefit.runs.user_data import UserData

    user_data = UserData(data)
    if out:
        refuse_inputs([out], [*user_data.paths, *filter(None, [config])])
        # An earlier config may have been edited by hand, so none is replaced unasked.
        refuse_others_file(out, lambda _: False, overwrite)
    inspection = Inspection.of(user_data, make_config(config, **settings))
    inspection.show()
    if out:
        write_file(out, inspection.as_toml())
        log.info("Saved to %s. Edit it, and give it to densefit train as --config", out)
