"""What routes share: a member and a scheduler for each group, and an endpoint for each handler."""

import asyncio

import structlog

from siding.config import models
from siding.config.urls import address
from siding.core.order.memory import LockMemory
from siding.core.progress.group import Group
from siding.core.progress.read_ahead import ReadAhead
from siding.core.progress.reader import ReaderActions
from siding.core.retry.scheduler import Scheduler
from siding.kafka.group_consumer import GroupConsumer
from siding.runtime.driver import Context, ReaderDriver
from siding.runtime.group_driver import GroupDriver
from siding.runtime.route_driver import EndpointDriver

log = structlog.get_logger()


class Shared:
    """Each is made when the first route asks for it."""

    def __init__(self, context: Context, drain_timeout: float) -> None:
        self.context = context
        self.drain_timeout = drain_timeout
        self.restarting = asyncio.Lock()
        self.lock_memory = LockMemory()
        self._read_ahead = ReadAhead()
        self._groups: dict[str, GroupDriver] = {}
        self._schedulers: dict[str, Scheduler] = {}
        self._endpoints: dict[tuple[str, str], EndpointDriver] = {}

    @property
    def members(self) -> list[GroupConsumer]:
        return [driver.consumer for driver in self._groups.values()]

    def group(self, name: str, route: models.Route) -> Group:
        if name not in self._groups:
            session_timeout = self.context.kafka.factory.session_timeout
            group = Group(name, self._read_ahead, self.drain_timeout, session_timeout)
            self._groups[name] = GroupDriver(self.context, group, route.topic, self.drain_timeout)
        return self._groups[name].group

    def scheduler(self, route: models.Route) -> Scheduler:
        if route.group not in self._schedulers:
            scheduler = Scheduler(self.group(route.names.own_group("scheduler"), route))
            self._schedulers[route.group] = scheduler
            ReaderDriver[ReaderActions](self.context, scheduler, self.context.kafka.tiers, log)
        return self._schedulers[route.group]

    def endpoint(self, route: models.Route) -> EndpointDriver:
        """Routes share one if their calls end up in the same process, and so die together."""
        assert route.handler
        url = route.handler.url
        # A Python handler's workers serve only one route.
        name, only_for = (
            ("{}:{}".format(*address(url)), "") if url else (str(route.handler.python), route.label)
        )
        if (name, only_for) not in self._endpoints:
            self._endpoints[name, only_for] = EndpointDriver(self.context, name)
        return self._endpoints[name, only_for]

    async def close(self) -> None:
        await asyncio.gather(*(client.close() for client in self.members))
        await asyncio.gather(*(fetcher.close() for fetcher in self.context.kafka.fetchers))
