"""The OpenAPI document of a served model.

Tools render descriptions as Markdown, so the names of columns, categories and classes appear only
as keys and examples, which stay text.
"""

from http import HTTPStatus

import msgspec

import densefit
from densefit.model.predictor import Predictor
from densefit.serving.query import PARAMETERS
from densefit.serving.refusal import BODY, EXPLAINED_ROWS
from densefit.serving.rows import Json, JsonSchema
from densefit.serving.service import PredictJob, Service
from densefit.support.errors import DensefitError
from densefit.tasks.numbers import has_prediction_intervals

_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}
_ERRORS = {
    HTTPStatus.BAD_REQUEST: "The body is not valid JSON.",
    HTTPStatus.REQUEST_TIMEOUT: "The body arrived too slowly.",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "The request is over a limit.",
    HTTPStatus.UNPROCESSABLE_ENTITY: "A row or a parameter cannot be read.",
    HTTPStatus.SERVICE_UNAVAILABLE: "The server is busy.",
}
_ERROR = {
    "type": "object",
    "properties": {
        "error": {"type": "string"},
        "row": {"type": ["integer", "null"], "description": "The index of the row, from 0."},
        "column": {"type": ["string", "null"]},
    },
    "required": ["error", "row", "column"],
}
_PROVENANCE = {
    "type": "object",
    "description": "Where the model came from. A file from densefit 0.3 or earlier has only an id.",
    "properties": {
        "version": {"type": ["string", "null"]},
        "model_id": {"type": "string"},
        "data_hash": {"type": ["string", "null"]},
        "rows": {"type": ["integer", "null"]},
    },
}
_HEALTH = {
    "type": "object",
    "properties": {"status": {"const": "ok"}, "provenance": _PROVENANCE},
    "required": ["status", "provenance"],
}
_IN_EVERY_ANSWER = {
    "id": {
        "type": ["string", "integer"],
        "description": "The row's cell in the id column, or else its number from 1.",
    },
    "notices": {
        "type": "array",
        "items": {"type": "string"},
        "description": "What was unusual about this row, such as an unknown category.",
    },
}
_EXPLANATION = {
    "explained": {"type": "string"},
    "baseline": {"type": "number"},
    "effects": {"type": "object", "additionalProperties": {"type": "number"}},
}
_OPTIONAL_PATTERNS = {
    "^reason_[1-3]$": {
        "type": "string",
        "description": "With explain, a column that most supports the answer.",
    },
    "^value_[1-3]$": {"description": "With explain, that column's cell."},
    "^effect_[1-3]$": {"type": "number", "description": "With explain, that column's effect."},
    "^q_": {"type": ["number", "object"], "description": "One of the quantiles asked for."},
}


def openapi_document(service: Service) -> dict[str, object]:
    task = service.predictor.task
    row = service.reader.example()
    schemas = {
        "Row": service.reader.json_schema() | {"examples": [row]},
        "Answer": _answer_schema(service, row),
        "Error": _ERROR,
    }
    health = {
        "operationId": "health",
        "summary": "Check that the server is running, and which model it has",
        "responses": {"200": _json("The model is loaded.", _HEALTH)},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": f"densefit {task.kind} model", "version": densefit.__version__},
        "paths": {"/predict": {"post": _predict_operation(service)}, "/health": {"get": health}},
        "components": {"schemas": schemas},
    }


def _predict_operation(service: Service) -> dict[str, object]:
    most = service.row_limit.most
    rows = {"application/json": {"schema": _one_or_many("Row", most)}}
    files: dict[str, object] = {media_type: {} for media_type in service.reader.file_types}
    answers = _json("An answer for a row, and a list for a list.", _one_or_many("Answer", most))
    errors = {str(code.value): _json(why, _reference("Error")) for code, why in _ERRORS.items()}
    return {
        "operationId": "predict",
        "summary": "Predict for a row, or for a list of rows",
        "description": f"A request may have {BODY.most:,} bytes and {most:,} rows. Explanations "
        f"are limited to {EXPLAINED_ROWS.most:,} rows.",
        "parameters": _parameters(service.predictor),
        "requestBody": {"required": True, "content": {**rows, **files}},
        "responses": {"200": answers} | errors,
    }


def _parameters(predictor: Predictor) -> list[dict[str, object]]:
    """The query parameters that apply to this model."""
    names = []
    if predictor.schema.is_explainable:
        names.append("explain")
    if has_prediction_intervals(predictor.task):
        names += ["coverage", "quantiles"]
    return [{"name": name, "in": "query", **PARAMETERS[name]} for name in names]


def _answer_schema(service: Service, row: Json) -> JsonSchema:
    """Describe a real answer. A model that cannot give one then fails before it is served."""
    (reply,) = service.answer([PredictJob(msgspec.json.encode(row))])
    answer = msgspec.json.decode(reply.body)
    if reply.status != HTTPStatus.OK:
        raise DensefitError(answer["error"].removeprefix("row 0: "))
    properties = {key: _schema_like(value) for key, value in answer.items()} | _IN_EVERY_ANSWER
    return {
        "type": "object",
        "properties": properties | _EXPLANATION,
        "patternProperties": _OPTIONAL_PATTERNS,
        "required": list(answer),
        "examples": [answer],
    }


def _schema_like(value: Json) -> JsonSchema:
    if isinstance(value, dict):
        properties = {key: _schema_like(item) for key, item in value.items()}
        return {"type": "object", "properties": properties, "required": list(value)}
    return {"type": _JSON_TYPES.get(type(value), ["number", "null"])}


def _one_or_many(name: str, most: int) -> JsonSchema:
    one = _reference(name)
    return {"anyOf": [one, {"type": "array", "items": one, "maxItems": most}]}


def _reference(name: str) -> JsonSchema:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(description: str, schema: object) -> dict[str, object]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
