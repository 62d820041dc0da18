"""What a fault run records. Times are seconds on the machine's monotonic clock, which no fault touches."""

import zlib
from bisect import bisect_right
from enum import StrEnum

from msgspec import Struct, field, msgpack

Origin = tuple[str, int, int]  # the source topic, partition and offset
# At the short run's rate, the usual 20 failures would take half as long as all the tiers.
OUTAGE_AFTER = 10


class Fate(StrEnum):
    HEALTHY = "healthy"
    SLOW = "slow"
    FLAKY = "flaky"  # fails once or twice
    MENDABLE = "mendable"  # is rejected, and succeeds when it is replayed
    POISON = "poison"
    KILLER = "killer"  # ends the handler's process


class Stop(StrEnum):
    """The kinds of topic. With one count of attempts, a record passes them in this order."""

    TIER = "retry"
    SOURCE = "source"
    DUE = "due"
    FAILED = "failed"
    DLQ = "dlq"


class Sign(StrEnum):
    """What an instance's log shows of a fault."""

    REFUSAL = "a refused copy"
    HOLD = "a hold"
    LOST = "lost partitions"
    WORKER_DIED = "a dead worker"
    DEAD_LETTER = "a dead letter"
    KILLER_CAUGHT = "a killer's dead letter"
    CLOCK = "a wrong time"


def digest(key, value, headers):
    """Tells null from empty, and one order of headers from another."""
    return zlib.crc32(msgpack.encode((key, value, headers)))


class Sent(Struct, gc=False):
    fate: Fate
    digest: int
    key: bytes | None = None  # None if it has no order to keep
    at: float = 0.0


class Call(Struct, gc=False):
    """One delivery, as the application saw it."""

    origin: Origin
    attempt: int
    digest: int
    process: int
    started: float
    ended: float | None = None
    outcome: str | None = None  # done, failed, rejected or died
    host: int | None = None  # None beside a consumer


class Copy(Struct, gc=False):
    """A record in one of a route's own topics."""

    origin: Origin
    digest: int
    written: float  # by its writer's wall clock
    place: tuple[str, int, int]  # its own topic, partition and offset
    stop: Stop
    attempts: int = 0
    replays: int = 0
    crashes: int = 0
    crashed: bool = False  # its last failure was a crash
    ordered: bool = False  # it is delivered only if its key's lock names it

    def follows(self, other):
        """Whether it is further on its way. After a step of the clock, a record may hop between tiers."""
        if self.stop is Stop.TIER and self._progress == other._progress:
            return self.place != other.place
        return self._progress > other._progress

    @property
    def _progress(self):
        return self.replays, self.attempts, list(Stop).index(self.stop)


class Commit(Struct, gc=False):
    group: str
    topic: str
    partition: int
    offset: int
    at: float
    finished: tuple[int, ...] = ()  # by its metadata: the start and the stop of each span beyond `offset`

    def covers(self, offset):
        return offset < self.offset or bisect_right(self.finished, offset) % 2 == 1


class Fault(Struct):
    kind: str
    started: float
    ended: float
    host: int | None = None  # None if it strikes all


class Sighting(Struct):
    sign: Sign
    host: int
    at: float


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
    sightings: list[Sighting] = field(default_factory=list)
    mishaps: list[str] = field(default_factory=list)  # tracebacks, exits, waits that ran out
