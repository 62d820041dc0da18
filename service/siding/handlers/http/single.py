"""One record a request: the value is the body, and the rest goes in headers."""

import re
from collections.abc import Iterable
from urllib.parse import quote_from_bytes

from siding.core import headers
from siding.core.outcomes import Setback
from siding.core.record import Call
from siding.core.statuses import Statuses
from siding.handlers.http.answer import Answer

_UNRESERVED = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~"
_PASSED_ON = frozenset({"content-type", "traceparent", "tracestate"})
_LEGAL_VALUE = re.compile(rb"[!-~]+(?:[ \t]+[!-~]+)*")
_REQUEST = (
    b"%bSiding-Topic: %b\r\nSiding-Partition: %d\r\nSiding-Offset: %d\r\nSiding-Timestamp: %d\r\n"
    b"Siding-Attempt: %d\r\nContent-Length: %d\r\n%b%b\r\n%b"
)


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
        key_line = b"" if key is None else b"Siding-Key: %b\r\n" % _quoted(key)
        lines = self._header_lines(record.headers) if record.headers else self._without_headers
        if value is None:
            value, lines = b"", lines + b"Siding-Tombstone: true\r\n"
        if history is None:
            place = record.partition
            origin = (place.topic.encode(), place.number, record.offset, record.timestamp, 1)
        else:
            topic = _quoted(history.topic.encode())
            origin = (topic, history.partition, history.offset, history.timestamp, history.attempts + 1)
        return _REQUEST % (head, *origin, len(value), key_line, lines, value)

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


def _quoted(raw: bytes) -> bytes:
    return quote_from_bytes(raw, safe="").encode() if raw.rstrip(_UNRESERVED) else raw


def _lines(fields: dict[str, bytes]) -> bytes:
    return b"".join([b"%b: %b\r\n" % (name.encode(), value) for name, value in fields.items()])
