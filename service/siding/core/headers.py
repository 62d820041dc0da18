"""A record's headers, and the `siding-*` ones that carry its history from hop to hop.

A record in memory holds its headers packed into one bytes object: a list of tuples takes five times the
room, and most records are finished without anyone looking at theirs.
"""

import re
from collections.abc import Mapping

from msgspec import msgpack

from siding.core.record import History, Record

Headers = list[tuple[str, bytes | None]]

PREFIX = b"siding-"
OWN = frozenset(
    f"siding-{name}"
    for name in (
        *("topic", "partition", "offset", "timestamp", "group", "attempts", "crashes", "replays"),
        *("first-failed-at", "due-at", "cause", "reason", "error", "retry-after", "stub", "ordered", "entry"),
    )
)
# Not MessagePack: stands for headers that the client cannot represent, so the record cannot be copied.
UNREADABLE = b"\xc1"

_ORDERED = re.compile(rb"(key|partition|none) (\d{1,9}) (\d{1,18})")
_MAX_NAME_BYTES = 255
_MAX_DIGITS = 15
# All of Siding's headers stay under 1 KiB. Their names and numbers take less than 440 bytes.
_TEXT_BYTES = 580
_MAX_ERROR_BYTES = 500
_MAX_CAUSE_BYTES = 20

pack = msgpack.Encoder().encode
_decode = msgpack.Decoder(Headers).decode


def unpack(packed: bytes) -> Headers:
    return _decode(packed) if len(packed) > len(UNREADABLE) else []


def number(raw: bytes | None, default: int = 0) -> int:
    """Anyone can write a header, so whatever is not a plain whole number counts as absent."""
    return int(raw) if raw and raw.isdigit() and len(raw) <= _MAX_DIGITS else default


def _timestamp(raw: bytes | None, default: int) -> int:
    """Any that Kafka can hold: -1 for none, or the nanoseconds of a producer that mistook the unit."""
    digits = (raw or b"").removeprefix(b"-")
    return int(raw) if raw and digits.isdigit() and len(digits) <= 19 and int(digits) < 1 << 63 else default


def text(raw: bytes | None) -> str:
    return raw.decode(errors="replace") if raw else ""


def take_own(record: Record) -> dict[str, bytes | None]:
    """Leaves only the user's headers on the record, and returns all that it had by name."""
    headers = unpack(record.headers)
    if headers:
        users = [header for header in headers if header[0] not in OWN]
        before, record.headers = record.headers, pack(users) if users else b""
        record.partition.resize(record, record.size - len(before) + len(record.headers))
    return dict(headers)


def read(named: Mapping[str, bytes | None], record: Record) -> History:
    """The history in a record's headers. Without a whole origin, the record's own place is that."""
    get = named.get
    topic = get("siding-topic")
    partition = number(get("siding-partition"), -1)
    offset = number(get("siding-offset"), -1)
    if topic and len(topic) <= _MAX_NAME_BYTES and topic.isascii() and partition >= 0 and offset >= 0:
        origin = topic.decode()
    else:
        origin, partition, offset = record.partition.topic, record.partition.number, record.offset
    return History(
        origin,
        partition,
        offset,
        _timestamp(get("siding-timestamp"), record.timestamp),
        number(get("siding-attempts")),
        number(get("siding-crashes")),
        number(get("siding-replays")),
        number(get("siding-first-failed-at")),
        number(get("siding-due-at")),
        text(get("siding-cause")),
        text(get("siding-reason")),
        text(get("siding-error")),
        get("siding-stub") == b"true",
        *ordered(get("siding-ordered")),
    )


def ordered(raw: bytes | None) -> tuple[str, int, int]:
    """The ordering, and the partition and offset in the source, as in `key 3 1042`."""
    if found := raw and _ORDERED.fullmatch(raw):
        return found[1].decode(), int(found[2]), int(found[3])
    return "", -1, -1


def write(history: History, group: str) -> Headers:
    topic, group_name = history.topic.encode(), group.encode()
    headers: Headers = [
        ("siding-topic", topic),
        ("siding-partition", b"%d" % history.partition),
        ("siding-offset", b"%d" % history.offset),
        ("siding-timestamp", b"%d" % history.timestamp),
        ("siding-group", group_name),
        ("siding-attempts", b"%d" % history.attempts),
    ]
    if history.crashes:
        headers.append(("siding-crashes", b"%d" % history.crashes))
    if history.replays:
        headers.append(("siding-replays", b"%d" % history.replays))
    if history.first_failed_at:
        headers.append(("siding-first-failed-at", b"%d" % history.first_failed_at))
    if history.due_at:
        headers.append(("siding-due-at", b"%d" % history.due_at))
    if history.cause:
        headers.append(("siding-cause", _start_of(history.cause, _MAX_CAUSE_BYTES)))
    if history.reason:
        headers.append(("siding-reason", history.reason.encode()))
    if history.error:
        room = min(_MAX_ERROR_BYTES, _TEXT_BYTES - len(topic) - len(group_name))
        headers.append(("siding-error", _start_of(history.error, max(room, 0))))
    if history.stub:
        headers.append(("siding-stub", b"true"))
    if history.ordering:
        mark = history.ordering.encode(), history.source_partition, history.source_offset
        headers.append(("siding-ordered", b"%b %d %d" % mark))
    return headers


def _start_of(words: str, limit: int) -> bytes:
    encoded = words[:limit].encode(errors="replace")
    return encoded if len(encoded) <= limit else encoded[:limit].decode(errors="ignore").encode()


def recall(records: list[Record], topic: str, group: str) -> None:
    """Gives each record that has been here before its history, and leaves it only the user's headers.

    On the source, Siding's headers count only if they name this route: applications copy the headers of
    what they consume to what they produce.
    """
    route = (topic.encode(), group.encode())
    from_source = bool(records) and records[0].partition.topic == topic
    for record in records:
        if not from_source or (record.headers and PREFIX in record.headers):
            named = take_own(record)
            if from_source:
                named.pop("siding-ordered", None)
            if not from_source or (named.get("siding-topic"), named.get("siding-group")) == route:
                record.history = read(named, record)
