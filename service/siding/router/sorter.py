"""The loop of a route without a handler: sorts the failures that the application reports."""

from siding import clock
from siding.config.models import Route
from siding.core.partition import Partition
from siding.core.record import Record
from siding.core.reported import take_failure
from siding.core.tally import Tally
from siding.kafka.feed import Feed, Listener
from siding.kafka.forwarder import Forwarder
from siding.kafka.link import Link
from siding.router.rules import policy_of


class Sorter(Listener):
    state = "running"

    def __init__(self, link: Link, route: Route, tally: Tally, drain_timeout: float) -> None:
        names = self._names = route.names
        self._policy = policy_of(route)
        self._tally = tally
        self._feed = Feed(link, names, names.own_group("router"), [names.failed], self, tally, drain_timeout)
        self.feeds = [self._feed]
        self._forwarder = Forwarder(link, names, tally, self._feed.commit_soon)

    async def start(self) -> None:
        self._feed.join()

    async def close(self) -> None:
        await self._feed.close()

    def arrived(self, partition: Partition, records: list[Record]) -> None:
        now = clock.now()
        moves = []
        for record in records:
            failure = take_failure(record, self._names, now.wall_ms)
            self._tally.failed(record, failure.cause, now.steady)
            moves.append(self._policy.charge(record, failure, now.wall_ms))
        self._forwarder.forward(moves)
