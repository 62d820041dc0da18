"""The demo's orders, and the HTTP application that bills them."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import parse_headers
from io import BytesIO
from typing import NamedTuple

from msgspec import Struct, json

_WORK_SECONDS = 0.03


class Order(Struct):
    number: int
    answers: tuple[int, ...]  # the application's status for each attempt; the last one repeats


class _Trouble(NamedTuple):
    first: int
    every: int
    answers: tuple[int, ...]
    seconds: float  # to reach its end


_TROUBLES = (
    _Trouble(2, 70, (500,), 9),
    _Trouble(5, 19, (503, 200), 1),
    _Trouble(12, 43, (503, 503, 200), 4),
    _Trouble(30, 110, (422,), 0),
)


def order(number: int, seconds_left: float) -> Order:
    """A few orders fail, unless too little time is left to see what becomes of them."""
    for trouble in _TROUBLES:
        if number % trouble.every == trouble.first and trouble.seconds <= seconds_left:
            return Order(number, trouble.answers)
    return Order(number, (200,))


class Application:
    def __init__(self, answered: Callable[[int, int, int], None]) -> None:
        """`answered` is told the order's number, the attempt and the status."""
        self.down = False
        self._answered = answered

    async def listen(self) -> str:
        """Returns the URL."""
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/orders"

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Whoever else finds the port is hung up on.
        with closing(writer), suppress(Exception):
            while await reader.readline():
                fields = parse_headers(BytesIO(await reader.readuntil(b"\r\n\r\n")))
                body = await reader.readexactly(int(fields["Content-Length"]))
                status = await self._bill(json.decode(body, type=Order), int(fields["Siding-Attempt"]))
                writer.write(f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: 0\r\n\r\n".encode())

    async def _bill(self, order: Order, attempt: int) -> HTTPStatus:
        await asyncio.sleep(_WORK_SECONDS)
        status = 503 if self.down else order.answers[:attempt][-1]
        self._answered(order.number, attempt, status)
        return HTTPStatus(status)
