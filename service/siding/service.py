"""Starts the roles of every route, keeps them supplied, and stops them."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import partial

import structlog

from siding import garbage, tasks
from siding.config.models import Route, Settings
from siding.core.quarantine import Floor
from siding.core.tally import Tally
from siding.handlers.kinds import process_of
from siding.kafka import provision, state_log
from siding.kafka.committer import LAST_COMMIT_SECONDS
from siding.kafka.errors import Denied, KafkaTrouble
from siding.kafka.link import Link, patiently
from siding.kafka.state_log import StateLog
from siding.kafka.topic_watch import watch_topics
from siding.observe.view import RouteView
from siding.router.router import Router
from siding.router.sorter import Sorter
from siding.scheduler.scheduler import Scheduler

log = structlog.get_logger()

ROLES = ("router", "scheduler")


class Service:
    def __init__(self, link: Link, settings: Settings, routes: list[Route], roles: Collection[str]) -> None:
        self.views: list[RouteView] = []
        self._link = link
        self._routes = routes
        self._roles = roles
        self._drain_timeout = settings.drain_timeout
        self._state_logs: list[StateLog] = []
        self._loops: list[Router | Sorter | Scheduler] = []
        self._floors: defaultdict[object, Floor] = defaultdict(Floor)
        self._chores = [tasks.spawn(link.keep_serving())]
        for route in routes:
            self._add_router(route)

    async def start(self) -> None:
        """Nothing is consumed until every route has its handler and its topics."""
        link = self._link
        await asyncio.gather(
            *(loop.open() for loop in self._loops if isinstance(loop, Router)), self._prepare()
        )
        link.writer.open(self._routes[0].topic)  # now, so that no due record waits for a login
        await asyncio.gather(*(loop.start() for loop in self._loops))
        if "scheduler" in self._roles:
            tiers = await patiently(partial(provision.retry_topics, link.cluster, self._routes))
            await asyncio.gather(
                *(self._start_scheduler(*pair) for pair in zip(self.views, tiers, strict=True))
            )
        self._chores += [tasks.spawn(self._follow_state()), tasks.spawn(watch_topics(link, self._routes))]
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
        link, tally = self._link, Tally()
        decisions = StateLog(link, route.names.state)
        view = RouteView(link, route, tally, decisions.state)
        self.views.append(view)
        if "router" not in self._roles:
            return
        router: Router | Sorter
        if route.handler:
            floor = self._floors[process_of(route)]
            router = Router(link, route, route.handler, decisions, floor, tally, self._drain_timeout)
        else:
            router = Sorter(link, route, tally, self._drain_timeout)
        view.router_feeds, view.route_state = router.feeds, lambda: router.state
        self._state_logs.append(decisions)
        self._loops.append(router)

    async def _start_scheduler(self, view: RouteView, topics: list[str]) -> None:
        if topics:
            scheduler = Scheduler(self._link, view.route, topics, view.tally, self._drain_timeout)
            view.scheduler = (scheduler.feed, scheduler.timetable)
            self._loops.append(scheduler)
            await scheduler.start()

    async def _prepare(self) -> None:
        await patiently(partial(provision.prepare, self._link.cluster, self._routes))
        await patiently(partial(state_log.catch_up, self._link, self._state_logs))
        for view in self.views:
            view.prepared = True

    async def _follow_state(self) -> None:
        while True:
            await asyncio.sleep(self._link.tempo.state_interval)
            with suppress(KafkaTrouble, Denied):  # the clients log what is wrong
                await state_log.catch_up(self._link, self._state_logs)
