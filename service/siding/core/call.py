"""A call to the handler, and the ways in which it can end."""

from collections.abc import Sequence
from enum import Enum, StrEnum, auto

from msgspec import Struct

from siding.core.record import Record


class Call(Struct, eq=False, gc=False):
    """What a handler gets at once: one record, or a batch from one partition."""

    records: Sequence[Record]
    sent_at: float = 0.0  # steady time
    needs_new_connection: bool = False
    failed_at: int = 0  # epoch milliseconds; a busy process gets to the answer only a while later


class Cause(StrEnum):
    DESERIALIZATION = "deserialization"
    VALIDATION = "validation"
    REJECTED = "rejected"
    OVERSIZE = "oversize"
    SKIPPED = "skipped"
    UNAVAILABLE = "unavailable"
    THROTTLED = "throttled"
    ERROR = "error"
    TIMEOUT = "timeout"
    CRASH = "crash"


# The handler never saw a record that failed for one of these, so it counts no attempt.
UNSEEN = frozenset({Cause.OVERSIZE, Cause.SKIPPED})
PERMANENT = UNSEEN | {Cause.DESERIALIZATION, Cause.VALIDATION, Cause.REJECTED}
TRANSIENT = frozenset({Cause.UNAVAILABLE, Cause.THROTTLED})


class Reason(StrEnum):
    """Why a record is in the DLQ."""

    PERMANENT = "permanent"
    ATTEMPTS = "attempts"
    DEADLINE = "deadline"
    UNCOPYABLE = "uncopyable"


class Failure(Struct, frozen=True, gc=False):
    cause: Cause
    error: str = ""  # the handler's own words; they may quote the payload, so they stay out of logs
    retry_after: float = 0.0
    status: int | None = None


class NoResponse(Enum):
    """A call that ended without an answer."""

    UNSENT = auto()  # the handler could not be reached
    ABORTED = auto()  # Siding stopped it because of another call
    DROPPED = auto()  # its new connection closed
    DROPPED_REUSED = auto()  # its kept-alive connection closed, perhaps only for being idle
    DIED = auto()  # the process that ran it is gone


# Anything but plain success. A dict holds the failures of an answered batch by index; the rest are done.
CallResult = Failure | dict[int, Failure] | NoResponse
