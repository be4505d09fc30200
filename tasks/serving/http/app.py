"""The routes."""

import asyncio
import logging
from collections.abc import Callable
from importlib import metadata, resources

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from bert_flax.errors import UserError, first_line
from tasks.serving.http import schema
from tasks.serving.http.batching import Batcher
from tasks.serving.http.intake import Intake, Refusal, RefusalResponse, items_of
from tasks.serving.predictor import Predictor, Record

log = logging.getLogger(__name__)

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


def make_app(predictor: Predictor, batcher: Batcher) -> ASGIApp:
    app = FastAPIOffline(
        title="bert-flax",
        version=metadata.version("bert-flax"),
        description=schema.DESCRIPTION,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
    )
    intake = Intake()

    # FastAPI would read a body of any size, and check each record again. So the models only
    # describe this route, and the tests hold it to them.
    @app.post("/predict", **schema.predict_route(predictor))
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
    async def health() -> schema.Health:
        """Answers while the model is busy too."""
        return schema.Health(status="ok")

    @app.get("/model")
    async def model() -> schema.Model:
        """What the model takes and gives."""
        return schema.Model(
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
