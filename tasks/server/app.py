"""The routes, and their description for OpenAPI."""

import asyncio
import logging
from collections.abc import Callable
from importlib import metadata, resources
from typing import Any, Literal

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, Field, create_model
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from bert_flax.errors import UserError, first_line
from tasks.inference.predictor import Predictor, Record
from tasks.kinds import Kind
from tasks.server import intake
from tasks.server.batching import Batcher
from tasks.server.intake import Intake, Refusal, RefusalResponse, items_of

log = logging.getLogger(__name__)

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


class Error(BaseModel):
    detail: str = Field(description="What is wrong, and what to do.")


class Health(BaseModel):
    status: Literal["ok"]


class Model(BaseModel):
    kind: str = Field(description="The kind of task, such as `entities`.")
    labels: list[str]
    language: str
    labels_words: bool = Field(description="Whether it labels each word, or a whole text.")
    takes_pairs: bool


def predict_route(predictor: Predictor) -> dict[str, Any]:
    """The arguments with which FastAPI describes `POST /predict` for this predictor."""
    item = predictor.example if predictor.takes_pairs else predictor.example[0]
    content = {"schema": PredictRequest.model_json_schema(), "example": {"texts": [item]}}
    return {
        "response_model": _response(predictor.kind),
        "responses": {n: {"model": Error, "description": why} for n, why in _REFUSALS.items()},
        "openapi_extra": {
            "requestBody": {"required": True, "content": {"application/json": content}}
        },
    }


def _response(kind: Kind) -> type[BaseModel]:
    record: Any = kind.record_schema
    name = record.__name__.removesuffix("Record") + "Predictions"
    return create_model(name, predictions=(list[record], ...))


def make_app(predictor: Predictor, batcher: Batcher) -> ASGIApp:
    app = FastAPIOffline(
        title="bert-flax",
        version=metadata.version("bert-flax"),
        description=DESCRIPTION,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
    )
    intake = Intake()

    # FastAPI would read a body of any size, and check each record again. So the models only
    # describe this route, and the tests hold it to them.
    @app.post("/predict", **predict_route(predictor))
    async def predict(request: Request) -> Response:
        """Label texts. The records are those of `bert-flax predict`."""
        try:
            async with intake.body(request) as body:
                with batcher.queued(items_of(body), len(body)) as answer:
                    return JSONResponse({"predictions": await _unless_left(request, answer)})
        except Refusal as refusal:
            return RefusalResponse(refusal)
        except UserError as error:
            return RefusalResponse(Refusal(422, str(error)))
        except (asyncio.CancelledError, ClientDisconnect):  # if the client left, nothing is sent
            return RefusalResponse(Refusal(503, "The server is stopping."))
        except Exception as error:
            log.error("The model failed on a request: %s", first_line(error))
            return RefusalResponse(Refusal(500, "The model failed. The server's log says why."))

    @app.get("/health")
    @app.head("/health", include_in_schema=False)
    async def health() -> Health:
        """Answers while the model is busy too."""
        return Health(status="ok")

    @app.get("/model")
    async def model() -> Model:
        """What the model takes and gives."""
        return Model(
            kind=predictor.kind.name,
            labels=list(predictor.labels),
            language=predictor.language,
            labels_words=predictor.kind.labels_words,
            takes_pairs=predictor.takes_pairs,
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
