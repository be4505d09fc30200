"""The server's routes, its socket and its process."""

import asyncio
import contextlib
import errno
import functools
import ipaddress
import logging
import operator
import os
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata, resources
from typing import Any

import uvicorn
from fastapi import Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, Field, create_model
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from bert_flax.errors import UserError, first_line
from tasks.inference.predictor import BasePredictor, Record
from tasks.server import intake
from tasks.server.batching import Batcher
from tasks.server.intake import Intake, PromptProtocol, Refusal, items_of, only_for

log = logging.getLogger(__name__)

SECONDS_TO_FINISH = 3  # for the requests under way, after Ctrl-C
DESCRIPTION = (
    f"A request may have {intake.TEXTS:,} texts and {intake.BODY_BYTES:,} bytes. The queue holds "
    f"{intake.QUEUE_REQUESTS} requests and {intake.QUEUE_BYTES:,} bytes. [Try the model](./)."
)
_REFUSALS = {
    400: "The body is not JSON in UTF-8.",
    403: "The request names another host, or comes from another site's page.",
    408: "The body was too slow to arrive.",
    413: "The body has too many bytes or texts.",
    422: "The body, or one of its items, has the wrong form.",
    503: "The queue is full. Try again after the seconds in `Retry-After`.",
}
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class PredictRequest(BaseModel):
    texts: list[str | list[str] | dict[str, Any]] = Field(
        max_length=intake.TEXTS,
        description="Each is a raw text, a list of a pair's two texts or of a sentence's words, "
        'or a record such as {"text": ...}.',
    )
    task: str | None = Field(None, description="The default is every task of the model.")
    keep: list[str] = Field([], description="Fields of such records to copy into the answers.")


class Error(BaseModel):
    detail: str = Field(description="What is wrong, and what to do.")


class Model(BaseModel):
    bundle: str = Field(description="The name of the bundle's folder.")
    task: str
    system: str
    kind: str = Field(description="The kind of task, such as `entities`.")
    labels: list[str]
    language: str
    labels_words: bool = Field(description="Whether it labels each word, or a whole text.")
    takes_pairs: bool


class Models(BaseModel):
    tasks: dict[str, Model]


def _predict_route(predictor: BasePredictor) -> dict[str, Any]:
    """The arguments with which FastAPI describes `POST /predict` for this predictor."""
    schemas = dict.fromkeys(task.kind.record_schema for task in predictor.tasks.values())
    record: Any = functools.reduce(operator.or_, schemas)
    name = "".join(schema.__name__.removesuffix("Record") for schema in schemas) + "Predictions"
    first = predictor.reader("text")
    item = first.example if first.takes_pairs else first.example[0]
    content = {"schema": PredictRequest.model_json_schema(), "example": {"texts": [item]}}
    body = {"required": True, "content": {"application/json": content}}
    return {
        "response_model": create_model(name, predictions=(list[record], ...)),
        "responses": {n: {"model": Error, "description": why} for n, why in _REFUSALS.items()},
        "openapi_extra": {"requestBody": body},
    }


def make_app(predictor: BasePredictor, batcher: Batcher) -> ASGIApp:
    app = FastAPIOffline(
        title="bert-flax",
        version=metadata.version("bert-flax"),
        description=DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        static_url="/swagger",
        servers=[{"url": "."}],
    )
    bodies = Intake()

    # FastAPI would read a body of any size, and check each record again. So the models only
    # describe this route, and the tests hold it to them. `dispatch`, below, calls it.
    @app.post("/predict", **_predict_route(predictor))
    async def predict(request: Request) -> ASGIApp:
        """Label texts. The records are those of `bert-flax predict`."""
        try:
            async with bodies.body(request) as body:
                items, task, keep = items_of(body)
                tasks = predictor if task is None else predictor.only(task)
                if keep:
                    tasks.check_keep(keep)
                with batcher.queued(items, tasks, len(body)) as answer:
                    return JSONResponse({"predictions": await _unless_left(request, answer)})
        except Refusal as refusal:
            return refusal
        except UserError as error:
            return Refusal(422, str(error))
        except (asyncio.CancelledError, ClientDisconnect):  # if the client left, nothing is sent
            return Refusal(503, "The server is stopping.")
        except Exception as error:
            log.error("The model failed on a request: %s", first_line(error))
            return Refusal(500, "The model failed. The server's log says why.")

    @app.get("/health")
    @app.head("/health", include_in_schema=False)
    async def health() -> dict[str, str]:
        """Answers while the model is busy too."""
        return {"status": "ok"}

    @app.get("/model")
    async def model() -> Model | Models:
        """What the model takes and gives. If it has several tasks, each of them."""
        tasks = {}
        for name, task in predictor.tasks.items():
            facts = vars(task) | {"kind": task.kind.name, "labels_words": task.kind.labels_words}
            tasks[name] = Model.model_validate(facts)
        return Models(tasks=tasks) if len(tasks) > 1 else tasks.popitem()[1]

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        """Every address is relative, since a proxy may serve us under a prefix."""
        return get_swagger_ui_html(
            title="The model's API",
            openapi_url="openapi.json",
            swagger_js_url="swagger/swagger-ui-bundle.js",
            swagger_css_url="swagger/swagger-ui.css",
            swagger_favicon_url="data:,",
            swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
        )

    for path, (name, media_type) in _PAGE_FILES.items():
        app.add_route(path, _page_file(name, media_type), include_in_schema=False)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        """FastAPI's routing and middleware would add about a third to a request's overhead."""
        handler: ASGIApp = app
        if scope["path"] == "/predict" and scope["method"] == "POST":
            handler = await predict(Request(scope, receive))
        await handler(scope, receive, send)

    return dispatch


async def _unless_left(request: Request, answer: asyncio.Future[list[Record]]) -> list[Record]:
    """Await the answer, and cancel it if the client disconnects.

    After the body, a disconnection is the only message that `receive` can give.
    """
    leaving = asyncio.ensure_future(request.receive())
    leaving.add_done_callback(lambda _: answer.cancel())
    try:
        return await answer
    finally:
        leaving.cancel()


def _page_file(name: str, media_type: str) -> Callable[[Request], Response]:
    content = (resources.files(__package__) / "page" / name).read_bytes()
    return lambda _: Response(content, headers=_PAGE_HEADERS, media_type=media_type)


def run(predictor: BasePredictor, host: str, port: int, allowed_hosts: Sequence[str]) -> None:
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
    advice = "Give a name or address of this machine, such as 127.0.0.1, or 0.0.0.0 for all."
    try:
        addresses = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise UserError(f"The host `{host[:80]}` is not known. {advice}") from None
    family, *_, address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        remedy = "Choose another with --port, or any free one with --port 0."
        if error.errno == errno.EADDRINUSE:
            raise UserError(f"Port {port} is taken by another program. {remedy}") from None
        cause = os.strerror(error.errno or 0)
        remedy = remedy if error.errno == errno.EACCES else advice
        raise UserError(f"Cannot listen on {host}, port {port}: {cause}. {remedy}") from None
    # Connections inherit this. Without it, a body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url(address: str, port: int) -> str:
    """One that a browser on this machine can open."""
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
