import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import command, people, quick, real_data, refusal, same_weights, stripes

import densefit
from densefit import DensefitError


def saved(before="", after="", encoding="utf-8", **options):
    def write(frame):
        Path("table.csv").write_bytes(
            (before + frame.to_csv(index=False, **options) + after).encode(encoding)
        )
        return "table.csv"

    return write


def workbook(frame):
    frame.to_excel("table.xlsx", index=False, startrow=2, startcol=1)
    return "table.xlsx"


def parquet(frame):
    frame.to_parquet("table.parquet")
    return "table.parquet"


FORMS = {
    "clean": saved(),
    "semicolons": saved(sep=";"),
    "tabs": saved(sep="\t"),
    "decimal commas": saved(sep=";", decimal=","),
    "quoted decimal commas": saved(decimal=","),
    "byte order mark": saved(encoding="utf-8-sig"),
    "windows": saved(encoding="cp1252", lineterminator="\r\n"),
    "utf-16": saved(encoding="utf-16", sep="\t"),
    "title": saved(before="People, measured\nExported 2024\n\n"),
    "padded title": saved(before="People;;;\n;;;\n", sep=";"),
    "empty rows": saved(after=",,,\n\n", lineterminator="\n\n"),
    "totals": saved(after="Total,12345,,\n"),
    "trailing delimiter": saved(lineterminator=",\n"),
    "no header": saved(header=False),
    "numbered header": saved(header=["0", "1", "2", "3"]),
    "excel": workbook,
    "parquet": parquet,
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them_give_the_same_model(form, people_model):
    model = quick(FORMS[form](people()))
    assert same_weights(model, people_model)
    assert set(model.schema.columns[2].categories) == {"NA", "EU", "Côte d'Azur"}


@pytest.mark.parametrize(
    "form", [form for form in FORMS if form not in ("numbered header", "totals")]
)
@pytest.mark.parametrize("rows", [1, 30])
def test_files_as_people_save_them_give_the_same_predictions(form, rows, people_model):
    model, new = people_model, people(rows, seed=1).drop(columns="size")
    model.save("model")
    lines = command("predict", "model", FORMS[form](new), "--jsonl").stdout.splitlines()
    answers = [list(json.loads(line)["probabilities"].values()) for line in lines]
    np.testing.assert_allclose(answers, model.predict_proba(new))


def test_an_ambiguous_decimal_mark_names_the_option():
    Path("t.csv").write_text("mass;kind\n1,250;a\n2,500;b\n")
    assert "--decimal comma" in refusal("train", "t.csv")
    assert quick("t.csv", decimal="comma").predictor.members[0].features.standardised.centres == [
        1.875
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"a,b,c\n", "no rows"),
        (b"a,b,c\n1,2,x\n3,4,y\n5,6", "line 4 has 2 cells"),
        (b"a\n1\n2\n", "column of labels"),
        (bytes(range(256)) * 9, "not text"),
    ],
)
def test_broken_tables(content, cause):
    Path("t.csv").write_bytes(content)
    assert cause in refusal("train", "t.csv")


def test_an_open_quote_does_not_swallow_the_rest():
    Path("t.csv").write_text('x,kind\n1,a\n2,b\n3,"a\n4,b\n5,a\n')
    assert "a quote is out of place" in refusal("train", "t.csv")


def test_labels_stay_as_written():
    people(99).assign(size=["NA", "None", "007"] * 33).to_csv("t.csv", index=False)
    assert quick("t.csv").classes.tolist() == ["007", "NA", "None"]


def test_padded_labels_are_one_class_and_blank_ones_are_left_out():
    people().assign(size=[" cat", "cat ", "", "dog"] * 50).to_csv("t.csv", index=False)
    result = command("train", "t.csv", "--epochs", 1, "--folds", 1, "--out", "run", "--no-report")
    assert "Left out 50 rows with no label" in result.stderr
    assert densefit.load("run").classes.tolist() == ["cat", "dog"]


def test_a_mistyped_target_gets_a_suggestion():
    with pytest.raises(DensefitError, match="did you mean 'region'"):
        quick(people(), target="regoin")


def test_kaggle_digit_files_are_images():
    images, labels = stripes(40, side=28, channels=1)
    pixels = pd.DataFrame(images.reshape(40, -1), columns=[f"pixel{n}" for n in range(784)])
    pixels.to_csv("test.csv", index=False)
    pd.concat([pd.DataFrame({"label": labels}), pixels], axis=1).to_csv("train.csv", index=False)
    model = quick("train.csv", out="run", report=False)
    np.testing.assert_array_equal(model.encode("train.csv"), images)
    answers = [
        line.split(",")[1] for line in command("predict", "run", "test.csv").stdout.splitlines()
    ]
    assert answers[1:] == model.predict(images).tolist()


@pytest.mark.parametrize(
    ("name", "target", "least"),
    [
        ("adult-train.csv", None, 0.83),
        ("adult-test.csv", None, 0.83),
        ("LetterRecognition.csv", "lettr", 0.75),
        ("winequality-white.csv", None, 0.48),
        ("mammography.csv", None, 0.97),
        ("titanic.csv", "Survived", 0.72),
        ("penguins.csv", "species", 0.9),
    ],
)
def test_real_tables_train_as_they_are(name, target, least):
    model = densefit.train(real_data(f"tables/{name}"), target=target, epochs=4, folds=1)
    assert model.metrics["validation"]["accuracy"] > least


def test_unknown_labels_at_evaluation_are_shown_beside_the_known():
    quick(real_data("tables/adult-train.csv"), epochs=1).save("model")
    message = refusal("evaluate", "model", real_data("tables/adult-test.csv"))
    assert "'<=50K.', '>50K.'. It knows '<=50K', '>50K'" in message


def test_a_few_unknown_labels_count_as_mistakes(caplog, people_model):
    model, frame = people_model, people()
    frame["size"] = model.predict(frame)
    frame.loc[:9, "size"] = "medium"
    assert model.evaluate(frame).accuracy == 0.95
    assert "'medium'" in caplog.text
