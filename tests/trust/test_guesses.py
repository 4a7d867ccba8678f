"""No guess loses a row, a value or a column, and none depends on an accident of the table."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import command, kinds, notices, people, predicted, quick, real_data, refusal, write

import densefit


def reading(frame, *options, name="t.csv"):
    """What `densefit inspect` makes of a table: the kind of each column, and the task."""
    frame.to_csv(name, index=False) if name.endswith("csv") else frame.to_parquet(name, index=False)
    Path("read.toml").unlink(missing_ok=True)
    result = command("inspect", name, "--no-audit", "--out", "read.toml", *options)
    assert result.exit_code == 0, result.stderr
    found = tomllib.loads(Path("read.toml").read_text("utf-8"))
    lists = ("numeric", "categorical", "dates", "text", "ignore")
    columns = {column: kind for kind in lists for column in found.get(kind, ())}
    if "id_column" in found:
        columns[found["id_column"]] = "id"
    return columns, found["task"]


def noise(random, rows):
    return pd.DataFrame(random.normal(size=(rows, 3)).round(3), columns=list("abc"))


@pytest.fixture(scope="module")
def seasons():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"season": random.choice(["Spring", "Summer", "Total"], 100)})
    frame["heat"], frame["price"] = random.integers(0, 35, (2, 100))
    return quick(frame.assign(y=frame["heat"] + random.normal(size=100)))


@pytest.mark.parametrize("seed", range(10))
def test_every_row_is_answered_whatever_its_words(seasons, seed, monkeypatch):
    monkeypatch.setattr("densefit.data.tables.text.BLOCK_SIZE", [60, 10**6][seed % 2])
    random = np.random.default_rng(seed)
    rows = random.integers(2, 40)
    words = ["Summer", "Totally", "Total", "Average", "mean", "Sum", "Total Loss", "Summary"]
    frame = pd.DataFrame({"season": random.choice(words, rows), "price": 5})
    frame["heat"] = random.integers(1, 35, rows)
    frame.to_csv("new.csv", index=False)
    expected = seasons.predict(frame)
    np.testing.assert_array_equal(seasons.predict("new.csv"), expected)
    np.testing.assert_allclose(predicted(seasons, "new.csv")["prediction"], expected, atol=0.01)


@pytest.mark.parametrize(
    ("last", "rows"),
    [("Total,60,6", 3), ("Summer,60,6", 4), ("Total,60,7", 4), ("Total,50,5", 4), (",60,6", 4)],
)
def test_a_total_has_a_whole_word_and_adds_up_in_every_number(seasons, last, rows):
    path = write("new.csv", "season,heat,price", "Spring,10,1", "Spring,20,2", "Spring,30,3", last)
    assert len(seasons.predict(path)) == rows


def test_two_rows_add_up_to_no_total(seasons):
    path = write("new.csv", "season,heat,price", "Spring,10,1", "Spring,20,2", "Total,30,3")
    assert len(seasons.predict(path)) == 3


def test_a_total_adds_up_over_many_blocks_and_a_later_word_alone_does_not(seasons, monkeypatch):
    monkeypatch.setattr("densefit.data.tables.text.BLOCK_SIZE", 50)
    group = ["Spring,10,1"] * 30 + ["Total,300,30"]
    lines = [*group * 3, "Spring,10,1", "Spring,10,1", "Total,7,7"]
    assert len(seasons.predict(write("new.csv", "season,heat,price", *lines))) == 93


@pytest.mark.parametrize(
    ("heading", "values", "kind"),
    [
        ("yearly_salary", lambda r: r.integers(30_000, 46_000, 300), "numeric"),
        ("salary per year", lambda r: r.integers(30_000, 46_000, 300), "numeric"),
        ("sales to date", lambda r: r.integers(30_000, 46_000, 300), "numeric"),
        ("SaleDate", lambda r: r.integers(44_000, 46_000, 300), "dates"),
        (
            "sold",
            lambda r: 20240000 + 100 * r.integers(1, 13, 300) + r.integers(1, 29, 300),
            "dates",
        ),
        ("mileage", lambda r: np.sort(r.choice(3000, 300, replace=False)), "numeric"),
        ("invoice", lambda r: 1000 + np.arange(300), "numeric"),
        ("minutes", lambda r: np.arange(300), "numeric"),
        ("lead", lambda r: ["ND", "BDL", "trace", "pending"] * 15 + [*r.random(240)], "numeric"),
        ("mailbox", lambda r: r.choice(["sales@x.com", "help@x.com"], 300), "categorical"),
        ("day", lambda r: 1 + np.arange(300), "numeric"),
        ("Reynolds number", lambda r: np.sort(r.choice(10**6, 300, replace=False)), "numeric"),
        ("candidate_no", lambda r: 1000 + r.permutation(300), "id"),
        ("OrderID", lambda r: r.choice(10**6, 300, replace=False), "id"),
        ("entry", lambda r: 1 + r.permutation(300), "id"),
        ("shop", lambda r: [f"s{n if n > 40 else n % 2}x" for n in range(300)], "categorical"),
        ("shop", lambda r: [f"s{n}x" for n in range(300)], "id"),
    ],
)
def test_values_decide_and_a_heading_only_breaks_a_tie(heading, values, kind):
    random = np.random.default_rng(0)
    frame = noise(random, 300).assign(**{heading: values(random)})
    frame.loc[::9, "c"] = np.nan  # Rows without a label leave gaps among the row numbers.
    assert reading(frame, "--target", "c")[0][heading] == kind


def test_recurring_names_are_learnt_among_rare_ones_with_words():
    random = np.random.default_rng(0)
    chain = random.integers(0, 6, 900)
    names = np.array(["Quux Mart", "Zyzzy Fuel"])[chain % 2]
    rare = [f"corner shop {n:x}" for n in range(900)]
    frame = pd.DataFrame(
        {"merchant": np.where(chain < 2, names, rare), "x": random.normal(size=900)}
    )
    frame["y"] = np.select([chain == 0, chain == 1], [10, -10]) + frame["x"]
    assert quick(frame[:700], epochs=30, learning_rate=0.01).evaluate(frame[700:]).rmse < 2


@pytest.mark.parametrize(("scale", "meant"), [(1, 0.45), (100, 45)])
def test_one_cell_does_not_set_the_unit_of_its_column(scale, meant):
    shares = (scale * np.random.default_rng(0).random(100)).round(3)
    frame = pd.DataFrame({"share": ["45%", *map(str, shares[1:])], "y": [0, 1] * 50})
    np.testing.assert_allclose(quick(frame, epochs=1).encode(frame)[:, 0], [meant, *shares[1:]])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("heading", ["days_to_failure", "label"])
def test_many_whole_numbers_are_a_quantity_if_close_ones_have_similar_inputs(heading, seed):
    random = np.random.default_rng(seed)
    frame = noise(random, 600)
    days = ((frame["a"] + 0.5 * random.normal(size=600)).rank() / 601 * 60).astype(int)
    assert reading(frame.assign(**{heading: days}))[1] == "regression"
    codes = random.permutation(60) * [1, 7, 100][seed]
    assert reading(frame.assign(**{heading: codes[days]}))[1] == "classification"


@pytest.mark.parametrize("heading", ["n_upgrades", "downgrades", "prank_calls", "y"])
def test_a_word_inside_another_does_not_make_counts_classes(heading):
    random = np.random.default_rng(0)
    assert (
        reading(noise(random, 900).assign(**{heading: random.poisson(1.5, 900)}))[1] == "regression"
    )


def test_a_far_recurring_target_is_asked_about_and_an_estimator_takes_it_as_real():
    random = np.random.default_rng(0)
    inputs = noise(random, 300)
    prices = np.where(inputs["a"] > 1, 999, 20 + inputs["b"].round(1))
    inputs.assign(price=prices).to_csv("t.csv", index=False)
    question = refusal("train", "t.csv")
    assert all(part in question for part in ("'price'", "--missing 999", "--missing none"))
    assert quick("t.csv", missing="none").evaluate("t.csv").summary()["rows"] == 300
    with pytest.raises(densefit.DensefitError, match="--missing none"):
        quick(inputs, prices)
    estimator, found = notices(densefit.DenseRegressor(epochs=20, folds=1).fit, inputs, prices)
    assert estimator.predict(inputs).max() > 500
    assert any("999" in notice for notice in found)


@pytest.mark.parametrize("mark", ["..", "n.d.", "*"])
def test_a_mark_means_the_same_in_the_target_as_in_the_inputs(mark):
    random = np.random.default_rng(0)
    frame = noise(random, 200)
    is_gap = random.random(frame.shape) < 0.15
    frame.astype(object).mask(is_gap, mark).to_csv("t.csv", index=False)
    model, clean = quick("t.csv"), frame.mask(is_gap)
    np.testing.assert_array_equal(model.predict(frame), quick(clean).predict(frame))
    assert model.evaluate("t.csv").rmse == model.evaluate(clean).rmse


def test_a_survey_s_row_of_responses_is_no_respondent():
    answers = np.random.default_rng(0).choice(["Bus", "Car", "Walk"], (60, 3))
    rows = [f"{7000 - 3 * n},{','.join(row)}" for n, row in enumerate(answers)]
    model = quick(write("t.csv", "Respondent,Mon,Tue,Wed", ",Response,Response,Response", *rows))
    assert model.classes.tolist() == ["Bus", "Car", "Walk"]


@pytest.mark.parametrize(
    ("first", "rows"),
    [("Tram,Bike,Ferry", 61), ("Tram,Tram,Tram", 61), ("Response,Response,Response", 60)],
)
def test_a_first_row_of_rare_choices_is_data(first, rows):
    answers = np.random.default_rng(0).choice(["Bus", "Car", "Walk"], (60, 3))
    path = write("t.csv", "Mon,Tue,Wed", first, *map(",".join, answers))
    model = quick(path, validation=0, epochs=1)
    assert model.metrics["train"]["rows"] == len(model.predict(path)) == rows


@pytest.mark.parametrize("first", ["shop,2010,2015,closed", "shop,1h,24h,closed"])
def test_a_first_row_whose_numbers_are_unlike_their_columns_is_asked_about(first):
    rows = [f"{'xy'[n % 2]},{n * 7 % 31},{n * 3 % 17},{'uv'[n % 3 % 2]}" for n in range(40)]
    assert "--header or --no-header" in refusal("train", write("t.csv", first, *rows))
    assert "column_2" in kinds(quick(write("t.csv", "z,5,6,w", *rows), epochs=1))


def test_dates_above_columns_of_numbers_are_a_header():
    rows = [f"{'xy'[n % 2]},{n * 7 % 31},{n * 3 % 17},{'uv'[n % 3 % 2]}" for n in range(40)]
    model = quick(write("t.csv", "shop,2020-01,2020-02,closed", *rows), epochs=1)
    assert list(kinds(model)) == ["shop", "2020-01", "2020-02"]


@pytest.mark.parametrize(("middle", "step"), [(0, 1), (12, 100), (40, 1)])
def test_a_few_numbers_that_are_rare_at_both_ends_are_a_quantity(middle, step):
    frame = noise(np.random.default_rng(0), 400)
    assert reading(frame.assign(y=step * (middle + 2 * frame["a"]).round()))[1] == "regression"


@pytest.mark.parametrize(
    ("cells", "option"),
    [(["01/02/2023", "01/03/2023"], "--date-order"), (["1.5", "1,25", "3,100"], "--decimal")],
)
def test_an_estimator_takes_ambiguous_text_as_it_is_written(cells, option):
    frame = noise(np.random.default_rng(0), 60).assign(v=np.resize(cells, 60))
    target = frame["a"] + frame["b"]
    with pytest.raises(densefit.DensefitError, match=option):
        quick(frame, target)
    estimator, found = notices(densefit.DenseRegressor(epochs=1, folds=1).fit, frame, target)
    assert kinds(estimator.model_)["v"] == "category"
    assert any(option in notice for notice in found)


def test_a_personal_heading_hides_a_list_s_labels_and_changes_no_answer():
    random = np.random.default_rng(0)
    lists = [random.choice(["ann", "bob", "cyd"], 2, replace=False).tolist() for _ in range(90)]
    topics = pd.DataFrame({"topic": lists, "y": random.normal(size=90)})
    authors = topics.rename(columns={"topic": "author"})
    quick(authors, epochs=1).save("m.densefit")
    model = densefit.load("m.densefit")
    assert not any("ann" in name for name in kinds(model))
    np.testing.assert_array_equal(model.predict(authors), quick(topics, epochs=1).predict(topics))


@pytest.mark.parametrize("probes", [2, 5, 8])
def test_a_logger_s_lines_around_its_header_are_no_data(probes):
    names = [f"Air_{n}" for n in range(probes)]
    head = [
        "TOA5,Meadow,CR300,1234,Std.10,meadow.CR300,4321,Hourly",
        ",".join(["RECORD", "Battery", *names, "Soil"]),
        "RN,Volts" + ",Deg C" * (probes + 1),
        "," + ",Avg" * (probes + 1),
    ]
    values = np.random.default_rng(0).normal(15, 4, (60, probes + 2)).round(2)
    rows = [",".join(map(str, [n, *row])) for n, row in enumerate(values)]
    model = quick(path := write("t.dat", *head, *rows), target="Soil")
    assert (list(kinds(model)), model.task) == (["Battery", *names], "regression")
    np.testing.assert_array_equal(model.encode(path), values[:, :-1])


@pytest.mark.parametrize("first", ["1,2,3", "k1,Oslo,spam"])
def test_a_first_row_that_could_be_data_is_asked_about(first):
    if first == "1,2,3":
        rows = [
            ",".join(map(str, row)) for row in np.random.default_rng(0).integers(5, size=(40, 3))
        ]
    else:
        rows = [f"k{n},town {n // 2},{('ham', 'spam')[n % 2]}" for n in range(2, 42)]
    assert "line 1" in refusal("train", write("t.csv", first, *rows))
    assert "--header or --no-header" in refusal("train", "t.csv")
    assert quick("t.csv", header=False, validation=0).metrics["train"]["rows"] == 41


def test_a_row_that_equals_a_numbered_header_is_data():
    rows = ["0,1,2", *(f"{n % 3},{n % 5 + 2},{n % 2 + 2}" for n in range(40))]
    assert (
        quick(write("t.csv", "0,1,2", *rows), header=True, validation=0).metrics["train"]["rows"]
        == 41
    )


def test_the_id_column_does_not_depend_on_the_order_of_columns():
    frame = people().assign(ticket=[f"t{n}x" for n in range(200)], order_id=7 * np.arange(200))
    for columns in (frame.columns, frame.columns[::-1]):
        assert reading(frame[columns], "--target", "size")[0]["order_id"] == "id"


@pytest.mark.parametrize(
    "folder",
    [
        f"{part}/{task}"
        for part in ("suite", "development")
        for task in ("classification", "regression", "text")
    ],
)
def test_real_tables_need_no_question_and_are_read_alike_in_any_order_and_source(folder):
    random = np.random.default_rng(0)
    paths = sorted(real_data(folder).glob("*.csv.gz"))
    assert paths
    for path in paths:
        frame = pd.read_csv(path, keep_default_na=False, na_values=[""], nrows=600)
        target = frame.columns[-1]
        if frame[target].nunique() == 1:  # The file is sorted by class.
            frame = pd.read_csv(path, keep_default_na=False, na_values=[""]).sample(
                600, random_state=0
            )
        columns, task = reading(frame, "--target", target)
        names = {
            name: f"plain{chr(97 + n // 26)}{chr(97 + n % 26)}" for n, name in enumerate(frame)
        }
        other = frame.sort_values(random.choice(frame.columns))[random.permutation(frame.columns)]
        found = reading(other.rename(columns=names), "--target", names[target], name="t.parquet")
        assert found == ({names[name]: kind for name, kind in columns.items()}, task), path.name


@pytest.mark.parametrize(
    ("others", "kind"),
    [
        (["12-14", "B7"] * 6, "categorical"),
        (["12A", "12B", "7C"] * 6, "categorical"),
        (["unknown", "refused"] * 6, "numeric"),
        (["1O", "2..", "l5", "4x4"], "numeric"),
    ],
    ids=["codes", "lettered houses", "marks", "typing errors"],
)
def test_codes_among_house_numbers_are_not_lost_as_missing(others, kind):
    random = np.random.default_rng(0)
    houses = [*map(str, random.integers(1, 60, 600)), *others]
    frame = pd.DataFrame({"house": houses, "y": random.normal(size=len(houses))})
    assert reading(frame)[0]["house"] == kind


@pytest.mark.parametrize("heading", ["time", "t", "step", "timestamp", "cycles"])
def test_a_counter_with_a_word_for_time_is_no_id(heading):
    frame = noise(np.random.default_rng(0), 60).assign(**{heading: np.arange(60)})
    assert reading(frame, "--target", "a")[0][heading] == "numeric"
