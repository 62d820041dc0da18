"""The loop of a route without a handler: sorts the failures that the application reports."""

from siding import clock
from siding.config.models import Route
from siding.core.progress.partition import Partition
from siding.core.record import Record
from siding.core.retry.failure_router import take_failure
from siding.core.stats import RouteStats
from siding.kafka.clients import KafkaClients
from siding.kafka.feed import Feed, Listener
from siding.kafka.forwarder import Forwarder
from siding.router.rules import policy_of


class Sorter(Listener):
    state = "running"

    def __init__(self, kafka: KafkaClients, route: Route, stats: RouteStats, drain_timeout: float) -> None:
        names = self._names = route.names
        self._policy = policy_of(route)
        self._stats = stats
        self._feed = Feed(kafka, names, names.own_group("router"), [names.failed], self, stats, drain_timeout)
        self.feeds = [self._feed]
        self._forwarder = Forwarder(kafka, names, stats, self._feed.commit_soon)

    async def start(self) -> None:
        self._feed.join()

    async def close(self) -> None:
        await self._feed.close()

    def arrived(self, partition: Partition, records: list[Record]) -> None:
        now = clock.now()
        moves = []
        for record in records:
            failure = take_failure(record, self._names, now.wall_ms)
            self._stats.failed(record, failure.cause, now.steady)
            moves.append(self._policy.charge(record, failure, now.wall_ms))
        self._forwarder.forward(moves)
