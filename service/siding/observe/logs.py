"""Logs on stderr: for people on a terminal, otherwise as JSON lines."""

import logging
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TextIO

import structlog
from msgspec import json
from structlog.typing import EventDict, Processor, WrappedLogger

from siding.core.display import printable

_BURST = 100
_LINES_PER_SECOND = 1.0


@dataclass
class _Allowance:
    lines: float
    at: float
    suppressed: int = 0


class FloodGuard:
    """Lets a burst of one event of one route through, then a line a second that counts those left out."""

    def __init__(self) -> None:
        self._allowances: dict[tuple[object, ...], _Allowance] = {}

    def __call__(self, _: WrappedLogger, __: str, event: EventDict) -> EventDict:
        if event.get("debug"):  # the client's `debug` property asked for every line
            return event
        now = time.monotonic()
        key = (event["event"], event.get("topic"), event.get("group"))
        allowance = self._allowances.get(key) or self._allowances.setdefault(key, _Allowance(_BURST, now))
        allowance.lines = min(allowance.lines + (now - allowance.at) * _LINES_PER_SECOND, _BURST)
        allowance.at = now
        if allowance.lines < 1:
            allowance.suppressed += 1
            raise structlog.DropEvent
        allowance.lines -= 1
        if allowance.suppressed:
            event["suppressed"], allowance.suppressed = allowance.suppressed, 0
        return event


def _plain_text(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    """Keeps control characters in anyone's text from reaching the terminal."""
    for name, value in event.items():
        if isinstance(value, str):
            event[name] = printable(value, keep="\n" if name == "exception" else "")
    return event


class _Sink(structlog.WriteLogger):
    """A log that cannot be written must not stop the work, least of all inside a Kafka client's callback."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = msg


def configure(stream: TextIO = sys.stderr, level: int = logging.INFO) -> None:
    rendering: list[Processor]
    if stream.isatty():
        stamp = structlog.processors.TimeStamper("%H:%M:%S", utc=False)
        plain = structlog.dev.plain_traceback  # the default one shows local variables, and so payloads
        rendering = [
            stamp,
            _plain_text,
            structlog.dev.ConsoleRenderer(sort_keys=False, exception_formatter=plain),
        ]
    else:
        rendering = [
            structlog.processors.TimeStamper("iso"),
            lambda _, __, e: json.encode(e, enc_hook=str).decode(),
        ]
    structlog.configure(
        processors=[
            FloodGuard(),
            structlog.processors.add_log_level,
            structlog.processors.format_exc_info,
            *rendering,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Sink(stream),
        cache_logger_on_first_use=True,
    )
