"""One HTTP/1.1 connection, which carries one call at a time."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Protocol, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from siding.core.call import Call, CallResult, Cause, Failure, NoResponse
from siding.handlers.http.answer import Answer
from siding.handlers.interface import Answers

_NOT_HTTP = Failure(Cause.ERROR, "the answer is not valid HTTP")
_ENDLESS_HEAD = Failure(Cause.ERROR, "the answer's headers are too long")


class Form(Protocol):
    """How calls become requests, and answers outcomes."""

    @property
    def max_answer_bytes(self) -> int: ...

    @property
    def plainly_done(self) -> frozenset[int]:
        """The statuses that mean done, whatever else the answer says."""

    def requests(self, head: bytes, calls: list[Call]) -> Iterable[bytes]: ...

    def judge(self, call: Call, answer: Answer) -> CallResult | None: ...


class Pool:
    def __init__(self, send_again: Callable[[Call], None]) -> None:
        self.open: set[Connection] = set()
        self.idle: list[Connection] = []  # the last one in is used first, so that spare ones can expire
        self.send_again = send_again  # on a new connection


class Connection(asyncio.Protocol):
    write: Callable[[bytes], None]

    def __init__(self, pool: Pool, form: Form, answers: Answers) -> None:
        self.call: Call | None = None
        self.deadline = 0.0
        self._pool = pool
        self._form = form
        self._answers = answers
        self._plainly_done = form.plainly_done
        self._max_answer_bytes = form.max_answer_bytes
        self._parser = HttpResponseParser(self)
        self.reused = False
        self._earlier, self._latest = bytearray(), b""  # the answer so far; most come in one piece

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.write = self._transport.write
        self._pool.open.add(self)

    def data_received(self, data: bytes) -> None:
        if self.call is None:
            self.close()
            return
        self._latest = data
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.close(_NOT_HTTP)
        self._latest = b""
        if self.call is not None:
            self._earlier += data
            if len(self._earlier) > self._max_answer_bytes:
                answer = Answer(self._earlier)
                self.close(answer if answer.status else _ENDLESS_HEAD)

    def on_message_begin(self) -> None:
        """The start of an answer that nobody asked for would be read as the next call's."""
        if self.call is None:
            self.close()

    def on_message_complete(self) -> None:
        parser, call = self._parser, self.call
        status = parser.get_status_code()
        if call is None or status < 200:
            return
        if status in self._plainly_done:
            self._answers.end(call, None)
        elif status == 400 and self.reused and not parser.should_keep_alive():
            # A server that left the last body unread takes it for the start of this request.
            self._pool.send_again(call)
        else:
            self._answers.end(call, self._form.judge(call, Answer(self._earlier + self._latest)))
        self._earlier.clear()
        self.call, self.reused = None, True
        self._pool.idle.append(self)
        if not parser.should_keep_alive():
            self.close()

    def eof_received(self) -> None:
        answer = Answer(self._earlier)
        self.close(answer if answer.ends_with_connection else self._dropped())

    def connection_lost(self, _: Exception | None) -> None:
        self.close(self._dropped())

    def close(self, outcome: Answer | CallResult = NoResponse.ABORTED) -> None:
        """If the connection carries a call, that ends with the outcome."""
        call, self.call = self.call, None
        self._earlier.clear()
        if call is not None:
            self._answers.end(
                call, self._form.judge(call, outcome) if isinstance(outcome, Answer) else outcome
            )
        elif self in self._pool.idle:
            self._pool.idle.remove(self)
        if self in self._pool.open:
            self._pool.open.remove(self)
            self._transport.abort()

    def end_if_answered(self) -> None:
        """An answer without a length ends with its connection, which a careless server never closes."""
        answer = Answer(self._earlier)
        if answer.ends_with_connection:
            self.close(answer)

    def _dropped(self) -> NoResponse:
        return NoResponse.DROPPED_REUSED if self.reused else NoResponse.DROPPED
