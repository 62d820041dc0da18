"""POSTs calls to the application over a pool of kept-alive connections."""

import asyncio
import ssl
from collections.abc import Collection
from functools import cache
from itertools import filterfalse
from urllib.parse import urlsplit

from siding import clock, tasks
from siding.config import models
from siding.config.urls import address, credentials
from siding.core.call import Call, Cause, Failure, NoResponse
from siding.core.delivery.statuses import Statuses
from siding.core.record import Now
from siding.core.units import format_duration
from siding.handlers.http.batch import BatchForm
from siding.handlers.http.connection import Connection, Form, Pool
from siding.handlers.http.single import SingleForm
from siding.handlers.interface import Answers

_CONNECT_TIMEOUT = 5.0
_SLOW = 1.0
# Loading the certificates takes long and much memory, so all routes share them.
_tls_context = cache(ssl.create_default_context)


class HttpHandler:
    def __init__(self, url: str, config: models.Handler, answers: Answers) -> None:
        parts = urlsplit(url)
        self._host, self._port = address(url)
        self._tls = _tls_context() if parts.scheme == "https" else None
        fields = {"Host": parts.netloc.rpartition("@")[2], **credentials(url)}
        lines = {name.lower(): f"{name}: {value}\r\n" for name, value in (fields | config.headers).items()}
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._head = f"POST {target} HTTP/1.1\r\n{''.join(lines.values())}".encode()
        form = SingleForm if config.batch == 1 else BatchForm
        self._form: Form = form(Statuses(config.statuses), config.headers)
        self._timeout = config.timeout
        self._timed_out = Failure(Cause.TIMEOUT, f"no answer within {format_duration(config.timeout)}")
        self._answers = answers
        self._pool = Pool(self._send_on_new_connection)
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    async def open(self) -> None:
        """A server that is not there yet may still come."""

    async def unavailable_reason(self) -> str | None:
        try:
            (await self._connect()).close()
        except OSError as error:
            self._close_idle()
            return f"cannot connect to {self._host}:{self._port}: {str(error) or 'timed out'}"
        return None

    def send(self, calls: list[Call], now: Now) -> None:
        idle = self._pool.idle
        reusing = [call for call in calls if not call.needs_new_connection][: len(idle)]
        if len(reusing) < len(calls):
            for call in filterfalse(set(reusing).__contains__, calls):
                self._send_on_new_connection(call)
        self._write(reusing, idle, now)

    def abort(self, calls: Collection[Call]) -> None:
        for connection in list(self._pool.open):
            if connection.call in calls:
                connection.close()

    async def close(self) -> None:
        for connection in list(self._pool.open):
            connection.close()

    def _write(self, calls: list[Call], connections: list[Connection], now: Now) -> None:
        head = b"%bSiding-Deadline: %d\r\n" % (self._head, now.wall_ms + self._timeout * 1000)
        deadline = now.steady + self._timeout
        for call, request in zip(calls, self._form.requests(head, calls), strict=True):
            connection = connections.pop()
            connection.call = call
            connection.deadline = deadline
            connection.write(request)
        if self._timer is None:
            self._timer = self._loop.call_later(min(self._timeout, _SLOW), self._watch)

    def _send_on_new_connection(self, call: Call) -> None:
        tasks.spawn(self._connect_and_send(call))

    async def _connect_and_send(self, call: Call) -> None:
        if call.needs_new_connection and self._pool.idle:
            self._pool.idle[0].close()  # keeps the pool from growing
        try:
            connection = await self._connect()
        except OSError:
            connection = None
        if connection in self._pool.open and connection is not None:
            self._write([call], [connection], clock.now())
        else:
            self._answers.end(call, NoResponse.UNSENT)

    async def _connect(self) -> Connection:
        async with asyncio.timeout(_CONNECT_TIMEOUT):
            _, connection = await self._loop.create_connection(
                lambda: Connection(self._pool, self._form, self._answers),
                self._host,
                self._port,
                ssl=self._tls,
            )
        return connection

    def _watch(self) -> None:
        """One timer serves all calls. It runs at the earliest deadline, and at least once a second."""
        now = clock.now().steady
        busy = [connection for connection in self._pool.open if connection.call is not None]
        slow = [
            connection for connection in busy if connection.deadline <= now + max(self._timeout - _SLOW, 0)
        ]
        for connection in slow:
            # A batch's answer may still go on to name failures.
            if self._form.plainly_done:
                connection.end_if_answered()
            if connection.deadline <= now:
                connection.close(self._timed_out)
        if not all(connection.reused for connection in slow):
            self._close_idle()
        earliest = min((connection.deadline for connection in busy if connection.call), default=None)
        self._timer = None
        if earliest is not None:
            self._timer = self._loop.call_later(min(earliest - now + 0.005, _SLOW), self._watch)

    def _close_idle(self) -> None:
        """A server with a worker for each connection takes no new one while idle ones occupy its workers."""
        for connection in list(self._pool.idle):
            connection.close()
