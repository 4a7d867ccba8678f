"""Validation imitates use: it keeps related rows together, and scores later rows from the past."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import barely, blobs, command, kinds, notices, quick, real_data, same_weights
from PIL import Image
from scipy import sparse
from sklearn.metrics import roc_auc_score

import densefit
from densefit.data.sources import load_dataset
from densefit.model.settings.config import make_config
from densefit.runs.tuning.nested_validation import reserve_rows
from densefit.training.splits.prepare import prepare

SEEDS = range(3)


def prepared(data, labels=None, **settings):
    config = make_config(**settings)
    return prepare(load_dataset(data, labels, config), config)


def shared_with_training(dataset, owners):
    """The share of reported rows whose owner also has rows that the scoring network met."""
    found = []
    for fold in dataset.harder or dataset.folds:
        met = fold.fitted if dataset.harder else fold.train
        found.append(np.isin(owners[fold.scored.index], owners[met.index]))
    return np.concatenate(found).mean()


def on_folds(data, labels=None, **settings):
    """A model with the usual folds, which it writes to out_of_fold.csv."""
    written = {"out": "run", "overwrite": True, "report": False}
    return barely(data, labels, **{"folds": None} | written | settings)


def shared_between_folds(owners):
    """The share of the last run's rows whose owner also has rows in another fold."""
    rows = pd.read_csv("run/out_of_fold.csv")
    assert len(rows) == len(owners)
    return (rows.groupby(owners)["fold"].transform("nunique") > 1).mean()


def panel(seed, people=150, visits=(4, 5), noise=0.05, columns=5):
    """Several rows for each person, in any order. The label is noise that stays with the person."""
    random = np.random.default_rng(seed)
    who = random.permutation(np.repeat(np.arange(people), random.integers(*visits, people)))
    traits = random.normal(size=(people, columns))[who]
    frame = pd.DataFrame(traits + random.normal(0, noise, traits.shape)).add_prefix("x")
    return frame.assign(y=random.choice(["yes", "no"], people)[who]), who


def series(seed, days=300):
    """Each shop's sales wander, so that the past says less of the future than neighbours do."""
    random = np.random.default_rng(seed)
    shops = [
        pd.DataFrame(
            {
                "shop": shop,
                "sold_on": pd.date_range("2022-01-01", periods=days),
                "offer": random.integers(2, size=days),
                "sales": 500 + random.normal(0, 8, days).cumsum(),
            }
        )
        for shop in "ABCD"
    ]
    return pd.concat(shops, ignore_index=True)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("visits", [(4, 5), (1, 8)])
@pytest.mark.parametrize("spell", ["u{}@example.com".format, lambda n: 7000 + n])
def test_individuals_are_found_whatever_their_column_is_called(seed, visits, spell):
    frame, who = panel(seed, visits=visits)
    frame.insert(2, "abc", list(map(spell, who)))
    model = on_folds(frame)
    assert "abc" not in kinds(model)
    assert "'abc'" in model.metrics["split"]["reason"]
    assert shared_between_folds(who) == 0


@pytest.mark.parametrize("role", ["ignore", "id_column"])
def test_a_column_that_is_no_input_still_marks_individuals(role):
    frame, who = panel(0, noise=0.4)
    frame.insert(0, "abc", [f"p{n}" for n in who])
    on_folds(frame, **{role: "abc"})
    assert shared_between_folds(who) == 0


@pytest.mark.parametrize("spell", ["S{}".format, int])
@pytest.mark.parametrize("visits", [2, 6])
def test_one_attribute_and_one_label_for_each_id_make_it_the_group(spell, visits):
    random, who = np.random.default_rng(0), np.arange(360) // visits
    frame = pd.DataFrame(random.normal(size=(360, 2)), columns=["a", "b"])
    frame = frame.assign(tag=list(map(spell, who)), height=random.normal(size=360)[who])
    model = on_folds(frame.assign(y=random.integers(2, size=360)[who]))
    assert "tag" not in kinds(model)
    assert shared_between_folds(who) == 0


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "shape",
    [
        {"visits": (2, 3), "people": 300},
        {"visits": (1, 6)},
        {"visits": (3, 4), "columns": 150, "noise": 0.2},
        {"visits": (50, 51), "people": 30},
    ],
)
def test_near_duplicates_are_found_with_no_column_that_names_them(seed, shape):
    frame, who = panel(seed, **shape)
    on_folds(frame)
    assert shared_between_folds(who) < 0.03


@pytest.mark.parametrize("differing", ["a category", "a number"])
def test_copies_that_differ_in_one_column_are_found(differing):
    frame, who = panel(0, people=300, visits=(3, 4), noise=0)
    random = np.random.default_rng(1)
    extra = random.normal(size=900) if differing == "a number" else random.choice([*"abcdef"], 900)
    on_folds(frame.assign(extra=extra), target="y")
    assert shared_between_folds(who) == 0


@pytest.mark.parametrize(
    ("name", "altered"),
    [("regression/insurance", "bmi"), ("classification/telco_churn", "monthly_charges")],
)
def test_near_duplicates_are_found_in_tables_of_mostly_categories(name, altered):
    random, who = np.random.default_rng(0), np.tile(np.arange(800), 3)
    frame = pd.read_csv(real_data(f"suite/{name}.csv.gz")).iloc[who]
    frame[altered] *= random.normal(1, 0.005, len(who))
    on_folds(frame)
    assert shared_between_folds(who) < 0.03


@pytest.mark.parametrize("form", ["text", "sparse"])
def test_edited_copies_of_texts_are_found(form):
    random, who = np.random.default_rng(0), np.repeat(np.arange(200), 3)
    words = random.integers(300, size=(200, 30))[who]
    words[:, 0] = random.integers(300, size=600)
    inputs = pd.DataFrame({"note": [" ".join(f"w{n}x" for n in row) for row in words]})
    if form == "sparse":
        inputs = sparse.csr_array((np.ones(words.size), words.ravel(), np.arange(601) * 30))
    on_folds(inputs, random.integers(2, size=200)[who])
    assert shared_between_folds(who) < 0.03


def test_photos_that_were_saved_again_brightened_or_mirrored_are_found():
    def altered(photo, quality, gain):
        photo.point(lambda level: level * gain).save(file := io.BytesIO(), "jpeg", quality=quality)
        return np.asarray(Image.open(file).resize((32, 32)))

    paths = sorted(real_data("ants-and-bees/train").glob("*/*.jpg"))[::2]
    photos = [Image.open(path).convert("RGB") for path in paths]
    images = [
        each
        for p in photos
        for each in (altered(p, 95, 1), altered(p, 60, 0.8), altered(p, 80, 1)[:, ::-1])
    ]
    who = np.repeat(np.arange(len(photos)), 3)
    labels = np.random.default_rng(0).integers(2, size=len(photos))[who]
    on_folds(np.array(images), labels, folds=4)
    assert shared_between_folds(who) < 0.03


@pytest.mark.parametrize("questions", [5, 6, 8])
def test_an_oversampled_class_is_never_on_both_sides(questions):
    random = np.random.default_rng(0)
    answers, is_rare = random.integers(1, 6, (1500, questions)), random.random(1500) < 0.08
    who = np.append(np.flatnonzero(~is_rare), random.choice(np.flatnonzero(is_rare), 1400))
    on_folds(answers[who], is_rare[who])
    assert shared_between_folds(who) == 0


def test_noise_that_stays_with_each_person_scores_as_noise():
    found = [densefit.train(panel(seed)[0]).metrics["validation"] for seed in SEEDS]
    assert np.mean([each["accuracy"] for each in found]) < 0.58
    assert all(each["intervals"]["accuracy"][0] < 0.55 for each in found)


@pytest.mark.parametrize("overlap", ["given groups", "an id", "near-duplicates"])
@pytest.mark.parametrize("part", ["validation_data", "test"])
def test_rows_of_people_in_training_are_left_out_of_other_sets(overlap, part):
    (frame, who), (fresh, others) = panel(0, columns=8), panel(1, people=20, columns=8)
    if overlap != "near-duplicates":
        frame, fresh = frame.assign(abc=who), fresh.assign(abc=1000 + others)
    settings = {"group_column": "abc"} if overlap == "given groups" else {}
    settings[part] = pd.concat([frame[:60], fresh])
    known = np.isin(who[:60], who[60:]).sum()
    model, found = notices(quick, frame[60:], target="y", **settings)
    assert model.metrics[part.removesuffix("_data")]["rows"] == 140 - known
    assert any(f"{known} of 140 rows" in notice for notice in found)


def test_products_that_may_recur_are_learnt_and_scored_both_ways():
    random = np.random.default_rng(0)
    prices, effects = random.random(250), 2 * random.normal(size=250)

    def sales(rows):
        products, x = random.integers(250, size=rows), random.normal(size=rows)
        frame = pd.DataFrame({"item": [f"P{n}" for n in products], "x": x})
        return frame.assign(price=prices[products], y=effects[products] + x)

    model = densefit.train(sales(3000))
    split = model.metrics["split"]
    assert kinds(model)["item"] == "category"
    assert (split["kind"], split["columns"]) == ("new entities", ["item"])
    assert model.metrics["validation"]["r2"] < 0.4
    assert model.evaluate(sales(1000)).r2 > split["others"]["random"]["r2"] - 0.05 > 0.75
    assert "a new value of 'item'; randomly held-out rows get R²" in model.validation_notes[1]


def towns(seed, rows=480):
    """Twelve towns with equally many rows explain the target."""
    random = np.random.default_rng(seed)
    town, x = random.permutation(np.arange(rows) % 12), random.normal(size=rows)
    frame = pd.DataFrame({"town": [f"town {n}" for n in town], "x": x})
    return frame.assign(y=10 * town + x + random.normal(0, 0.5, rows))


def stores(seed, months):
    """Each store has an area and a steady level of sales."""
    random = np.random.default_rng(seed)
    area, level = random.uniform(50, 500, 60), random.normal(0, 300, 60)
    store, month = np.divmod(np.arange(60 * months), months)
    frame = pd.DataFrame({"store": [f"S{n}" for n in store], "area": area[store]})
    frame["month"] = pd.date_range("2024", periods=months, freq="MS")[month]
    frame["offer"] = random.integers(2, size=len(frame))
    return frame.assign(y=level[store] + 100 * frame["offer"] + random.normal(0, 30, len(frame)))


def undated_series(seed, rows=1500):
    """The inputs wander, and so does something that the table does not hold."""
    walks = np.random.default_rng(seed).normal(size=(rows, 4)).cumsum(axis=0)
    return pd.DataFrame(walks[:, :3]).add_prefix("x").assign(y=walks[:, 0] + walks[:, 3])


def findings(dataset):
    folds = dataset.harder
    harder = (folds.kind, folds.columns, folds.is_headline) if folds else None
    return harder, dataset.dependence.why_grouped, dataset.schema.column_names


def test_an_ordinary_category_is_scored_on_known_values_with_new_ones_beside_them():
    model = densefit.train(towns(0), folds=3, members="none")
    split = model.metrics["split"]
    assert split["kind"] == "random"
    assert model.metrics["validation"]["r2"] == pytest.approx(model.evaluate(towns(1)).r2, abs=0.02)
    assert split["others"]["new entities"]["r2"] < 0.3
    assert "known and new values of 'town'" in split["reason"]


@pytest.mark.parametrize("seed", SEEDS)
def test_an_id_that_fixes_the_label_is_left_out_though_its_rows_share_nothing_else(seed):
    random = np.random.default_rng(seed)
    who = random.permutation(np.repeat(np.arange(200), random.geometric(0.25, 200)))
    frame = pd.DataFrame({name: [f"{name}{n}" for n in who] for name in "ABCD"})
    frame["x"] = random.normal(size=len(who))
    model = on_folds(frame.assign(y=random.integers(2, size=200)[who]))
    assert list(kinds(model)) == ["x"]
    assert shared_between_folds(who) == 0


def test_many_recordings_of_each_person_are_scored_on_new_people():
    frame, who = panel(0, people=24, visits=(30, 60), noise=0.8)
    dataset = prepared(frame.assign(abc=[f"P{n}" for n in who]), target="y")
    assert findings(dataset)[0] == ("new entities", ("abc",), True)
    assert shared_with_training(dataset, who) == 0


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["towns", "stores", "unnamed stores", "series", "undated series"])
def test_the_audit_leaves_the_columns_and_the_folds_of_the_saved_model_alone(kind, seed):
    frame = {
        "towns": towns(seed),
        "stores": stores(seed, 12),
        "unnamed stores": stores(seed, 12).drop(columns="store"),
        "series": series(seed),
        "undated series": undated_series(seed),
    }[kind]
    audited, plain = barely(frame, folds=2), barely(frame, folds=2, audit=False)
    assert kinds(audited) == kinds(plain)
    assert same_weights(audited, plain)


def test_the_next_months_of_known_stores_all_count_as_test_rows():
    frame = stores(0, 14)
    is_past = frame["month"] < "2025"
    model = quick(frame[is_past], test=frame[~is_past])
    assert model.metrics["test"]["rows"] == 120
    assert model.metrics["split"]["kind"] == "random"


@pytest.mark.parametrize("kind", ["towns", "stores", "people", "years"])
def test_sorting_by_any_column_changes_no_finding(kind):
    year = np.random.default_rng(0).binomial(20, 0.7, 480)
    frame = {
        "towns": towns(0),
        "stores": stores(0, 12),
        "people": panel(0, columns=2)[0],
        "years": towns(0).assign(year=2000 + year, y=1.2**year),
    }[kind]
    frame = frame.sample(frac=1, random_state=0)
    expected = findings(prepared(frame, target="y"))
    for name in frame:
        assert findings(prepared(frame.sort_values(name), target="y")) == expected, name


@pytest.mark.parametrize("seed", SEEDS)
def test_the_order_of_the_rows_is_the_clock_of_a_series_with_no_dates(seed):
    dataset = prepared(undated_series(seed))
    assert findings(dataset)[0] == ("time", (), True)
    for fold in dataset.harder:
        assert fold.fitted.index.max() < fold.scored.index.min()


def test_irregular_dates_over_decades_are_a_clock():
    random = np.random.default_rng(0)
    days, area = random.integers(30 * 365, size=800), random.uniform(40, 200, 800)
    prices = np.exp(random.normal(0.05, 0.08, 30).cumsum())[days // 365]
    frame = pd.DataFrame({"sold": pd.Timestamp("1990") + pd.to_timedelta(days, "D"), "area": area})
    split = barely(frame.assign(y=area * prices)).metrics["split"]
    assert (split["kind"], split["columns"]) == ("time", ["sold"])


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_frequency_table_scores_as_the_rows_that_it_counts(scale):
    counts = np.array([90, 10, 70, 30, 40, 60, 20, 80])
    frame = pd.DataFrame({"kind": np.repeat([*"abcd"], 2), "y": [0, 1] * 4, "n": scale * counts})
    rates = np.repeat(counts[1::2], 2)
    expected = roc_auc_score(frame["y"], rates, sample_weight=counts)
    model = quick(frame, target="y", weight_column="n", folds=4, epochs=None, steps=200)
    assert model.metrics["validation"]["roc_auc"] == pytest.approx(expected, abs=0.03)


def independent(kind, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(900, 2)), columns=["a", "b"])
    y = frame["a"] + random.normal(0, 0.5, 900)
    if kind == "a smooth function":
        y = np.sin(3 * frame["a"]) + frame["b"]
    elif kind == "rules":
        flags = random.integers(2, size=(900, 7))
        frame, y = (
            pd.DataFrame(flags).assign(a=frame["a"]),
            flags @ random.normal(size=7) + frame["a"],
        )
    elif kind == "whole numbers":
        frame["age"] = random.integers(18, 90, 900)
        y = frame["age"] ** 2 / 100
    elif kind == "tight classes":
        y = np.arange(900) % 60
        frame = pd.DataFrame(5 * random.normal(size=(60, 8))[y] + random.normal(0, 0.3, (900, 8)))
        y = [f"k{n}" for n in y]
    else:
        days = random.integers(20_000 if kind == "birthdays" else 2000, size=900)
        heading = "DateOfBirth" if kind == "birthdays" else "day"
        frame[heading] = pd.Timestamp("1950") + pd.to_timedelta(days, "D")
        y = y + (days / 5000 if kind == "birthdays" else 0)
    return frame.assign(y=y)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "kind",
    [
        "a smooth function",
        "rules",
        "whole numbers",
        "tight classes",
        "birthdays",
        "dates",
    ],
)
def test_independent_rows_keep_their_random_folds(kind, seed):
    split = barely(independent(kind, seed)).metrics["split"]
    assert (split["kind"], split["others"]) == ("random", {})


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("folds", [1, None])
@pytest.mark.parametrize("written", ["a date", "year and month", "seconds", "a named column"])
def test_rows_in_time_are_scored_from_their_past_in_any_order(seed, folds, written):
    frame = series(seed, days=500).sample(frac=1, random_state=seed)
    when, settings = frame["sold_on"], {"target": "sales", "folds": folds}
    if written == "year and month":
        frame = frame.assign(SaleYear=when.dt.year, SaleMonth=when.dt.strftime("%B"))
    elif written != "a date":
        name = "unix_timestamp" if written == "seconds" else "abc"
        frame[name] = (when - pd.Timestamp("1970")).dt.total_seconds()
        settings |= {"time_column": name} if name == "abc" else {}
    dataset = prepared(frame if written == "a date" else frame.drop(columns="sold_on"), **settings)
    times = when.to_numpy()
    assert len(dataset.harder) > 2
    for fold in dataset.harder:
        assert times[fold.fitted.index].max() < times[fold.scored.index].min()
    assert max(times[fold.train.index].max() for fold in dataset.folds) == times.max()


def test_given_groups_are_never_on_both_sides_of_an_origin():
    frame = series(0).assign(till=np.arange(1200) % 60)
    dataset = prepared(frame, target="sales", group_column="till", time_column="sold_on")
    assert len(dataset.harder) > 2
    assert shared_with_training(dataset, frame["till"].to_numpy()) == 0


def test_the_score_of_a_series_is_about_that_of_the_days_that_follow():
    ratios, covered = [], []
    for frame in map(series, SEEDS):
        is_past = frame["sold_on"] < "2022-09-10"
        metrics = densefit.train(frame[is_past], test=frame[~is_past]).metrics
        ratios.append(metrics["validation"]["rmse"] / metrics["test"]["rmse"])
        covered.append(metrics["test"]["coverage"])
    assert 0.75 < np.exp(np.mean(np.log(ratios))) < 2
    assert np.mean(covered) > 0.8


def test_the_score_on_a_real_series_is_about_that_of_a_later_week():
    folder, later = real_data("suite/in-time"), []
    for seed in SEEDS:
        frame = pd.read_csv(folder / "occupancy-train.txt")
        frame = frame.sample(frac=1, random_state=seed) if seed else frame
        metrics = densefit.train(frame, test=folder / "occupancy-later.txt", seed=seed).metrics
        assert metrics["split"]["kind"] == "time"
        assert metrics["validation"]["accuracy"] < metrics["test"]["accuracy"] + 0.025
        later.append(metrics["test"]["accuracy"])
    # The honest split must cost no accuracy. Models from random folds average 0.95 on that week.
    assert np.mean(later) > 0.955


def test_the_summary_says_which_split_was_used_and_why():
    series(0).to_csv("sales.csv", index=False)
    panel(0)[0].to_csv("copies.csv", index=False)
    independent("dates", 0).to_csv("plain.csv", index=False)
    briefly = ("--epochs", 2, "--folds", 1, "--no-report")
    said = {name: command("train", f"{name}.csv", *briefly).output for name in ("sales", "copies")}
    said["plain"] = command("train", "plain.csv", *briefly, "--verbose").stdout
    assert "forward in time by 'sold_on'" in said["sales"]
    assert "600 rows are near-duplicates" in said["copies"]
    assert "a random split, since no repeated individuals" in said["plain"]
    assert len(pd.read_csv("runs/sales/out_of_fold.csv")) == 960


@pytest.mark.parametrize("folds", [1, 3])
def test_a_timed_run_with_nested_validation_repeats_from_its_config(folds):
    model = densefit.train(series(0), time=0.5, folds=folds, out="run", report=False)
    again = densefit.train(series(0), config=Path("run/config.toml"))
    assert same_weights(model, again)
    assert model.metrics["validation"] == again.metrics["validation"]


def test_no_audit_leaves_the_split_random_and_keeps_the_text():
    frame, _ = panel(0)
    frame["note"] = [f"seen on day {n % 50} by nurse {n}" for n in range(600)]
    model = barely(frame, target="y", audit=False)
    assert model.metrics["split"]["kind"] == "random"
    assert "note" in kinds(model)


def test_choosing_the_best_weights_does_not_flatter_the_score():
    """With a wild learning rate, the best of many evaluations on few rows is mostly luck."""
    found = []
    for random in map(np.random.default_rng, range(12)):
        inputs, labels = random.normal(size=(200, 10)), np.arange(200) % 2
        settings = {"keep_best": True, "check_every": 2, "validation": 0.2, "averaging": 0}
        model = quick(inputs, labels, learning_rate=0.3, epochs=30, calibrate=True, **settings)
        found.append(model.metrics["validation"]["roc_auc"])
    assert np.mean(found) == pytest.approx(0.5, abs=0.06)


def wandering_stores(seed, wander):
    """Stores of very different sizes, whose monthly sales all wander together by this much."""
    random = np.random.default_rng(seed)
    month, store = np.divmod(np.arange(600), 15)
    offer = random.normal(size=600)
    sales = random.normal(0, 5, 15)[store] + offer + random.normal(0, 0.3, 600)
    sales += random.normal(0, wander, 40).cumsum()[month]
    frame = pd.DataFrame({"year": 2015 + month // 12, "month": month % 12 + 1, "offer": offer})
    return frame.assign(store=[f"s{number}" for number in store], sales=sales)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("wander", "kind"), [(0.5, "time"), (0, "random")])
def test_the_sizes_of_stores_neither_hide_a_change_over_time_nor_pass_for_one(seed, wander, kind):
    assert barely(wandering_stores(seed, wander)).metrics["split"]["kind"] == kind


def test_a_weak_change_over_time_that_the_first_trees_miss_is_still_found():
    assert barely(wandering_stores(4, 0.1)).metrics["split"]["kind"] == "time"


def test_a_search_of_a_panel_compares_baselines_on_its_latest_block():
    settings = {"steps": 20, "folds": 2, "members": (), "out": "study"}
    found = densefit.search(wandering_stores(0, 1), space={"hidden": [(8,)]}, trials=1, **settings)
    metrics = found.model.metrics
    assert metrics["split"]["kind"] == "time"
    assert metrics["validation"]["rows"] == 120
    assert [baseline["rows"] for baseline in metrics["baselines"].values()] == [120, 120]


def test_trials_are_ranked_forward_in_time_even_if_only_the_latest_rows_change():
    frame = wandering_stores(0, 0)
    frame.loc[480:, "sales"] += 5
    config = make_config()
    raw = load_dataset(frame, None, config)
    for_trials, reserved = reserve_rows(prepare(raw, config), raw, config)
    assert for_trials.reported_folds.kind == "time"
    assert sorted(reserved.index) == list(range(480, 600))
    assert sorted(for_trials.reported_folds[0].scored.index) == list(range(390, 480))


def test_a_few_validation_rows_do_not_set_the_temperature():
    inputs, labels = blobs(312)
    model = quick(inputs[:300], labels[:300], folds=2)
    validated = quick(
        inputs[:300], labels[:300], folds=2, validation_data=(inputs[300:], labels[300:])
    )
    assert validated.metrics["validation"]["rows"] == 12
    np.testing.assert_allclose(validated.predict_proba(inputs), model.predict_proba(inputs), 1e-4)


def test_a_series_is_less_confident_than_its_folds_and_more_than_its_forecasts():
    frame = series(0)
    is_late = frame["sold_on"] > "2022-07-01"
    frame["sales"] = (frame["offer"] == 1) != is_late  # The effect of an offer is reversed.
    model = quick(frame, folds=2, time_column="sold_on")
    forward, at_random = (
        held_out.calibrated().temperature for held_out in model.validation_results
    )
    assert 1.1 * at_random < model.predictor.task.temperature < forward / 1.1
