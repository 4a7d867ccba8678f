"""Dynamic batching: the requests that arrive while one batch is worked on make up the next."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_LARGEST_BATCH = 64
_TURNS_TO_ARRIVE = 3  # The event loop polls a socket, parses the request, and calls its handler.


class Batcher(Generic[Item, Result]):
    """Runs `work` in a thread of its own, on all the items that are waiting.

    It sets no timer to wait for more items, so a lone request has no added delay. `work` may give
    results for only the first few items, and the others then begin the next batch.
    """

    def __init__(self, work: Callable[[Sequence[Item]], Sequence[Result]]) -> None:
        self._work = work
        self._thread = ThreadPoolExecutor(1, "densefit")
        self._waiting: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._task: asyncio.Task[None] | None = None

    async def submit(self, item: Item) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return await future

    async def _drain(self) -> None:
        while count := await self._gather():
            await self._run([self._waiting.popleft() for _ in range(count)])

    async def _gather(self) -> int:
        """Let the event loop take in what has reached its sockets, and return the batch's size."""
        count = -1
        while count < len(self._waiting) < _LARGEST_BATCH:
            count = len(self._waiting)
            for _ in range(_TURNS_TO_ARRIVE):
                await asyncio.sleep(0)
        return min(len(self._waiting), _LARGEST_BATCH)

    async def _run(self, batch: Sequence[tuple[Item, asyncio.Future[Result]]]) -> None:
        items, futures = zip(*batch)
        try:
            loop = asyncio.get_running_loop()
            results = await loop.run_in_executor(self._thread, self._work, items)
        except Exception as error:
            if len(batch) > 1:
                # Each is tried alone, so that only the item at fault fails.
                for pair in batch:
                    await self._run([pair])
            elif not futures[0].cancelled():
                futures[0].set_exception(error)
        else:
            for future, result in zip(futures, results):
                if not future.cancelled():
                    future.set_result(result)
            unanswered = batch[len(results) :]
            self._waiting.extendleft(reversed(unanswered))
