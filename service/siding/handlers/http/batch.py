"""Several records a request, as JSON. The answer may name the ones that failed."""

import codecs
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType, json

from siding.core import headers
from siding.core.call import Call, CallResult, Cause, Failure
from siding.core.delivery.statuses import Statuses
from siding.core.display import exact
from siding.core.record import Record
from siding.handlers.http.answer import Answer


class _Pair(Struct, gc=False):
    """Bytes that are UTF-8 go as text, others as base64 under the second name."""

    key: str | UnsetType | None = UNSET
    value: str | UnsetType | None = UNSET
    key_base64: str | UnsetType = UNSET
    value_base64: str | UnsetType = UNSET


class _Item(_Pair):
    topic: str = ""
    partition: int = 0
    offset: int = 0
    timestamp: int = 0
    attempt: int = 1
    headers: Any = ()


class _Failed(Struct):
    index: int
    status: int = 500
    error: str | None = None


class _Reply(Struct):
    failures: list[_Failed] | None = None


_encode = json.Encoder().encode
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
_BLANKS = codecs.BOM_UTF8 + b" \t\r\n"


class BatchForm:
    max_answer_bytes = 8 << 20
    plainly_done: frozenset[int] = frozenset()

    def __init__(self, statuses: Statuses, configured_headers: Iterable[str]) -> None:
        self._statuses = statuses
        typed = "content-type" in {name.lower() for name in configured_headers}
        self._content_type = b"" if typed else b"Content-Type: application/json\r\n"

    def requests(self, head: bytes, calls: list[Call]) -> Iterator[bytes]:
        # Each is sent as soon as it is made, so that the application need not wait for all.
        for call in calls:
            body = _encode({"records": [_item(record) for record in call.records]})
            yield b"%b%bContent-Length: %d\r\n\r\n%b" % (head, self._content_type, len(body), body)

    def judge(self, call: Call, answer: Answer) -> CallResult | None:
        statuses, refinement = self._statuses, answer.headers.get("siding-cause", "").lower()
        # An override such as 409: done speaks of one record, so a batch is narrowed down to find it.
        if answer.status not in statuses.done or (answer.status >= 300 and len(call.records) > 1):
            return statuses.failure(answer.status, answer.words, refinement, answer.retry_after)
        if answer.status >= 300 or not (body := answer.body):
            return None
        try:
            named = _named_failures(body, answer.headers.get("content-type", ""))
        except _UNREADABLE as error:
            return Failure(
                Cause.ERROR, f"the answer is not a valid list of failures: {error}", 0, answer.status
            )
        failures = {}
        for failed in named:
            if not 0 <= failed.index < len(call.records):
                words = f"the answer names index {failed.index} in a batch of {len(call.records)}"
                return Failure(Cause.ERROR, words, 0, answer.status)
            if failed.status not in statuses.done:
                words = failed.error or ""
                failures[failed.index] = statuses.failure(
                    failed.status, words, refinement, answer.retry_after
                )
        return failures or None


def _named_failures(body: bytes, content_type: str) -> list[_Failed]:
    """Many frameworks send JSON as text unless told otherwise, so the type only says how strict to be."""
    try:
        reply = json.decode(body)
    except _UNREADABLE:
        typed = content_type.partition(";")[0].strip().lower() == "application/json"
        if typed or (body.lstrip(_BLANKS).startswith(b"{") and b"failures" in body.lower()):
            raise
        return []
    if mistake := _near_miss(reply):
        raise msgspec.ValidationError(mistake)
    return (isinstance(reply, dict) and msgspec.convert(reply, _Reply).failures) or []


def _near_miss(reply: object) -> str | None:
    """What is wrong with an answer that tries to name failures, and would otherwise count as all done."""
    match reply:
        case dict() if any(reply[name] and name != "failures" for name in _spellings(reply, "failures")):
            return 'write "failures" in lower case'
        case list() if any(_spellings(item, "index") for item in reply):
            return 'it is a bare list; wrap it as {"failures": [...]}'
        case str():
            with suppress(*_UNREADABLE):
                inner = json.decode(reply)
                if _near_miss(inner) or (isinstance(inner, dict) and inner.get("failures")):
                    return "it is JSON inside a JSON string; encode it once"
    return None


def _spellings(part: object, name: str) -> list[str]:
    return [key for key in part if key.lower() == name] if isinstance(part, dict) else []


def _item(record: Record) -> _Item:
    key, value, history = record.key, record.value, record.history
    try:
        item = _Item(None if key is None else key.decode(), None if value is None else value.decode())
    except UnicodeDecodeError:
        item = _Item(**exact("key", key), **exact("value", value))
    if history is None:
        item.topic, item.partition = record.partition.tp
        item.offset, item.timestamp = record.offset, record.timestamp
    else:
        item.topic, item.partition = history.topic, history.partition
        item.offset, item.timestamp, item.attempt = history.offset, history.timestamp, history.attempts + 1
    if record.headers:
        item.headers = [_Pair(name, **exact("value", raw)) for name, raw in headers.unpack(record.headers)]
    return item
