"""Times, IDs of dead letters and offsets as operators write them."""

import re
from contextlib import suppress
from datetime import datetime

from siding.core.dlq.dead_letter import DeadLetterId
from siding.core.units import parse_duration


def parse_time(text: str, now_ms: int) -> int:
    """Epoch milliseconds of an age such as `2h`, or of an ISO 8601 time; local unless it has a zone."""
    with suppress(ValueError):
        return now_ms - round(parse_duration("0" if text == "now" else text) * 1000)
    try:
        return round(datetime.fromisoformat(text).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise ValueError("expected an age such as 2h, or a time such as 2027-01-31T14:00Z") from None


def parse_id(text: str) -> DeadLetterId:
    if not (match := re.fullmatch(r"([0-9]{1,9}):([0-9]{1,18})", text)):
        raise ValueError("expected PARTITION:OFFSET, such as 0:42")
    return DeadLetterId(int(match[1]), int(match[2]))


def parse_offsets(text: str) -> range:
    match = re.fullmatch(r"([0-9]{1,18})(?:\.\.([0-9]{1,18}))?", text)
    if not match or not (offsets := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise ValueError("expected an offset such as 42, or a rising range such as 42..50")
    return offsets
