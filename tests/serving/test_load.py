"""The server's memory and waiting are bounded, whatever its clients send or fail to read."""

import asyncio
import gc
import json
import threading
import tracemalloc
from contextlib import asynccontextmanager

import pandas as pd
import pytest
from helpers import blobs, churners, stripes
from starlette.responses import Response

from densefit.serving import app, lanes
from densefit.serving.batching import Batcher
from densefit.serving.refusal import BODY
from densefit.serving.server import listen, make_server
from densefit.serving.service import PredictJob, Service
from densefit.support.limits import Limit

PATIENCE = 30  # In seconds. Only a test that fails waits so long.
REQUEST = b"GET / HTTP/1.1\r\nHost: test\r\n\r\n"


def peak_memory(work, *arguments):
    tracemalloc.start()
    try:
        return work(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def services(serve, churn):
    served = {"table": churn, "matrix": serve(*blobs()), "images": serve(*stripes())}
    return {kind: Service(one.model.predictor) for kind, one in served.items()}


@pytest.mark.parametrize("kind", ["table", "matrix", "images"])
@pytest.mark.parametrize(
    ("start", "item", "end"),
    [
        (b'{"ignored": [', b"[],", b"0]}"),
        (b'[{"image": [', b"1.5,", b"0]}]"),
        (b"[", b"{},", b"0]"),
        (b"[", b"1.5,", b"0]"),
        (b"[", b"[%s0]," % (b"{}," * 10_000), b"0]"),
        (b'{"image": "', b"ab ", b'"}'),
    ],
    ids=["ignored key", "one long row", "many rows", "many numbers", "long rows", "spaces"],
)
def test_a_body_takes_little_more_memory_than_its_length(services, kind, start, item, end):
    body = start + item * (2**22 // len(item)) + end
    (reply,), peak = peak_memory(services[kind].answer, [PredictJob(body)])
    assert reply.status in (413, 422)
    assert peak < 6 * len(body)


@pytest.mark.parametrize("cells", [{}, {"months": "abc"}, {"plan": "weekly"}, {"shoe": []}])
def test_a_body_is_freed_without_the_garbage_collector(services, row, cells):
    job = PredictJob(json.dumps(row | cells | {"ignored": "x" * 2**22}).encode())
    gc.disable()
    tracemalloc.start()
    try:
        services["table"].answer([job])
        assert tracemalloc.get_traced_memory()[0] < 2**21
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_list_of_very_many_values_is_answered_row_by_row(churn):
    rows = churners(60, seed=1).to_dict("records")
    padded = [row | {"ignored": [0] * 10_000} for row in rows]
    assert churn.answer(padded) == churn.answer(rows)
    assert churn.answer(padded, explain=1) == churn.answer(rows, explain=1)
    assert churn.refusal([*padded, {}])["row"] == len(rows)
    assert "truncated" in churn.refusal(json.dumps(padded)[:-1].encode(), 400)["error"]


def test_columns_with_different_indices_are_not_multiplied_out(services):
    body = json.dumps({f"column {number}": {f"row {number}": 0} for number in range(2000)})
    (reply,), peak = peak_memory(services["table"].answer, [PredictJob(body.encode())])
    assert reply.status == 422
    assert peak < 100 * len(body)


def test_a_row_gets_a_limited_number_of_notices(serve):
    inputs, labels = blobs(columns=30)
    frame = pd.DataFrame(inputs).add_prefix("size ")
    notices = serve(frame, labels).answer(dict.fromkeys(frame, 1e9))["notices"]
    assert "'size 19'" in notices[19] and notices[20:] == ["And 10 more notices"]


def test_a_batch_ends_at_the_limit_on_rows(churn, row, monkeypatch):
    monkeypatch.setattr("densefit.serving.service.ROWS", Limit(5, "rows"))
    service = Service(churn.model.predictor)
    jobs = [
        PredictJob(json.dumps([row | {"months": months}] * 3).encode()) for months in range(1, 8)
    ]
    batcher = Batcher(service.answer)

    async def together():
        return await asyncio.gather(*map(batcher.submit, jobs))

    assert len(service.answer(jobs)) == 2
    assert asyncio.run(together()) == [service.answer([job])[0] for job in jobs]


class Gate:
    """Holds up the jobs whose body says "slow", until it is opened."""

    def __init__(self, monkeypatch):
        self.opened, self.entered = threading.Event(), threading.Semaphore(0)
        read = Service._read

        def wait_and_read(service, job):
            if b"slow" in job.body:
                self.entered.release()
                assert self.opened.wait(PATIENCE)
            return read(service, job)

        monkeypatch.setattr(Service, "_read", wait_and_read)

    async def wait_until_full(self):
        for _ in range(2):
            assert await asyncio.to_thread(self.entered.acquire, timeout=PATIENCE)


def post(client, row, size, path="/predict"):
    return asyncio.create_task(client.post(path, content=json.dumps(row).ljust(size)))


@pytest.mark.parametrize(
    ("slow_path", "slow_size", "quick_path"),
    [
        ("/predict?explain", 0, "/predict"),
        ("/predict?explain", 200_000, "/predict"),
        ("/predict", BODY.most, "/predict"),
        ("/predict?explain", 1_000_000, "/predict?explain"),
    ],
)
def test_slow_requests_hold_up_no_quicker_one(
    churn, row, monkeypatch, slow_path, slow_size, quick_path
):
    gate = Gate(monkeypatch)

    async def meanwhile():
        async with churn.client() as client:
            slow = [post(client, row | {"slow": 1}, slow_size, slow_path) for _ in range(4)]
            await gate.wait_until_full()
            quick = [await post(client, row, size, quick_path) for size in (0, 18_000, 200_000)]
            quick.append(await client.get("/health"))
            assert not any(task.done() for task in slow)
            gate.opened.set()
            return [*quick, *await asyncio.gather(*slow)]

    assert [response.status_code for response in asyncio.run(meanwhile())] == [200] * 8


def test_large_bodies_stay_unread_until_there_is_room(churn, row, monkeypatch):
    gate, sent = Gate(monkeypatch), []

    async def chunks(client_number):
        yield json.dumps(row | {"slow": 1}).encode().ljust(100_000)
        sent.append(client_number)
        yield b" "

    async def crowd():
        async with churn.client() as client:
            posts = [client.post("/predict", content=chunks(number)) for number in range(105)]
            tasks = list(map(asyncio.create_task, posts))
            await gate.wait_until_full()
            assert (await tasks[-1]).status_code == 503
            assert sent == [0, 1, 2]
            gate.opened.set()
            return await asyncio.gather(*tasks)

    assert [response.status_code for response in asyncio.run(crowd())] == [200] * 103 + [503] * 2


def test_a_request_that_waits_too_long_is_refused(churn, row, monkeypatch):
    gate = Gate(monkeypatch)
    monkeypatch.setattr(lanes, "_WAITING_SECONDS", 0)

    async def third():
        async with churn.client() as client:
            slow = [post(client, row | {"slow": 1}, 18_000) for _ in range(2)]
            await gate.wait_until_full()
            refused = await post(client, row, 18_000)
            gate.opened.set()
            return [refused, *await asyncio.gather(*slow), await post(client, row, 18_000)]

    assert [response.status_code for response in asyncio.run(third())] == [503, 200, 200, 200]


@pytest.mark.parametrize("start", [b"{", b" " * 100_000], ids=["small", "large"])
@pytest.mark.parametrize("pause", [PATIENCE, 0.001], ids=["stalled", "trickling"])
def test_a_body_that_comes_too_slowly_is_given_up(churn, monkeypatch, start, pause):
    monkeypatch.setattr(app, "CLIENT_SECONDS", 0.02)

    async def chunks():
        yield start
        for _ in range(1000):
            await asyncio.sleep(pause)
            yield b" "

    assert churn.request("POST", "/predict", content=chunks()).status_code == 408


class Client:
    """A socket to a real server, with the server's end of the connection."""

    def __init__(self, reader, writer, connection):
        self.reader, self.writer, self.connection = reader, writer, connection

    async def send(self, data):
        self.writer.write(data)
        await self.writer.drain()

    async def ask_without_reading(self):
        await self.send(REQUEST)
        await until(self.connection.transport.get_write_buffer_size)

    def let_time_run_out(self):
        """Do what the connection's timer would, with no waiting."""
        timer = self.connection._timer
        assert not timer.cancelled()
        timer._run()

    @property
    def is_dropped(self):
        transport = self.connection.transport
        return transport.is_closing() and not transport.get_write_buffer_size()


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.001)


@asynccontextmanager
async def clients(application, count):
    server, opened = make_server(application), []
    with listen("127.0.0.1", 0) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        connections = server.server_state.connections
        try:
            for _ in range(count):
                before = set(connections)
                streams = await asyncio.open_connection(*listener.getsockname())
                await until(lambda before=before: connections - before)
                opened.append(Client(*streams, *connections - before))
            yield opened
        finally:
            for client in opened:
                client.writer.transport.abort()
            server.should_exit = server.force_exit = True
            await serving


def test_only_a_client_that_keeps_the_server_waiting_is_dropped():
    async def never_answer(scope, receive, send):
        if scope["path"] == "/quick":
            return await Response()(scope, receive, send)
        while (await receive())["type"] != "http.disconnect":
            pass

    async def check():
        async with clients(never_answer, 4) as (idle, stalled, stalled_later, waiting):
            await stalled.send(REQUEST[:-5])
            await stalled_later.send(REQUEST.replace(b"/ ", b"/quick "))
            await stalled_later.reader.readuntil(b"\r\n\r\n")
            await stalled_later.send(REQUEST[:-5])
            await waiting.send(REQUEST)
            await until(lambda: waiting.connection.cycle)
            for client in (idle, stalled, stalled_later, waiting):
                client.let_time_run_out()
                assert client.is_dropped == (client is not waiting)
            assert await idle.reader.read() == b""

    asyncio.run(check())


def test_replies_that_are_not_read_are_given_up():
    reply = Response(bytes(30 * 2**20))

    async def check():
        async with clients(reply, 3) as (first, silent, reading):
            await first.ask_without_reading()
            await silent.ask_without_reading()
            assert not first.is_dropped
            await reading.ask_without_reading()
            assert first.is_dropped and not silent.is_dropped

            await reading.reader.readexactly(15 * 2**20)
            silent.let_time_run_out()
            silent.let_time_run_out()  # At first, the system's buffers may have taken a piece.
            reading.let_time_run_out()
            assert silent.is_dropped
            await reading.reader.readexactly(15 * 2**20)

    asyncio.run(check())
