"""Reads the headers that other tools put on their dead letters."""

from typing import NamedTuple

from siding.core.call import Cause
from siding.core.dlq.dead_letter import DeadLetter, Named

_CONVERTER_STAGES = (b"KEY_CONVERTER", b"VALUE_CONVERTER", b"HEADER_CONVERTER")
_DECODING_FAULTS = (b"DeserializationException", b"SerializationException", b"ConversionException")
_MAX_ERROR_BYTES = 2000
SHARE_GROUP = "share group"


class _Format(NamedTuple):
    tool: str
    origin: str  # the prefix of `topic`, `partition` and `offset`
    exceptions: tuple[str, ...]  # the first that is present counts
    messages: tuple[str, ...]
    group: str
    bookkeeping: tuple[str, ...]  # prefixes of the headers that are the tool's, not the user's


def _spring(prefix: str) -> _Format:
    return _Format(
        "spring",
        f"{prefix}original-",
        tuple(prefix + name for name in ("exception-cause-fqcn", "exception-fqcn", "key-exception-fqcn")),
        (f"{prefix}exception-message", f"{prefix}key-exception-message"),
        "kafka_dlt-original-consumer-group",
        ("kafka_dlt-", "kafka_original-", "kafka_exception-", "kafka_key-exception-", "retry_topic-"),
    )


def _text(tool: str, prefix: str, exceptions: tuple[str, ...], messages: tuple[str, ...]) -> _Format:
    return _Format(
        tool,
        prefix,
        tuple(prefix + name for name in exceptions),
        tuple(prefix + name for name in messages),
        f"{prefix}group",
        (prefix,),
    )


_SMALLRYE = (("exception-class-name",), ("reason", "cause"))
_FORMATS = {
    f"{form.origin}topic": form
    for form in (
        _spring("kafka_"),  # @RetryableTopic
        _spring("kafka_dlt-"),  # DeadLetterPublishingRecoverer by itself
        _text("connect", "__connect.errors.", ("exception.class.name",), ("exception.message",)),
        _text("streams", "__streams.errors.", ("exception",), ("message",)),
        _text(SHARE_GROUP, "__dlq.errors.", (), ("message",)),
        # A record that went through the retry topics has both sets, and this one names the source.
        _text("smallrye", "delayed-retry-", *_SMALLRYE)._replace(
            bookkeeping=("delayed-retry-", "dead-letter-")
        ),
        _text("smallrye", "dead-letter-", *_SMALLRYE),
    )
}
_BOOKKEEPING = {form.tool: form.bookkeeping for form in reversed(_FORMATS.values())}


def adopt(letter: DeadLetter) -> None:
    """Says under Siding's names what another tool's headers say."""
    form = next((form for mark, form in _FORMATS.items() if mark in letter.named), None)
    if form:
        letter.tool, letter.named = form.tool, _translated(form, letter)
    elif "siding-topic" not in letter.named:
        letter.tool = "unknown"


def is_bookkeeping(tool: str, name: str) -> bool:
    return name.startswith(_BOOKKEEPING.get(tool, ()))


def _translated(form: _Format, letter: DeadLetter) -> Named:
    # Spring appends at every hop: the first of a name tells the origin, the last one the latest failure.
    first, last = dict(reversed(letter.headers)), letter.named
    digits = _big_endian if form.tool == "spring" else lambda raw: raw
    exception = _any_of(last, form.exceptions)
    error = b": ".join(filter(None, (exception.rpartition(b".")[2], _any_of(last, form.messages))))
    undecodable = last.get("__connect.errors.stage") in _CONVERTER_STAGES or any(
        (last.get(name) or b"").endswith(_DECODING_FAULTS) for name in form.exceptions
    )
    # A share group leaves key and value out, unless it is told to copy them.
    is_stub = form.tool == SHARE_GROUP and letter.key is None and letter.value is None
    return {
        "siding-topic": first.get(f"{form.origin}topic"),
        "siding-partition": digits(first.get(f"{form.origin}partition")),
        "siding-offset": digits(first.get(f"{form.origin}offset")),
        "siding-timestamp": digits(first.get(f"{form.origin}timestamp")),
        "siding-group": first.get(form.group),
        "siding-attempts": _attempts(last),
        "siding-cause": (Cause.DESERIALIZATION if undecodable else Cause.ERROR).encode(),
        "siding-error": error[:_MAX_ERROR_BYTES],
        "siding-stub": b"true" if is_stub else None,
    }


def _any_of(named: Named, names: tuple[str, ...]) -> bytes:
    return next(filter(None, map(named.get, names)), b"")


def _big_endian(raw: bytes | None, less: int = 0) -> bytes | None:
    return b"%d" % (int.from_bytes(raw, signed=True) - less) if raw and len(raw) <= 8 else None


def _attempts(named: Named) -> bytes | None:
    # Spring writes the number of the attempt that would come next.
    return (
        _big_endian(named.get("retry_topic-attempts"), less=1)
        or named.get("__dlq.errors.delivery.count")
        or named.get("delayed-retry-count")
    )
