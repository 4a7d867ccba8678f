"""From the bodies of requests to the bodies of their replies, with no HTTP or threads involved."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from itertools import islice
from typing import NamedTuple, Self

import msgspec

from densefit.features.encoded import Encoded
from densefit.features.matrices import MatrixSchema
from densefit.features.schemas import AnySchema
from densefit.features.tables.schema import TableSchema
from densefit.model.predictor import Predictor
from densefit.model.writers import json_records
from densefit.serving.arrays import MatrixRows
from densefit.serving.images import ImageRows
from densefit.serving.query import Query
from densefit.serving.refusal import EXPLAINED_ROWS, ROWS, Refusal, check_size
from densefit.serving.rows import Body, Row, RowReader
from densefit.serving.tables import TableRows
from densefit.support.errors import DensefitError

# A model with very many inputs or outputs takes fewer rows, so that a request stays within these.
_MOST_INPUTS = 10_000_000
_MOST_OUTPUTS = 1_000_000


class Job(NamedTuple):
    """One request to /predict."""

    body: bytes
    query: Query = Query()


class Reply(NamedTuple):
    body: bytes  # JSON.
    status: int = HTTPStatus.OK

    @classmethod
    def refusing(cls, error: DensefitError) -> Self:
        refusal = Refusal.of(error)
        return cls(msgspec.json.encode(refusal.as_json()), refusal.status)


class _Accepted(NamedTuple):
    """A request whose rows have all been read."""

    body: Body
    rows: list[Row]

    def reply(self, records: Iterator[dict[str, object]]) -> Reply:
        """Take this request's answers from the start of `records`."""
        answers = [
            {"id": number if row.id is None else row.id, **record, "notices": row.notices}
            for number, row, record in zip(
                range(1, len(self.rows) + 1), self.rows, islice(records, len(self.rows))
            )
        ]
        return Reply(msgspec.json.encode(answers if self.body.is_list else answers[0]))


class Service:
    """Answers requests for one model. It never changes, so threads may share it."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.reader = predictor, _row_reader(predictor.record.schema)
        # An image's features come from float32 products, whose rounding depends on the batch. So
        # images are never scored together with another request's.
        self._joins_requests = predictor.record.schema.image_shape is None
        self._scoring = predictor.batch_invariant() if self._joins_requests else predictor
        fitting = _MOST_INPUTS // self.reader.width, _MOST_OUTPUTS // predictor.record.target.width
        self.row_limit = replace(ROWS, most=max(1, min(ROWS.most, *fitting)))

    def answer(self, jobs: Sequence[Job]) -> list[Reply]:
        """A reply for each of the first jobs, up to the one that reaches the limit on rows.

        The rows of all those with the same query are scored at once.
        """
        replies: dict[int, Reply] = {}
        by_query: dict[Query, dict[int, _Accepted]] = {}
        row_count = 0
        for place, job in enumerate(jobs):
            try:
                request = self._read(job)
            except DensefitError as error:
                replies[place] = Reply.refusing(error)
                continue
            by_query.setdefault(job.query, {})[place] = request
            row_count += len(request.rows)
            if row_count >= self.row_limit.most:
                break
        for query, requests in by_query.items():
            replies |= zip(requests, self._replies(list(requests.values()), query))
        return [replies[place] for place in range(len(replies))]

    def _read(self, job: Job) -> _Accepted:
        body = self.reader.parse(job.body)
        check_size(self.row_limit, len(body.items))
        if job.query.explains:
            check_size(EXPLAINED_ROWS, len(body.items))
        rows: list[Row] = []
        try:
            for row in self.reader.read(body.rows()):
                rows.append(row)
        except DensefitError as error:
            # A variable would put the error in a cycle with its traceback, which holds the body.
            raise Refusal.of(error).in_row(len(rows)) from None
        return _Accepted(body, rows)

    def _replies(self, requests: Sequence[_Accepted], query: Query) -> list[Reply]:
        """Score these requests together if that works, and otherwise each on its own."""
        if self._joins_requests and len(requests) > 1:
            with suppress(DensefitError):
                records = self._records(requests, query)
                return [request.reply(records) for request in requests]
        return [self._reply(request, query) for request in requests]

    def _reply(self, request: _Accepted, query: Query) -> Reply:
        try:
            return request.reply(self._records([request], query))
        except DensefitError as error:  # The model cannot give what the query asks for.
            return Reply.refusing(error)

    def _records(self, requests: Sequence[_Accepted], query: Query) -> Iterator[dict[str, object]]:
        if not (parts := [row.encoded for request in requests for row in request.rows]):
            return iter(())
        given = (row for request in requests for row in request.body.rows())
        inputs = self.reader.as_inputs(given) if query.explains else None
        rows = Encoded.concatenate(parts)
        return json_records(self._scoring.answers(rows, query.asked, explained=inputs))


def _row_reader(schema: AnySchema) -> RowReader:
    if isinstance(schema, TableSchema):
        return TableRows(schema)
    return MatrixRows(schema) if isinstance(schema, MatrixSchema) else ImageRows(schema)
