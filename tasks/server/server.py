"""The server's socket and process."""

import contextlib
import errno
import ipaddress
import logging
import signal
import socket
from collections.abc import Iterator, Sequence

import uvicorn
from starlette.types import ASGIApp

from bert_flax.errors import UserError
from tasks.inference.predictor import Predictor
from tasks.server.app import make_app
from tasks.server.batching import Batcher
from tasks.server.intake import PromptProtocol, only_for

log = logging.getLogger(__name__)

SECONDS_TO_FINISH = 3  # for the requests under way, after Ctrl-C


def run(predictor: Predictor, host: str, port: int, allowed_hosts: Sequence[str]) -> None:
    with (
        listen(host, port) as listener,
        contextlib.closing(Batcher(predictor)) as batcher,
        _until_signal(),
    ):
        app = make_app(predictor, batcher)
        address, port = listener.getsockname()[:2]
        is_loopback = ipaddress.ip_address(address).is_loopback
        if is_loopback or allowed_hosts:  # otherwise, the names that reach it are not known
            app = only_for(app, [host, *allowed_hosts])
        if not is_loopback:
            log.warning(
                "The server has no login and no encryption. Anyone who can reach port %d of this "
                "machine can use the model.",
                port,
            )
        print(f"Serving at {url(address, port)} (Ctrl-C stops it)", flush=True)
        make_server(app).run([listener])


@contextlib.contextmanager
def _until_signal() -> Iterator[None]:
    """Treat Ctrl-C or SIGTERM, which uvicorn raises again once it has stopped, as a normal end.

    The command's watchdog ends the process if a very long text keeps the model busy. uvloop hides
    the signal from that watchdog, so it is raised once more here.
    """
    try:
        yield
    except KeyboardInterrupt as stop:
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(getattr(stop, "signal", signal.SIGINT))


def make_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=PromptProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # Longer than clients and proxies keep an idle connection, or one may send as it closes.
        timeout_keep_alive=120,
        timeout_graceful_shutdown=SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise UserError(f"There is no port {port}. Give one up to 65535, or 0 for any free one.")
    advice = "Give a name or address of this machine, such as 127.0.0.1, or 0.0.0.0 for all."
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise UserError(f"The host `{host[:80]}` is not known. {advice}") from None
    family, *_, address = min(found, key=lambda one: one[0] != socket.AF_INET)
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        remedy = "Choose another with --port, or any free one with --port 0."
        if error.errno == errno.EADDRINUSE:
            raise UserError(f"Port {port} is taken by another program. {remedy}") from None
        if error.errno == errno.EACCES:
            raise UserError(f"You are not allowed to use port {port}. {remedy}") from None
        if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            raise UserError(f"`{host}` is not an address of this machine. {advice}") from None
        raise
    # Connections inherit this. Without it, a body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url(address: str, port: int) -> str:
    """One that a browser on this machine can open."""
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
