"""Where requests wait for memory and for threads, apart from those that cost much more."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from http import HTTPStatus

from densefit.serving.refusal import Refusal
from densefit.serving.service import PredictJob, Reply

_BUSY = "the server is busy; try again later"
_WAITING_SECONDS = 120
_JOBS_AT_ONCE = 2  # Each of them spreads its work over all the cores.
_MOST_WAITING_BODIES = 100  # Each of them fills its connection's buffers, of up to about 0.5 MB.
_MOST_WAITING_JOBS = 1000


class Capacity:
    """An amount of something that requests share, in the order of their arrival."""

    def __init__(self, total: int, most_waiting: int) -> None:
        self._total = total
        self._most_waiting = most_waiting
        # The amount of each claim, under a future that is done once the claim has been granted.
        self._claims: dict[asyncio.Future[None], int] = {}

    @asynccontextmanager
    async def claim(self, amount: int) -> AsyncIterator[None]:
        """Wait until this amount is free, and hold it. Refuse if the wait or the queue is long."""
        if sum(not turn.done() for turn in self._claims) >= self._most_waiting:
            raise Refusal(_BUSY, HTTPStatus.SERVICE_UNAVAILABLE)
        turn = asyncio.get_running_loop().create_future()
        self._claims[turn] = amount
        try:
            self._grant()
            if not turn.done():
                await asyncio.wait([turn], timeout=_WAITING_SECONDS)
            if not turn.done():
                raise Refusal(_BUSY, HTTPStatus.SERVICE_UNAVAILABLE)
            yield
        finally:
            del self._claims[turn]
            self._grant()

    def _grant(self) -> None:
        free = self._total
        for turn, amount in self._claims.items():
            free -= amount
            if free < 0:
                return
            if not turn.done():
                turn.set_result(None)


class Lane:
    """The threads, and the memory for bodies, of the requests of one range of cost."""

    def __init__(
        self, answer: Callable[[Sequence[PredictJob]], list[Reply]], body_bytes: int
    ) -> None:
        self.memory = Capacity(body_bytes, _MOST_WAITING_BODIES)
        self._answer = answer
        self._turns = Capacity(_JOBS_AT_ONCE, _MOST_WAITING_JOBS)
        self._threads = ThreadPoolExecutor(_JOBS_AT_ONCE, "densefit")

    async def submit(self, job: PredictJob) -> Reply:
        async with self._turns.claim(1):
            (reply,) = await asyncio.wrap_future(self._threads.submit(self._answer, [job]))
        return reply
