"""Record what densefit answers for each task and kind of input. This is `make recordings`.

Each case uses only the public interface, on fixed seeds. The tests compare it with its stored
recording, and allow for another processor's rounding. On one machine a recording repeats exactly,
so after a change that should alter nothing, `make recordings` leaves `git diff` empty.
"""

import contextlib
import html
import json
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from scipy import sparse

import densefit

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/recordings"
# Training is brief, so that differences in rounding have no time to grow.
BRIEF = {"steps": 40, "threads": 2, "precision": "float32", "progress": False}
_SHOWN_ROWS = 3

Recording = dict[str, object]
CASES: dict[str, Callable[[], Recording]] = {}


def case(function: Callable[[], Recording]) -> Callable[[], Recording]:
    CASES[function.__name__] = function
    return function


def customers(rows: int, seed: int = 0) -> pd.DataFrame:
    """A table with every kind of column but text, and a number called `spend` that they explain."""
    random = np.random.default_rng(seed)
    shop = random.integers(40, size=rows)
    table = pd.DataFrame(
        {
            "id": 1000 * seed + np.arange(rows),
            "age": np.where(random.random(rows) < 0.1, np.nan, random.integers(18, 80, rows)),
            "income": random.lognormal(10, 0.5, rows).round(),
            "plan": random.choice(["basic", "plus", "family"], rows),
            "shop": [f"shop_{number}" for number in shop],
            "member": random.choice(["yes", "no"], rows),
        }
    )
    spend = table["income"] / 1000 + 10 * (table["plan"] == "plus") + 5 * np.sin(shop)
    return table.assign(spend=(spend + random.normal(0, 3, rows)).round(2))


def churners(rows: int, seed: int = 0) -> pd.DataFrame:
    table = customers(rows, seed)
    return table.assign(spend=np.where(table["spend"] > 33, "gone", "stays"))


def answers(model: densefit.Model, new: pd.DataFrame, **options: object) -> Recording:
    """The metrics and the answers of a model of a table, after a trip through its file."""
    model.save("model.safetensors")
    loaded = densefit.load("model.safetensors")
    return {
        "model": repr(loaded),
        "metrics": model.metrics,
        "importances": loaded.importances,
        "predictions": loaded.predict_frame(new[:_SHOWN_ROWS], **options),
        "evaluation": loaded.evaluate(new).summary(),
    }


def exports(model: densefit.Model, inputs: Mapping[str, np.ndarray]) -> Recording:
    """What ONNX Runtime answers, and the functions that the C source declares."""
    model.export("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    given = {wanted.name: inputs[wanted.name][:_SHOWN_ROWS] for wanted in session.get_inputs()}
    names = [output.name for output in session.get_outputs()]
    model.export("model.c")
    declared = re.findall(r"^(?!static)\w.*\(.*", Path("model.c").read_text("utf-8"), re.MULTILINE)
    return {"onnx": dict(zip(names, session.run(None, given))), "c": declared}


def columns_of(table: pd.DataFrame) -> dict[str, np.ndarray]:
    return {name: column.to_numpy() for name, column in table.items()}


def page_text(path: str) -> list[str]:
    """A page's words, without its styles, scripts, plots, times and the model's id."""
    page = re.sub(r"(?s)<(style|script|svg)\b.*?</\1>", "", Path(path).read_text("utf-8"))
    blocks = re.split(r"</(?:p|li|tr|h\d|figcaption|summary)>", page)
    texts = (" ".join(html.unescape(re.sub("<[^>]*>", " ", block)).split()) for block in blocks)
    return [text for text in texts if text and not re.search(r"\d (s|seconds?)\b|the id ", text)]


@case
def two_classes() -> Recording:
    new = churners(200, seed=1)
    model = densefit.train(churners(700), target="spend", decide="cost=1:3", out="run", **BRIEF)
    return {
        **answers(model, new, explain=True),
        **exports(model, columns_of(new)),
        "report": page_text("run/report.html"),
        "out of fold": pd.read_csv("run/out_of_fold.csv", nrows=_SHOWN_ROWS),
    }


@case
def classes_with_weights_and_a_test_set() -> Recording:
    table = customers(300)
    table["weight"] = 1 + table["id"] % 3
    new = customers(100, seed=1)
    settings = {"weight_column": "weight", "class_weight": "balanced", "test": new}
    return answers(densefit.train(table, target="plan", **settings, **BRIEF), new, explain=True)


@case
def regression() -> Recording:
    new = customers(200, seed=1)
    new.loc[0, ["income", "plan"]] = 1e7, "unheard of"
    model = densefit.train(customers(700), target="spend", out="run", **BRIEF)
    return {
        **answers(model, new, explain=True, quantiles=(0.1, 0.9)),
        **exports(model, columns_of(new)),
        "embedding": model.embed(new[:1])[:, :4],
        "report": page_text("run/report.html"),
    }


@case
def several_numbers_with_a_validation_set() -> Recording:
    new = customers(150, seed=1)
    model = densefit.train(customers(300), target=["spend", "age"], validation_data=new, **BRIEF)
    return answers(model, new)


@case
def counts_with_exposure_and_a_constraint() -> Recording:
    def policies(seed: int) -> pd.DataFrame:
        random = np.random.default_rng(seed)
        table = customers(300, seed).assign(years=random.uniform(0.2, 2, 300).round(2))
        return table.assign(spend=random.poisson(table["years"] * table["spend"].clip(1) / 20))

    settings = {"exposure_column": "years", "increasing": "income"}
    model = densefit.train(policies(0), target="spend", **settings, **BRIEF)
    return answers(model, policies(1)) | exports(model, columns_of(policies(1)))


@case
def multilabel() -> Recording:
    def tagged(seed: int) -> pd.DataFrame:
        table = customers(300, seed)
        spend = table.pop("spend")
        return table.assign(tag_high=1 * (spend > 30), tag_low=1 * (spend < 35))

    model = densefit.train(tagged(0), target="tag_*", **BRIEF)
    return answers(model, tagged(1)) | exports(model, columns_of(tagged(1)))


@case
def text() -> Recording:
    def reviews(seed: int) -> pd.DataFrame:
        random = np.random.default_rng(seed)
        words = random.choice(["good", "bad", "slow", "parcel", "the", "very", "box"], (300, 7))
        is_liked = (words == "good").sum(axis=1) > (words == "bad").sum(axis=1)
        return pd.DataFrame({"review": map(" ".join, words), "liked": is_liked})

    return answers(densefit.train(reviews(0), target="liked", **BRIEF), reviews(1))


@case
def repeated_people() -> Recording:
    def visits(seed: int) -> pd.DataFrame:
        random = np.random.default_rng(seed)
        person = random.permutation(np.repeat(np.arange(100), 4))
        is_ill = random.random(100) < 0.5
        table = pd.DataFrame({"patient": [f"P{seed}{number:03}" for number in person]})
        table["height"] = random.normal(170, 10, 100).round(1)[person]
        table["marker"] = random.normal(is_ill[person], 1).round(2)
        return table.assign(ill=is_ill[person])

    return answers(densefit.train(visits(0), target="ill", **BRIEF), visits(1))


@case
def series() -> Recording:
    random = np.random.default_rng(0)
    table = pd.DataFrame({"day": pd.date_range("2020", periods=500)})
    table["rain"] = random.gamma(1, 3, 500).round(1)
    table["sales"] = (100 + np.cumsum(random.normal(0, 2, 500)) - table["rain"]).round(1)
    model = densefit.train(table[:450], target="sales", **BRIEF)
    return answers(model, table[450:]) | {"drift": model.drift(table[450:]).summary()}


@case
def matrices() -> Recording:
    random = np.random.default_rng(0)
    inputs = random.normal(size=(200, 6)) * (random.random((200, 6)) < 0.6)
    labels = inputs[:, :3].argmax(axis=1)
    models = {
        "plain": densefit.train(inputs, labels, recipe="plain", **BRIEF),
        "lbfgs": densefit.train(inputs, labels, optimiser="lbfgs", epochs=5, threads=2),
        "sparse": densefit.train(sparse.csr_array(inputs), labels, folds=1, **BRIEF),
    }
    return {
        name: {"metrics": model.metrics, "answers": model.predict_proba(inputs[:_SHOWN_ROWS])}
        for name, model in models.items()
    }


@case
def images() -> Recording:
    random = np.random.default_rng(0)
    labels = np.arange(160) % 2
    waves = np.sin(np.arange(12) + random.uniform(0, 6, (160, 1)))
    stripes = np.where(labels[:, None, None], waves[:, None, :], waves[:, :, None])
    pixels = (128 + 30 * stripes[..., None] + random.uniform(-90, 90, (160, 12, 12, 3))).astype(
        "u1"
    )
    model = densefit.train(pixels, labels, **BRIEF | {"steps": 10})
    return {"metrics": model.metrics, "answers": model.predict_proba(pixels[:_SHOWN_ROWS])}


@case
def estimators() -> Recording:
    inputs = customers(300).drop(columns="id")
    spend = inputs.pop("spend")
    regressor = densefit.DenseRegressor(steps=40, threads=2, random_state=0).fit(inputs, spend)
    classifier = densefit.DenseClassifier(threads=2, random_state=0)
    for batch in (slice(150), slice(150, None)):
        classifier.partial_fit(inputs[batch], spend[batch] > 30, classes=[False, True])
    shown = inputs[:_SHOWN_ROWS]
    return {
        "fit": regressor.predict(shown),
        "fit further": regressor.partial_fit(inputs, spend).predict(shown),
        "partial_fit": classifier.predict_proba(shown),
    }


@case
def update_and_drift() -> Recording:
    model = densefit.train(churners(400), target="spend", decide="cost=1:3", **BRIEF)
    later = churners(600, seed=1)
    later["income"] *= 1.5
    updated = model.update(later[:400], threads=2, progress=False)
    return {
        **answers(updated, later[400:]),
        "comparison": densefit.compare(model, updated, later[400:]).summary(),
        "drift": model.drift(later).summary(),
    }


@case
def search_and_curve() -> Recording:
    table = customers(200)
    space = {"dropout": densefit.Range(0.0, 0.5)}
    found = densefit.search(table, target="spend", space=space, trials=3, folds=2, **BRIEF)
    curve = densefit.curve(table, target="spend", points=2, **BRIEF)
    points = [point._replace(history=()) for point in curve.points]
    return {"search": found.model.metrics, "curve": points}


def record(name: str) -> list[str]:
    """Run a case in an empty folder, and return a line for each value that it gives."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        recording = CASES[name]()
    notices = [str(one.message) for one in caught if one.category is densefit.DensefitWarning]
    return list(_lines("", recording | {"notices": notices}))


def _lines(path: str, value: object) -> Iterator[str]:
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("list")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        for key, item in value.items():
            # Times vary, and the provenance changes with the release and the weights' last digits.
            if "seconds" not in str(key) and key != "provenance":
                yield from _lines(f"{path} / {key}" if path else str(key), item)
    elif isinstance(value, list | tuple) and not all(
        isinstance(item, int | float) for item in value
    ):
        for item in value:
            yield from _lines(path, item)
    elif isinstance(value, list | tuple):
        yield f"{path}: {'  '.join(f'{item:.6g}' for item in value)}".rstrip()
    elif isinstance(value, float):
        yield f"{path}: {value:.6g}"
    else:
        yield f"{path}: {json.dumps(value, ensure_ascii=False, default=str)}"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or CASES:
        (FOLDER / f"{name}.txt").write_text("\n".join(record(name)) + "\n", "utf-8")
