"""Drift: found where it is, ranked by size, and not found in fresh samples of the same data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, churners, command, notices, quick, real_data, refusal, stripes
from scipy import sparse, stats
from scipy.signal import lfilter

import densefit
from densefit.model.drift import log_likelihood_ratios
from densefit.model.training_range import OutsideRows


def mixed(rows, seed):
    """Every kind of column, including those whose training sample flatters itself."""
    random = np.random.default_rng(seed)
    words = np.array([f"word{chr(97 + n % 26)}{chr(97 + n // 26)}" for n in range(400)])
    return churners(rows, seed).assign(
        spend=random.lognormal(3, 2, rows) * (random.random(rows) < 0.4),
        score=np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows)),
        shop=[f"shop {n}x" for n in random.integers(40, size=rows)],
        item=[f"item {n}x" for n in random.zipf(1.3, rows) % 5000],
        born=np.datetime64("1960-01-01") + random.integers(15_000, size=rows),
        note=[" ".join(words[random.zipf(1.2, n) % 400]) for n in random.integers(4, 20, rows)],
    )


@pytest.fixture(scope="module")
def churn_model():
    return quick(churners(3000), target="left")


@pytest.mark.parametrize("training_rows", [150, 3000])
def test_fresh_samples_seldom_raise_an_alarm_at_any_size(training_rows):
    alarms, population = [], mixed(20_000, 99)
    for seed in range(4):
        frame = mixed(training_rows, seed)
        model = quick(frame, target="left", epochs=1, categorical="shop,item", text="note")
        rows, _ = model.predictor.encode(population)
        for size in (1, 3, 10, 30, 100, 300, 1000, 5000, 20_000):
            for draw in range(1 if size > 1000 else 5):
                count = model.predictor.drift_count()
                count.add(rows[np.random.default_rng([seed, draw]).permutation(20_000)[:size]])
                alarms.append((size, bool(count.result(OutsideRows(0, {})).drifted)))
    assert pd.DataFrame(alarms).groupby(0)[1].mean().max() <= 0.05


@pytest.mark.parametrize("name", ["airline_tweets", "sms_spam"])
def test_new_texts_are_no_drift_though_the_vocabulary_favours_the_old_ones(name):
    frame = pd.read_csv(real_data(f"suite/text/{name}.csv.gz")).sample(3300, random_state=0)
    model = quick(frame[:300], target=frame.columns[-1], epochs=1)
    assert model.drift(frame[300:]).drifted == []
    assert model.drift(frame[300:].assign(text=frame["text"].str[:30])).drifted == ["text"]


def test_many_rows_of_few_people_raise_no_alarm_but_a_real_change_does():
    def visits(people, seed):
        random = np.random.default_rng(seed)
        person = np.repeat(np.arange(people), 40)
        height, dose = random.normal(170, 9, people)[person], random.normal(5, 1, len(person))
        return pd.DataFrame({"person": person, "height": height, "dose": dose, "y": dose + height})

    model = quick(visits(30, 0), target="y", group_column="person")
    assert sum(bool(model.drift(visits(30, seed)).drifted) for seed in range(1, 21)) <= 1
    assert model.drift(visits(30, 1).eval("dose = dose + 0.5")).drifted == ["dose"]


def weather(rows, seed, start):
    random = np.random.default_rng(seed)
    temperature = lfilter([0.2], [1, -0.98], random.normal(size=rows + 300))[300:]
    hours = start + np.arange(rows)
    frame = pd.DataFrame({"temperature": temperature, "noise": random.normal(size=rows)})
    frame["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(hours, "h")
    return frame.assign(hour=hours, y=temperature + random.normal(0, 0.3, rows))


@pytest.mark.parametrize("ignored", [[], ["date", "hour"]])
def test_a_stationary_series_and_its_clocks_raise_no_alarm_but_a_real_change_does(ignored):
    model = quick(weather(3000, 0, 0).drop(columns=ignored), target="y", epochs=1)
    batches = [weather(700, seed, 3000 + 700 * seed) for seed in range(1, 21)]
    assert sum(bool(model.drift(batch).drifted) for batch in batches) <= 2
    assert model.drift(batches[0].eval("noise = noise + 0.5")).drifted == ["noise"]
    assert model.drift(batches[0].eval("temperature = temperature + 4")).drifted == ["temperature"]
    in_fahrenheit = batches[0][:24].eval("temperature = 1.8 * temperature + 32")
    assert model.drift(in_fahrenheit).drifted == ["temperature"]
    if not ignored:
        assert "date" in model.drift(weather(700, 1, -10_000)).drifted


def test_a_column_that_goes_with_a_date_is_watched_closely_among_the_same_dates():
    def cars(seed):
        random = np.random.default_rng(seed)
        age = random.uniform(0, 3000, 2000)
        built = pd.Timestamp("2020-01-01") - pd.to_timedelta(age.round(), "D")
        miles = 30 * age + random.normal(0, 5000, len(age))
        return pd.DataFrame({"built": built, "miles": miles, "y": random.normal(size=len(age))})

    model = quick(cars(0), target="y", epochs=1)
    assert model.drift(cars(1).eval("miles = miles + 10_000")).drifted == ["miles"]


def test_new_people_raise_no_alarm_where_their_id_is_an_input():
    def visits(seed):
        random = np.random.default_rng(seed)
        person = np.repeat(np.arange(60), 30)
        frame = pd.DataFrame({"patient_id": [f"P{seed}-{number}" for number in person]})
        frame["height"] = random.normal(170, 9, 60).round(1)[person]
        return frame.assign(y=random.normal(size=60)[person] + random.normal(size=len(person)))

    model = quick(visits(0), target="y", epochs=1)
    assert "patient_id" in model.schema.column_names
    assert sum(bool(model.drift(visits(seed)).drifted) for seed in range(1, 21)) <= 1
    assert model.drift(visits(1).eval("height = height + 15")).drifted == ["height"]
    updated = model.update(visits(21)[:300].eval("y = y + 5"))
    assert updated.metrics["change"] == "fine-tuned"
    assert sum(bool(updated.drift(visits(seed)).drifted) for seed in range(1, 11)) <= 1


@pytest.mark.parametrize("count", [25, 100, 1000])
def test_the_whole_of_a_many_valued_column_is_watched(count):
    def rows(seed, cities):
        random = np.random.default_rng(seed)
        names = [f"city {number}x" for number in random.choice(cities, 5000)]
        return pd.DataFrame({"city": names, "y": random.normal(size=5000)})

    model = quick(rows(0, count), target="y", categorical="city", epochs=1)
    assert model.drift(rows(1, count)).drifted == []
    (city,) = model.drift(rows(1, count // 2)).columns
    assert city.has_drifted
    assert 0.2 < city.size < 0.6


def test_no_stored_count_is_that_of_a_rare_category():
    cities = [f"city {number}x" for number in range(100) for _ in range(3 if number % 2 else 20)]
    frame = pd.DataFrame({"city": cities, "x": np.arange(len(cities)) % 97 / 7}).eval("y = x")
    model = quick(frame, target="y", categorical="city", epochs=1)
    counts = model.predictor.reference.columns[0].by_code
    assert sum(counts) == len(frame)
    assert min(counts) >= 5


def test_columns_are_ranked_by_size_and_a_tiny_certain_change_is_no_drift(churn_model):
    new = churners(100_000, 1)
    new["plan"] = new["plan"].replace({"monthly": "flex", "yearly": "annual"})
    new["months"] = new["months"] * 1.35
    new.loc[:3000, "shoe"] = np.nan
    found = churn_model.drift(new)
    assert found.drifted == ["plan", "months"]
    plan, months, shoe, _ = found.columns
    assert (plan.event, plan.size) == ("rare or new", pytest.approx(2 / 3, abs=0.01))
    distance = stats.ks_2samp(churners(3000)["months"], new["months"]).statistic
    assert distance - 0.05 < months.size <= distance
    assert (shoe.event, shoe.verdict) == ("missing", "too small to matter")
    assert [sum(months.shares_before), sum(months.shares_after)] == pytest.approx([1, 1])


def test_the_evidence_is_half_of_the_g_statistic():
    g = stats.chi2_contingency([[30, 70], [25, 15]], False, "log-likelihood").statistic
    assert log_likelihood_ratios(np.array(0.3), 100, np.array(25 / 40), 40) == pytest.approx(g / 2)


def test_a_move_to_below_a_columns_commonest_value_is_found():
    frame = churners(2000).assign(debt=lambda f: (f["shoe"] > 45) * f["shoe"])
    model = quick(frame, target="left")
    assert model.drift(frame.assign(debt=frame["debt"].replace(0, -5))).drifted == ["debt"]


def test_float32_and_float64_fall_into_the_same_bins():
    inputs, labels = blobs(2000)
    inputs = (inputs / 10).round(1)
    for trained, given in [(np.float32, np.float64), (np.float64, np.float32)]:
        assert quick(inputs.astype(trained), labels).drift(inputs.astype(given)).drifted == []


@pytest.mark.parametrize("task", ["classification", "regression", "multilabel"])
def test_the_shift_in_predictions(task):
    inputs, classes = blobs(900)
    labels = {
        "classification": classes,
        "regression": inputs[:, 0],
        "multilabel": inputs[:, :2] > 2,
    }
    model, new = quick(inputs, labels[task], task=task), inputs + np.array([3, 0, 0, 0])
    found = model.drift(new)
    assert found.drifted == ["column 1"]
    answer = model.predict if task == "regression" else lambda x: model.predict_proba(x)[:, 0]
    name = model.predictor.task.quantity_names[0]
    (first,) = (each for each in found.predictions if each.shift.name == name)
    assert first.mean_after == pytest.approx(answer(new).mean())
    assert first.mean_before == pytest.approx(answer(inputs).mean(), abs=0.1)


def test_images_and_wide_matrices_are_watched_through_summaries():
    model, (fresh, _) = quick(*stripes(400)), stripes(300, seed=1)
    assert model.drift(fresh).drifted == []
    assert set(model.drift(fresh // 2).drifted) >= {"brightness", "contrast"}
    assert model.drift(fresh + np.uint8(15)).drifted == ["brightness"]
    rows = sparse.random_array((900, 3000), density=0.02, format="csr", rng=0)
    model = quick(rows[:600], np.arange(600) % 2)
    assert model.drift(rows[600:]).drifted == []
    assert "mean of all columns" in model.drift(rows[600:] * 2).drifted


def test_the_command_prints_json_and_writes_a_page_in_which_text_stays_text():
    name = "<b>[red]$x$\x1b[2J"
    frame = churners(2000).rename(columns={"plan": name})
    frame[name] = frame[name].replace("family", "<script>$\\frac$")
    quick(frame, target="left").save("model.safetensors")
    frame.assign(**{name: "monthly"}).drop(columns="left").to_csv("new.csv", index=False)
    found = json.loads(command("drift", "model.safetensors", "new.csv", "--json").stdout)
    assert (found["drifted"], found["rows"]) == ([name], 2000)
    for _ in range(2):  # It replaces its own page.
        result = command("drift", "model.safetensors", "new.csv", "--out", "drift.html")
        assert "<b>[red]$x$\\x1b[2J" in result.stdout
        assert "\x1b" not in result.stdout
        assert "monthly: 3" in result.stdout
    page = Path("drift.html").read_text()
    assert page.count("data:image/svg") == 3
    assert "<b>[red]" not in page
    assert "<script" not in page
    Path("mine.html").write_text("<p>mine")
    assert "--overwrite" in refusal("drift", "model.safetensors", "new.csv", "--out", "mine.html")
    assert ".html" in refusal("drift", "model.safetensors", "new.csv", "--out", "drift.csv")


@pytest.mark.parametrize("share", [0.3, 0.97])
def test_a_column_of_zeros_and_ones_is_described_by_its_values(share):
    frame = churners(1000).assign(member=(np.arange(1000) % 100 < 100 * share).astype(int))
    model = quick(frame, target="left", epochs=1)
    assert {shift.change for shift in model.drift(frame).columns} == {"no change"}
    shift = model.drift(frame.assign(member=0)).columns[0]
    assert (shift.name, shift.verdict) == ("member", "drifted")
    assert shift.change == f"equal to 0: {1 - share:.0%} of rows in training, 100% now"
    assert shift.bins == ["equal to 0", "equal to 1"]


def test_a_fall_is_found_in_a_column_that_is_nearly_always_at_its_highest():
    frame = churners(1000).assign(charge=np.minimum(np.arange(1000) % 100 * 20, 100))
    model = quick(frame, target="left", epochs=1)
    assert model.drift(frame.assign(charge=40)).drifted == ["charge"]


def test_predict_mentions_only_marked_drift(churn_model):
    churn_model.save("model.safetensors")
    new = churners(3000, 1)
    for shift, lines in [(0, 0), (0.8, 0), (2.5, 1)]:
        new.assign(shoe=new["shoe"] + shift).to_csv("new.csv", index=False)
        said = command("predict", "model.safetensors", "new.csv").stderr
        assert said.count("drifted from the training data, in 'shoe';") == lines
        assert churn_model.drift("new.csv").drifted == ["shoe"] * bool(shift)


def test_a_model_without_histograms_says_how_to_get_them():
    inputs, labels = blobs()
    estimator = densefit.DenseClassifier().partial_fit(inputs, labels, classes=[0, 1, 2])
    with pytest.raises(densefit.DensefitError, match="train it again, or update it"):
        estimator.model_.drift(inputs)
    updated, _ = notices(estimator.model_.update, inputs, labels)
    assert updated.drift(inputs).drifted == []
