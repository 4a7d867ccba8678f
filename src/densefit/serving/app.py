"""The ASGI application. Its event loop only moves bytes, so /health answers under any load."""

import asyncio
from contextlib import suppress
from http import HTTPStatus

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from densefit.model.predictor import Predictor
from densefit.model.provenance import Provenance
from densefit.serving.batching import Batcher
from densefit.serving.lanes import Lane
from densefit.serving.openapi import openapi_document
from densefit.serving.query import Query
from densefit.serving.refusal import BODY, CLIENT_SECONDS, PIECE_BYTES, Refusal, check_size
from densefit.serving.service import PredictJob, Reply, Service

_USUAL_QUERY = Query()
_SMALL_BODY = 16 * 2**10
# A body claims memory once so much of it has come. Small bodies and silent clients claim none.
_UNCLAIMED_BYTES = 64 * 2**10
# For the largest body of each lane, the bytes that all the lane's bodies may claim at once.
_LANE_SIZES = {_SMALL_BODY: 0, 512 * 2**10: 16 * 2**20, BODY.most: 3 * BODY.most}


class _Dispatcher:
    """Receives requests to /predict, and queues each with others of about the same cost.

    It speaks ASGI itself, since wrapping a small request takes as long as answering it.
    """

    def __init__(self, service: Service) -> None:
        self._batcher = Batcher(service.answer)
        # Requests for explanations are far slower, so they have lanes of their own.
        self._lanes: dict[tuple[int, bool], Lane] = {}
        for largest, memory in _LANE_SIZES.items():
            for explains in (False, True):
                self._lanes[largest, explains] = Lane(service.answer, memory)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = await self._reply(scope, receive)
        except Refusal as refusal:
            reply = Reply.refusing(refusal)
        await _response(reply)(scope, receive, send)

    async def _reply(self, scope: Scope, receive: Receive) -> Reply:
        size = _most_bytes(dict(scope["headers"]))
        body = bytearray()
        has_ended = await _receive(receive, body, _UNCLAIMED_BYTES)
        query = _USUAL_QUERY
        if scope["query_string"]:
            query = Query.parse(QueryParams(scope["query_string"]))
        if has_ended:
            return await self._submit(PredictJob(bytes(body), query))
        async with self._lane(size, query).memory.claim(size):
            while not has_ended:
                has_ended = await _receive(receive, body, PIECE_BYTES)
            job = PredictJob(bytes(body), query)
            del body  # The job has a copy.
            return await self._submit(job)

    async def _submit(self, job: PredictJob) -> Reply:
        if len(job.body) <= _SMALL_BODY and not job.query.explains:
            return await self._batcher.submit(job)
        return await self._lane(len(job.body), job.query).submit(job)

    def _lane(self, size: int, query: Query) -> Lane:
        largest = min(largest for largest in _LANE_SIZES if size <= largest)
        return self._lanes[largest, query.explains]


def create_app(predictor: Predictor, provenance: Provenance) -> Starlette:
    service = Service(predictor)
    document = Reply(msgspec.json.encode(openapi_document(service)))
    status = Reply(msgspec.json.encode({"status": "ok", "provenance": provenance}))

    async def health(_request: Request) -> Response:
        return _response(status)

    async def openapi(_request: Request) -> Response:
        return _response(document)

    routes = [
        Route("/predict", _Dispatcher(service), methods=["POST"]),
        Route("/health", health),
        Route("/openapi.json", openapi),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})


def _most_bytes(headers: dict[bytes, bytes]) -> int:
    """The length that the headers declare for the body, or else the limit."""
    declared = headers.get(b"content-length", b"")
    if not declared.isdigit() or b"transfer-encoding" in headers:
        return BODY.most
    check_size(BODY, float(declared))
    return int(declared)


async def _receive(receive: Receive, body: bytearray, count: int) -> bool:
    """Add at least `count` bytes to the body, or all that are left. Return whether it has ended."""
    wanted = len(body) + count
    with suppress(TimeoutError):
        async with asyncio.timeout(CLIENT_SECONDS):
            while (message := await receive())["type"] != "http.disconnect":
                body += message.get("body", b"")
                check_size(BODY, len(body))  # A chunked body declares no length.
                if not message.get("more_body"):
                    return True
                if len(body) >= wanted:
                    return False
    raise Refusal("the body arrived too slowly", HTTPStatus.REQUEST_TIMEOUT)


async def _no_such_route(_request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    cause = "the routes are POST /predict, GET /health and GET /openapi.json"
    response = _response(Reply.refusing(Refusal(cause, error.status_code)))
    response.headers.update(error.headers or {})
    return response


def _response(reply: Reply) -> Response:
    return Response(reply.body, int(reply.status), media_type="application/json")
