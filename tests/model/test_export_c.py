"""Exported C is compiled with warnings as errors, run, and held to what the model predicts."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ROOT,
    blobs,
    churners,
    command,
    loans,
    people,
    quick,
    refusal,
    skip_without,
    stripes,
)
from scipy import sparse
from spelling_cases import spelling_cases

import densefit
from densefit.model.export import BLOCK_RULES
from densefit.model.export.c import source
from densefit.net import ACTIVATIONS, Dense
from densefit.support.limits import Limit

FIXTURES = ROOT / "tests/fixtures"
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
MAIN = r"""
#include <stdio.h>
#include <string.h>
#include "model.c"

#define NUMBERS(type, member) \
    for (size_t n = 0; n < sizeof member / sizeof(type); n++) \
        printf("%.17g ", (double)((type *)&member)[n])

static const model_input rows[] = {ROWS};
static model_workspace workspace;

int main(void) {
    for (size_t row = 0; row < sizeof rows / sizeof *rows; row++) {
        model_output out;
        model_predict(&rows[row], &out, &workspace);
        PRINT;
        puts("");
    }
}
"""


def compile_and_run(*files):
    if not shutil.which("cc"):
        skip_without("a C compiler")
    built = subprocess.run(["cc", *STRICT, *files, "-o", "main", "-lm"], capture_output=True)
    assert built.returncode == 0, built.stderr.decode()[:3000]
    return subprocess.run(["./main"], stdout=subprocess.PIPE, check=True).stdout.decode()


def in_c(cell):
    if isinstance(cell, str):
        return '"' + "".join(f"\\{byte:03o}" for byte in cell.encode()) + '"'
    if isinstance(cell, list | tuple | np.ndarray):
        return "{" + ", ".join(map(in_c, cell)) + "}"
    if cell is None:
        return "NULL"
    return repr(float(cell)).replace("nan", "NAN").replace("inf", "INFINITY")


def c_rows(model, inputs):
    """Each example's members, in the order of the model's columns."""
    if not model.schema.columns:
        return np.reshape(inputs, (len(inputs), 1, -1))

    def cells(column):
        values = inputs[column.name]
        if column.kind == "date":
            return (pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(
                "1D"
            )
        if column.takes_strings:
            return [None if pd.isna(each) else str(each) for each in values]
        return values.astype(float)

    return list(zip(*map(cells, model.schema.columns)))


def parsed_rows(model, frame):
    """As `c_rows`, for a table whose numbers and dates are text that the caller has to parse."""
    columns = zip(model.schema.columns, np.transpose(model.encode(frame)))
    return list(zip(*(frame[c.name] if c.takes_strings else numbers for c, numbers in columns)))


def assert_agrees(model, inputs, rows=None, options=()):
    model.export("model.c")
    if model.task == "regression":
        printing = "; ".join(f"NUMBERS(double, out.{n})" for n in ("prediction", "lower", "upper"))
        expected = [model.predict(inputs), *np.moveaxis(model.predict_interval(inputs), -1, 0)]
    elif model.task == "multilabel":
        printing = "NUMBERS(int64_t, out.labels); NUMBERS(float, out.probabilities)"
        expected = [model.predict(inputs), model.predict_proba(inputs)]
    else:
        is_text = isinstance(model.classes[0], str)
        tests = [
            f"!strcmp(out.label, model_classes[{n}])" if is_text else f"out.label == {in_c(each)}"
            for n, each in enumerate(model.classes)
        ]
        printing = "".join(f'printf("%d ", {test}); ' for test in tests)
        printing += "NUMBERS(float, out.probabilities)"
        labels = model.predict(inputs)  # A model of one-hot labels predicts them as they came.
        labels = labels if labels.ndim == 2 else labels[:, None] == model.classes
        expected = [labels, model.predict_proba(inputs)]
    rows = ",\n".join(map(in_c, c_rows(model, inputs) if rows is None else rows))
    main = MAIN.replace("PRINT", printing).replace("ROWS", rows)
    Path("main.c").write_text(main)
    found = np.loadtxt(compile_and_run("main.c", *options).splitlines())
    np.testing.assert_allclose(found, np.column_stack(expected), rtol=1e-5, atol=1e-4)


def test_a_default_ensemble_with_a_threshold_when_optimised():
    frame = churners(600)
    model = densefit.train(frame, target="left", decide="recall=0.9", positive="gone")
    assert len(model.networks) > 5
    assert (model.predict(frame) != model.classes[model.predict_proba(frame).argmax(1)]).any()
    assert_agrees(model, frame, options=["-O2"])


@pytest.mark.parametrize(("target", "metric"), [("months", "rmsle"), ("band", "f1_macro")])
def test_the_scale_and_the_decisions_of_a_metric(target, metric):
    frame = churners(600)
    frame["band"] = np.array(["low", "usual", "high"])[np.digitize(frame["months"], [8, 62])]
    frame = frame.drop(columns={"months", "band"} - {target})
    model = quick(frame, target=target, metric=metric, backend="numpy", epochs=20)
    if metric == "f1_macro":
        assert (model.predict(frame) != model.classes[model.predict_proba(frame).argmax(1)]).any()
    assert_agrees(model, frame[:100])


@pytest.mark.parametrize("settings", [{"bins": 5}, {"gates": True}], ids=["bins", "gates"])
def test_every_kind_of_column(settings):
    frame = people(900).assign(
        day=pd.date_range("2021-02", periods=900, freq="7h", tz="America/New_York"),
        member=[True, False] * 450,
        paperless=["Yes", "No", "No"] * 300,
    )
    frame.loc[::9, "height"] = np.nan
    frame.loc[::7, "income"] = -200
    model = quick(frame, target="size", missing=["income=-200", "region=EU"], **settings)
    frame.loc[:3, "region"] = ["Mars", None, "\t côte d'azur\r\n", ""]
    frame.loc[4:6, "paperless"] = [" YES", "n", None]
    frame.loc[7:8, "height"] = [np.inf, -1e30]
    frame.loc[10, "day"] = pd.NaT
    assert_agrees(model, frame[:250])


def test_a_table_whose_only_strings_are_yes_and_no():
    frame = churners(300).drop(columns="plan")
    assert_agrees(quick(frame, target="left"), frame[:30])


def test_hashed_categories_and_target_encodings_with_intervals():
    random = np.random.default_rng(0)
    choices = {
        "product": [f"Item {n}é" + "x" * (n % 4) for n in range(100, 400)],
        "shop": [f"{n:05}" for n in range(40)],
        "aisle": [f"a{n}" for n in range(35)],
    }
    codes = {name: random.integers(len(each), size=3000) for name, each in choices.items()}
    frame = pd.DataFrame({name: np.array(choices[name])[each] for name, each in codes.items()})
    model = quick(frame, sum(each % 3 for each in codes.values()) + random.normal(size=3000))
    assert model.schema.columns[0].hashed
    assert any(len(each.columns) == 2 for each in model.predictor.members[0].features.encodings)

    new = frame[:200].copy()
    new["product"] = [f" {text}  ".replace("Item", "ITEM") for text in new["product"]]
    new.loc[:30, "product"] = [None, *(f"new {n}" for n in range(30))]
    assert_agrees(model, new)


def test_other_spellings_of_named_and_hashed_categories():
    model, asked = spelling_cases()
    assert_agrees(model, asked)


@pytest.mark.parametrize("as_matrix", [False, True])
def test_generated_columns(as_matrix):
    inputs, labels = loans(as_matrix)
    assert_agrees(quick(inputs, labels, generated=8, gates=True, bins=8), inputs[:200])


def test_counts_with_an_exposure():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"age": random.uniform(18, 80, 600), "years": random.uniform(0, 2, 600)})
    claims = random.poisson(frame["years"] * frame["age"] / 20)
    assert_agrees(quick(frame, claims, loss="poisson", exposure_column="years"), frame[:100])


def test_several_targets_far_outside_the_training_range():
    inputs, _ = blobs(600)
    model = quick(inputs, inputs[:, :2] ** 2 / 10)
    assert model.predictor.training_range.extrapolation
    assert_agrees(model, inputs[:60] * 3)


def test_multilabel():
    inputs, _ = blobs()
    model = quick(inputs, (inputs[:, :3] > 1).astype(int), task="multilabel")
    assert_agrees(model, inputs[:60])


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_plain_networks(activation):
    inputs, labels = blobs()
    model = quick(inputs, labels == 1, recipe="plain", activation=activation, output="sigmoid")
    assert_agrees(model, inputs[:30])


def test_lists_and_percentages():
    inputs, labels = blobs()
    shares, is_red = np.arange(300) % 100, labels == 1
    frame = pd.DataFrame(
        {
            "vector": list(inputs),
            "tags": [["big", "red"] if each else ["big"] for each in is_red],
            "discount": [f"{share}%" for share in shares],
        }
    )
    model = quick(frame, labels)
    assert model.schema.column_names[4:] == ["tags[big]", "tags[red]", "discount"]
    assert_agrees(model, frame, list(zip(inputs, np.ones(300), is_red, shares)))


def test_a_wide_sparse_matrix_takes_only_the_columns_in_use():
    inputs, labels = blobs()
    wide = np.zeros((300, 5000))
    wide[:, [3, 70, 900, 4999]] = inputs
    wide = sparse.csr_array(wide)
    assert_agrees(quick(wide, labels), wide, inputs[:, None])
    assert re.search(r"model_columns\S+ = \{\s+3, 70, 900, 4999\s", Path("model.c").read_text())


def test_images_with_views():
    images, labels = stripes()
    model = quick(images, labels, shift=1, mirror=True, views=4)
    assert len(model.predictor.views) == 4
    assert_agrees(model, images[:10])


@pytest.mark.parametrize("kind", ["compact-image", "plain-image", "drawing", "table", "matrix"])
def test_models_of_format_1(kind):
    inputs = json.loads((FIXTURES / f"format-1/{kind}.json").read_text())["inputs"]
    model = densefit.load(FIXTURES / f"format-1/{kind}.safetensors")
    inputs = pd.DataFrame(inputs) if kind == "table" else np.array(inputs)
    is_image = model.schema.image_shape
    assert_agrees(model, inputs, c_rows(model, model.encode(inputs)) if is_image else None)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("format-1/shops", "format-1/shops"),
        ("format-2/numbers", "format-2/orders"),
        ("format-2/labels", "format-2/orders"),
    ],
)
def test_released_models_of_tables_with_units_and_dates(name, table):
    model = densefit.load(FIXTURES / f"{name}.safetensors")
    frame = pd.read_csv(FIXTURES / f"{table}.csv")[:100]
    assert_agrees(model, frame, parsed_rows(model, frame))


def test_a_model_of_images_of_format_2():
    model = densefit.load(FIXTURES / "format-2/images.safetensors")
    assert_agrees(model, np.load(FIXTURES / "format-2/images.npy"))


AWKWARD = [
    'a"b',
    "back\\",
    "*/ #error /*",
    "what??/",
    "two\nlines",
    "größe",
    "{{ 1 }}{0}",
    "%s\u202e",
]


def test_users_text_stays_text():
    random = np.random.default_rng(0)
    names = [*AWKWARD, "int", "NULL", "class", "unix", "a b", "a_b", "a_b_2", "A-B", "2nd", "身長"]
    frame = pd.DataFrame({name: random.normal(size=400) for name in names})
    frame.insert(0, "kind", pd.Categorical(random.choice(AWKWARD, 400)))
    classes = np.array([*AWKWARD, "é" * 2100])
    model = quick(frame, classes[np.arange(400) % len(classes)])
    assert len(model.schema.columns[0].categories) == len(AWKWARD)
    assert_agrees(model, frame[:40])
    members = re.findall(r"^    double (\w+);", Path("model.c").read_text(), re.MULTILINE)
    assert members[-10:] == [
        *(
            "int_",
            "null",
            "class_",
            "unix_",
            "a_b_4",
            "a_b",
            "a_b_2",
            "a_b_5",
            "column_2nd",
            "column",
        )
    ]

    Path("names.c").write_text(
        '#include <stdio.h>\n#include "model.c"\nint main(void) {\n'
        'for (int n = 0; n < MODEL_CLASS_COUNT; n++) printf("%s|", model_classes[n]); }\n'
    )
    assert compile_and_run("names.c").split("|")[:-1] == model.classes.tolist()


def test_two_models_link_and_run_the_examples_in_their_comments(blob_model):
    files = {"churn.c": quick(churners(300), target="left"), "2nd modèle.c": blob_model}
    includes, calls = [], []
    for name, model in files.items():
        model.export(name)
        example, usage = re.findall(r"(?:^ \*     .*\n)+", Path(name).read_text(), re.MULTILINE)
        includes.append(re.sub(r"(?m)^ \*", "", usage))
        calls.append(re.sub(r"(?m)^ \*", "", example) + 'printf("%f ", output.probabilities[0]);')
    body = "".join(f"{{{call}}}" for call in calls)
    Path("main.c").write_text(f"#include <stdio.h>\n{''.join(includes)}int main(void) {{{body}}}\n")
    found = compile_and_run("main.c", *files).split()

    plan = next(iter(files["churn.c"].schema.columns[1].categories))
    examples = (
        pd.DataFrame([{"months": 1, "plan": plan, "paperless": "yes", "shoe": 1}]),
        np.eye(1, 4),
    )
    expected = [model.predict_proba(row)[0, 0] for model, row in zip(files.values(), examples)]
    np.testing.assert_allclose(np.array(found, float), expected, atol=1e-4)


def test_it_has_no_state_or_further_headers_and_refuses_fast_math(people_model):
    people_model.export("model.c")
    text = Path("model.c").read_text().split("#ifndef", 1)[1]
    assert not re.search(r"static (?!const )[^(\n]*[=;]", text)
    assert set(re.findall("#include <(.*).h>", text)) == {"math", "stdbool", "stddef", "stdint"}
    Path("main.c").write_text('#include "model.c"\nint main(void) { return 0; }\n')
    with pytest.raises(AssertionError, match="without -ffast-math"):
        compile_and_run("main.c", "-ffast-math")


def test_the_command_needs_no_onnx_and_replaces_only_its_own_files(monkeypatch, blob_model):
    monkeypatch.setitem(sys.modules, "onnx", None)
    blob_model.save("model")
    Path("theirs.c").write_text("/* This calls a model that densefit trained. */\n")
    assert "--overwrite" in refusal("export", "model", "--out", "theirs.c")
    assert command("export", "model", "--out", "theirs.c", "--overwrite").exit_code == 0
    assert [command("export", "model", "--out", "ours.c").exit_code for _ in range(2)] == [0, 0]
    assert ".onnx or .c" in refusal("export", "model", "--out", "model.cpp")


def test_text_and_encoders_are_refused():
    frame = people().assign(notes=[f"the order {n} came late and was wet" for n in range(200)])
    with pytest.raises(densefit.DensefitError, match="no text columns, and this model has 'notes'"):
        quick(frame, target="size", text=["notes"]).export("model.c")
    encoded = FIXTURES / "format-2/encoded.safetensors"
    assert "pretrained encoder" in refusal("export", encoded, "--out", "model.c")
    assert not Path("model.c").exists()


@pytest.mark.parametrize("limit", ["CONSTANTS", "OPERATORS"])
def test_a_large_model_is_refused(limit, monkeypatch, blob_model):
    monkeypatch.setattr(source, limit, Limit(10, "things"))
    with pytest.raises(densefit.DensefitError, match="the limit is 10 for export to C"):
        blob_model.export("model.c")


def test_blocks_and_operators_without_a_rule_are_refused(monkeypatch, blob_model):
    monkeypatch.setitem(BLOCK_RULES, Dense, lambda _trained, inputs, _sparse: inputs.op("Erf"))
    with pytest.raises(densefit.DensefitError, match="no rule for the ONNX operator Erf"):
        blob_model.export("model.c")
    monkeypatch.delitem(BLOCK_RULES, Dense)
    with pytest.raises(densefit.DensefitError, match="rule for the block"):
        blob_model.export("model.c")
