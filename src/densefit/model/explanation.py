"""`Explanation`, which holds Shapley values and shows them. `shapley.py` computes them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from narwhals.stable.v2.typing import IntoDataFrame

from densefit.data.frames import frame_like
from densefit.data.spelling import as_text
from densefit.support.display import MOST_ROWS, html_table
from densefit.support.errors import DensefitError, counted, import_extra, listing
from densefit.support.progress import printable
from densefit.tasks.task import Answers

if TYPE_CHECKING:
    import shap

_LEADING = 3  # So many reasons get columns of their own in a file of predictions.
_LONGEST_LABEL = 30  # A longer cell would squeeze the bars out of SHAP's plots.


@dataclass(frozen=True, repr=False)
class Explanation:
    """Each column's effect on each row's answer, as Shapley values, from `Model.explain`.

    For each row, `baseline + effects.sum(axis=1)` is `answer`.

    Attributes:
        columns: The names of the columns that the model uses.
        values: The cells as they were given, with a column for each of `columns`.
        effects: The Shapley values, in the same shape.
        explained: For each row, what is explained, such as "p_yes" or "prediction".
        baseline: For each row, the mean of that quantity over the `background`.
        answer: For each row, that quantity's value.
        direction: For each row, the sign of the effects that support the prediction. It is 1 if the
            explained class or label is predicted, or a number is above its baseline, and else -1.
        background: The rows that the effects are measured against, by column. They are synthetic,
            unless a reference group was given. Free text is shown as blank.
        kinds: For each column, "number", "boolean", "date", "category" or "text".
        encoded: The cells as the model read them, as `Model.encode` gives them.
    """

    columns: list[str]
    values: np.ndarray
    effects: np.ndarray
    explained: np.ndarray
    baseline: np.ndarray
    answer: np.ndarray
    direction: np.ndarray
    background: dict[str, list[str]]
    kinds: list[str]
    encoded: np.ndarray

    @property
    def importances(self) -> dict[str, float]:
        """Each column's mean absolute effect, with the largest first."""
        sizes = np.abs(self.effects).mean(axis=0).tolist()
        return dict(sorted(zip(self.columns, sizes), key=lambda pair: -pair[1]))

    @property
    def reasons(self) -> np.ndarray:
        """For each row, the names of the columns, from the most support for its prediction down."""
        return np.array(self.columns, object)[self._ranking()]

    def to_frame(self) -> IntoDataFrame:
        """The effects, with a row for each explained row and a column for each input column."""
        return frame_like(None, dict(zip(self.columns, self.effects.T)))

    def to_shap(self) -> "shap.Explanation":
        """The same values as the `shap` package's object, for its plots.

        All rows must explain the same quantity, so with several classes or labels give `of`.

        ```python
        values = model.explain(X, of="Gentoo").to_shap()
        shap.plots.beeswarm(values)
        shap.plots.waterfall(values[0])
        ```
        """
        explained = list(dict.fromkeys(self.explained))
        if len(explained) > 1:
            raise DensefitError(
                f"these rows explain different things ({listing(explained, 3)}), which one plot "
                "would mix up; choose a class or a label with model.explain(X, of=NAME)"
            )
        labels = np.frompyfunc(_label, 1, 1)(self.values)
        numbers = self.encoded.astype(object)
        # SHAP colours and places the points by `data`, and writes `display_data` beside them.
        return import_extra("shap").Explanation(
            self.effects,
            self.baseline,
            data=np.where(np.isin(self.kinds, ("category", "text")), labels, numbers),
            display_data=np.where(np.isin(self.kinds, "number"), numbers, labels),
            feature_names=[_without_formulas(name) for name in self.columns],
        )

    def as_answers(self) -> Answers:
        """The columns that `densefit predict --explain` adds."""
        rows = np.arange(len(self.effects))
        names = np.array(self.columns, object)
        columns = {}
        for rank, places in enumerate(self._ranking().T[:_LEADING], start=1):
            columns[f"reason_{rank}"] = names[places]
            columns[f"value_{rank}"] = self.values[rows, places]
            columns[f"effect_{rank}"] = self.effects[rows, places]
        headers = {name: f"effect_of_{name}" for name in self.columns}
        columns |= {"explained": self.explained, "baseline": self.baseline}
        return Answers(columns | dict(zip(headers.values(), self.effects.T)), {"effects": headers})

    def _ranking(self) -> np.ndarray:
        return np.argsort(-self.direction[:, None] * self.effects, axis=1, kind="stable")

    def __repr__(self) -> str:
        rows = counted(len(self.effects), "row")
        leading = listing(list(self.importances), _LEADING)
        return f"<densefit.Explanation of {rows}. The largest effects are of {leading}>"

    def _repr_html_(self) -> str:
        if len(self.effects) != 1:
            caption = f"Shapley values for {counted(len(self.effects), 'row')}"
            return html_table(caption, ("Column", "Mean size of effect"), self.importances.items())
        # A long table is cut short, and must then keep the large effects against the prediction.
        shown = np.argsort(-np.abs(self.effects[0]), kind="stable")[:MOST_ROWS]
        places = sorted(self._ranking()[0], key=lambda place: place not in shown)
        rows = [
            (self.columns[place], self.values[0, place], self.effects[0, place]) for place in places
        ]
        caption = f"{self.explained[0]} is {self.answer[0]:.4g}; baseline {self.baseline[0]:.4g}"
        return html_table(caption, ("Column", "Value", "Effect"), rows)


def _label(cell: object) -> str:
    text = printable(as_text(cell))
    if not text:
        return "(blank)"
    if len(text) > _LONGEST_LABEL:
        text = text[: _LONGEST_LABEL - 1] + "…"
    if text.endswith("0"):
        # SHAP strips the last zeros even from text, and would show "zone 10" as "zone 1".
        text += " "
    return _without_formulas(text)


def _without_formulas(text: str) -> str:
    """Matplotlib would set the text between two dollar signs as a formula, or fail to."""
    return text.replace("$", r"\$")
