"""The predictor against the plain definition: the weighted mean of the reference networks."""

import copy
import enum
import pickle
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, churners, notices, quick, stripes
from msgspec.structs import replace

import densefit
from densefit.net import Network


def by_definition(model, inputs):
    rows, record = model.encode(inputs), model.predictor
    scores = [
        np.mean([Network(each.network).scores(each.features(v.of(rows))) for v in record.views], 0)
        for each in record.members
    ]
    return np.average(scores, axis=0, weights=[each.weight for each in record.members])


def mixed_table(count, seed=0):
    random = np.random.default_rng(seed)
    return churners(count, seed=seed).assign(
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=count), "D"),
        income=np.where(random.random(count) < 0.2, np.nan, random.lognormal(size=count)),
    )


@pytest.fixture(scope="module")
def model():
    trained = quick(mixed_table(300), target="left", folds=3, batch_norm=True, epochs=2)
    members = [replace(each, weight=n + 0.5) for n, each in enumerate(trained.predictor.members)]
    return densefit.Model(replace(trained.predictor, members=tuple(members)))


def trained_with_inputs(kind):
    random = np.random.default_rng(0)
    settings = {"folds": 2, "batch_norm": True, "epochs": 1, "backend": "numpy"}
    if kind == "images":
        images, labels = stripes()
        return quick(images, labels, **settings), images
    if kind == "portfolio":  # Several stacks, with bins, embeddings and target encodings.
        shop = random.zipf(1.4, 900) % 60
        frame = mixed_table(900).assign(shop=[f"shop {n}x" for n in shop])
        frame["left"] = np.where(shop % 3, frame["left"], "gone")
        settings |= {"batch_norm": None, "audit": False}
        members = []
        for design in (
            {"gates": True, "bins": 9, "generated": 4},
            {"bins": 4},
            {"features": "standard"},
        ):
            trained = quick(frame, target="left", **settings | design)
            members += trained.predictor.members
        frame.loc[:20, "shop"] = "never seen"
        return densefit.Model(replace(trained.predictor, members=tuple(members))), frame
    if kind == "wide":  # Its members have too many features to be computed all together.
        rows = random.normal(size=(200, 300))
        return quick(rows, rows[:, 0], **settings | {"folds": 4, "bins": 5}), rows
    frame = churners(300).assign(note=random.choice(["a fine visit", "an awful wait"], 300))
    return quick(frame, target="left", text=["note"], **settings), frame


@pytest.mark.parametrize("kind", ["table", "portfolio", "wide", "text", "images"])
def test_scores_are_the_weighted_mean_of_the_members_in_a_batch_of_any_size(kind, model):
    model, inputs = (model, mixed_table(2500, 1)) if kind == "table" else trained_with_inputs(kind)
    rows, expected = model.encode(inputs), by_definition(model, inputs)
    shuffled = np.random.default_rng(0).permutation(len(expected))
    for count in (0, 1, 2, 17, len(expected)):
        found = model.scores(rows, shuffled[:count])
        np.testing.assert_allclose(found, expected[shuffled[:count]], atol=1e-5)


def unpickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("twin_of", [copy.deepcopy, unpickled])
def test_a_model_that_was_copied_with_its_network_follows_that_copy(model, twin_of):
    frame = mixed_table(20, 2)
    twin, network = twin_of((model, model.network))
    before = twin.predict_proba(frame)
    network.parameters[:] = 0
    assert np.abs(twin.predict_proba(frame) - before).max() > 0.001
    np.testing.assert_allclose(
        twin.scores(twin.encode(frame)), by_definition(twin, frame), atol=1e-5
    )
    np.testing.assert_array_equal(model.predict_proba(frame), before)


@pytest.mark.parametrize("twin_of", [copy.deepcopy, unpickled])
def test_answers_and_files_follow_parameters_that_are_changed_in_place(model, twin_of):
    frame, twin = mixed_table(20, 2), twin_of(model)
    decided, before = twin.decided("threshold=0.3"), twin.predict_proba(frame)
    for network in twin.networks:
        network.parameters[:] += np.random.default_rng(0).normal(0, 0.1, len(network.parameters))
        network.statistics[:] *= 1.5
    after = twin.predict_proba(frame)
    assert np.abs(after - before).max() > 0.01
    np.testing.assert_allclose(
        twin.scores(twin.encode(frame)), by_definition(twin, frame), atol=1e-5
    )
    np.testing.assert_array_equal(decided.predict_proba(frame), after)
    twin.save("changed")
    np.testing.assert_allclose(densefit.load("changed").predict_proba(frame), after, atol=1e-6)
    np.testing.assert_array_equal(model.predict_proba(frame), before)
    network.parameters[:] = 0  # The user has kept this network since before the last prediction.
    np.testing.assert_allclose(
        twin.scores(twin.encode(frame)), by_definition(twin, frame), atol=1e-5
    )


def test_a_new_category_with_a_high_code_takes_no_more_memory_in_a_small_job():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": [f"s{number}z" for number in random.integers(40, size=400)]})
    trained = quick(frame, random.normal(size=400), backend="numpy", audit=False)
    (member,) = trained.predictor.members
    # An update gives a new category the next code after those of all the known ones.
    (shops,) = member.features.sparse_features
    shops = replace(shops, codes=np.append(shops.codes[:-1], 499_999))
    member = replace(member, features=replace(member.features, sparse_features=(shops,)))
    model = densefit.Model(replace(trained.predictor, members=(member,)))
    rows = np.array([[-1.0], [0], [38], [39], [499_998], [499_999], [500_000]])

    tracemalloc.start()
    found = model.scores(rows)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4_000_000  # A row of weights for each code would take 32 MB.
    np.testing.assert_allclose(found, model.network.scores(member.features(rows)), atol=1e-5)


def test_values_that_span_many_orders_of_magnitude_are_told_apart_in_a_small_job():
    exponents = np.random.default_rng(0).uniform(-30, 0, 3000)
    frame = pd.DataFrame({"p": 10**exponents})
    model = densefit.train(frame, exponents < -25, members=(), folds=3, audit=False)
    assert model.predict(pd.DataFrame({"p": [1e-28, 1e-21]})).tolist() == [True, False]


def test_a_member_of_an_enum_gets_the_same_answer_in_any_number_of_rows():
    class Plan(str, enum.Enum):  # noqa: UP042
        GOLD = "plan 3"

    plans = [f"plan {number % 40}" for number in range(400)] + ["once", "only"]
    model = quick(pd.DataFrame({"plan": plans}), [plan == "plan 3" for plan in plans])
    with warnings.catch_warnings(action="ignore"):
        few, many = (model.predict_proba([{"plan": Plan.GOLD}] * count) for count in (1, 100))
    np.testing.assert_allclose(few[0], many[0], atol=1e-6)


def test_folding_leaves_the_outputs_that_training_validated():
    inputs, labels = blobs()
    seen = []

    def remember(_check, network):
        seen.append(copy.deepcopy(network))

    settings = {"recipe": "plain", "batch_norm": True, "keep_best": False, "backend": "numpy"}
    model = quick(inputs, labels, callbacks=[remember], **settings)
    assert seen[-1].architecture.blocks[0].batch_norm
    assert not model.network.architecture.blocks[0].batch_norm
    expected = seen[-1].scores(model.network_inputs(inputs))
    np.testing.assert_allclose(model.scores(model.encode(inputs)), expected, atol=1e-5)


def test_each_thread_gets_its_own_answers_and_notices_and_no_warning(model):
    records = mixed_table(40, 3).to_dict("records")
    for number, record in enumerate(records[::2]):
        record["plan"] = f"plan {number}"
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(4) as pool:
        predictions = list(pool.map(model.predictor.predict, records))
    for record, (answers, said) in zip(records, predictions):
        frame, warned = notices(model.predict_frame, record)
        pd.testing.assert_frame_equal(pd.DataFrame(answers.columns), frame, check_dtype=False)
        assert said == warned
        assert any(record["plan"] in text for text in said) == record["plan"].startswith("plan ")


def test_shapley_values_come_with_the_answers_on_request(model):
    frame = mixed_table(2, 4)
    columns = model.predict_frame(frame, explain=True)
    effects = sum(values for name, values in columns.items() if name.startswith("effect_of_"))
    np.testing.assert_allclose(columns["baseline"] + effects, columns["p_gone"], atol=1e-6)
