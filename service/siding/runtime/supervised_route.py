"""Keeps one route running: stops it at a fault of its own, and starts it again when the cause is gone."""

import asyncio
from collections.abc import Collection, Mapping
from functools import partial

import structlog

from siding import clock, tasks
from siding.config import models
from siding.config.needs import all_topics, configured_tiers
from siding.core.errors import SetupError, SidingError
from siding.core.order.route import TOO_MANY_LOCKS
from siding.core.record import Topic
from siding.core.stats import RouteStats
from siding.kafka import provision
from siding.kafka.errors import KafkaUnavailable, NoPermission
from siding.observe.snapshot import RouteSnapshot
from siding.runtime.faults import Permission
from siding.runtime.reports import Reporter
from siding.runtime.running_route import RunningRoute
from siding.runtime.shared import Shared

log = structlog.get_logger()

_RESTART_INTERVAL = 2.0
# Until it has left the subscription, a denied topic may cost the group's other routes their partitions.
_DRAIN_AT_A_FAULT = 1.0
# One broker may not know a topic yet, so it has to stay missing this long.
_MISSING_SECONDS = 3.0
# A handler that is unreachable for a moment, as while it restarts, is not worth a report.
_UNREACHABLE_SECONDS = 5.0


class SupervisedRoute:
    def __init__(self, shared: Shared, config: models.Route, roles: Collection[str]) -> None:
        self.config = config
        self.stats = RouteStats()
        self.fault: str | None = None  # why it is stopped
        self._shared = shared
        self._kafka = shared.context.kafka
        self._log = log.bind(topic=config.topic, group=config.group)
        self._new_run = partial(RunningRoute, shared, config, roles, self.stats, lambda e: self.fail(str(e)))
        self.run = self._new_run()
        self._stalled: str | None = None  # why the source's new partitions are not delivered
        self._tiers: list[str] = []
        self._topic_ids: dict[str, str] = {}  # at its last start
        self._reporter = Reporter()
        self._missing_since: float | None = None
        self._unreachable_since: float | None = None
        self._stopping: asyncio.Task[None] | None = None  # of `run`
        self._restarting: asyncio.Task[None] | None = None

    @property
    def is_running(self) -> bool:
        return self.run.has_started and self._stopping is None

    @property
    def needs_a_look(self) -> bool:
        """Whether a topic is missing, or the source has outgrown `due` or `waiting`."""
        return self._missing_since is not None or (self.config.keeps_order and min(self._surplus()) < 0)

    @property
    def has_extra_partitions(self) -> bool:
        return max(self._surplus()) > 0

    def depends_on(self, permission: Permission) -> bool:
        operation, resource, name = permission
        if resource == "group":
            return name in (self.config.group, *map(self.config.names.own_group, ("scheduler", "router")))
        return name in self.run.topic_ids and (
            operation == "Read" or name != self.config.topic or name == self.config.names.due
        )

    def start(self, tiers: list[str]) -> None:
        self.run.start(tiers)
        self.fault, self._tiers, self._topic_ids = None, tiers, self.run.topic_ids

    def fail(self, reason: str, lacking: Permission | None = None) -> None:
        if self.is_running:
            self._note_fault(reason)
            self._stopping = tasks.spawn(self.run.stop(_DRAIN_AT_A_FAULT))
            self._restarting = tasks.spawn(self._restart(lacking))

    def check_topics(self, found: Mapping[str, Topic], denied: Mapping[str, NoPermission]) -> None:
        """Takes a fresh description of all its topics."""
        ids, now = self.run.topic_ids, clock.now().steady
        missing = sorted(ids.keys() - found.keys())
        self._missing_since = (self._missing_since or now) if missing else None
        if name := next((name for name in missing if name in denied), None):
            self.fail(str(denied[name]))
        elif name := next((name for name in ids if name in found and found[name].id != ids[name]), None):
            self.fail(f"{name} was deleted and made anew, so its offsets no longer hold")
        elif self._missing_since is None:
            self.run.topics_described()
        elif now - self._missing_since >= _MISSING_SECONDS:
            if set(self.run.tiers).issuperset(missing) and all_topics(self.config).isdisjoint(missing):
                self.run.drop_former_tiers(missing)
            else:
                self.fail(f"deleted while Siding ran: {', '.join(missing)}")

    async def match_partitions(self) -> None:
        """The source's other partitions go on meanwhile."""
        if not (self.is_running and self.run.driver):
            return
        try:
            await provision.match_partitions(self._kafka.cluster, self.config)
        except SetupError as error:
            if str(error) != self._stalled:
                self._log.error("the source's new partitions wait", error=str(error))
            self._stalled = str(error)
        else:
            self._stalled = None

    def report(self) -> None:
        self._reporter.report(self.run.state_log, self._news())

    def snapshot(self) -> RouteSnapshot:
        return self.run.snapshot(self.fault)

    async def stop(self, drain_timeout: float) -> None:
        if self._restarting:
            self._restarting.cancel()
        self._stopping = self._stopping or tasks.spawn(self.run.stop(drain_timeout))
        await asyncio.gather(asyncio.shield(self._stopping), self._reporter.withdraw(self.run.state_log))

    def _surplus(self) -> list[int]:
        """How many more partitions `due` and `waiting` have than the source."""
        known, names = self._kafka.cluster.known, self.config.names
        topics = [topic for topic in (names.due, names.waiting) if topic in self.run.topic_ids]
        return [known[topic].partitions - known[names.source].partitions for topic in topics]

    def _news(self) -> tuple[str, str] | None:
        if self.fault:
            return "stopped", self.fault
        if self._stalled:
            return "stalled", self._stalled
        reason, now = self.run.unavailable_reason, clock.now().steady
        self._unreachable_since = (self._unreachable_since or now) if reason else None
        if reason and now - (self._unreachable_since or now) >= _UNREACHABLE_SECONDS:
            return "unreachable", reason
        router = self.run.router
        if (
            self.run.driver
            and self.run.driver.route.has_too_many_locks
            and not self.run.driver.route.commits_hold
        ):
            return "stalled", TOO_MANY_LOCKS
        return ("held", "") if router and router.commits_hold else None

    def _note_fault(self, reason: str) -> None:
        if reason != self.fault:
            self.fault = reason
            self._log.error("the route is stopped", error=reason)

    async def _restart(self, lacking: Permission | None) -> None:
        while self.fault:
            await asyncio.sleep(_RESTART_INTERVAL)
            if self._stopping:
                await asyncio.shield(self._stopping)
            try:
                await self._start(lacking)
            except KafkaUnavailable:
                continue  # the clients log what is wrong
            except SidingError as error:
                self._note_fault(str(error))
        self._restarting = self._missing_since = None
        self._log.info("the route has started again")

    async def _start(self, lacking: Permission | None) -> None:
        cluster = self._kafka.cluster
        # One route at a time, so that many stopped ones do not crowd out the requests of those that run.
        async with self._shared.restarting:
            if lacking:
                allowed = await cluster.allowed(lacking.resource, lacking.name)
                if allowed is not None and lacking.operation not in allowed:
                    return
            await provision.prepare(cluster, [self.config])
            configured = configured_tiers(self.config)
            tiers = list(await cluster.describe(dict.fromkeys([*configured, *self._tiers])))
            waiting = self.config.names.waiting
            if waiting in self._topic_ids and not await cluster.describe([waiting]):
                del cluster.known[waiting], self._topic_ids[waiting]  # it was only being drained
        if any(cluster.known[name].id != id for name, id in self._topic_ids.items()):
            self._kafka.forget_topics()
            self._topic_ids = {}
        self.run, self._stopping = self._new_run(), None
        try:
            await self.run.open_handler()
            await self.run.state_log.catch_up()
            await self.run.find_start()
        except SidingError:
            self._stopping = tasks.spawn(self.run.stop(0))
            raise
        self.start(tiers)
