import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from densefit.data import split
from densefit.data.duplicates import row_hashes
from densefit.data.split import first_rows_of, forward_blocks, numbered, stable_order


def choose_validation(labels, hashes, groups, share, seed):
    units = split.numbered(hashes) if groups is None else split.merged_groups(hashes, groups)
    return split.choose_validation(labels, units, share, seed, groups is not None)


def test_sorted_rows_split_by_class_and_by_seed():
    labels, hashes = np.repeat([0, 1, 2], [500, 300, 200]), np.arange(1000)
    first, again, other = (choose_validation(labels, hashes, None, 0.1, seed) for seed in (0, 0, 1))
    assert np.bincount(labels[first]).tolist() == [50, 30, 20]
    assert (first == again).all()
    assert (first != other).any()


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 10**6), st.floats(0.05, 0.9), st.booleans(), st.booleans())
def test_copies_and_groups_stay_together_and_every_class_trains(seed, share, has_groups, is_sparse):
    random = np.random.default_rng(seed)
    rows = random.integers(-3, 4, (80, 3)) * random.choice([-1.0, 1.0], (80, 1))
    labels = np.unique(random.geometric(0.5, 80), return_inverse=True)[1]
    groups = random.integers(60, size=80) if has_groups else None
    held = choose_validation(
        labels, row_hashes(sparse.csr_array(rows) if is_sparse else rows), groups, share, seed
    )
    assert not {*map(tuple, rows[held])} & {*map(tuple, rows[~held])}
    assert groups is None or not {*groups[held]} & {*groups[~held]}
    assert {*labels[~held]} == {*labels}


@pytest.mark.parametrize(("people", "held_out"), [(20, 2), (3, 1)])
def test_groups_that_span_classes_still_give_a_validation_set(people, held_out):
    rows = np.arange(600)
    groups = rows // (600 // people)
    assert len({*groups[choose_validation(rows % 7, rows, groups, 0.1, 0)]}) == held_out


@pytest.mark.parametrize("seed", range(5))
def test_copies_with_different_labels_do_not_skew_the_classes(seed):
    labels = np.concatenate([np.tile([1, 0, 0, 0, 0], 60), np.repeat([0, 1], [360, 340])])
    hashes = np.concatenate([np.repeat(np.arange(60), 5), np.arange(60, 760)])
    held = choose_validation(labels, hashes, None, 0.1, seed)
    assert np.bincount(labels[held]).tolist() == [60, 40]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.uint64, np.float32, np.float64])
@pytest.mark.parametrize("step", [1, 0.5, 1e6])
def test_the_quick_numbering_agrees_with_numpy(dtype, step):
    values = np.random.default_rng(0).integers(-120, 120, 500)
    values = (step * values).astype(dtype) if np.dtype(dtype).kind == "f" else values.astype(dtype)
    _, first_rows, numbers = np.unique(values, return_index=True, return_inverse=True)
    assert np.array_equal(numbered(values), numbers)
    assert np.array_equal(first_rows_of(numbers), first_rows)
    assert np.array_equal(stable_order(numbers), np.argsort(numbers, kind="stable"))


@pytest.mark.parametrize("distinct", [7, 10_000])
def test_a_block_of_time_starts_where_a_fifth_more_of_the_rows_are_earlier(distinct):
    times = np.random.default_rng(0).integers(distinct, size=203).astype(float)
    expected = 5 * (times[:, None] > times).sum(axis=1) // len(times)
    assert forward_blocks(np.append(times, np.nan)).tolist() == [*expected, 0]
