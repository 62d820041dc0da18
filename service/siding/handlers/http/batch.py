"""Several records a request, as JSON. The answer may name the ones that failed."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType, json

from siding.core import headers
from siding.core.outcomes import Cause, Failure, Setback
from siding.core.record import Call, Record
from siding.core.statuses import Statuses
from siding.handlers.http.answer import Answer


class _Pair(Struct, gc=False):
    """Bytes that are UTF-8 go as text, others under the second name: msgspec writes bytes as base64."""

    key: str | UnsetType | None = UNSET
    value: str | UnsetType | None = UNSET
    key_base64: bytes | UnsetType = UNSET
    value_base64: bytes | UnsetType = UNSET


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
_decode = json.Decoder(_Reply | list[Any] | str | float | bool | None).decode


class BatchForm:
    max_answer_bytes = 8 << 20
    plainly_done: frozenset[int] = frozenset()

    def __init__(self, statuses: Statuses, configured_headers: Iterable[str]) -> None:
        self._statuses = statuses
        typed = "content-type" in {name.lower() for name in configured_headers}
        self._content_type = b"" if typed else b"Content-Type: application/json\r\n"

    def request(self, head: bytes, call: Call) -> bytes:
        body = _encode({"records": [_item(record) for record in call]})
        return b"%b%bContent-Length: %d\r\n\r\n%b" % (head, self._content_type, len(body), body)

    def judge(self, call: Call, answer: Answer) -> Setback | None:
        statuses, refinement = self._statuses, answer.headers.get("siding-cause", "").lower()
        # An override such as 409: done speaks of one record, so a batch is narrowed down to find it.
        if answer.status not in statuses.done or (answer.status >= 300 and len(call) > 1):
            return statuses.failure(answer.status, answer.words, refinement, answer.retry_after)
        media_type = answer.headers.get("content-type", "").partition(";")[0].strip().lower()
        if answer.status >= 300 or media_type != "application/json" or not (body := answer.body):
            return None
        try:
            reply = _decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return Failure(
                Cause.ERROR, f"the answer is not a valid list of failures: {error}", 0, answer.status
            )
        failures = {}
        for failed in (isinstance(reply, _Reply) and reply.failures) or ():
            if not 0 <= failed.index < len(call):
                words = f"the answer names index {failed.index} in a batch of {len(call)}"
                return Failure(Cause.ERROR, words, 0, answer.status)
            if failed.status not in statuses.done:
                words = failed.error or ""
                failures[failed.index] = statuses.failure(
                    failed.status, words, refinement, answer.retry_after
                )
        return failures or None


def _item(record: Record) -> _Item:
    key, value, history = record.key, record.value, record.history
    try:
        item = _Item(None if key is None else key.decode(), None if value is None else value.decode())
    except UnicodeDecodeError:
        item = _Item(**_spelled("key", key), **_spelled("value", value))
    if history is None:
        item.topic, item.partition = record.partition.place
        item.offset, item.timestamp = record.offset, record.timestamp
    else:
        item.topic, item.partition = history.topic, history.partition
        item.offset, item.timestamp, item.attempt = history.offset, history.timestamp, history.attempts + 1
    if record.headers:
        item.headers = [_Pair(name, **_spelled("value", raw)) for name, raw in headers.unpack(record.headers)]
    return item


def _spelled(field: str, raw: bytes | None) -> dict[str, Any]:
    try:
        return {field: None if raw is None else raw.decode()}
    except UnicodeDecodeError:
        return {f"{field}_base64": raw}
