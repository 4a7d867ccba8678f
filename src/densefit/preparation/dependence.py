"""How rows depend on each other: as duplicates, as rows of one entity, or as rows in time.

A random split treats rows as independent. Where they are not, it scores a model on rows that it
has as good as seen, so the splitter must know.
"""

from typing import NamedTuple

import numpy as np

from densefit.data.labelled_table import group_numbers
from densefit.data.split import merged_groups
from densefit.preparation.entities import MOST_ROWS_OF_AN_INDIVIDUAL, Entities, find_entities
from densefit.preparation.near_duplicates import find_near_duplicates
from densefit.preparation.observations import Observations, ranks
from densefit.preparation.stored_rows import Key
from densefit.preparation.times import Times, find_times, named_times
from densefit.settings.config import Config

_MOST_CLASSES_APART = 10
_MOMENT = 0.005  # As a share of all rows, in order of time.


class Dependence(NamedTuple):
    groups: np.ndarray  # For each row. A split never parts the rows of one group.
    why_grouped: str = ""  # A clause for the summary, unless only exact duplicates are grouped.
    # The columns that mark individuals, who will not be in new data. The first gave the groups.
    individuals: tuple[Entities, ...] = ()
    # Entities that may or may not be in new data, so that both cases are scored.
    recurring: Entities | None = None
    times: Times | None = None

    def keys(self, has_groups: bool) -> list[Key]:
        """What ties the stored rows of a large table to the rows of its sample."""

        def column(name: str) -> Key:
            return Key(lambda examples, _: group_numbers(examples.inputs.cells(name)))

        keys = [Key(lambda _, rows: rows.hashes())]
        keys += [Key(lambda examples, _: np.asarray(examples.groups))] * has_groups
        keys += [column(e.name) for e in (*self.individuals[:1], self.recurring) if e and e.name]
        if times := self.times:
            # An unknown time counts as the earliest, as it does in the splits.
            keys.append(Key(lambda e, _: np.nan_to_num(times.read(e.inputs), nan=-np.inf), True))
        return keys


def find_dependence(observed: Observations, has_groups: bool, config: Config) -> Dependence:
    """If the user gave groups, they are in `observed`, and no others are looked for."""
    hashes, is_audited = observed.part.hashes(), config.audit is not False
    duplicates = _duplicates(observed, hashes) if is_audited else merged_groups(hashes, None)
    found, entities = Dependence(duplicates), []
    if has_groups:
        found = Dependence(merged_groups(duplicates, observed.part.groups), "groups were given")
    elif is_audited:
        # A column that the user calls categorical stays an input, even if it marks entities.
        kept = _named(observed, config.categorical)
        entities = [
            each._replace(are_individuals=False) if each.name in kept else each
            for each in _entities(observed, hashes, _named(observed, config.text))
        ]
        found = _grouped(duplicates, entities, observed.schema.noun)

    times = None
    if config.time_column:
        times = named_times(observed, config.time_column)
    elif is_audited:
        times = find_times(observed, found.groups, _named(observed, config.ignore), config.threads)
    if times:
        entities = [each for each in entities if not each.name or _last(each, times)]
    if times and any(each.name for each in found.individuals):
        # A panel that changes over time, such as shops by month, is often forecast for the same
        # entities. So the model learns them, and is scored on both later rows and new entities.
        found = Dependence(duplicates)
    is_by_column = any(each.name for each in found.individuals)
    open_cases = (e for e in entities if not is_by_column and (e.name or not e.are_individuals))
    return found._replace(times=times, recurring=next(open_cases, None))


def _entities(observed: Observations, hashes: np.ndarray, skipped: list[str]) -> list[Entities]:
    """Those that a column marks, the likeliest first, and any sets of near-duplicates."""
    _, originals, places = np.unique(hashes, return_index=True, return_inverse=True)
    entities = find_entities(observed, originals, skipped)
    if any(each.are_individuals for each in entities):
        return entities
    if (near := find_near_duplicates([observed[originals]])) is None:
        return entities
    sizes = np.bincount(near)
    are_small = bool(np.median(sizes[sizes > 1]) <= MOST_ROWS_OF_AN_INDIVIDUAL)
    return [*entities, Entities("", near[places], False, are_small, 0.0)]


def _last(entities: Entities, times: Times) -> bool:
    """Whether they last through time. A reading that stays the same for a while marks no entity."""
    places, sizes = ranks(times.values), np.bincount(entities.groups)
    distances = np.abs(places - (np.bincount(entities.groups, places) / sizes)[entities.groups])
    return bool(np.median(distances[sizes[entities.groups] > 1]) > _MOMENT)


def _grouped(duplicates: np.ndarray, entities: list[Entities], noun: str) -> Dependence:
    if not (individuals := tuple(each for each in entities if each.are_individuals)):
        return Dependence(duplicates)
    name, groups = individuals[0].name, merged_groups(duplicates, individuals[0].groups)
    if name:
        what = "about one person or thing" if individuals[0].is_identifier else "near-duplicates"
        why = f"rows that share a value of {name!r} are {what}"
    else:
        count = np.count_nonzero(np.bincount(groups)[groups] > 1)
        why = f"{count:,} {noun} are near-duplicates of others"
    return Dependence(groups, why, individuals)


def _named(observed: Observations, *choices: tuple[str, ...] | None) -> list[str]:
    names = (name for each in choices for name in each or ())
    return observed.table.resolve_all(names) if observed.table else []


def _duplicates(observed: Observations, hashes: np.ndarray) -> np.ndarray:
    """Group equal rows, except those that new data would repeat by chance too."""
    duplicates = merged_groups(hashes, None)
    if duplicates.max() + 1 == len(duplicates):
        return duplicates
    if _is_aggregated(observed, duplicates):
        return duplicates
    part, strata = observed.part, observed.strata
    is_chance = part.repeats_by_chance(hashes)
    # Oversampling repeats one class only, which all the rows together would not show.
    for stratum in np.argsort(-np.bincount(strata))[:_MOST_CLASSES_APART]:
        if is_chance[own := np.flatnonzero(strata == stratum)].any():
            is_chance[own] &= part[own].repeats_by_chance(hashes[own])
    return merged_groups(
        np.where(is_chance, len(duplicates) + np.arange(len(duplicates)), duplicates), None
    )


def _is_aggregated(observed: Observations, duplicates: np.ndarray) -> bool:
    """Whether equal rows differ only in their labels, and their weights count the cases.

    A model that trained on only one such row would be sure of the wrong label for the other.
    """
    pairs = duplicates * (observed.strata.max() + 1) + observed.strata
    return bool(np.ptp(observed.part.weights) and len(np.unique(pairs)) == len(pairs))
