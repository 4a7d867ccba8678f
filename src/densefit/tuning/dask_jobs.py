"""The part of a cluster run that lives on Dask's workers."""

from collections.abc import Callable
from dataclasses import replace

from distributed import WorkerPlugin, get_worker

from densefit.tuning.workers import Workplace


class Holder(WorkerPlugin):
    """Dask sends a plugin to each worker once, late ones too, and never moves or drops it."""

    def __init__(self, workplace: Workplace) -> None:
        self.workplace = workplace


def run_job(holder_name: str, job: Callable[..., object], *arguments: object) -> object:
    plugins = get_worker().plugins
    holder = plugins[holder_name]
    assert isinstance(holder, Holder)
    return job(
        replace(holder.workplace, is_cancelled=lambda: holder_name not in plugins), *arguments
    )
