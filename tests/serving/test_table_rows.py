"""Served tables: the same answers as the command, and a named column for each refusal."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import churners, write


def as_file(rows):
    return write("rows.jsonl", *map(json.dumps, rows))


def test_every_kind_of_column_is_answered_as_by_the_command(mixed, rows):
    kinds = {"number", "category", "boolean", "date", "text"}
    assert mixed.model.schema.column_kinds == kinds
    rows[1] |= {"months": 5000, "plan": "weekly", "usage": [9, None, 0.5]}
    rows[2] |= dict.fromkeys(["months", "plan", "paperless", "joined", "note", "usage", "extras"])
    rows[3] |= {"months": " 12 ", "paperless": True, "joined": "2024-03-04", "address": None}
    answers = mixed.answer(rows)
    mixed.assert_as_command(answers, as_file(rows))
    assert "months" in answers[1]["outside_training"]
    assert [mixed.answer(each) for each in rows] == answers
    mixed.assert_as_command(mixed.answer(rows[:4], explain=True), as_file(rows[:4]), "--explain")


@pytest.mark.parametrize("task", ["regression", "two numbers", "multilabel"])
def test_other_tasks_are_answered_as_by_the_command(serve, task):
    frame = churners(300).drop(columns="left")
    first, second = frame["months"] * 2.5 + frame["shoe"], frame["shoe"] - frame["months"] / 9
    if task == "multilabel":
        first, second = (first > 120).astype(int), (second > 36).astype(int)
    targets = {"a": first} if task == "regression" else {"a": first, "b": second}
    served = serve(frame.assign(**targets), target=list(targets))
    rows = frame[:5].to_dict("records")
    asked = {} if task == "multilabel" else {"coverage": "0.5", "quantiles": "0.1,0.9"}
    options = [f"--{name}={value}" for name, value in asked.items()]
    served.assert_as_command(served.answer(rows, **asked), as_file(rows), *options)
    explained = served.answer(rows, explain=1, **asked)
    served.assert_as_command(explained, as_file(rows), "--explain", *options)


def test_a_row_gets_an_object_and_a_list_gets_a_list(churn, row):
    assert churn.answer([row]) == [churn.answer(row)]
    assert churn.answer([]) == []
    assert [each["id"] for each in churn.answer([row, row | {"id": 70}, row])] == [1, "70", 3]


@pytest.mark.parametrize("layout", ["columns", "index", "split", "table", "lists", "wrapped"])
@pytest.mark.parametrize("count", [1, 12])
def test_the_layouts_of_json_files_are_answered_in_order(mixed, customers, layout, count):
    frame = customers.sample(count, random_state=0).drop(columns="left")
    records = json.loads(frame.to_json(orient="records"))
    if layout == "lists":
        body = {name: [record[name] for record in records] for name in frame}
    elif layout == "wrapped":
        body = {"instances": records}
    else:
        body = frame.to_json(orient=layout).encode()
    assert mixed.answer(body) == mixed.answer(records)


@pytest.mark.parametrize("name", [None, "day"])
def test_an_index_of_dates_is_a_column(serve, name):
    days = pd.date_range("2024-01-01", periods=100, name=name)
    frame = churners(100).set_index(days).sample(frac=1, random_state=0)
    served = serve(frame, target="shoe", audit=False)
    assert "date" in served.model.schema.column_kinds
    expected = served.model.predict(frame[:3].reset_index())
    for layout in ["table"] if name else ["table", "split", "columns", "index"]:
        answers = served.answer(frame[:3].to_json(orient=layout, date_format="iso").encode())
        predictions = [answer["prediction"] for answer in answers]
        np.testing.assert_allclose(predictions, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        [[12, "monthly", "Yes", 40.5]],
        {"months": [1, 2], "plan": ["monthly"]},
        {"columns": ["months"], "data": [[1, 2]]},
        {"schema": {"primaryKey": []}, "data": [1]},
    ],
)
def test_any_other_layout_is_told_what_to_send(churn, body):
    assert "send a list of records" in churn.refusal(body)["error"]


def test_a_row_is_not_taken_for_the_table_that_it_holds(churn, row):
    for extra in ({"orders": [row, row]}, {"columns": list(row), "data": [list(row.values())]}):
        assert churn.answer(row | extra) == churn.answer(row)


def test_known_respelled_and_new_categories_are_answered_as_by_predict(serve):
    random = np.random.default_rng(0)
    places = random.integers(100, size=1200)
    names = {
        "city": np.array([f"City {number}" for number in range(100)]),
        "zip": np.array([f"{7700 + 3 * number:05}" for number in range(100)]),
        "code": np.array([first + second for first in "aAbBcCdDeE" for second in "vVwWxXyYzZ"]),
    }
    frame = pd.DataFrame({name: random.permutation(known)[places] for name, known in names.items()})
    frame["plan"] = random.choice(["monthly", "yearly"], len(frame))
    served = serve(frame, random.normal(size=100)[places], categorical=list(frame), audit=False)
    rows = frame[:10].to_dict("records")
    for number, known in enumerate(frame[:20].to_dict("records")):
        rows += [
            known | {"city": f"Town {number}", "zip": f"9{number:04}", "code": f"q{number}"},
            known | {"city": f" {known['city'].upper()} ", "zip": int(known["zip"])},
            known | {"plan": random.choice(["weekly", "MONTHLY", ""]), "zip": None},
        ]
    answers = served.answer(rows)
    served.assert_as_command(answers, as_file(rows))
    predictions = [answer["prediction"] for answer in answers]
    np.testing.assert_allclose(predictions, served.model.predict(rows), atol=1e-5)


def test_keys_match_as_a_file_s_headers_do(mixed, rows):
    flat = {key.upper(): cell for key, cell in rows[0].items() if key != "address"}
    flat |= {"address.city": rows[0]["address"]["city"], "unused": {"a": [1]}}
    assert mixed.answer(flat) == mixed.answer(rows[0])


def test_notices_go_to_their_own_row(churn, row):
    first, second, third = churn.answer([row | {"plan": "weekly"}, row, row | {"months": None}])
    assert "'plan'" in first["notices"][0] and "'weekly'" in first["notices"][0]
    assert second["notices"] == []
    assert "'months' has 1 cell with no value" in third["notices"][0]


def test_no_row_settles_how_another_is_read(mixed, rows):
    ambiguous = rows[0] | {"joined": "03/04/2024", "balance": "1,234"}
    contrary = rows[0] | {"joined": "03/25/2024", "balance": "12,5"}
    plain = rows[0] | {"joined": "2024-04-03", "balance": 1234}
    assert mixed.answer([contrary, ambiguous])[1] == mixed.answer(plain)


def test_a_date_that_training_cannot_settle_is_refused(serve, row):
    days = (np.datetime64("2024-01-01") + np.arange(300) * 7 % 200).astype(str)
    served = serve(churners(300).assign(day=days), target="left")
    refusal = served.refusal([row | {"day": "25/03/2024"}, row | {"day": "03/04/2024"}])
    assert (refusal["row"], refusal["column"]) == (1, "day")
    assert refusal["error"].endswith("alike; send it in JSON as a date such as 2025-04-03")


def test_an_impossible_time_zone_is_refused(serve, row):
    days = [f"2024-01-{1 + number * 7 % 28:02}T12:00+01:00" for number in range(300)]
    served = serve(churners(300).assign(day=days), target="left")
    assert served.refusal(row | {"day": "2024-01-01T00:00+99:99"})["column"] == "day"


def test_a_code_for_a_missing_value_is_one(serve, row):
    served = serve(churners(300), target="left", missing=["months=12"])
    assert served.answer(row) == served.answer(row | {"months": None})


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("months", "abc"),
        ("months", "#DIV/0!"),
        ("months", "inf"),
        ("months", "1e99"),
        ("months", 1e300),
        ("months", 10**400),
        ("months", [12]),
        ("months", {"value": 12}),
        ("paperless", "maybe"),
        ("paperless", 2),
        ("joined", "the other day"),
        ("joined", "2024-13-45"),
        ("plan", ["monthly"]),
        ("plan", "0" * 2001),
        ("note", "word " * 20_001),
        ("usage", [1, 2]),
        ("usage", [1, "abc", 3]),
        ("usage", [[1, 2, 3]]),
        ("usage", "abc"),
        ("extras", [{"name": "tv"}]),
        ("extras", ["tv"] * 50_001),
    ],
    ids=lambda value: str(value)[:12],
)
def test_an_unreadable_cell_is_named(mixed, rows, column, cell):
    refusal = mixed.refusal([rows[0], rows[1] | {column: cell}, rows[2]])
    assert (refusal["row"], refusal["column"]) == (1, column)
    assert refusal["error"].startswith(f"row 1: column '{column}'")
    assert len(refusal["error"]) < 200


@pytest.mark.parametrize("cell", ["abc", 1e300, 10**400, [12], {}], ids=lambda v: str(v)[:8])
def test_the_shortcut_for_ordinary_rows_lets_nothing_through(churn, row, cell):
    assert churn.refusal(row | {"months": cell})["column"] == "months"


def test_a_key_that_one_row_lacks_is_named(churn, row):
    refusal = churn.refusal([row, row, {"months": 3, "paperless": "No"}])
    assert (refusal["row"], refusal["column"]) == (2, "plan")
    assert "'plan', 'shoe'" in refusal["error"]


@pytest.mark.parametrize("body", ["rows.jsonl", ["rows.jsonl"], 3, None, [[1, "a", "No", 2]], {}])
def test_anything_but_objects_is_refused(churn, row, body):
    as_file([row])
    assert churn.refusal(body)["row"] == 0


def test_the_largest_numbers_get_a_real_answer(churn, row):
    answer = churn.answer(row | {"months": 1e30, "shoe": -1e30})
    assert sum(answer["probabilities"].values()) == pytest.approx(1)
    assert answer["outside_training"] == "months;shoe"


def test_a_text_that_recurred_among_the_numbers_of_training_is_answered(serve):
    levels = np.resize(["refused", "", "<5", *map(str, range(5, 42))], 400)
    ages = np.random.default_rng(0).uniform(20, 80, 400)
    frame = pd.DataFrame({"level": levels, "age": ages, "ill": levels == "refused"})
    served = serve(frame, target="ill", audit=False)
    rows = [{"level": cell, "age": 50} for cell in ("refused", "<5", "5", None)]
    answers = served.answer(rows)
    served.assert_as_command(answers, as_file(rows))
    assert [answer["notices"] for answer in answers] == [[]] * 4
    assert served.refusal({"level": "unheard of", "age": 50})["column"] == "level"
