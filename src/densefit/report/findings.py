"""Plain sentences about an evaluation: what the model predicts, and how well."""

from functools import partial

import numpy as np

from densefit.model.predict_files import describe_flagged
from densefit.report.error_bands import bands_by_target, describe_bands
from densefit.report.parts import MOST_LISTED, Subject
from densefit.support.errors import listing
from densefit.support.formatting import decimals, format_number, percent
from densefit.tasks.decisions import Decision
from densefit.tasks.evaluation import MOST_SHOWN_TARGETS, Evaluation
from densefit.tasks.scored_rows import ScoredClasses, ScoredLabels, ScoredNumbers
from densefit.tasks.weighting import binned_means, quantile, whole_counts


def flag_counts(scored: ScoredClasses) -> list[int]:
    """The hits, the false alarms, all positive rows and all other rows, weighted and rounded."""
    is_positive = scored.is_positive
    is_flagged = scored.predictions == scored.positive
    masks = [is_flagged & is_positive, is_flagged & ~is_positive, is_positive, ~is_positive]
    totals = np.array(masks) @ scored.row_weights
    return whole_counts(totals, scored.row_weights).tolist()


def format_cost(costs: tuple[float, float], false_alarms: int, misses: int) -> str:
    """The total cost of these mistakes, given the costs of one false alarm and of one miss."""
    false_alarm, miss = costs
    return f"{false_alarm * false_alarms + miss * misses:,.12g}"


def describe_purpose(evaluation: Evaluation, subject: Subject) -> str:
    """One sentence that says what the model predicts."""
    scored = evaluation.scored
    count = len(scored.names)
    if isinstance(scored, ScoredClasses) and count == 2:
        what = f"whether {subject.class_name} is {scored.names[scored.positive]!r}"
    elif isinstance(scored, ScoredClasses):
        what = f"{subject.class_name}, choosing among {count:,} classes"
    elif isinstance(scored, ScoredLabels):
        labels = f"labels of {subject.target!r}" if subject.target else "labels"
        what = f"which of {count:,} {labels} apply to each {subject.noun}"
    elif count > 1:
        what = f"{count:,} numbers: {listing(scored.names, MOST_SHOWN_TARGETS)}"
    elif subject.target:
        what = f"the value of {subject.target!r}"
    else:
        what = f"a number for each {subject.noun}"
    return f"This model predicts {what}."


def describe_guess(evaluation: Evaluation) -> str:
    """The constant answer that the model is compared with."""
    if isinstance(evaluation.scored, ScoredClasses):
        return "the commonest class"
    if isinstance(evaluation.scored, ScoredLabels):
        return "each label's usual rate"
    if evaluation.scored.loss_name == "mae":
        return "the training rows' median"
    if evaluation.scored.loss_name == "rmsle":
        return "the training rows' geometric mean"
    return "the training rows' mean"


def describe_columns(evaluation: Evaluation) -> str:
    """What the columns that `densefit predict` writes mean."""
    scored = evaluation.scored
    if isinstance(scored, ScoredClasses):
        name = scored.names[scored.positive]
        column = f"p_{name}"
        return (
            "In predictions, the column 'label' holds the answer. Each class has a column for its "
            f"probability: {column!r} is the probability of {name!r}."
        )
    if isinstance(scored, ScoredLabels):
        column = f"p_{scored.names[0]}"
        return (
            "In predictions, the column 'labels' holds the answer. Each label has a column for its "
            f"probability, such as {column!r}."
        )
    text = (
        "In predictions, the column 'prediction' holds the answer. The columns 'lower' and "
        "'upper' are the ends of its 90% prediction interval."
    )
    if len(scored.names) > 1:
        text += " Each name ends with that of its target."
    return text


def findings(evaluation: Evaluation, subject: Subject) -> list[str]:
    """How well the model predicts, in sentences of one idea each."""
    scored = evaluation.scored
    if isinstance(scored, ScoredNumbers):
        return _number_findings(scored)
    if isinstance(scored, ScoredLabels):
        return _label_findings(scored, evaluation.accuracy, subject)

    assert isinstance(scored, ScoredClasses)
    if scored.class_count == 2:
        return _two_class_findings(scored, subject)
    accuracy = evaluation.measure("accuracy")
    return [
        f"It is right for {percent(accuracy.value)} of the {subject.noun}s.",
        f"Always answering with {describe_guess(evaluation)} would be right for "
        f"{percent(accuracy.guessing)}.",
        _describe_surest_half(scored),
        *_describe_hardest_class(scored),
    ]


def threshold_findings(evaluation: Evaluation, subject: Subject) -> list[str]:
    """More such sentences, on the rows that are flagged, if the model has a threshold."""
    scored = evaluation.scored
    if not (isinstance(scored, ScoredClasses) and scored.shown_decision):
        return []
    sentences = _describe_flags(scored, scored.shown_decision, subject.noun)
    return sentences + _excuse_accuracy(evaluation)


def brief_threshold_findings(evaluation: Evaluation, subject: Subject) -> list[str]:
    """The gist of those for a quiet terminal, and only if the user asked for a threshold."""
    scored = evaluation.scored
    if not (isinstance(scored, ScoredClasses) and scored.decision):
        return []
    hits, false_alarms, positives, others = flag_counts(scored)
    flagged = hits + false_alarms
    positive = scored.names[scored.positive]
    rule, count = describe_flagged(
        positive, scored.decision, flagged, positives + others, subject.noun
    )
    if flagged and positives:
        rates = f"Precision is {percent(hits / flagged)}, and recall {percent(hits / positives)}."
        count = f"{count} {rates}"
    return [rule, count, *_excuse_accuracy(evaluation)]


def _excuse_accuracy(evaluation: Evaluation) -> list[str]:
    scored = evaluation.scored
    assert isinstance(scored, ScoredClasses)
    accuracy = evaluation.measure("accuracy")
    if scored.decision and accuracy.value < accuracy.guessing:
        return ["The accuracy is below that of guessing, because this threshold has another aim."]
    return []


def details(evaluation: Evaluation) -> list[str]:
    """Lines for the terminal, in place of the report's tables."""
    scored = evaluation.scored
    if isinstance(scored, ScoredClasses):
        recalls = scored.by_name(scored.recall)
        which = "each class" if len(recalls) <= MOST_LISTED else "the hardest classes"
        listed = ", ".join(f"{name} {recalls[name]:.0%}" for name in _all_or_lowest(recalls))
        return [f"The share of {which} that is found (recall): {listed}."]
    if isinstance(scored, ScoredLabels):
        areas = {name: figures["roc_auc"] for name, figures in scored.by_label.items()}
        which = "each label" if len(areas) <= MOST_LISTED else "the hardest labels"
        listed = ", ".join(f"{name} {decimals(areas[name])}" for name in _all_or_lowest(areas))
        return [f"The ROC AUC of {which}: {listed}."]

    assert isinstance(scored, ScoredNumbers)
    lines = []
    for name, bands in bands_by_target(scored).items():
        preface = f"For {name!r}: " if len(scored.names) > 1 else ""
        lines.append(preface + describe_bands(bands))
    if len(scored.names) > MOST_SHOWN_TARGETS:
        lines.append(evaluation.errors_line(MOST_LISTED))
    return lines


def _all_or_lowest(values: dict[str, float]) -> list[str]:
    """All the names if they are few, or else those with the lowest values."""
    if len(values) <= MOST_LISTED:
        return list(values)
    rising = sorted(values, key=lambda name: np.nan_to_num(values[name], nan=np.inf))
    return rising[:MOST_LISTED]


def _two_class_findings(scored: ScoredClasses, subject: Subject) -> list[str]:
    name = scored.names[scored.positive]
    rate = scored.mean(scored.is_positive)
    ranks = scored.ranking.threshold_indices[:, 0]
    (top_rate,) = binned_means(ranks, scored.is_positive, scored.row_weights, np.array([0, 0.1]))
    noun = subject.noun
    return [
        f"In {percent(rate)} of the {noun}s, {subject.class_name} is {name!r}.",
        f"In the 10% of {noun}s that the model ranks highest, that share is {percent(top_rate)}.",
    ]


def _describe_surest_half(scored: ScoredClasses) -> str:
    confidence = scored.log_probabilities.max(axis=1)
    (accuracy,) = binned_means(confidence, scored.is_right, scored.row_weights, np.array([0.5, 1]))
    return f"On the half that it is surest of, it is right for {percent(accuracy)}."


def _describe_hardest_class(scored: ScoredClasses) -> list[str]:
    # Rounding keeps the last digits of sums of weights from breaking ties.
    recall = scored.recall
    hardest = int(np.nanargmin(recall.round(6)))
    if recall[hardest].round(6) >= 1:
        return []
    is_missed = (scored.labels == hardest) & ~scored.is_right
    answers = scored.class_totals(scored.predictions, is_missed)
    usual_answer = (answers / answers.sum()).round(6).argmax()
    name = scored.names[hardest]
    return [
        f"The hardest class is {name!r}, of which it finds {percent(recall[hardest])}.",
        f"When it misses {name!r}, it most often answers {scored.names[usual_answer]!r}.",
    ]


def _describe_flags(scored: ScoredClasses, decision: Decision, noun: str) -> list[str]:
    hits, false_alarms, positives, others = flag_counts(scored)
    flagged = hits + false_alarms
    positive = scored.names[scored.positive]
    name = repr(positive)
    sentences = describe_flagged(positive, decision, flagged, positives + others, noun)
    if flagged:
        precision = percent(hits / flagged)
        sentences.append(f"Of the flagged {noun}s, {precision} really are {name} (precision).")
    if positives:
        recall = percent(hits / positives)
        sentences.append(f"It finds {recall} of all the {name} {noun}s (recall).")
    if decision.costs:
        cost = partial(format_cost, decision.costs)
        sentences += [
            f"A false alarm costs {cost(1, 0)} and a miss {cost(0, 1)}, so its "
            f"mistakes cost {cost(false_alarms, positives - hits)} in all.",
            f"Flagging no {noun} would cost {cost(0, positives)}, and flagging all of "
            f"them {cost(others, 0)}.",
        ]
    return sentences


def _label_findings(scored: ScoredLabels, accuracy: float, subject: Subject) -> list[str]:
    rates = scored.rates()
    precision = np.nan_to_num(rates["precision"])
    recall = np.nan_to_num(rates["recall"])
    threshold = "its own threshold, chosen for f1_macro" if scored.has_own_thresholds else "0.5"
    return [
        f"The labels are {listing(scored.names, 4)}.",
        f"The model gives each label whose probability is over {threshold}.",
        f"Of the labels that it gives, {percent(precision)} are right (precision).",
        f"It finds {percent(recall)} of the true labels (recall).",
        f"For {percent(accuracy)} of the {subject.noun}s, every label is right.",
    ]


def _number_findings(scored: ScoredNumbers) -> list[str]:
    sentences = []
    guessing_errors = scored.target_means(np.abs(scored.labels - scored.guessed_medians))
    for index, name in enumerate(scored.names[:MOST_SHOWN_TARGETS]):
        guessing = float(guessing_errors[index])
        if np.isnan(guessing):  # No row has a value for this target.
            continue
        errors = np.abs(scored.predictions[:, index] - scored.labels[:, index])
        mean_error = float(scored.target_means(errors))
        large_error = quantile(errors, 0.9, scored.row_weights)
        predictions = f"Its predictions of {name!r}" if len(scored.names) > 1 else "Its predictions"
        sentences += [
            f"{predictions} are off by {format_number(mean_error)} on average.",
            f"Always answering with the median would be off by {format_number(guessing)}.",
            f"Nine predictions in ten are within {format_number(large_error)} of the true value.",
        ]
    return sentences
