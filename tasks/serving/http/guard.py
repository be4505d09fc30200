"""Keeping out other sites' pages, and connections that never send a request."""

import asyncio
import ipaddress
import urllib.parse
from collections.abc import Collection
from typing import Any

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tasks.serving.http.intake import Refusal, RefusalResponse

HEADER_SECONDS = 10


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
        refusal = Refusal(403, message, is_uploading=True)
        await RefusalResponse(refusal)(scope, receive, send)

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
