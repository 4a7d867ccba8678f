"""The report's tables: each class, label or target, a regression's errors, and the baselines."""

import numpy as np

from densefit.report.error_bands import bands_by_target, describe_bands
from densefit.report.outcome import Outcome
from densefit.report.parts import MOST_LISTED, Breakdown
from densefit.support.formatting import decimals, format_number, percent
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.scored_rows import ScoredClasses, ScoredLabels, ScoredNumbers
from densefit.tasks.weighting import whole_counts


def main_breakdown(evaluation: Evaluation) -> Breakdown:
    """The metrics of each class, label or target."""
    if isinstance(evaluation.scored, ScoredClasses):
        return _classes(evaluation.scored)
    if isinstance(evaluation.scored, ScoredLabels):
        return _labels(evaluation.scored)
    return _targets(evaluation)


def error_breakdowns(evaluation: Evaluation) -> list[Breakdown]:
    """For a regression, the errors of each target in bands of the prediction."""
    scored = evaluation.scored
    if not isinstance(scored, ScoredNumbers):
        return []
    header = ("Predictions", "Mean error (MAE)", "Side, on average")
    tables = []
    for name, bands in bands_by_target(scored).items():
        title = "Where the model errs"
        if len(scored.names) > 1:
            title += f" for {name}"
        rows = [(band.span, format_number(band.mae), band.side) for band in bands]
        tables.append(Breakdown(title, describe_bands(bands), header, rows))
    return tables


def baseline_breakdown(outcome: Outcome) -> Breakdown:
    """Each baseline that was compared, beside the network on the same rows."""
    title = outcome.evaluation.headline.title
    header = (
        "Baseline",
        "Better",
        "The network's loss is",
        f"Baseline's {title}",
        f"Network's {title}",
        "Rows",
    )
    rows = []
    for baseline in outcome.comparison.baselines:
        theirs = baseline.evaluation.headline
        ours = baseline.network_evaluation.headline
        name = baseline.name.capitalize()
        their_value = theirs.value
        if baseline.is_constant:
            name += " (a constant)"
            their_value = theirs.guessing
        better = baseline.better if baseline.better else "too close to call"
        losses = baseline.paired_losses.describe()
        count = f"{len(baseline.network_evaluation):,}"
        rows.append(
            (name, better, losses, theirs.format(their_value), ours.format(ours.value), count)
        )
    return Breakdown("Against simpler models", outcome.verdict.comparisons, header, rows)


def _classes(scored: ScoredClasses) -> Breakdown:
    precision = scored.precision
    recall = scored.recall
    counts = whole_counts(scored.support, scored.row_weights)
    order = scored.display_order
    title = "Classes"
    if len(order) > MOST_LISTED:
        order = order[np.argsort(recall[order], kind="stable")]
        title = "Classes, weakest first"
    rows = []
    for index in order:
        name = scored.names[index]
        rows.append((name, f"{counts[index]:,}", percent(precision[index]), percent(recall[index])))
    text = (
        "Precision is how often the model is right when it answers with a class. Recall is how "
        "much of that class it finds."
    )
    header = ("Class", "Rows", "Precision", "Recall")
    return Breakdown(title, text, header, rows, recall[order].tolist())


def _labels(scored: ScoredLabels) -> Breakdown:
    counts = whole_counts(scored.label_totals(scored.labels), scored.row_weights)
    rows = []
    bars = []
    for (name, figures), count in zip(scored.by_label.items(), counts):
        precision = percent(figures["precision"])
        recall = percent(figures["recall"])
        rows.append((name, f"{count:,}", precision, recall, decimals(figures["roc_auc"])))
        bars.append(figures["roc_auc"])
    text = (
        "Precision is how often the model is right when it gives a label. Recall is how many "
        "of the rows with that label it finds."
    )
    header = ("Label", "Rows", "Precision", "Recall", "ROC AUC")
    return Breakdown("Labels", text, header, rows, bars)


def _targets(evaluation: Evaluation) -> Breakdown:
    by_target = evaluation.by_target()
    measured = next(iter(by_target.values()))
    metrics = [evaluation.definitions[name] for name in measured]
    metrics = [metric for metric in metrics if metric.meaning]
    metrics.sort(key=lambda metric: metric.name == "r2")  # The last column gets the bar.
    rows = []
    bars = []
    for target, values in by_target.items():
        rows.append((target, *(metric.format(values[metric.name]) for metric in metrics)))
        bars.append(max(0.0, values["r2"]))
    titles = [metric.title[0].upper() + metric.title[1:] for metric in metrics]
    *others, last = [metric.title for metric in metrics if metric.has_unit]
    with_unit = f"{', '.join(others)} and {last}"
    text = f"{with_unit} are in each target's own units. Coverage should be near 90%."
    return Breakdown("Targets", text, ("Target", *titles), rows, bars)
