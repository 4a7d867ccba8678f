"""Bodies, parameters, limits, concurrent clients and the OpenAPI document."""

import asyncio
import json

import jsonschema
import pytest
from helpers import blobs, churners, stripes

from densefit.serving.batching import Batcher
from densefit.serving.refusal import BODY


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"", "truncated"),
        (b'{"months": 1', "truncated"),
        (b"months=1", "invalid character"),
        (b'{"months": NaN}', "as null"),
        (b'{"plan": "\xe9"}', "UTF-8"),
        (b'{"plan": "\\ud800"}', "JSON"),
        (b'{"months": 1%s}' % (b"0" * 5000), "out of range"),
        (b"[" * 200_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_json_is_refused(churn, body, said):
    assert said in churn.refusal(body, 400)["error"]


def test_a_number_beyond_floats_is_named(churn, row):
    assert churn.refusal(json.dumps(row).replace("40.5", "1e999").encode())["column"] == "shoe"


def test_a_byte_order_mark_is_skipped(churn, row):
    assert churn.answer(json.dumps(row).encode("utf-8-sig")) == churn.answer(row)


@pytest.mark.parametrize(
    ("name", "value"),
    [("explain", "perhaps"), ("coverage", "90"), ("coverage", "nan"), ("quantiles", "low"),
     ("quantiles", "0.5"), ("explian", "true")],
)  # fmt: skip
def test_a_wrong_parameter_is_named(churn, row, name, value):
    assert name in churn.refusal(row, **{name: value})["error"]


def test_other_routes_are_pointed_to_the_right_ones(churn):
    health = churn.request("GET", "/health").json()
    assert health == {"status": "ok", "provenance": churn.model.provenance.to_dict()}
    wrong_method, wrong_path = (churn.request("GET", path) for path in ("/predict", "/"))
    assert (wrong_method.status_code, wrong_method.headers["allow"]) == (405, "POST")
    assert wrong_path.status_code == 404 and "POST /predict" in wrong_path.json()["error"]


def test_rows_are_limited(churn, row):
    assert len(churn.answer([row] * 10_000)) == 10_000
    assert "10,000 rows" in churn.refusal([row] * 10_001, 413)["error"]
    assert "1,000 rows" in churn.refusal([row] * 1001, 413, explain=1)["error"]


def test_bodies_are_limited_with_or_without_a_length(churn, row):
    full = json.dumps(row).encode().ljust(BODY.most)
    assert churn.answer(full) == churn.answer(row)
    churn.refusal(full + b" ", 413)
    sent = []

    async def chunks():
        for _ in range(100):
            sent.append(2**20)
            yield b" " * 2**20

    assert churn.request("POST", "/predict", content=chunks()).status_code == 413
    assert sum(sent) == BODY.most + 2**20


@pytest.mark.parametrize("kind", ["table", "mixed", "images"])
def test_concurrent_clients_get_exactly_what_they_get_alone(kind, serve, churn, mixed, rows):
    if kind == "images":
        served, bodies = serve(*stripes()), stripes(20, seed=1)[0].tolist()
    elif kind == "table":
        served, bodies = churn, churners(40, seed=1).to_dict("records")
    else:
        served, bodies = mixed, rows
    bodies = [*bodies, {"months": "abc"}, [], bodies[:2]]
    requests = [(body, asked) for body in bodies for asked in ({}, {"quantiles": 0.5})]

    async def together():
        async with served.client() as client:
            posts = (client.post("/predict", json=body, params=asked) for body, asked in requests)
            return await asyncio.gather(*posts)

    found = [response.json() for response in asyncio.run(together())]
    assert found == [served.post(body, **asked).json() for body, asked in requests]


def test_waiting_items_share_a_batch_and_fail_alone():
    batches = []

    def invert(numbers):
        batches.append(list(numbers))
        return [1 / number for number in numbers]

    async def submit(*numbers):
        return await asyncio.gather(*map(batcher.submit, numbers), return_exceptions=True)

    batcher = Batcher(invert)
    assert asyncio.run(submit(1, 2, 4)) == [1, 0.5, 0.25] and batches == [[1, 2, 4]]
    first, failure, last = asyncio.run(submit(2, 0, 4))
    assert (first, type(failure), last) == (0.5, ZeroDivisionError, 0.25)


@pytest.mark.parametrize("kind", ["table", "matrix", "images"])
def test_the_document_describes_real_requests_and_answers(kind, serve, mixed, rows):
    if kind == "table":
        served, body, asked = mixed, rows[0] | {"address.city": "Oslo"}, {"explain": 1}
    elif kind == "matrix":
        numbers = blobs()[0]
        served, body, asked = serve(numbers, numbers[:, :2]), [1, 2, 3, 4], {"quantiles": 0.1}
    else:
        served, body, asked = serve(*stripes()), {"image": stripes(1)[0][0].tolist()}, {}
    schemas = served.request("GET", "/openapi.json").json()["components"]["schemas"]
    for each in (schemas["Row"]["examples"][0], body):
        answer = served.answer(each, **asked)
        jsonschema.validate(each, schemas["Row"])
        jsonschema.validate(answer, schemas["Answer"] | {"additionalProperties": False})
    jsonschema.validate(served.refusal({}), schemas["Error"])
    for name in ("Row", "Answer"):
        assert not jsonschema.Draft202012Validator(schemas[name]).is_valid({})


def test_the_data_s_text_is_only_in_keys_and_examples(serve):
    name, category, label = "<b>a</b>", "[x](y)", "**gone**"
    frame = churners(300).replace({"monthly": category, "gone": label})
    served = serve(frame.rename(columns={"plan": name}), target="left")
    prose, text = [], served.request("GET", "/openapi.json").text

    def note_prose(entries):
        prose.extend(entries.get(key, "") for key in ("title", "summary", "description"))
        return entries

    row = json.loads(text, object_hook=note_prose)["components"]["schemas"]["Row"]
    assert row["required"] == ["months", name, "paperless", "shoe"]
    assert category in row["properties"][name]["examples"] and label in text
    assert not any(each in " ".join(prose) for each in (name, category, label))
