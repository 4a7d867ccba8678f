"""Running a tutorial's experiments, and writing their plots."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
from matplotlib.axes import Axes

from densefit import plots
from densefit.model.history import HistoryEntry
from densefit.net import CrossEntropy, Network
from densefit.plots.images import weight_pictures
from densefit.report.parts import Figure
from densefit.report.rendering import figure_grid
from densefit.runs.train import train
from densefit.runs.tuning.curve import CurveResult, curve
from densefit.runs.tutorials.answers import Result, answer
from densefit.runs.tutorials.experiments import MNIST, Tutorial
from densefit.runs.tutorials.images import Images
from densefit.support.files import write_file
from densefit.training.trained_model import TrainedModel

# It is called at each evaluation, with the history so far.
Watcher = Callable[[list[HistoryEntry], Network], None]

_CURVE_SIZES = 6
_UNITS_SHOWN = 12
_UNITS_ACROSS = 4


class Lesson:
    """One run through a tutorial. `results` has those of the experiments so far, by number."""

    def __init__(self, tutorial: Tutorial, images: Images, folder: Path) -> None:
        self.tutorial = tutorial
        self.images = images
        self.folder = folder
        self.curve_folder = folder / "learning-curve"
        self.results: dict[int, Result] = {}

    def run(self, number: int, watcher: Watcher) -> list[HistoryEntry]:
        """Train an experiment's network, write its plots, and return its history."""
        history: list[HistoryEntry] = []

        def record(entry: HistoryEntry, network: Network) -> None:
            history.append(self._with_tutorial_cost(entry, network))
            watcher(history, network)

        model = train(
            *self.images.training,
            validation_data=self.images.validation,
            test=self.images.test,
            callbacks=[record],
            progress=False,
            **self.tutorial.settings(self.tutorial.experiments[number - 1]),
        )
        result = Result.of(model)
        self.results[number] = result
        figures = [
            Figure("Costs", "", partial(_draw_costs, history, result.best)),
            Figure("Gradient norms", "", partial(plots.gradient_norm, history)),
            Figure("First layer's weights", "", partial(self._draw_weights, model)),
        ]
        write_file(self.plots_path(number), figure_grid(figures))
        return history

    def plots_path(self, number: int) -> Path:
        return self.folder / f"experiment-{number}.png"

    def answer(self, number: int) -> str:
        """What a finished experiment shows."""
        result = self.results[number]
        earlier = self.tutorial.experiments[number - 1].compared_with
        if earlier is None:
            return answer(result, result.is_guessed, "guessing")
        if earlier not in self.results:
            return (
                f"That needs a result from experiment {earlier}. "
                f"Run both with --only {earlier} --only {number}."
            )
        return answer(result, self.results[earlier].is_right, f"experiment {earlier}")

    def learning_curve(self) -> CurveResult:
        """Train the first experiment's network on more and more of the images."""
        return curve(
            *self.images.training,
            validation_data=self.images.validation,
            points=_CURVE_SIZES,
            out=self.curve_folder,
            report=False,
            **self.tutorial.settings(self.tutorial.experiments[0]),
        )

    def _with_tutorial_cost(self, entry: HistoryEntry, network: Network) -> HistoryEntry:
        """densefit validates on the log loss, which is not the cost that sigmoid outputs train on.

        The two curves can be compared only if they measure the same thing.
        """
        if self.tutorial is not MNIST:
            return entry
        pixels, labels = self.images.validation
        cost, _ = CrossEntropy("sigmoid")(network.scores(pixels), labels)
        return msgspec.structs.replace(entry, validation_loss=float(cost))

    def _draw_weights(self, model: TrainedModel, ax: Axes) -> None:
        if self.tutorial is MNIST:  # Its model was given rows of numbers, and knows of no shape.
            weights = model.network.weight_matrix(0)[:_UNITS_SHOWN]
            pictures = weights.reshape(-1, *self.images.shape)
            weight_pictures(pictures, columns=_UNITS_ACROSS, ax=ax)
        else:
            plots.weights(model, count=_UNITS_SHOWN, columns=_UNITS_ACROSS, ax=ax)


def _draw_costs(history: list[HistoryEntry], best: HistoryEntry | None, ax: Axes) -> None:
    plots.convergence(history, kept=best, ax=ax)
    ax.set_ylabel("cost, without any penalty")
