"""The `densefit drift` command, which compares new data with a model's training data."""

import json
from pathlib import Path
from typing import Annotated

import typer

import densefit
from densefit.cli import options
from densefit.cli.console import is_quiet, say, show_table
from densefit.model.settings.config import make_config
from densefit.support.errors import DensefitError
from densefit.support.files import refuse_inputs, refuse_others_file
from densefit.support.notices import log

_DRIFT_EXIT_CODE = 2  # Every error exits with 1, so a scheduler can tell the two apart.
_MOST_COLUMNS = 20
_MOST_PREDICTIONS = 3


@options.command(options.FILE_SETTINGS)
def drift(
    model: options.ModelPath,
    data: Annotated[str, typer.Argument(help="New inputs. They need no labels.", metavar="DATA")],
    out: Annotated[
        Path | None, typer.Option(help="Write a page with plots.", metavar="FILE.html")
    ] = None,
    overwrite: options.Overwrite = False,
    fail_on_drift: Annotated[
        bool, typer.Option("--fail-on-drift", help="Exit with 2 if a column has drifted.")
    ] = False,
    as_json: options.AsJson = False,
    **settings: object,
) -> None:
    """Show how the inputs and the predictions have moved since training."""
    from densefit.data.passwords import without_password
    from densefit.data.tables.parts import input_files
    from densefit.model.model import find_model_file

    if out:
        from densefit.report.drift_page import is_drift_page, write_drift_page

        if out.suffix.lower() not in (".html", ".htm"):
            raise DensefitError(f"--out writes a page, and {out} does not end in .html")
        refuse_inputs([out], [find_model_file(model), *input_files(data)])
        refuse_others_file(out, is_drift_page, overwrite)
    given = make_config(None, **settings)
    loaded = densefit.load(model, encoder=given.encoder)
    found = loaded.drift(data, options=given)
    if as_json:
        print(json.dumps(found.summary(), indent=2))
    else:
        say(f"{found.headline}.")
        if drifted := found.columns[: min(len(found.drifted), _MOST_COLUMNS)]:
            rows = ((shift.name, f"{shift.size:.0%}", shift.change) for shift in drifted)
            show_table(("Column", "Rows moved", "Largest change"), rows)
        for prediction in found.predictions[:_MOST_PREDICTIONS]:
            say(f"{prediction}.")
    if out:
        write_drift_page(out, found, Path(without_password(data)).name, loaded, _short_name(model))
        log.info("Saved to %s", out)
    if fail_on_drift and found.drifted:
        if is_quiet():
            log.warning("%s.", found.headline)
        raise typer.Exit(_DRIFT_EXIT_CODE)


def _short_name(model: Path) -> str:
    """A run's folder, or a file with its folder. The outer ones would reveal the user's paths."""
    path = model.resolve()
    return path.name if path.is_dir() else f"{path.parent.name}/{path.name}"
