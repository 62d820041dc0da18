"""What a fault run records. Times are seconds on the machine's monotonic clock, which no fault touches."""

import zlib
from enum import StrEnum

from msgspec import Struct, field, msgpack

Origin = tuple[str, int, int]  # the source topic, partition and offset


class Fate(StrEnum):
    HEALTHY = "healthy"
    SLOW = "slow"
    FLAKY = "flaky"  # fails once or twice
    MENDABLE = "mendable"  # is rejected, and succeeds when it is replayed
    POISON = "poison"
    KILLER = "killer"  # ends the handler's process


def digest(key, value, headers):
    """Tells null from empty, and one order of headers from another."""
    return zlib.crc32(msgpack.encode((key, value, headers)))


class Sent(Struct, gc=False):
    fate: Fate
    digest: int


class Call(Struct, gc=False):
    """One delivery, as the application saw it."""

    origin: Origin
    attempt: int
    digest: int
    process: int
    started: float
    ended: float | None = None
    outcome: str | None = None  # done, failed, rejected or died


class Copy(Struct, gc=False):
    """A record in one of a route's own topics."""

    origin: Origin
    digest: int
    written: float  # by its writer's wall clock
    dead: bool = False
    crashes: int = 0
    by_siding: bool = True  # otherwise by the application, whose clock never steps


class Commit(Struct, gc=False):
    group: str
    topic: str
    partition: int
    offset: int
    at: float


class Fault(Struct):
    kind: str
    started: float
    ended: float


class History(Struct):
    delays: list[float]  # the wait before each retry
    sent: dict[Origin, Sent] = field(default_factory=dict)
    source_records: int = 0  # in the source topics at the end
    calls: list[Call] = field(default_factory=list)  # in the order of their starts
    copies: list[Copy] = field(default_factory=list)
    commits: list[Commit] = field(default_factory=list)  # in the order in which Kafka stored them
    faults: list[Fault] = field(default_factory=list)
    stalls: list[Fault] = field(default_factory=list)  # in which the source records' own producer waited long
    deaths: dict[int, float] = field(default_factory=dict)  # of the application's processes, by their ids
    clock: list[tuple[float, float]] = field(default_factory=list)  # from when Siding's is how far ahead
    mishaps: list[str] = field(default_factory=list)  # tracebacks, exits, waits that ran out
