"""One record a request: the value is the body, and the rest goes in headers."""

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import quote_from_bytes

from msgspec import json

from siding.core import headers
from siding.core.call import Call, CallResult
from siding.core.delivery.statuses import Statuses
from siding.handlers.http.answer import Answer

_UNRESERVED = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~"
_PASSED_ON = frozenset({"content-type", "traceparent", "tracestate"})
_LEGAL_VALUE = re.compile(rb"[!-~]+(?:[ \t]+[!-~]+)*")
# A number as JSON is its digits, and this is twice as fast as `%d`.
_digits = json.Encoder().encode


class SingleForm:
    max_answer_bytes = 64 << 10

    def __init__(self, statuses: Statuses, configured_headers: Iterable[str]) -> None:
        self.plainly_done = statuses.done
        self._statuses = statuses
        self._passed_on = _PASSED_ON - {name.lower() for name in configured_headers}
        untyped = {"content-type": b"application/octet-stream"}
        self._defaults = untyped if "content-type" in self._passed_on else {}
        self._without_headers = _lines(self._defaults)

    def requests(self, head: bytes, calls: list[Call]) -> list[bytes]:
        requests, join = [], b"".join
        partition, first_attempt = None, b""
        for call in calls:
            (record,) = call.records
            key, value, history = record.key, record.value, record.history
            lines = self._header_lines(record.headers) if record.headers else self._without_headers
            if value is None:
                value, lines = b"", lines + b"Siding-Tombstone: true\r\n"
            if key is not None:
                lines = join(
                    (lines, b"Siding-Key: ", _quoted(key) if key.rstrip(_UNRESERVED) else key, b"\r\n")
                )
            if history is None:
                if record.partition is not partition:
                    partition = record.partition
                    first_attempt = _origin_lines(partition.topic, partition.number, 1)
                origin, offset, timestamp = first_attempt, record.offset, record.timestamp
            else:
                origin = _origin_lines(history.topic, history.partition, history.attempts + 1)
                offset, timestamp = history.offset, history.timestamp
            # fmt: off
            requests.append(join((
                head, lines, origin,
                b"Siding-Offset: ", _digits(offset),
                b"\r\nSiding-Timestamp: ", _digits(timestamp),
                b"\r\nContent-Length: ", _digits(len(value)),
                b"\r\n\r\n", value,
            )))
            # fmt: on
        return requests

    def judge(self, call: Call, answer: Answer) -> CallResult | None:
        if answer.status in self._statuses.done:
            return None
        refinement = answer.headers.get("siding-cause", "").lower()
        return self._statuses.failure(answer.status, answer.words, refinement, answer.retry_after)

    def _header_lines(self, packed: bytes) -> bytes:
        pairs = headers.unpack(packed)
        if not pairs:
            return self._without_headers
        query, passed_on = _layout(tuple([name for name, _ in pairs]), self._passed_on)
        values = [
            b"" if value is None else b"=" + (_quoted(value) if value.rstrip(_UNRESERVED) else value)
            for _, value in pairs
        ]
        fields = {}
        for index, name in passed_on:
            if (value := pairs[index][1]) and _LEGAL_VALUE.fullmatch(value):
                fields[name] = value
        lines = _lines(self._defaults | fields) if fields else self._without_headers
        return lines + query % tuple(values)


@lru_cache(maxsize=32)
def _layout(names: tuple[str, ...], passed_on: frozenset[str]) -> tuple[bytes, list[tuple[int, str]]]:
    """The line for these names, with gaps for the values, and which pass on. Most records share one."""
    query = b"&".join(_quoted(name.encode()).replace(b"%", b"%%") + b"%b" for name in names)
    passing = [(index, name.lower()) for index, name in enumerate(names) if name.lower() in passed_on]
    return b"Siding-Headers: %b\r\n" % query, passing


@lru_cache(maxsize=4096)
def _origin_lines(topic: str, partition: int, attempt: int) -> bytes:
    lines = b"Siding-Topic: %b\r\nSiding-Partition: %d\r\nSiding-Attempt: %d\r\n"
    return lines % (_quoted(topic.encode()), partition, attempt)


def _quoted(raw: bytes) -> bytes:
    return quote_from_bytes(raw, safe=b"").encode()


def _lines(fields: dict[str, bytes]) -> bytes:
    return b"".join([b"%b: %b\r\n" % (name.encode(), value) for name, value in fields.items()])
