"""Anyone's bytes and text, made fit to show."""

import base64
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

import msgspec

_EPOCH = datetime(1970, 1, 1)
_LAST_MS = 253_402_300_799_999  # the end of the year 9999
# Deep nesting multiplies the size.
_MAX_INDENTED_BYTES, _MAX_INDENTED_CHARACTERS = 100_000, 1_000_000


class Shown(NamedTuple):
    format: Literal["null", "text", "json", "avro", "hex"]
    text: str


def show(raw: bytes | None) -> Shown:
    if raw is None:
        return Shown("null", "")
    try:
        text = raw.decode()
    except UnicodeDecodeError:
        return Shown("hex", f"0x{raw.hex()}")
    if not text.lstrip().startswith(("{", "[")) or len(raw) > _MAX_INDENTED_BYTES:
        return Shown("text", text) if "\0" not in text else Shown("hex", f"0x{raw.hex()}")
    try:
        indented = msgspec.json.format(text)
    except (msgspec.DecodeError, RecursionError):
        return Shown("text", text)
    return Shown("json", indented if len(indented) <= _MAX_INDENTED_CHARACTERS else text)


def printable(text: str, keep: str = "") -> str:
    """Control characters become escapes such as `\\x1b`."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
    )


def exact(field: str, raw: bytes | None) -> dict[str, Any]:
    """For JSON: bytes that are UTF-8 go as text, others as base64 under a second name."""
    if raw is None:
        return {field: None}
    try:
        return {field: raw.decode()}
    except UnicodeDecodeError:
        return {f"{field}_base64": base64.b64encode(raw).decode()}


def moment(epoch_ms: int, precision: str = "seconds") -> str:
    """ISO 8601 in UTC."""
    time = _EPOCH + timedelta(milliseconds=min(max(epoch_ms, 0), _LAST_MS))
    return f"{time.isoformat(timespec=precision)}Z"


def age(seconds: float) -> str:
    """In its two largest units: `45s`, `3m05s`, `2d04h`."""
    whole = int(seconds)
    for large, size, small, step in (("d", 86_400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)):
        if whole >= size:
            return f"{whole // size}{large}{whole % size // step:02}{small}"
    return f"{whole}s"
