"""The ASGI application. Its event loop only moves bytes, so /health answers under any load."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from densefit.model.predictor import Predictor
from densefit.serving.batching import Batcher
from densefit.serving.openapi import openapi_document
from densefit.serving.query import Query
from densefit.serving.refusal import BODY, SILENT_SECONDS, Refusal, check_size
from densefit.serving.service import Job, Reply, Service

_LARGEST_BATCHED_BODY = 16 * 2**10
_SLOW_JOBS_AT_ONCE = 2  # Each of them spreads its scoring over all the cores.


def create_app(predictor: Predictor) -> Starlette:
    service = Service(predictor)
    document = Reply(msgspec.json.encode(openapi_document(service)))
    batcher, slow_jobs = Batcher(service.answer), ThreadPoolExecutor(_SLOW_JOBS_AT_ONCE, "densefit")

    async def predict(request: Request) -> Response:
        try:
            job = Job(await _read_body(request), Query.parse(request.query_params))
        except Refusal as refusal:
            return _response(Reply.refusing(refusal))
        if len(job.body) <= _LARGEST_BATCHED_BODY and not job.query.explains:
            return _response(await batcher.submit(job))
        # A slow job runs apart, so that the quick ones do not queue behind it.
        (reply,) = await asyncio.wrap_future(slow_jobs.submit(service.answer, [job]))
        return _response(reply)

    async def health(_request: Request) -> Response:
        return _response(Reply(b'{"status":"ok"}'))

    async def openapi(_request: Request) -> Response:
        return _response(document)

    routes = [
        Route("/predict", predict, methods=["POST"]),
        Route("/health", health),
        Route("/openapi.json", openapi),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})


async def _read_body(request: Request) -> bytes:
    """Count the bytes as they come, since a chunked body declares no length."""
    if (declared := request.headers.get("content-length", "")).isdecimal():
        check_size(BODY, float(declared))
    body, now = bytearray(), asyncio.get_running_loop().time
    try:
        async with asyncio.timeout(SILENT_SECONDS) as timeout:
            async for chunk in request.stream():
                body += chunk
                check_size(BODY, len(body))
                timeout.reschedule(now() + SILENT_SECONDS)
    except (TimeoutError, ClientDisconnect):
        raise Refusal("the body stopped arriving", HTTPStatus.REQUEST_TIMEOUT) from None
    return bytes(body)


async def _no_such_route(_request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    cause = "the routes are POST /predict, GET /health and GET /openapi.json"
    response = _response(Reply.refusing(Refusal(cause, error.status_code)))
    response.headers.update(error.headers or {})
    return response


def _response(reply: Reply) -> Response:
    return Response(reply.body, int(reply.status), media_type="application/json")
