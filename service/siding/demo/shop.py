"""The demo's orders, and the HTTP application that bills them."""

import asyncio
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import NamedTuple

from msgspec import Struct, json

_WORK_SECONDS = 0.03
# This order fails twice, and these records of it are sent right behind it.
ORDER_WITH_EVENTS, EVENTS = 12, ("paid", "shipped")


class Order(Struct):
    number: int
    answers: tuple[int, ...]  # the application's status for each attempt; the last one repeats
    event: str = ""  # a later record of the same order has one of `EVENTS`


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


class Application(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128  # when a hold ends, Siding opens many connections at once

    def __init__(self, answered: Callable[[Order, int, int], None]) -> None:
        """`answered` is told the order, the attempt and the status, on the event loop."""
        super().__init__(("127.0.0.1", 0), _Billing)
        self.down = False
        self._answered = answered

    def listen(self) -> str:
        """Returns the URL."""
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{self.server_address[1]}/orders"

    def bill(self, order: Order, attempt: int) -> int:
        time.sleep(_WORK_SECONDS)
        status = 503 if self.down else order.answers[:attempt][-1]
        self._loop.call_soon_threadsafe(self._answered, order, attempt, status)
        return status

    def handle_error(self, *_: object) -> None:
        """Whoever else finds the port is hung up on, and the view stays whole."""


class _Billing(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Application

    def do_POST(self) -> None:
        order = json.decode(self.rfile.read(int(self.headers["Content-Length"])), type=Order)
        self.send_response(self.server.bill(order, int(self.headers["Siding-Attempt"])))
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, format: str, *_: object) -> None:
        """The view tells of each call."""
