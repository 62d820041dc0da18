"""Asks Kafka for the gauges that an instance cannot know itself. In an outage, the last answers stand."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import structlog

from siding.core.errors import SidingError
from siding.core.progress.checkpoint import Commits
from siding.core.record import TopicPartition
from siding.kafka.clients import KafkaClients
from siding.observe.lag import Lag, LagReader, Pending
from siding.observe.snapshot import RouteSnapshot

log = structlog.get_logger()


class Gauges:
    def __init__(self, kafka: KafkaClients) -> None:
        self.pending: dict[str, Pending] = {}  # by route
        self._cluster = kafka.cluster
        self._reader = LagReader(kafka)
        self._extents: dict[TopicPartition, range] = {}
        self._lags: dict[str, dict[TopicPartition, Lag]] = {}  # by route

    @property
    def kafka_answered_at(self) -> float:
        return self._cluster.answered_at

    def lags(self, route: RouteSnapshot) -> dict[TopicPartition, Lag]:
        """Of the source and `due`. A partition's owner reports it; an instance outside the group, all."""
        if route.owned is None:
            return self._lags.get(route.config.label, {})
        # The client's own end offsets freeze while a partition is not fetched, so the brokers' are used.
        ends = {tp: self._extents[tp].stop for tp in route.owned if tp in self._extents}
        return {tp: lag._replace(end=max(lag.end, ends.get(tp, 0))) for tp, lag in route.owned.items()}

    async def refresh(self, routes: Sequence[RouteSnapshot]) -> None:
        """Asks about all routes together, where one route's fault cannot spoil the answer."""
        routes = [route for route in routes if route.is_router]
        with _logged():
            tps = [
                tp for route in routes for tp in (*self._watched(route), *self._tps(route.config.names.dlq))
            ]
            extents = await self._cluster.extents(await self._cluster.available(tps))
            self._extents |= extents
            commits: dict[str, Commits] = {}
            for group in {route.config.group for route in routes if route.owned is None}:
                outside = [route for route in routes if route.owned is None and route.config.group == group]
                with _logged(group=group):
                    tps = [tp for route in outside for tp in self._watched(route) if tp in extents]
                    commits[group] = await self._cluster.committed(group, tps)
            for route in routes:
                with _logged(topic=route.config.topic, group=route.config.group):
                    await self._refresh(route, extents, commits.get(route.config.group))

    async def _refresh(
        self, route: RouteSnapshot, extents: dict[TopicPartition, range], commits: Commits | None
    ) -> None:
        config = route.config
        if route.owned is not None:
            self._lags[config.label] = self.lags(route)
        elif commits is not None:
            firsts = {TopicPartition(config.topic, number): at for number, at in route.first_offsets.items()}
            known = {tp: self._extents[tp] for tp in self._watched(route) if tp in extents}
            self._lags[config.label] = await self._reader.lags(known, commits, firsts)
        if (tps := self._tps(config.names.dlq)) and all(tp in extents for tp in tps):
            dlq_id, of_dlq = self._cluster.known[config.names.dlq].id, {tp: extents[tp] for tp in tps}
            self.pending[config.label] = await self._reader.pending(dlq_id, of_dlq, route.decisions)

    def _watched(self, route: RouteSnapshot) -> list[TopicPartition]:
        names = route.config.names
        if route.owned is None:
            return [*self._tps(names.source), *self._tps(names.due)]
        return [tp for tp in route.owned if tp.topic == names.source]

    def _tps(self, topic: str) -> list[TopicPartition]:
        return self._cluster.known[topic].tps() if topic in self._cluster.known else []


@contextmanager
def _logged(**where: str) -> Iterator[None]:
    try:
        yield
    except SidingError as error:
        log.warning("metrics are not up to date", **where, error=str(error))
