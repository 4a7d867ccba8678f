"""One long run on CIFAR-10, beside the best published fully connected networks."""

from typing import Any

from benchmarks.images import measure, render_budgets
from benchmarks.pages import machine
from benchmarks.unit import scikit_learn_epochs
from densefit.data.sources import load_dataset

BUDGETS = {"cifar10": 200}

render = render_budgets


def run() -> dict[str, Any]:
    unit = scikit_learn_epochs().unit
    budgets = [measure(load_dataset(name), budget, unit) for name, budget in BUDGETS.items()]
    return {"machine": machine(), "unit": unit, "budgets": budgets}
