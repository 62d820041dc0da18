"""Serves /metrics, /healthz and /readyz, from threads, so that a stuck event loop gets an answer too."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterable
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, make_wsgi_app

from siding import clock, tasks
from siding.core.errors import SetupError
from siding.observe import metrics
from siding.observe.gauges import Gauges
from siding.observe.snapshot import RouteSnapshot

_LOOP_TIMEOUT = 5.0
# A scrape waits this long for Kafka, and then shows what was known before.
_REFRESH_TIMEOUT = 2.0
_FRESH_SECONDS = 0.5


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: Any, **__: Any) -> None:
        pass


class MetricsServer:
    def __init__(
        self, host: str, port: int, snapshots: Callable[[], list[RouteSnapshot]], gauges: Gauges
    ) -> None:
        self.ready = False
        self._snapshots = snapshots
        self._gauges = gauges
        self._loop = asyncio.get_running_loop()
        self._refreshing: asyncio.Task[None] | None = None
        self._refreshed_at = -_FRESH_SECONDS
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self._metrics = make_wsgi_app(registry)
        # The server's own bind is for IPv4 only, and waits for a reverse DNS look-up of the host.
        server = _Server((host, port), _QuietHandler, bind_and_activate=False)
        server.socket.close()
        try:
            server.socket = socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except OSError as error:
            raise SetupError(f"metrics.listen: cannot listen on {host}:{port}: {error.strerror}") from None
        self.port = server.server_port = server.socket.getsockname()[1]
        server.server_name = host
        server.setup_environ()
        server.set_app(self._answer)
        threading.Thread(target=server.serve_forever, args=(60,), name="endpoints", daemon=True).start()

    def collect(self) -> list[Metric]:
        taken = asyncio.run_coroutine_threadsafe(self._take_snapshots(), self._loop)
        return metrics.collect(taken.result(_LOOP_TIMEOUT + _REFRESH_TIMEOUT), self._gauges, clock.now())

    async def _take_snapshots(self) -> list[RouteSnapshot]:
        if self._refreshing is None and clock.now().steady - self._refreshed_at >= _FRESH_SECONDS:
            self._refreshing = tasks.spawn(self._refresh())
        if self._refreshing:
            await asyncio.wait([self._refreshing], timeout=_REFRESH_TIMEOUT)
        return self._snapshots()

    async def _refresh(self) -> None:
        await self._gauges.refresh(self._snapshots())
        self._refreshing, self._refreshed_at = None, clock.now().steady

    def _answer(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path not in ("/metrics", "/healthz", "/readyz"):
            status, text = "404 Not Found", "try /metrics, /healthz or /readyz"
        elif path == "/readyz" and not self.ready:
            status, text = "503 Service Unavailable", "starting"
        elif not self._loop_turns():
            status, text = "503 Service Unavailable", "the event loop does not turn"
        elif path == "/metrics":
            body: Iterable[bytes] = self._metrics(environ, start)
            return body
        else:
            status, text = "200 OK", "ok"
        start(status, [("Content-Type", "text/plain")])
        return [f"{text}\n".encode()]

    def _loop_turns(self) -> bool:
        turned = threading.Event()
        self._loop.call_soon_threadsafe(turned.set)
        return turned.wait(_LOOP_TIMEOUT)
