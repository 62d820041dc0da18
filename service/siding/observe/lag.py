"""Asks Kafka how far a group is behind, and what waits in a DLQ."""

from collections.abc import Mapping
from typing import NamedTuple

from siding.core import headers
from siding.core.progress.checkpoint import Commits
from siding.core.progress.partition import Partition
from siding.core.record import Record, TopicPartition
from siding.core.state import State
from siding.kafka.clients import KafkaClients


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


class LagReader:
    def __init__(self, kafka: KafkaClients) -> None:
        self._kafka = kafka
        # With the offset from which each was looked for.
        self._heads: dict[TopicPartition, tuple[int, Head]] = {}

    async def lags(
        self,
        extents: Mapping[TopicPartition, range],
        commits: Commits,
        first_offsets: Mapping[TopicPartition, int],
    ) -> dict[TopicPartition, Lag]:
        """For partitions that this process does not own. `first_offsets` stand in for missing commits."""
        starts = {tp: commits[tp][0] if tp in commits else first_offsets.get(tp, 0) for tp in extents}
        waiting = {tp: range(max(starts[tp], span.start), span.stop) for tp, span in extents.items()}
        heads = await self._first_of(waiting)
        return {tp: Lag(span.start, span.stop, heads.get(tp)) for tp, span in waiting.items()}

    async def pending(self, dlq_id: str, extents: Mapping[TopicPartition, range], state: State) -> Pending:
        pending = {tp: state.pending(dlq_id, tp.partition, span) for tp, span in extents.items()}
        heads = await self._first_of({tp: spans[0] for tp, spans in pending.items() if spans})
        count = sum(len(span) for spans in pending.values() for span in spans)
        return Pending(count, min((head.timestamp for head in heads.values()), default=None))

    async def _first_of(self, stretches: Mapping[TopicPartition, range]) -> dict[TopicPartition, Head]:
        def known(tp: TopicPartition) -> bool:
            return tp in self._heads and self._heads[tp][0] == stretches[tp].start

        unknown = {tp: span for tp, span in stretches.items() if span and not known(tp)}
        for tp, record in (await self._kafka.scanner.firsts(unknown)).items():
            self._heads[tp] = (stretches[tp].start, Head.of(record))
        return {tp: self._heads[tp][1] for tp in stretches if known(tp)}


def own_lag(partition: Partition) -> Lag:
    oldest = partition.offsets.oldest()
    return Lag(partition.committed.offset, partition.offsets.next, Head.of(oldest) if oldest else None)
