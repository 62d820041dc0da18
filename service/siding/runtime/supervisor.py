"""Applies the wanted set of routes to this process, and watches over them."""

import asyncio
from collections.abc import Collection
from functools import partial

import structlog

from siding import garbage, tasks
from siding.config.models import Route
from siding.core.errors import SidingError
from siding.core.progress.group import LAST_COMMIT_SECONDS
from siding.kafka import provision, state_log, watchdog
from siding.kafka.client.replacing import Replaceable
from siding.kafka.clients import KafkaClients, with_retries
from siding.observe.snapshot import RouteSnapshot
from siding.runtime.driver import Context
from siding.runtime.shared import Shared
from siding.runtime.supervised_route import SupervisedRoute
from siding.runtime.survey import keep_surveying

log = structlog.get_logger()

_REPORT_INTERVAL = 0.5
_WATCHDOG_INTERVAL = 10.0


class Supervisor:
    def __init__(self, kafka: KafkaClients, roles: Collection[str], drain_timeout: float) -> None:
        self.routes: dict[str, SupervisedRoute] = {}  # by label
        self._kafka = kafka
        self._roles = roles
        self._shared = Shared(Context(kafka), drain_timeout)
        self._serving = tasks.spawn(kafka.keep_serving())
        self._watches: list[asyncio.Task[None]] = []

    async def apply(self, wanted: list[Route]) -> None:
        """Stops the routes that are no longer wanted or have changed, and starts the new ones.

        No new route starts until all have their handlers and topics. Raises SetupError if one cannot.
        """
        by_label = {route.label: route for route in wanted}
        unwanted = [label for label, route in self.routes.items() if by_label.get(label) != route.config]
        await self._stop([self.routes.pop(label) for label in unwanted])
        new = {
            label: SupervisedRoute(self._shared, route, self._roles)
            for label, route in by_label.items()
            if label not in self.routes
        }
        self.routes |= new
        try:
            if new:
                await self._start(list(new.values()))
        except SidingError:
            await self._stop([self.routes.pop(label) for label in new])
            raise

    async def stop(self) -> None:
        """Starts nothing new, waits for what is under way, commits, and leaves the groups."""

        async def stop_and_leave() -> None:
            await self._stop(list(self.routes.values()))
            await self._shared.close()

        for watch in self._watches:
            watch.cancel()
        for member in self._shared.members:
            member.keep_subscription()
        patience = self._shared.drain_timeout + LAST_COMMIT_SECONDS
        _, late = await asyncio.wait([tasks.spawn(stop_and_leave())], timeout=patience)
        if late:
            log.warning("Kafka did not answer in time, so the work since the last commit is repeated")
        self._serving.cancel()

    def snapshots(self) -> list[RouteSnapshot]:
        return [route.snapshot() for route in self.routes.values()]

    async def _start(self, routes: list[SupervisedRoute]) -> None:
        kafka, configs, runs = self._kafka, [r.config for r in routes], [r.run for r in routes]

        async def prepare() -> list[list[str]]:
            await with_retries(partial(provision.prepare, kafka.cluster, configs))
            await with_retries(
                partial(provision.check_waiting, kafka.cluster, [r.config for r in runs if r.driver])
            )
            logs = [run.state_log for run in runs if run.router]
            await with_retries(partial(state_log.catch_up, kafka, logs))
            return await with_retries(partial(provision.retry_topics, kafka.cluster, configs))

        tiers, _ = await asyncio.gather(prepare(), asyncio.gather(*(run.open_handler() for run in runs)))
        kafka.routes = [
            (r.config, kafka.cluster.known[r.config.topic].partitions) for r in self.routes.values()
        ]
        kafka.producer.open(configs[0].topic)  # now, so that no due record waits for a login
        for run in runs:
            await with_retries(run.find_start)
        for route, its_tiers in zip(routes, tiers, strict=True):
            route.start(its_tiers)
        if not self._watches:
            self._watches += map(
                tasks.spawn,
                (
                    keep_surveying(kafka.cluster, self._shared.context.faults, self.routes.values()),
                    self._keep_reporting(),
                    watchdog.watch_brokers(kafka.cluster, self._clients, configs[0].topic),
                    watchdog.watch_fetching(kafka.cluster, lambda: kafka.fetchers, _WATCHDOG_INTERVAL),
                ),
            )
            garbage.collect_rarely()

    async def _stop(self, routes: list[SupervisedRoute]) -> None:
        await asyncio.gather(*(route.stop(self._shared.drain_timeout) for route in routes))

    def _clients(self) -> list[Replaceable]:
        return [self._kafka.producer, *self._kafka.fetchers, *self._shared.members]

    async def _keep_reporting(self) -> None:
        while True:
            await asyncio.sleep(_REPORT_INTERVAL)
            for route in self.routes.values():
                route.report()
