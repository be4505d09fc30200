"""Serving a predictor over HTTP."""

from collections.abc import Sequence

from tasks.inference.bundle import require
from tasks.inference.predictor import BasePredictor


def serve(
    predictor: BasePredictor,
    host: str = "127.0.0.1",
    port: int = 8000,
    allowed_hosts: Sequence[str] = (),
) -> None:
    """Print the address, and answer requests until Ctrl-C or SIGTERM. Port 0 is any free one."""
    require("fastapi", "fastapi_offline", "httptools", "uvicorn")
    from tasks.server.server import run

    run(predictor, host, port, allowed_hosts)
