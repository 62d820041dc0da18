"""One route as the metrics show it."""

import asyncio
from collections.abc import Callable, Iterator

import structlog

from siding.config.models import Route
from siding.core.errors import SidingError
from siding.core.record import TopicPartition
from siding.core.retry.delay_queue import DelayQueue
from siding.core.state import State
from siding.core.stats import RouteStats
from siding.core.units import format_duration
from siding.kafka.clients import KafkaClients
from siding.kafka.feed import Feed
from siding.observe.lag import Lag, LagReader, Pending, own_lag

log = structlog.get_logger()


class RouteView:
    """What needs Kafka is asked for by `refresh`. During an outage, the last answers stand."""

    def __init__(self, kafka: KafkaClients, route: Route, stats: RouteStats, state: State) -> None:
        self.route = route
        self.stats = stats
        self.prepared = False  # its topics are known
        self.pending: Pending | None = None
        # Set for the roles that this process has.
        self.route_state: Callable[[], str] | None = None
        self.router_feeds: list[Feed] = []  # the source's, or that of `failed`, comes first
        self.scheduler: tuple[Feed, DelayQueue] | None = None
        self._kafka = kafka
        self._state = state
        self._lag_reader = LagReader(kafka)
        self._ends: dict[TopicPartition, int] = {}
        self._lags_from_outside: dict[TopicPartition, Lag] = {}

    @property
    def kafka_answered_at(self) -> float:
        return self._kafka.cluster.answered_at

    async def refresh(self) -> None:
        if self.router_feeds and self.prepared:
            for outcome in await asyncio.gather(
                self._refresh_lags(), self._refresh_dlq(), return_exceptions=True
            ):
                if isinstance(outcome, SidingError):
                    log.warning("metrics are not up to date", topic=self.route.topic, error=str(outcome))
                elif outcome:
                    raise outcome

    def lags(self) -> dict[TopicPartition, Lag]:
        """Of the source and `due`. A partition's owner reports it; an instance outside the group, all."""
        if self._in_group():
            owned = [partition for feed in self.router_feeds for partition in feed.partitions.values()]
            return {p.tp: own_lag(p, self._ends.get(p.tp, 0)) for p in owned}
        return self._lags_from_outside

    def due_times(self) -> Iterator[tuple[str, int, int | None]]:
        """Each queue and partition, with the time at which its first unfinished record was to leave."""
        names = self.route.names
        if names.due != names.source:
            for tp, lag in self.lags().items():
                if tp.topic == names.due:
                    yield "due", tp.partition, lag.head and lag.head.due_at
        if self.scheduler:
            feed, timetable = self.scheduler
            for tp, partition in feed.partitions.items():
                oldest = partition.offsets.oldest()
                yield (
                    self.queue(tp.topic),
                    tp.partition,
                    timetable.leaves_at(oldest) if oldest else None,
                )

    def queue(self, topic: str) -> str:
        names = self.route.names
        fixed = {names.due: "due", names.failed: "failed", names.source: "source"}
        return fixed.get(topic) or format_duration(names.delay_of(topic) or 0)

    def _in_group(self) -> bool:
        return any(feed.group == self.route.group and feed.in_group for feed in self.router_feeds[:1])

    async def _refresh_lags(self) -> None:
        route, cluster, source = self.route, self._kafka.cluster, self.router_feeds[0]
        if self._in_group():
            # The client's own end offsets freeze while a partition is not fetched, so the brokers are asked.
            self._ends = await cluster.ends(list(source.partitions))
            self._lags_from_outside = self.lags()
        else:
            tps = {*cluster.known[route.topic].tps(), *cluster.known[route.names.due].tps()}
            self._lags_from_outside = await self._lag_reader.lags(route.group, tps, source.first_offsets)

    async def _refresh_dlq(self) -> None:
        self.pending = await self._lag_reader.pending(
            self._kafka.cluster.known[self.route.names.dlq], self._state
        )
