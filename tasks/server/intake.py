"""Taking a request in: who may send it, the limits on its size and time, and its body's form."""

import asyncio
import contextlib
import ipaddress
import json
import re
import urllib.parse
from collections.abc import AsyncIterator, Collection
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from bert_flax.errors import first_line
from tasks.data.archive import Kept, check_has

BODY_BYTES = 1_000_000
TEXTS = 1_000  # in a request
QUEUE_REQUESTS = 256
QUEUE_BYTES = 8_000_000
HEADER_SECONDS = 10
UPLOAD_SECONDS = 60
RETRY_SECONDS = 1

_MOST_KEPT = 100
_EXAMPLE = 'Send {"texts": ["A text.", "Another."]}.'
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Refusal(Exception):
    """Raised with a status and a message, and then called to send itself as the response."""

    def __init__(self, status: int, message: str, *, is_uploading: bool = False) -> None:
        headers = {"Retry-After": str(RETRY_SECONDS)} if status == 503 else None
        message = message.encode(errors="replace").decode()  # it may quote half an emoji
        self._response = JSONResponse({"detail": message}, status, headers)
        self._is_uploading = is_uploading

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer at once, and then discard the rest of an upload.

        If the connection were closed, a client that is still sending would see only a broken pipe.
        """
        start = {"status": self._response.status_code, "headers": self._response.raw_headers}
        await send({"type": "http.response.start", **start})
        await send({"type": "http.response.body", "body": self._response.body, "more_body": True})
        with contextlib.suppress(TimeoutError, asyncio.CancelledError):
            async with asyncio.timeout(UPLOAD_SECONDS):
                while self._is_uploading and (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


class Intake:
    """Counts the requests and bytes that the server holds, with those of unfinished uploads."""

    def __init__(self) -> None:
        self._requests = self._bytes = 0

    @contextlib.asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[bytearray]:
        """The body, which has a place in the queue until the block ends."""
        declared = int(request.headers.get("content-length", 0))
        self._check(declared, declared, is_uploading=True)
        body = bytearray()
        has_more = True
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                while has_more:
                    message = await request.receive()
                    if message["type"] != "http.request":
                        raise ClientDisconnect
                    chunk = message["body"]
                    has_more = message["more_body"]
                    self._check(len(body) + len(chunk), len(chunk), is_uploading=has_more)
                    body += chunk
                    self._bytes += len(chunk)
        except TimeoutError:
            raise Refusal(408, f"The body took over {UPLOAD_SECONDS} seconds.") from None
        else:
            self._requests += 1
            try:
                yield body
            finally:
                self._requests -= 1
        finally:
            self._bytes -= len(body)

    def _check(self, size: int, added: int, *, is_uploading: bool) -> None:
        if size > BODY_BYTES:
            message = f"The body is over {BODY_BYTES:,} bytes. Send less in each request."
            raise Refusal(413, message, is_uploading=is_uploading)
        if self._requests >= QUEUE_REQUESTS or self._bytes + added > QUEUE_BYTES:
            message = "The server's queue is full. Try again shortly."
            raise Refusal(503, message, is_uploading=is_uploading)


def items_of(body: bytearray) -> tuple[list[Any], str | None, list[str]]:
    """The `texts`, `task` and `keep` of a body. The predictor says whether they suit it."""
    try:
        request = json.loads(body.decode("utf-8-sig"))
    except UnicodeError:
        raise Refusal(400, "The body is not UTF-8. Send JSON in that encoding.") from None
    except RecursionError:
        raise Refusal(400, f"The body is nested too deeply. {_EXAMPLE}") from None
    except ValueError as error:
        raise Refusal(400, f"The body is not JSON ({first_line(error)}). {_EXAMPLE}") from None
    items = request.get("texts") if isinstance(request, dict) else None
    if not isinstance(items, list):
        raise Refusal(422, f"The body must have a list named `texts`. {_EXAMPLE}")
    if len(items) > TEXTS:
        raise Refusal(413, f"There are {len(items):,} texts. Send up to {TEXTS:,} in a request.")
    task = request.get("task")
    keep = request.get("keep") or []
    if not isinstance(task, str | None):
        raise Refusal(422, "`task` must be a task's name.")
    is_list = isinstance(keep, list) and all(isinstance(name, str) for name in keep)
    if not is_list or len(keep) > _MOST_KEPT or _NOT_TEXT.search("".join(keep)):
        raise Refusal(422, f'`keep` must list up to {_MOST_KEPT} names of fields, as in ["id"].')
    return [_checked(item, index, keep) for index, item in enumerate(items)], task, keep


def _checked(item: Any, index: int, keep: list[str]) -> Any:
    """The item, with the fields to `keep`. After the first, a record may lack them."""
    where = f"texts[{index}]"
    is_record = isinstance(item, dict)
    for value in item.values() if is_record else [item]:
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, list | dict) and not is_record:
                raise Refusal(422, f"{where} is nested too deeply. Give a text or a list of texts.")
            match = isinstance(part, str) and _NOT_TEXT.search(part)
            if match:
                what = "a NUL" if match[0] == "\0" else "half of a surrogate pair"
                raise Refusal(422, f"{where} has {what} (U+{ord(match[0]):04X}). That is not text.")
    if keep and not (is_record and index):
        check_has(keep, item if is_record else (), where)
    return Kept.of(item, item, keep) if keep else item


class PromptProtocol(HttpToolsProtocol):
    """Closes a connection whose headers do not come. uvicorn only times silence after a reply."""

    _header_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_header_timer()

    def data_received(self, data: bytes) -> None:
        if self.cycle and self.cycle.response_complete:
            self._start_header_timer()
        super().data_received(data)

    def on_headers_complete(self) -> None:
        self._stop_header_timer()
        super().on_headers_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_header_timer()
        super().connection_lost(exc)

    def _start_header_timer(self) -> None:
        if not self._header_timer:
            self._header_timer = self.loop.call_later(HEADER_SECONDS, self.transport.close)

    def _stop_header_timer(self) -> None:
        if self._header_timer:
            self._header_timer.cancel()
            self._header_timer = None


def only_for(app: ASGIApp, allowed_hosts: Collection[str]) -> ASGIApp:
    """The app, for requests that name this machine or an allowed host, and no other site's page.

    Any page can have a browser post to loopback. If it points its own name there, it can read the
    answers too.
    """
    allowed = {_host_name(host) for host in allowed_hosts} - {""}

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        stranger = _stranger(Headers(scope=scope), allowed)
        if stranger is None:
            await app(scope, receive, send)
            return
        message = (
            f"`{stranger[:80]}` is not a name of this server. If it is your proxy or your site, "
            "give it to `serve --allow-host`."
        )
        await Refusal(403, message, is_uploading=True)(scope, receive, send)

    return guarded


def _stranger(headers: Headers, allowed: Collection[str]) -> str | None:
    """The request's `Host` or `Origin`, if that is foreign."""
    host = headers.get("host", "localhost")
    name = _host_name(host)
    if name not in allowed and not _is_loopback(name):
        return host
    origin = headers.get("origin")
    # A proxy may have rewritten `Host`. Only the browser itself can set `Sec-Fetch-Site`.
    if origin is None or headers.get("sec-fetch-site") == "same-origin":
        return None
    is_own_page = origin.partition("://")[2] == host
    return None if is_own_page or _host_name(origin) in allowed else origin


def _host_name(address: str) -> str:
    """The host in `name`, `name:port` or a URL, in lower case. It is empty if there is none."""
    try:
        return urllib.parse.urlsplit(address if "//" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")
