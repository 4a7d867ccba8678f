"""`densefit serve` under load over a socket, against CatBoost behind the same server.

`python -m benchmarks.server NAME FILE` runs one of the CatBoost servers.
"""

import asyncio
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import aiohttp
import msgspec
import numpy as np
import psutil
from catboost import CatBoostClassifier
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

import densefit
from benchmarks import suite
from benchmarks.pages import machine, table
from densefit.cli.console import set_up_streams
from densefit.serving.batching import Batcher
from densefit.serving.server import listen, run_server

CLIENTS = 32
TOLERANCE = 1e-5  # Between a served probability and the one that the model gives in Python.
PEERS = {"plain": "CatBoost, plain handler", "batched": "CatBoost, with the same batching"}


class Server(NamedTuple):
    url: str
    process: psutil.Process
    expected: np.ndarray  # Each test row's probability of churn, computed without the server.


class Load(NamedTuple):
    per_second: float
    median_ms: float
    p99_ms: float
    faults: int  # Answers that were wrong or lost.


def catboost_app(name: str, file: str) -> Starlette:
    """It takes lists and not frames, and uses one thread, which is quickest for so few rows."""
    model = CatBoostClassifier().load_model(file)
    columns, classes = model.feature_names_, model.classes_.tolist()

    def answer(bodies: Sequence[bytes]) -> list[bytes]:
        rows = [[row[column] for column in columns] for row in map(msgspec.json.decode, bodies)]
        return [
            msgspec.json.encode(
                {"label": classes[each.index(max(each))], "probabilities": dict(zip(classes, each))}
            )
            for each in model.predict_proba(rows, thread_count=1).tolist()
        ]

    batcher = Batcher(answer)

    async def predict(request: Request) -> Response:
        body = await request.body()
        reply = await batcher.submit(body) if name == "batched" else answer([body])[0]
        return Response(reply, media_type="application/json")

    return Starlette(routes=[Route("/predict", predict, methods=["POST"])])


@contextmanager
def started(expected: np.ndarray, *arguments: object) -> Iterator[Server]:
    line = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = process.stderr.readline()
            if not (address := re.search(r"http://[\d.:]+", said)):
                raise RuntimeError(f"the server did not start: {said}")
            yield Server(f"{address[0]}/predict", psutil.Process(process.pid), expected)
        finally:
            process.terminate()


async def load(server: Server, bodies: Sequence[bytes], count: int, clients: int) -> Load:
    """Each client sends one row, waits for its answer and checks it, until `count` are sent."""
    numbers, seconds, right = iter(range(count)), [], 0

    async def client() -> None:
        nonlocal right
        async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as http:
            for place in (number % len(bodies) for number in numbers):
                sent = time.perf_counter()
                try:
                    async with http.post(server.url, data=bodies[place]) as response:
                        response.raise_for_status()
                        answer = msgspec.json.decode(await response.read())
                except (aiohttp.ClientError, TimeoutError):
                    continue
                seconds.append(time.perf_counter() - sent)
                right += bool(
                    abs(answer["probabilities"]["Yes"] - server.expected[place]) < TOLERANCE
                )

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    per_second = count / (time.perf_counter() - start)
    return Load(per_second, *(1000 * np.quantile(seconds, [0.5, 0.99])).tolist(), count - right)


def measure(server: Server, bodies: Sequence[bytes], requests: int) -> dict[str, object]:
    """The load comes in ten rounds, after each of which the server's memory is read."""
    share, rounds, megabytes = requests // 10, [], []
    alone = asyncio.run(load(server, bodies, share // 5, 1))
    for _ in range(10):
        rounds.append(asyncio.run(load(server, bodies, share, CLIENTS)))
        megabytes.append(server.process.memory_info().rss / 1e6)
    per_second, median_ms, p99_ms, _ = np.median(rounds, axis=0).tolist()
    faults = sum(each.faults for each in (alone, *rounds))
    return {
        "alone_ms": alone.median_ms,
        "load": Load(per_second, median_ms, p99_ms, faults),
        "megabytes": megabytes,
    }


def run(requests: int = 100_000) -> dict[str, object]:
    train, test = suite.read("classification", "telco_churn")
    bodies = list(map(msgspec.json.encode, test.inputs.to_dict("records")))
    words = list(train.inputs.select_dtypes(exclude="number"))
    ours = densefit.train(*train)
    theirs = CatBoostClassifier(cat_features=words, verbose=0, allow_writing_files=False)
    theirs.fit(*train)
    own, other = (model.predict_proba(test.inputs)[:, 1] for model in (ours, theirs))
    with tempfile.TemporaryDirectory() as folder:
        ours.save(own_file := Path(folder, "model.safetensors"))
        theirs.save_model(other_file := str(Path(folder, "model.cbm")))
        commands = {"`densefit serve`": (own, "densefit", "serve", own_file, "--port", 0)}
        commands |= {title: (other, __name__, name, other_file) for name, title in PEERS.items()}
        servers = {}
        for title, command in commands.items():
            with started(*command) as server:
                servers[title] = measure(server, bodies, requests)
    return {"machine": machine(), "requests": requests, "servers": servers}


def render(results: dict) -> str:
    header = ["Server", "Requests a second", "Median", "99th percentile", "Wrong or lost"]
    header += ["Memory after a tenth, and at the end", "Median for one client"]
    rows = []
    for title, found in results["servers"].items():
        busy, (first, *_, last) = Load(*found["load"]), found["megabytes"]
        times = [f"{busy.per_second:,.0f}", f"{busy.median_ms:.1f} ms", f"{busy.p99_ms:.1f} ms"]
        memory = f"{first:.0f} MB, {last:.0f} MB"
        rows.append([title, *times, busy.faults, memory, f"{found['alone_ms']:.2f} ms"])
    return (
        f"{results['requests']:,} requests of one Telco row each, from {CLIENTS} clients. The "
        f"clients and the server share {results['machine']}.\n\n{table(header, rows)}"
    )


if __name__ == "__main__":
    set_up_streams()
    run_server(catboost_app(*sys.argv[1:]), listen("127.0.0.1", 0))
