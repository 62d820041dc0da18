"""Reads what an application wrote to `failed`."""

from siding.core import headers
from siding.core.delivery.statuses import seconds_to_wait
from siding.core.names import Names
from siding.core.outcomes import Cause, Failure
from siding.core.record import History, Record

_CAUSES = {cause.encode(): cause for cause in Cause}


def take_failure(record: Record, names: Names, wall_ms: int) -> Failure:
    """Gives the record its history, leaves it only the user's headers, and returns what went wrong."""
    named = headers.take_own(record)
    history = headers.read(named, record)
    if history.topic not in (names.source, names.failed, names.due):
        # The source record carried another route's headers, and the application passed them on.
        history = History(record.partition.topic, record.partition.number, record.offset, record.timestamp)
    elif headers.text(named.get("siding-group")) not in ("", names.group):
        history = History(history.topic, history.partition, history.offset, history.timestamp)
    history.stub = False
    record.history = history
    retry_after = named.get("siding-retry-after")
    return Failure(
        _CAUSES.get(named.get("siding-cause") or b"", Cause.ERROR),
        headers.text(named.get("siding-error")),
        seconds_to_wait(headers.text(retry_after), wall_ms) if retry_after else 0.0,
    )
