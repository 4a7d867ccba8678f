"""The `densefit serve` command, which answers with a saved model over HTTP."""

from typing import Annotated

import typer

import densefit
from densefit.cli import options
from densefit.model.settings.config import make_config
from densefit.support.errors import import_extra


@options.command(("positive", "decide", "encoder"))
def serve(
    model: options.ModelPath,
    host: Annotated[
        str,
        typer.Option(help="The address to listen on. 0.0.0.0 is every one.", metavar="ADDRESS"),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(help="The port, or 0 for any free one.", metavar="N", min=0, max=65535)
    ] = 8000,
    **settings: object,
) -> None:
    """Answer JSON rows or images over HTTP, at POST /predict."""
    for module in ("starlette", "uvicorn"):
        import_extra(module, "serve")
    from densefit.serving.app import create_app
    from densefit.serving.server import listen, run_server

    given = make_config(None, **settings)
    loaded = densefit.load(model, encoder=given.encoder)
    app = create_app(loaded.predictor.decided(given.decide, given.positive), loaded.provenance)
    with listen(host, port) as listener:
        run_server(app, listener)
