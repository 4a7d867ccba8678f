"""Deciding what the columns of the predictions mean, and scoring them.

A column is never chosen for scoring well. If its heading and its values leave a doubt, the user is
asked to settle it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from densefit.data.numbers import NumberFormat
from densefit.data.table import Table
from densefit.model.other_tools.pairing import ORDER_REMEDY, is_unnamed
from densefit.support.errors import DensefitError, counted, listing
from densefit.support.notices import Notes
from densefit.tasks.choice import AnyTask
from densefit.tasks.classes import Classes
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.label_sets import BLANK, LabelSets
from densefit.tasks.numbers import Numbers
from densefit.tasks.scored_rows import ScoredClasses, ScoredLabels, ScoredNumbers

_LEAST_PROBABILITY = 1e-15  # It stands in for 0, whose log loss is infinite.
_SUM_TOLERANCE = 0.05  # Rounded probabilities do not add up to exactly 1.
_OWN_PREFIXES = ("p_", "probabilities.", "prediction_", "prediction.")
# What precedes a class in a heading that surely holds its probability. `model_0` might not.
_PROBABILITY_PREFIX = re.compile(r"(p|prob[a-z]*)[\W_]*")


def evaluate_predictions(table: Table, task: AnyTask, own: Evaluation, notes: Notes) -> Evaluation:
    """Score predictions for the same rows as the model's `own` evaluation."""
    scored = own.scored
    if not table.columns:
        raise DensefitError("the predictions have no column beside those that the data has")
    if isinstance(scored, ScoredClasses):
        assert isinstance(task, Classes)
        return Evaluation(_scored_classes(table, task, scored, notes))
    if isinstance(scored, ScoredLabels):
        assert isinstance(task, LabelSets)
        return Evaluation(_scored_labels(table, task, scored, notes))
    assert isinstance(task, Numbers)
    assert isinstance(scored, ScoredNumbers)
    return Evaluation(_scored_numbers(table, task, scored, notes))


# Classes


def _scored_classes(table: Table, task: Classes, own: ScoredClasses, notes: Notes) -> ScoredClasses:
    positions = own.display_order  # For each of the task's classes, its index in `own`.
    answers = {}
    for name, cells in table.columns.items():
        indices = task.indices_of(cells.texts)[cells.codes]
        if (indices >= 0).all():
            answers[name] = positions[indices]
    copies = [name for name, found in answers.items() if np.array_equal(found, own.labels)]
    table = _without_copies(table, copies, notes)

    probabilities = None
    if by_class := _column_for_each(task.names, table, notes):
        _check_class_order(by_class, task)
        probabilities = _class_probabilities(table, by_class)
    elif task.width == 2:
        probabilities = _two_class_probabilities(table.without(answers), task, notes)
    answer_names = [name for name in table.without(by_class).columns if name in answers]
    if len(answer_names) > 1:
        raise _ambiguous(answer_names, "the predicted class")

    if probabilities is None:
        if not answer_names:
            raise _no_classes(table, task)
        notes.tell("The predictions have no probabilities, which log loss and ROC AUC need")
        return _with_answers_alone(own, answers[answer_names[0]])
    scored = _with_probabilities(own, probabilities)
    if answer_names:
        [name] = answer_names
        if not np.array_equal(answers[name], own.predictions):  # The model may have its own rule.
            _check_answers(name, answers[name], scored)
        return replace(scored, predictions=answers[name], decision=None, has_given_predictions=True)
    if scored.decision:
        notes.tell("The predictions hold no decisions, so they get the model's threshold")
    return scored


def _with_answers_alone(own: ScoredClasses, answers: np.ndarray) -> ScoredClasses:
    unknown = np.full((len(own), own.class_count), np.nan)
    return replace(
        own,
        predictions=answers,
        log_probabilities=unknown,
        ranked_by=unknown,
        row_losses=unknown[:, 0],
        decision=None,
        has_given_predictions=True,
    )


def _with_probabilities(own: ScoredClasses, probabilities: np.ndarray) -> ScoredClasses:
    logs = np.empty_like(probabilities)
    logs[:, own.display_order] = np.log(probabilities.clip(_LEAST_PROBABILITY))
    if np.isin(probabilities, (0, 1)).all():  # These are answers, and make no claim of certainty.
        return _with_answers_alone(own, logs.argmax(axis=1))
    losses = -logs[np.arange(len(own)), own.labels.clip(0)]
    losses[~own.is_known] = np.nan
    scored = replace(own, log_probabilities=logs, ranked_by=logs, row_losses=losses)
    # At 0.5, they would lose by the aim of the model's threshold to a model that is no better.
    return scored.with_decision(own.decision)


def _check_class_order(by_class: list[str], task: Classes) -> None:
    """A tool puts the class 10 after 9 if it reads numbers, and before 9 if it reads text."""
    is_by_position = is_unnamed(by_class[0]) and by_class != task.names
    if is_by_position and task.public_order != sorted(task.public_order):
        raise DensefitError(
            "the columns of the predictions could have the classes in the order of numbers or of "
            f"text; head each with its class, as in {'p_' + task.names[0]!r}"
        )


def _check_answers(name: str, answers: np.ndarray, scored: ScoredClasses) -> None:
    """Answers beside probabilities are the likeliest classes, or those above some threshold."""
    logs = scored.log_probabilities
    if (logs[np.arange(len(logs)), answers] == logs.max(axis=1)).all():
        return
    is_flagged = answers == scored.positive
    lowest_flagged = scored.probabilities[is_flagged].min(initial=1)
    highest_passed = scored.probabilities[~is_flagged].max(initial=0)
    if scored.class_count == 2 and lowest_flagged >= highest_passed:
        return
    raise DensefitError(
        f"in the predictions, the classes in {name!r} do not follow from the probabilities. If "
        f"they are the true ones, the rows are in another order, so {ORDER_REMEDY}. Otherwise "
        "check which class each probability is for, and leave that column out"
    )


def _class_probabilities(table: Table, by_class: list[str]) -> np.ndarray:
    probabilities = _probabilities(table, by_class)
    totals = probabilities.sum(axis=1, keepdims=True)
    worst = totals[np.abs(totals - 1).argmax(), 0]
    if abs(worst - 1) > _SUM_TOLERANCE:
        raise DensefitError(
            f"the probabilities in {listing(by_class, 3)} should add up to 1 in each row, but in "
            f"one they add up to {worst:.3g}"
        )
    return probabilities / totals


def _two_class_probabilities(table: Table, task: Classes, notes: Notes) -> np.ndarray | None:
    """Both classes' probabilities, from a single column of numbers if there is one."""
    numeric = _numeric_columns(table)
    if not numeric:
        return None
    if len(numeric) > 1:
        raise _ambiguous(numeric, "the probability")
    [name] = numeric
    given = _probabilities(table, numeric)[:, 0]
    index = _class_of_column(name, task)
    notes.tell(f"The predictions are taken as the probability of {task.names[index]!r}")
    probabilities = np.column_stack([1 - given, 1 - given])
    probabilities[:, index] = given
    return probabilities


def _class_of_column(name: str, task: Classes) -> int:
    """The index of the class whose probability a lone column holds."""
    prefixes = [_prefix(name, label) for label in task.names]
    for index, prefix in enumerate(prefixes):
        if prefix == "" and not is_unnamed(name):
            return index
        if prefix and _PROBABILITY_PREFIX.fullmatch(prefix):
            return index
    # Most tools give the second class. The heading or the model may point to the first.
    ends_with_first = bool(prefixes[0] and re.search(r"[\W_]$", prefixes[0]))
    if task.positive_index == 1 and not ends_with_first:
        return 1
    first, second = task.names
    raise DensefitError(
        f"the predictions could be the probability of {first!r} or of {second!r}; name their "
        f"column {'p_' + first!r} or {'p_' + second!r}, or give a column for each class"
    )


def _no_classes(table: Table, task: Classes) -> DensefitError:
    name, cells = list(table.columns.items())[-1]
    strangers = np.flatnonzero(task.indices_of(cells.texts) < 0)
    # Among probabilities, the cell to point out is one that is no number.
    text = cells.text_at(max(strangers, key=lambda place: cells.numerals.unreadable[place]))
    found = repr(text) if text else "a blank cell"
    return DensefitError(
        f"the predictions need a column of the classes {listing(task.names)}, or a column of "
        f"probabilities for each of them, but {name!r} has {found}"
    )


# Labels and numbers


def _scored_labels(table: Table, task: LabelSets, own: ScoredLabels, notes: Notes) -> ScoredLabels:
    by_label = _column_for_each(task.names, table, notes)
    probabilities = _probabilities(table, by_label)
    if not by_label or np.isin(probabilities, (0, 1)).all():
        raise DensefitError(
            f"the predictions need a column of probabilities for each of {listing(task.names)}"
        )
    probabilities = probabilities.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    log_odds = np.log(probabilities / (1 - probabilities))
    labels = np.where(own.is_known, own.labels, BLANK)
    return replace(
        own,
        predictions=(log_odds > 0) & own.is_known,
        log_odds=log_odds,
        ranked_by=log_odds,
        row_losses=task.uncalibrated().row_losses(log_odds, labels),
        has_own_thresholds=False,
    )


def _scored_numbers(table: Table, task: Numbers, own: ScoredNumbers, notes: Notes) -> ScoredNumbers:
    if task.target_count > 1:
        chosen = _column_for_each(task.names, table, notes)
    elif {"prediction", "lower", "upper"} <= table.columns.keys():
        chosen = ["prediction"]
    else:
        numeric = _numeric_columns(table)
        copies = [name for name in numeric if _repeats_target(table, name, own.labels[:, 0])]
        chosen = _numeric_columns(_without_copies(table, copies, notes))
        if len(chosen) > 1:
            raise _ambiguous(chosen, "the predicted number")
    if not chosen:
        wanted = f" for each of {listing(task.names)}" if task.target_count > 1 else ""
        found = listing(list(table.columns))
        raise DensefitError(f"the predictions need a column of numbers{wanted}, but have {found}")
    predictions = np.column_stack([_complete(name, _amounts(table, name)) for name in chosen])
    unknown = np.full_like(predictions, np.nan)
    losses = task.losses_of(predictions, own.labels)
    return replace(own, predictions=predictions, row_losses=losses, lower=unknown, upper=unknown)


def _amounts(table: Table, name: str) -> np.ndarray:
    """A column's numbers. As in a target, 12% is 12."""
    cells = table.columns[name]
    number_format = NumberFormat.fit(cells, table.dialect, name)
    return number_format.read_rows(cells) * (100 if number_format.unit == "%" else 1)


def _repeats_target(table: Table, name: str, labels: np.ndarray) -> bool:
    amounts = _amounts(table, name)
    if np.allclose(amounts, labels, rtol=1e-6, atol=0):
        return True
    if np.allclose(np.sort(amounts), np.sort(labels), rtol=1e-6, atol=0):
        raise DensefitError(
            f"in the predictions, {name!r} has the true values in another order; {ORDER_REMEDY}"
        )
    return False


# What the tasks share


def _without_copies(table: Table, copies: list[str], notes: Notes) -> Table:
    """People often save the true values beside their predictions."""
    if len(copies) < table.shape[1]:
        return table.without(copies)
    notes.warn("The predictions equal the true labels in every row; check that they are not a copy")
    return table.without(copies[1:])


def _column_for_each(names: Sequence[str], table: Table, notes: Notes) -> list[str]:
    """The column of each class, label or target, or an empty list if they do not each have one."""
    numeric = _numeric_columns(table)
    by_prefix: dict[str, dict[str, str]] = {}
    for column in numeric:
        for name in names:
            prefix = _prefix(column, name)
            if prefix is not None:
                by_prefix.setdefault(prefix, {})[name] = column
    prefixes = [prefix for prefix, found in by_prefix.items() if len(found) == len(names)]
    prefixes = [prefix for prefix in prefixes if prefix in _OWN_PREFIXES] or prefixes
    if len(prefixes) > 1:
        firsts = [by_prefix[prefix][names[0]] for prefix in prefixes]
        raise _ambiguous(firsts, f"the column for {names[0]!r}")
    if prefixes:
        return [by_prefix[prefixes[0]][name] for name in names]
    if len(numeric) == len(names) and all(map(is_unnamed, numeric)):
        notes.tell(f"The columns of the predictions are taken to be for {listing(names)}, in turn")
        return numeric
    return []


def _prefix(column: str, name: str) -> str | None:
    """What comes before this name in a heading such as `p_yes` or `P(yes)`, if it ends with it."""
    ending = name.casefold()
    for heading in (column.casefold(), column.casefold().removesuffix(")")):
        if heading.endswith(ending):
            return heading.removesuffix(ending)
    return None


def _numeric_columns(table: Table) -> list[str]:
    return [
        name
        for name, cells in table.columns.items()
        if not cells.numerals.unreadable.any() and not np.isnan(cells.numerals.values).all()
    ]


def _probabilities(table: Table, names: list[str]) -> np.ndarray:
    probabilities = np.empty((table.shape[0], len(names)))
    for place, name in enumerate(names):
        cells = table.columns[name]
        values = _complete(name, NumberFormat.fit(cells, table.dialect, name).read_rows(cells))
        is_outside = (values < 0) | (values > 1)
        if is_outside.any():
            raise DensefitError(
                f"probabilities lie between 0 and 1, but in the predictions {name!r} has "
                f"{values[is_outside][0]:g}"
            )
        probabilities[:, place] = values
    return probabilities


def _complete(name: str, values: np.ndarray) -> np.ndarray:
    """Leaving out the rows that one side did not answer would flatter that side."""
    blank = np.count_nonzero(~np.isfinite(values))
    if blank:
        rows = counted(blank, "row")
        raise DensefitError(f"in the predictions, {name!r} has no finite value in {rows}")
    return values


def _ambiguous(columns: list[str], role: str) -> DensefitError:
    return DensefitError(
        f"in the predictions, any of {listing(columns)} could be {role}; keep only the one to score"
    )
