"""One record a request: the value is the body, and the rest goes in headers."""

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import quote_from_bytes

from msgspec import json

from siding.core import headers
from siding.core.outcomes import Setback
from siding.core.record import Call
from siding.core.statuses import Statuses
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

    def request(self, head: bytes, call: Call) -> bytes:
        record = call[0]
        key, value, history = record.key, record.value, record.history
        lines = self._header_lines(record.headers) if record.headers else self._without_headers
        if value is None:
            value, lines = b"", lines + b"Siding-Tombstone: true\r\n"
        if history is None:
            partition, offset, timestamp = record.partition, record.offset, record.timestamp
            origin = _origin_lines(partition.topic, partition.number, 1)
        else:
            offset, timestamp = history.offset, history.timestamp
            origin = _origin_lines(history.topic, history.partition, history.attempts + 1)
        # fmt: off
        return b"".join((
            head, lines, origin,
            b"Siding-Offset: ", _digits(offset),
            b"\r\nSiding-Timestamp: ", _digits(timestamp),
            b"" if key is None else b"\r\nSiding-Key: " + _quoted(key),
            b"\r\nContent-Length: ", _digits(len(value)),
            b"\r\n\r\n", value,
        ))
        # fmt: on

    def judge(self, call: Call, answer: Answer) -> Setback | None:
        if answer.status in self._statuses.done:
            return None
        refinement = answer.headers.get("siding-cause", "").lower()
        return self._statuses.failure(answer.status, answer.words, refinement, answer.retry_after)

    def _header_lines(self, packed: bytes) -> bytes:
        fields, pairs = dict(self._defaults), []
        for name, value in headers.unpack(packed):
            if value is None:
                pairs.append(_quoted(name.encode()))
                continue
            pairs.append(b"%b=%b" % (_quoted(name.encode()), _quoted(value)))
            if name.lower() in self._passed_on and _LEGAL_VALUE.fullmatch(value):
                fields[name.lower()] = value
        if pairs:
            fields["Siding-Headers"] = b"&".join(pairs)
        return _lines(fields)


@lru_cache(maxsize=4096)
def _origin_lines(topic: str, partition: int, attempt: int) -> bytes:
    lines = b"Siding-Topic: %b\r\nSiding-Partition: %d\r\nSiding-Attempt: %d\r\n"
    return lines % (_quoted(topic.encode()), partition, attempt)


def _quoted(raw: bytes) -> bytes:
    return quote_from_bytes(raw, safe="").encode() if raw.rstrip(_UNRESERVED) else raw


def _lines(fields: dict[str, bytes]) -> bytes:
    return b"".join([b"%b: %b\r\n" % (name.encode(), value) for name, value in fields.items()])
