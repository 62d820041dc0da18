"""Asks Kafka how far a group is behind, and what waits in a DLQ."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from siding.core import headers
from siding.core.partition import Partition
from siding.core.record import Place, Record
from siding.core.state import State
from siding.kafka.cluster import Topic
from siding.kafka.commits import Commits
from siding.kafka.link import Link


class Head(NamedTuple):
    """What matters of the first record that waits."""

    offset: int
    timestamp: int
    due_at: int

    @classmethod
    def of(cls, record: Record) -> "Head":
        history = record.history or headers.read(dict(headers.unpack(record.headers)), record)
        return cls(record.offset, record.timestamp, history.due_at or record.timestamp)


class Lag(NamedTuple):
    committed: int
    end: int
    head: Head | None

    @property
    def records(self) -> int:
        return max(self.end - self.committed, 0)


class Pending(NamedTuple):
    records: int
    oldest_ms: int | None


class Surveyor:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._heads: dict[Place, tuple[int, Head]] = {}  # with the offset from which each was looked for

    async def lags(
        self, group: str, places: Collection[Place], first_offsets: Mapping[Place, int]
    ) -> dict[Place, Lag]:
        """For partitions that this process does not own. `first_offsets` stand in for missing commits."""
        return await self.lags_after(await self._link.cluster.committed(group, places), places, first_offsets)

    async def lags_after(
        self, commits: Commits, places: Collection[Place], first_offsets: Mapping[Place, int]
    ) -> dict[Place, Lag]:
        extents = await self._link.cluster.extents(places)
        starts = {**first_offsets, **{place: offset for place, (offset, _) in commits.items()}}
        waiting = {
            place: range(max(starts.get(place, 0), span.start), span.stop) for place, span in extents.items()
        }
        heads = await self._first_of(waiting)
        return {place: Lag(span.start, span.stop, heads.get(place)) for place, span in waiting.items()}

    async def pending(self, dlq: Topic, state: State) -> Pending:
        extents = await self._link.cluster.extents(dlq.places())
        pending = {place: state.pending(dlq.id, place.partition, span) for place, span in extents.items()}
        heads = await self._first_of({place: spans[0] for place, spans in pending.items() if spans})
        count = sum(len(span) for spans in pending.values() for span in spans)
        return Pending(count, min((head.timestamp for head in heads.values()), default=None))

    async def _first_of(self, stretches: Mapping[Place, range]) -> dict[Place, Head]:
        def known(place: Place) -> bool:
            return place in self._heads and self._heads[place][0] == stretches[place].start

        unknown = {place: span for place, span in stretches.items() if not known(place)}
        for place, record in (await self._link.scanner.firsts(unknown)).items():
            self._heads[place] = (stretches[place].start, Head.of(record))
        return {place: self._heads[place][1] for place in stretches if known(place)}


def own_lag(partition: Partition, end: int) -> Lag:
    oldest = partition.ledger.oldest()
    return Lag(
        partition.committed.offset, max(end, partition.ledger.next), Head.of(oldest) if oldest else None
    )
