"""The values that every stage passes on."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

if TYPE_CHECKING:
    from siding.core.progress.partition import Partition


# With `ordering: partition`, this stands for the key of every record.
WHOLE_PARTITION = 0


class Now(NamedTuple):
    """Waits inside the process use the steady clock; times written to Kafka use the wall clock."""

    steady: float
    wall_ms: int


class TopicPartition(NamedTuple):
    topic: str
    partition: int


class Topic(NamedTuple):
    name: str
    id: str  # the cluster's and the topic's, with a colon between
    partitions: int
    replication: int
    leaderless: frozenset[int] = frozenset()

    def tps(self) -> list[TopicPartition]:
        return [TopicPartition(self.name, number) for number in range(self.partitions)]


class History(Struct, gc=False):
    """What Siding's headers say about a record. Times are epoch milliseconds."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    attempts: int = 0
    crashes: int = 0
    replays: int = 0
    first_failed_at: int = 0
    due_at: int = 0
    cause: str = ""
    reason: str = ""
    error: str = ""
    stub: bool = False
    # These are set while the record's key is locked for it or before it.
    ordering: str = ""
    # Where it was read. That is its origin, unless it was written to the source again with its history.
    source_partition: int = -1
    source_offset: int = -1

    def is_origin(self, found: Record) -> bool:
        """Whether the record at a stub's offset is its own. In a recreated topic, the timestamp differs."""
        return found.timestamp == self.timestamp


class Layout(NamedTuple):
    """The Avro schema that a value was checked against, and where in the value its data starts."""

    definition: str
    start: int


class Record(Struct, eq=False, gc=False):
    """A record from the moment it is read until it is finished.

    The garbage collector need not track it. Its only cycle, through its partition, ends when that closes.
    """

    partition: Partition
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: bytes  # packed; see siding.core.headers
    size: int  # of key, value and headers
    history: History | None = None  # None until it first fails
    schema: Layout | None = None
    tried_at: float = 0.0  # steady time at which it last came back to wait; 0 if it never did
    batch_limit: int = sys.maxsize  # falls while a failed batch is narrowed down

    def origin(self) -> History:
        """Its history; for a record that has none, a blank one that starts here."""
        return self.history or History(
            self.partition.topic, self.partition.number, self.offset, self.timestamp
        )
