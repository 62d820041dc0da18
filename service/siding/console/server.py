"""Serves the page and its API on loopback, to whoever has the token."""

import asyncio
import re
import secrets
import threading
from collections.abc import Coroutine
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from socketserver import TCPServer
from typing import Any

import msgspec

from siding.console.api import Api, Request
from siding.core.errors import SetupError, SidingError

_HOST = "127.0.0.1"
# Any port will do, since a tunnel may change it. Another name means that a site pointed its own at loopback.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")
_MAX_BODY_BYTES = 1 << 20
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # With trusted types required and none defined, no script can turn text into markup.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Console(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, api: Api, port: int) -> None:
        self.api = api
        self.token = secrets.token_urlsafe(24)
        self.loop = asyncio.get_running_loop()
        self.files = {f"/{file.name}": file for file in (files(__package__) / "static").iterdir()}
        try:
            super().__init__((_HOST, port), _Handler)
        except OSError as error:
            raise SetupError(f"cannot listen on {_HOST}:{port}: {error.strerror}") from None
        threading.Thread(target=self.serve_forever, name="console", daemon=True).start()

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own would look the host's name up

    @property
    def url(self) -> str:
        """A browser sends no fragment to any server, and a cookie would reach every port of this host."""
        return f"http://{_HOST}:{self.server_address[1]}/#token={self.token}"


class _Handler(BaseHTTPRequestHandler):
    server: Console
    timeout = 30

    def do_GET(self) -> None:
        file = self.server.files.get("/index.html" if self.path == "/" else self.path)
        if not self._is_from_here():
            self._refuse(HTTPStatus.FORBIDDEN, "open the address that `siding console` printed")
        elif file is None:
            self._refuse(HTTPStatus.NOT_FOUND, "no such page")
        else:
            self._send(HTTPStatus.OK, _TYPES[file.name.rpartition(".")[2]], file.read_bytes())

    def do_POST(self) -> None:
        call = self.server.api.calls.get(self.path.removeprefix("/api/"))
        length = self.headers.get("Content-Length", "")
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if not self._is_from_here():
            self._refuse(HTTPStatus.FORBIDDEN, "requests from other sites are refused")
        elif not secrets.compare_digest(token.encode(), self.server.token.encode()):
            self._refuse(HTTPStatus.UNAUTHORIZED, "open the whole address that `siding console` printed")
        elif call is None:
            self._refuse(HTTPStatus.NOT_FOUND, "no such request")
        elif not re.fullmatch("[0-9]{1,9}", length) or int(length) > _MAX_BODY_BYTES:
            self._refuse(HTTPStatus.BAD_REQUEST, "expected a body of at most 1 MiB")
        else:
            try:
                request = msgspec.json.decode(self.rfile.read(int(length)), type=Request)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                self._refuse(HTTPStatus.BAD_REQUEST, str(error))
            else:
                self._answer(call(request))

    def handle(self) -> None:
        with suppress(ConnectionError):  # the page was closed
            super().handle()

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def _is_from_here(self) -> bool:
        host = self.headers.get("Host", "")
        return bool(_LOOPBACK.fullmatch(host)) and self.headers.get("Origin") in (None, f"http://{host}")

    def _answer(self, work: Coroutine[Any, Any, object]) -> None:
        try:
            answer = asyncio.run_coroutine_threadsafe(work, self.server.loop).result()
        except SetupError as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except SidingError as error:
            self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        else:
            self._send(HTTPStatus.OK, "application/json", msgspec.json.encode(answer))

    def _refuse(self, status: HTTPStatus, why: str) -> None:
        self._send(status, "application/json", msgspec.json.encode({"error": why}))

    def _send(self, status: HTTPStatus, media_type: str, body: bytes) -> None:
        self.send_response(status)
        own = {"Content-Type": f"{media_type}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
