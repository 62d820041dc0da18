"""Durations and sizes as people write them."""

import re

from pydantic import ByteSize, TypeAdapter

_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_SPELLINGS = {
    "d": "days?|d",
    "h": "hours?|hrs?|h",
    "m": "minutes?|mins?|m",
    "s": "seconds?|secs?|s",
    "ms": "milliseconds?|ms",
}
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,9})?"
_DURATION = re.compile("".join(rf"(?:(?P<{u}>{_NUMBER})\s*(?:{s})\s*)?" for u, s in _SPELLINGS.items()))
_SIZE = re.compile(rf"{_NUMBER}\s*(?:[kmgt]i?)?b?", re.IGNORECASE)


def parse_duration(text: str) -> float:
    """Seconds in `500ms`, `5 s` or `1m30s`. A bare number is refused: Kafka users read it as milliseconds."""
    text = text.strip()
    if text == "0":
        return 0.0
    if re.fullmatch(_NUMBER, text):
        raise ValueError("a duration needs a unit: add ms, s, m, h or d")
    match = _DURATION.fullmatch(text)
    if not text or not match:
        raise ValueError("expected a duration such as 500ms, 5s, 1m30s, 2h or 14d")
    return sum(float(n) * _MILLISECONDS[unit] for unit, n in match.groupdict("0").items()) / 1000


def format_duration(seconds: float) -> str:
    """The duration in its largest whole unit, to the nearest millisecond."""
    total = round(seconds * 1000)
    if total == 0:
        return "0s"
    return next(f"{total // size}{unit}" for unit, size in _MILLISECONDS.items() if total % size == 0)


def parse_size(text: str) -> int:
    """Bytes in `1048576`, `10MB` (powers of 1000), or `10MiB` and `10Mi` (powers of 1024)."""
    text = text.strip()
    # ByteSize ignores whatever follows the first number, so it would read `1,5MB` as one byte.
    if not _SIZE.fullmatch(text):
        raise ValueError("expected a size such as 512KiB, 10MB or a number of bytes")
    return int(TypeAdapter(ByteSize).validate_python(text.lower().removesuffix("b") + "b"))
