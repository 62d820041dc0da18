"""An operator's view of one route: its topics, and the decisions in its `state` topic."""

import getpass
import socket
from collections.abc import Callable, Mapping
from typing import Self, TypedDict

from siding import clock
from siding.config.models import Route, Settings
from siding.config.needs import all_topics
from siding.core.errors import SetupError
from siding.core.order.locks import Locks
from siding.core.record import Topic
from siding.core.state import Entry, State
from siding.kafka.admin import Admin
from siding.kafka.client.factory import ClientFactory
from siding.kafka.clients import KafkaClients
from siding.kafka.state_log import StateLog
from siding.operate.waiting import WaitingReader

# Told how much of how much is done.
Progress = Callable[[int, int], None]


class Signature(TypedDict):
    by: str
    at: int


class OperatorClients(KafkaClients):
    cluster: Admin

    @classmethod
    def of(cls, settings: Settings, route: Route) -> Self:
        """Needs a running event loop."""
        factory = ClientFactory(settings.kafka)
        return cls(factory, Admin(factory), route.names.own_group("read"))


class RouteAdmin:
    def __init__(self, kafka: OperatorClients, route: Route) -> None:
        self.kafka = kafka
        self.cluster = kafka.cluster
        self.route = route
        self.names = route.names
        self.topics: dict[str, Topic] = {}  # those of the route that exist
        self._log = StateLog(kafka, route.names.state)
        self._waiting = WaitingReader(kafka, route.group)

    @property
    def state(self) -> State:
        return self._log.state

    async def refresh(self) -> Self:
        before = self.topics.get(self.names.state)
        self.topics = await self.cluster.describe(all_topics(self.route))
        if self.route.handler and not self.route.keeps_order:
            # It may have kept order before. If it never did, it needs no permission on that topic.
            self.topics |= await self.cluster.describe([self.names.waiting], denied={})
        if before and (before.name not in self.topics or self.topics[before.name].id != before.id):
            self._log = StateLog(self.kafka, self.names.state)
        if self.names.state in self.topics:
            await self._log.catch_up()
        return self

    async def locks(self) -> dict[int, Locks]:
        """By partition, for those that have a locked key."""
        return await self._waiting.read(self.topics.get(self.names.waiting))

    def topic(self, name: str) -> Topic:
        if name not in self.topics:
            hint = "" if name == self.names.source else "; `siding topics --create` makes the route's topics"
            raise SetupError(f"the topic {name} does not exist{hint}")
        return self.topics[name]

    def signature(self) -> Signature:
        try:
            user = getpass.getuser()
        except (KeyError, OSError):  # a container's user need not have a name
            user = "unknown"
        return {"by": f"{user}@{socket.gethostname()}", "at": clock.now().wall_ms}

    def keys_of(self, wanted: Callable[[Entry], bool]) -> list[bytes]:
        return [key for key, entry in self.state.entries.items() if wanted(entry)]

    async def decide(self, entries: Mapping[bytes, Entry | None]) -> None:
        self.topic(self.names.state)
        await self._log.write(entries)


def check_partition(topic: Topic, number: int) -> None:
    if not 0 <= number < topic.partitions:
        raise SetupError(f"{topic.name} has no partition {number}; its last is {topic.partitions - 1}")
