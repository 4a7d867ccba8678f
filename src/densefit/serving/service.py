"""From the bodies of requests to the bodies of their replies, with no HTTP or threads involved."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from itertools import chain
from typing import NamedTuple, Self

import msgspec

from densefit.features.encoded import Encoded
from densefit.features.matrices import MatrixSchema
from densefit.features.schema_choice import AnySchema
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


class PredictJob(NamedTuple):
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
        answers = []
        for number, row in enumerate(self.rows, start=1):
            row_id = number if row.id is None else row.id
            answers.append({"id": row_id, **next(records), "notices": row.notices})
        return Reply(msgspec.json.encode(answers if self.body.is_list else answers[0]))


class Service:
    """Answers requests for one model. It never changes, so threads may share it."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.reader = _row_reader(predictor.schema)
        # An image's features come from float32 products, whose rounding depends on the batch. So
        # images are never predicted together with another request's.
        self._joins_requests = predictor.schema.image_shape is None
        self._answering = predictor.batch_invariant if self._joins_requests else predictor
        most_rows = min(
            ROWS.most, _MOST_INPUTS // self.reader.width, _MOST_OUTPUTS // predictor.task.width
        )
        self.row_limit = replace(ROWS, most=max(1, most_rows))

    def answer(self, jobs: Sequence[PredictJob]) -> list[Reply]:
        """A reply for each of the first jobs, up to the one that reaches the limit on rows.

        The rows of all those with the same query are predicted at once.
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
            found = self._replies(list(requests.values()), query)
            replies.update(zip(requests.keys(), found))
        return [replies[place] for place in range(len(replies))]

    def _read(self, job: PredictJob) -> _Accepted:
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
        """Answer these requests together if that works, and otherwise each on its own."""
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
        """The answers for all the rows of these requests, in order."""
        parts = []
        for request in requests:
            parts += [row.encoded for row in request.rows]
        if not parts:
            return iter(())
        inputs = None
        if query.explains:
            given = chain.from_iterable(request.body.rows() for request in requests)
            inputs = self.reader.as_inputs(given)
        rows = Encoded.concatenate(parts)
        return json_records(self._answering.answers(rows, query.asked, explained=inputs))


def _row_reader(schema: AnySchema) -> RowReader:
    if isinstance(schema, TableSchema):
        return TableRows(schema)
    if isinstance(schema, MatrixSchema):
        return MatrixRows(schema)
    return ImageRows(schema)
