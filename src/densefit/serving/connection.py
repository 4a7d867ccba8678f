"""A connection that gives up on a client that is too slow.

uvicorn waits for ever for a request's headers, and for a client to read its reply. The application
sees neither, and can only limit the wait for a body.
"""

import asyncio
from typing import TYPE_CHECKING

from densefit.serving.refusal import CLIENT_SECONDS, PIECE_BYTES

if TYPE_CHECKING:
    from uvicorn.protocols.http.h11_impl import H11Protocol as HttpProtocol
else:
    from uvicorn.protocols.http.auto import AutoHTTPProtocol as HttpProtocol

_MOST_UNSENT_BYTES = 64 * 2**20  # In all the replies that clients have yet to read.


class Connection(HttpProtocol):
    """The quickest of uvicorn's protocols that is installed, with a timer."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._start_timer()
        if self._unsent_bytes():
            self._drop_slowest_readers()
        super().on_response_complete()

    def _unsent_bytes(self) -> int:
        return self.transport.get_write_buffer_size()

    def _start_timer(self) -> None:
        self._timer = self.loop.call_later(CLIENT_SECONDS, self._check, self._unsent_bytes())

    def _check(self, unsent_before: int) -> None:
        """Close the connection, unless the client is reading its reply or is waiting for one."""
        unsent = self._unsent_bytes()
        is_reading = unsent_before - unsent >= PIECE_BYTES
        is_waiting = self._has_open_request() and not unsent
        if is_reading or is_waiting:
            self._start_timer()
        else:
            self.transport.abort()  # Closing would wait until the reply had been sent.

    def _has_open_request(self) -> bool:
        request = self.cycle
        if request is None:
            return False
        return not request.response_complete and not request.disconnected

    def _drop_slowest_readers(self) -> None:
        """Make room for this reply, at the cost of the clients whose time is nearest its end."""
        others = [
            other
            for other in self.connections
            if isinstance(other, Connection) and other is not self and other._unsent_bytes()
        ]
        others.sort(key=lambda other: other._timer.when(), reverse=True)
        total = self._unsent_bytes()
        for other in others:
            total += other._unsent_bytes()
            if total > _MOST_UNSENT_BYTES:
                other.transport.abort()
