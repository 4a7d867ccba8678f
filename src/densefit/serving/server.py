"""Running an application on uvicorn: its socket, its log, and its end on a signal."""

import asyncio
import gc
import ipaddress
import logging
import os
import signal
import socket
import warnings

import uvicorn
from starlette.types import ASGIApp

from densefit.serving.connection import Connection
from densefit.support.errors import DensefitError
from densefit.support.notices import log
from densefit.support.thread_pool import open_thread_pool

_SECONDS_TO_FINISH = 120  # After a signal.
_MOST_CONNECTIONS = 2000


def listen(host: str, port: int) -> socket.socket:
    """Open the socket here, since uvicorn would report a failure in its log and exit."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4]
        listener = socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError):
        raise DensefitError(f"cannot listen on {host!r}: there is no such address") from None
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise DensefitError(f"cannot listen on {host}, port {port}: {cause}") from None
    # Connections inherit this. Without it, Nagle's algorithm would hold each reply back for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def make_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=Connection,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)


def run_server(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until SIGINT or SIGTERM, and then finish the requests that are in flight."""
    server = make_server(app)
    # Once it has stopped, uvicorn raises the signal again for the handler that it found. With its
    # own in that place, an orderly stop ends with the exit code 0.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    logging.getLogger("uvicorn.error").addFilter(_is_not_cancellation)
    # Pillow warns of oddities in clients' files, which are no concern of the server's log.
    warnings.filterwarnings("ignore", module="PIL")
    logging.getLogger("PIL").setLevel(logging.CRITICAL)
    # While one pool is open, those that predict a batch need not limit and restore BLAS's threads.
    with open_thread_pool():
        gc.freeze()  # A full collection would otherwise visit every module, and stall requests.
        _announce(listener)
        server.run([listener])


def _announce(listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    host_in_url = f"[{host}]" if ":" in host else host
    log.info("Serving at http://%s:%d; Ctrl-C stops it", host_in_url, port)
    if not ipaddress.ip_address(host).is_loopback:
        log.warning("Anyone who can reach this address can use the model, with no password")


def _is_not_cancellation(record: logging.LogRecord) -> bool:
    """A second Ctrl-C cancels the requests in flight, which deserves no traceback."""
    if not record.exc_info:
        return True
    return not isinstance(record.exc_info[1], asyncio.CancelledError)
