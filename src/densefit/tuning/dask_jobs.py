"""The part of a cluster run that lives on Dask's workers."""

from collections.abc import Callable
from typing import Any

from distributed import WorkerPlugin, get_worker

from densefit.training.problem import Problem
from densefit.tuning.workers import Workplace


class ProblemHolder(WorkerPlugin):
    """Dask sends a plugin to each worker once, late ones too, and never moves or drops it."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


def run_job(holder_name: str, job: Callable[..., Any], *arguments: Any) -> Any:
    plugins: dict[str, Any] = get_worker().plugins
    workplace = Workplace(plugins[holder_name].problem, 1, lambda: holder_name not in plugins)
    return job(workplace, *arguments)
