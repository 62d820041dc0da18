"""The route's DLQ, or another tool's: what it holds, and what of that is settled."""

from collections.abc import Mapping
from typing import Self

from siding.core.errors import SetupError, SidingError
from siding.core.letter import Letter
from siding.core.record import Place
from siding.core.settlements import Settlements
from siding.core.state import Settled
from siding.kafka.cluster import Topic
from siding.operate.desk import Desk


class Dlq:
    """As it was when it was opened: what arrives later is left out."""

    def __init__(self, desk: Desk, topic: Topic, extents: Mapping[Place, range], is_foreign: bool) -> None:
        self.desk = desk
        self.topic = topic
        self.is_foreign = is_foreign
        self.extents = {place.partition: span for place, span in extents.items()}
        self.ends = {number: span.stop for number, span in self.extents.items()}
        self._state = desk.state.copy()
        self._settlements: dict[int, Settlements] = {}

    @classmethod
    async def open(cls, desk: Desk, name: str | None = None) -> Self:
        topic = (
            desk.topic(desk.names.dlq) if name is None else (await desk.cluster.describe([name])).get(name)
        )
        if topic is None:
            raise SetupError(f"the topic {name} does not exist")
        return cls(desk, topic, await desk.cluster.extents(topic.places()), name is not None)

    def pending(self, partition: int, among: range) -> list[range]:
        return self._state.pending(self.topic.id, partition, among)

    def decisions(self, letter: Letter) -> list[Settled]:
        """Oldest first; none while the letter is pending."""
        number = letter.partition.number
        if number not in self._settlements:
            self._settlements[number] = Settlements(self._state.settled(self.topic.id, number))
        return self._settlements[number].of(letter.offset)

    async def reached(self, epoch_ms: int) -> dict[int, int]:
        """The first offset of each partition whose timestamp is that late, or else the partition's end."""
        extents = {Place(self.topic.name, number): span for number, span in self.extents.items()}
        found = await self.desk.cluster.reached(extents, epoch_ms)
        # Where Kafka finds none, the last letter must agree. A transaction's marker may follow it.
        tails = {place: span[-2:] for place, span in extents.items() if place not in found}
        if any(record.timestamp >= epoch_ms for record in await self.desk.link.scanner.read(tails)):
            raise SidingError(f"Kafka cannot search {self.topic.name} by time just now; try again")
        return {
            place.partition: min(found.get(place, span.stop), span.stop) for place, span in extents.items()
        }
