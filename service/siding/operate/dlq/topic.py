"""The route's DLQ, or another tool's: what it holds, and what of that is settled."""

from collections.abc import Mapping
from typing import Self

from siding.core.dlq.dead_letter import DeadLetter
from siding.core.dlq.settlements import Settlements
from siding.core.errors import SetupError, SidingError
from siding.core.record import Topic, TopicPartition
from siding.core.state import Settled
from siding.operate.route_admin import RouteAdmin


class Dlq:
    """As it was when it was opened: what arrives later is left out."""

    def __init__(
        self, admin: RouteAdmin, topic: Topic, extents: Mapping[TopicPartition, range], is_foreign: bool
    ) -> None:
        self.admin = admin
        self.topic = topic
        self.is_foreign = is_foreign
        self.extents = {tp.partition: span for tp, span in extents.items()}
        self.ends = {number: span.stop for number, span in self.extents.items()}
        self._state = admin.state.copy()
        self._settlements: dict[int, Settlements] = {}

    @classmethod
    async def open(cls, admin: RouteAdmin, name: str | None = None) -> Self:
        topic = (
            admin.topic(admin.names.dlq) if name is None else (await admin.cluster.describe([name])).get(name)
        )
        if topic is None:
            raise SetupError(f"the topic {name} does not exist")
        return cls(admin, topic, await admin.cluster.extents(topic.tps()), name is not None)

    def pending(self, partition: int, among: range) -> list[range]:
        return self._state.pending(self.topic.id, partition, among)

    def decisions(self, letter: DeadLetter) -> list[Settled]:
        """Oldest first; none while the letter is pending."""
        number = letter.partition.number
        if number not in self._settlements:
            self._settlements[number] = Settlements(self._state.settled(self.topic.id, number))
        return self._settlements[number].of(letter.offset)

    async def reached(self, epoch_ms: int) -> dict[int, int]:
        """The first offset of each partition whose timestamp is that late, or else the partition's end."""
        extents = {TopicPartition(self.topic.name, number): span for number, span in self.extents.items()}
        found = await self.admin.cluster.reached(extents, epoch_ms)
        # Where Kafka finds none, the last letter must agree. A transaction's marker may follow it.
        tails = {tp: span[-2:] for tp, span in extents.items() if tp not in found}
        if any(record.timestamp >= epoch_ms for record in await self.admin.kafka.scanner.read(tails)):
            raise SidingError(f"Kafka cannot search {self.topic.name} by time just now; try again")
        return {tp.partition: min(found.get(tp, span.stop), span.stop) for tp, span in extents.items()}
