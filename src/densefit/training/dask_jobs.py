"""The code that runs on Dask's workers. It is a module of its own because Dask is optional."""

from collections.abc import Callable

from distributed import WorkerPlugin, get_worker


class ContextPlugin(WorkerPlugin):
    """Keeps what all jobs share, above all the dataset, on each worker.

    Dask sends a plugin to every worker exactly once, including workers that join later, and never
    moves or evicts it. `make_context(is_cancelled=...)` gives a job its first argument.
    """

    def __init__(self, make_context: Callable[..., object]) -> None:
        self.make_context = make_context


def run_job(plugin_name: str, job: Callable[..., object], *arguments: object) -> object:
    """Run a job on this worker. The client cancels it by unregistering the plugin."""
    plugins = get_worker().plugins
    plugin = plugins[plugin_name]
    assert isinstance(plugin, ContextPlugin)
    return job(plugin.make_context(is_cancelled=lambda: plugin_name not in plugins), *arguments)
