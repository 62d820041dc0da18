"""What became of each order, as the application and the topics tell it."""

import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial

from msgspec import json

from siding.config.models import Route
from siding.core import headers
from siding.core.record import Record, TopicPartition
from siding.core.units import format_duration
from siding.demo.shop import Order
from siding.kafka.clients import KafkaClients


@dataclass
class Journey:
    number: int
    answers: dict[int, list[int]] = field(default_factory=dict)  # the statuses of each attempt
    waits: dict[int, str] = field(default_factory=dict)  # the tier that followed each attempt
    done_on: int | None = None  # the attempt
    dead_for: str | None = None  # the reason

    @property
    def ended(self) -> bool:
        return bool(self.done_on or self.dead_for)

    @property
    def tier(self) -> str | None:
        """The tier in which it waits for its next attempt."""
        return None if self.ended else self.waits.get(max(self.answers, default=0))


class Journal:
    def __init__(self, tiers: list[str]) -> None:
        self.tiers = tiers
        self.journeys: dict[int, Journey] = {}
        self.troubled: dict[int, Journey] = {}  # those that failed, the latest news last
        # When records last took each way: sent, done, rejected and exhausted.
        self.moves: defaultdict[str, deque[float]] = defaultdict(partial(deque, maxlen=20))
        self.events: list[str] = []  # of one order, as they were sent
        self.events_waited: list[str] = []
        self.events_done: list[str] = []
        self.was_held = False
        self._read_to: dict[TopicPartition, int] = {}

    @property
    def unfinished(self) -> list[Journey]:
        return [journey for journey in self.journeys.values() if not journey.ended]

    @property
    def events_waiting(self) -> int:
        return len(self.events) - len(self.events_done)

    def written(self, topic: str) -> int:
        """How many records the broker has in the topic."""
        return sum(end for tp, end in self._read_to.items() if tp.topic == topic)

    def sent(self, number: int) -> None:
        self.journeys[number] = Journey(number)
        self.moves["sent"].append(time.monotonic())

    def answered(self, order: Order, attempt: int, status: int) -> None:
        if order.event:
            self.events_done += [order.event] * (status == 200)
            return
        journey = self.journeys[order.number]
        journey.answers.setdefault(attempt, []).append(status)
        if status == 200:
            journey.done_on = attempt
            self.moves["done"].append(time.monotonic())
        if journey.answers != {1: [200]}:
            self._report(journey)

    async def catch_up(self, kafka: KafkaClients, route: Route) -> None:
        """Reads the copies that Siding has written since the last call."""
        tiers = {route.names.retry(tier.delay): format_duration(tier.delay) for tier in route.tiers}
        topics = [route.topic, *tiers, route.names.waiting, route.names.dlq]
        ends = await kafka.cluster.ends([p for t in topics for p in kafka.cluster.known[t].tps()])
        new = {p: range(self._read_to.get(p, 0), end) for p, end in ends.items() if p.topic != route.topic}
        for record in await kafka.scanner.read(new):
            if record.partition.topic != route.names.waiting:
                self._copied(record, tiers.get(record.partition.topic))
            elif record.key and (event := json.decode(record.value or b"", type=Order).event):
                self.events_waited.append(event)
        self._read_to = ends

    def _copied(self, record: Record, tier: str | None) -> None:
        journey = self.journeys[headers.number(record.key)]
        history = headers.read(headers.take_own(record), record)
        if tier is None:
            journey.dead_for = history.reason
            self.moves["rejected" if history.reason == "permanent" else "exhausted"].append(time.monotonic())
        else:
            journey.waits[history.attempts] = tier
        self._report(journey)

    def _report(self, journey: Journey) -> None:
        self.troubled.pop(journey.number, None)
        self.troubled[journey.number] = journey
