"""Serving a predictor over HTTP."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tasks.serving import extra

if TYPE_CHECKING:
    from tasks.serving.predictor import Predictor


def serve(
    predictor: "Predictor",
    host: str = "127.0.0.1",
    port: int = 8000,
    allowed_hosts: Sequence[str] = (),
) -> None:
    """Print the address, and answer requests until Ctrl-C or SIGTERM. Port 0 is any free one."""
    extra.require("fastapi", "fastapi_offline", "httptools", "uvicorn")
    from tasks.serving.http.server import run

    run(predictor, host, port, allowed_hosts)
