"""Starts the roles of every route, keeps them supplied, and stops them."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import partial

import structlog

from siding import garbage, tasks
from siding.config.models import Route, Settings
from siding.core.delivery.crash import Floor
from siding.core.stats import RouteStats
from siding.handlers.kinds import process_of
from siding.kafka import provision, state_log
from siding.kafka.clients import KafkaClients, with_retries
from siding.kafka.committer import LAST_COMMIT_SECONDS
from siding.kafka.errors import Denied, KafkaUnavailable
from siding.kafka.state_log import StateLog
from siding.kafka.topic_watch import watch_topics
from siding.observe.view import RouteView
from siding.router.router import Router
from siding.router.sorter import Sorter
from siding.scheduler.scheduler import Scheduler

log = structlog.get_logger()

ROLES = ("router", "scheduler")


class Service:
    def __init__(
        self, kafka: KafkaClients, settings: Settings, routes: list[Route], roles: Collection[str]
    ) -> None:
        self.views: list[RouteView] = []
        self._kafka = kafka
        self._routes = routes
        self._roles = roles
        self._drain_timeout = settings.drain_timeout
        self._state_logs: list[StateLog] = []
        self._loops: list[Router | Sorter | Scheduler] = []
        self._floors: defaultdict[object, Floor] = defaultdict(Floor)
        self._chores = [tasks.spawn(kafka.keep_serving())]
        for route in routes:
            self._add_router(route)

    async def start(self) -> None:
        """Nothing is consumed until every route has its handler and its topics."""
        kafka = self._kafka
        await asyncio.gather(
            *(loop.open() for loop in self._loops if isinstance(loop, Router)), self._prepare()
        )
        kafka.writer.open(self._routes[0].topic)  # now, so that no due record waits for a login
        await asyncio.gather(*(loop.start() for loop in self._loops))
        if "scheduler" in self._roles:
            tiers = await with_retries(partial(provision.retry_topics, kafka.cluster, self._routes))
            await asyncio.gather(
                *(self._start_scheduler(*pair) for pair in zip(self.views, tiers, strict=True))
            )
        self._chores += [tasks.spawn(self._follow_state()), tasks.spawn(watch_topics(kafka, self._routes))]
        garbage.collect_rarely()

    async def stop(self) -> None:
        """Starts nothing new, waits for what is under way, commits, and leaves the groups."""
        closing = [tasks.spawn(loop.close()) for loop in self._loops]
        if closing:
            _, late = await asyncio.wait(closing, timeout=self._drain_timeout + LAST_COMMIT_SECONDS)
            if late:
                log.warning("Kafka did not answer in time, so the work since the last commit is repeated")
        for chore in self._chores:
            chore.cancel()

    def _add_router(self, route: Route) -> None:
        kafka, stats = self._kafka, RouteStats()
        decisions = StateLog(kafka, route.names.state)
        view = RouteView(kafka, route, stats, decisions.state)
        self.views.append(view)
        if "router" not in self._roles:
            return
        router: Router | Sorter
        if route.handler:
            floor = self._floors[process_of(route)]
            router = Router(kafka, route, route.handler, decisions, floor, stats, self._drain_timeout)
        else:
            router = Sorter(kafka, route, stats, self._drain_timeout)
        view.router_feeds, view.route_state = router.feeds, lambda: router.state
        self._state_logs.append(decisions)
        self._loops.append(router)

    async def _start_scheduler(self, view: RouteView, topics: list[str]) -> None:
        if topics:
            scheduler = Scheduler(self._kafka, view.route, topics, view.stats, self._drain_timeout)
            view.scheduler = (scheduler.feed, scheduler.timetable)
            self._loops.append(scheduler)
            await scheduler.start()

    async def _prepare(self) -> None:
        await with_retries(partial(provision.prepare, self._kafka.cluster, self._routes))
        await with_retries(partial(state_log.catch_up, self._kafka, self._state_logs))
        for view in self.views:
            view.prepared = True

    async def _follow_state(self) -> None:
        while True:
            await asyncio.sleep(self._kafka.tempo.state_interval)
            with suppress(KafkaUnavailable, Denied):  # the clients log what is wrong
                await state_log.catch_up(self._kafka, self._state_logs)
