"""One run of a route in this process, from opening its handler to its stop. A restart is a new run."""

import asyncio
import random
from collections.abc import Callable, Collection
from uuid import uuid4

import structlog

from siding import clock
from siding.config import models
from siding.config.needs import needs
from siding.core.errors import SidingError
from siding.core.order.route import OrderedRoute
from siding.core.progress.partition import Partition
from siding.core.progress.reader import ReaderActions
from siding.core.record import Record
from siding.core.retry.failure_router import FailureRouter
from siding.core.retry.scheduler import Scheduler
from siding.core.state import Start
from siding.core.stats import RouteStats
from siding.kafka.state_log import StateLog
from siding.observe.lag import own_lag
from siding.observe.snapshot import RouteSnapshot, Waiting
from siding.runtime.driver import ReaderDriver
from siding.runtime.reports import HOST, OWN_KEY
from siding.runtime.route_driver import RouteDriver
from siding.runtime.shared import Shared

log = structlog.get_logger()

ROLES = ("router", "scheduler")


class RunningRoute:
    wants_records = True  # of its `state` topic

    def __init__(
        self,
        shared: Shared,
        config: models.Route,
        roles: Collection[str],
        stats: RouteStats,
        on_fault: Callable[[SidingError], None],
    ) -> None:
        """Raises SetupError for a schema file that cannot be used."""
        context, names = shared.context, config.names
        self.config = config
        self.state_log = StateLog(context.kafka, names.state)
        self.topic_ids: dict[str, str] = {}  # as they were at its start; empty until then
        self.first_offsets: dict[int, int] = {}
        self.tiers: list[str] = []
        self.driver: RouteDriver | None = None
        self.router: OrderedRoute | FailureRouter | None = None
        self.scheduler: Scheduler | None = None
        self._shared = shared
        self._context = context
        self._stats = stats
        self._on_fault = on_fault
        self._is_scheduler = "scheduler" in roles
        if "router" in roles and config.handler:
            group, endpoint = shared.group(config.group, config), shared.endpoint(config).endpoint
            self.router = OrderedRoute(
                config.retries, config.delivery, group, endpoint, stats, random.random, shared.lock_memory
            )
            self.driver = RouteDriver(context, self.router, config, on_fault)
        elif "router" in roles:
            group = shared.group(names.own_group("router"), config)
            self.router = FailureRouter(config.retries, group, stats, random.random)
            ReaderDriver[ReaderActions](context, self.router, context.kafka.retries, log)

    @property
    def has_started(self) -> bool:
        return bool(self.topic_ids)

    @property
    def unavailable_reason(self) -> str | None:
        """Why its handler or its schema registry cannot be reached."""
        if self.driver is None:
            return None
        validator = self.driver.validator
        return self.driver.route.endpoint.unavailable_reason or (
            validator.unavailable_reason if validator else None
        )

    async def open_handler(self) -> None:
        if self.driver:
            await self.driver.handler.open()

    async def find_start(self) -> None:
        """`latest` means the route's first start, so that a restart or a new partition skips nothing."""
        if self.driver is None or self.config.start == "earliest":
            return
        cluster = self._context.kafka.cluster
        source = cluster.known[self.config.topic]
        while (offsets := self.state_log.state.start_offsets(source.id)) is None:
            ends = {tp.partition: end for tp, end in (await cluster.ends(source.tps())).items()}
            start = Start(source.id, ends, by=HOST, at=clock.now().wall_ms)
            await self.state_log.write({f"start/{uuid4().hex}".encode(): start})
            await self.state_log.catch_up()
        self.first_offsets = offsets

    def start(self, tiers: list[str]) -> None:
        """The cluster must know its topics. `tiers` includes those that are no longer configured."""
        config, kafka = self.config, self._context.kafka
        self.tiers = tiers
        topics = [config.topic, *tiers, *(need.name for need in needs(config))]
        # A route that no longer keeps order still drains what waits.
        if self.driver and config.names.waiting in kafka.cluster.known:
            topics.append(config.names.waiting)
        self.topic_ids = {name: kafka.cluster.known[name].id for name in topics}
        if isinstance(self.router, OrderedRoute):
            assert self.driver
            self._shared.endpoint(config).handlers.append(self.driver.handler)
            kafka.sources.open()
            self.topics_described()
            self._state_changed()
            self.router.start(self.first_offsets)
        elif self.router:
            self.router.start()
        if self.router:
            kafka.retries.open()
            kafka.tiers.start(self.state_log.partition, self)
        if self._is_scheduler and tiers:
            self.scheduler = self._shared.scheduler(config)
            self.scheduler.add_route(config.retries, tiers, self._stats)
        self._wake()

    def topics_described(self) -> None:
        if self.driver:
            known, names = self._context.kafka.cluster.known, self.config.names
            self.driver.route.topics_described(known[names.source], known[names.due])
            if names.waiting in self.topic_ids:
                self.driver.route.waiting_described(known[names.waiting])
            self.driver.wake()

    def drop_former_tiers(self, deleted: list[str]) -> None:
        self.tiers = [tier for tier in self.tiers if tier not in deleted]
        self.topic_ids = {name: id for name, id in self.topic_ids.items() if name not in deleted}
        if self.scheduler:
            self.scheduler.remove_route(self.config.names, deleted, 0)
            self._wake()

    async def stop(self, drain_timeout: float) -> None:
        """Starts nothing new, waits for what is under way, commits, and leaves the subscriptions."""
        router, scheduler, started = self.router, self.scheduler, self.has_started
        unused = scheduler.remove_route(self.config.names, self.tiers, drain_timeout) if scheduler else []
        if router and started:
            router.stop(drain_timeout)
            self._context.kafka.tiers.stop(self.state_log.partition)
        self._wake()
        known = self._context.kafka.cluster.known
        of_tiers = [tp for topic in unused for tp in known[topic].tps()]
        while (router and router.partitions) or (
            scheduler and any(tp in scheduler.partitions for tp in of_tiers)
        ):
            await asyncio.sleep(0.02)
        if self.driver and started:
            self.driver.route.close()
            self._shared.endpoint(self.config).handlers.remove(self.driver.handler)
        if router:
            self._context.drivers[router].detach()
        if self.driver:
            await self.driver.handler.close()

    def snapshot(self, fault: str | None) -> RouteSnapshot:
        route, scheduler = self.driver and self.driver.route, self.scheduler
        known = self._context.kafka.cluster.known
        state = route.state if route else "running" if self.router else None
        if state != "paused" and self.unavailable_reason:
            state = "unreachable"
        owned = None
        if route and route.group.joined and route.group.is_subscribed(self.config.topic):
            waiting = self.config.names.waiting
            owned = {tp: own_lag(p) for tp, p in route.partitions.items() if tp.topic != waiting}
        tiers = {}
        for tp in (tp for topic in self.tiers for tp in known[topic].tps()):
            if scheduler and (partition := scheduler.partitions.get(tp)):
                oldest = partition.offsets.oldest()
                tiers[tp] = scheduler.leaves_at(oldest) if oldest else None
        return RouteSnapshot(
            self.config,
            self._stats.copy(),
            "stopped" if fault else state,
            bool(self.router and (self.has_started or fault)),
            owned,
            tiers,
            {number: Waiting.of(locks) for number, locks in route.locks().items()} if route else {},
            self.state_log.state,
            self.first_offsets,
        )

    # As the recipient of its `state` topic.

    def records_read(self, partition: Partition, records: list[Record], end: int) -> None:
        self.state_log.apply(records, end)
        self._state_changed()

    def _state_changed(self) -> None:
        if self.driver:
            self.driver.route.state_changed(self.state_log.state, OWN_KEY, clock.now())
            self.driver.wake()

    def out_of_range(self, partition: Partition) -> None:
        self._on_fault(SidingError(f"{partition.topic} no longer has the offset from which it was read"))

    def fetch_failed(self, partition: Partition, error: SidingError) -> None:
        self._context.faults.failed("Read", partition.topic, error)

    def _wake(self) -> None:
        for reader in filter(None, (self.router, self.scheduler)):
            self._context.drivers[reader].wake()
