"""Calls a route's handler, and fetches and writes for it, as the core's route says."""

import asyncio
from collections.abc import Callable
from functools import partial

import structlog

from siding import clock, tasks
from siding.config import models
from siding.core.delivery.endpoint import Endpoint, EndpointActions
from siding.core.delivery.route import Route, RouteActions
from siding.core.errors import SidingError
from siding.core.progress.partition import Partition
from siding.core.record import Now, Record
from siding.handlers.interface import Answers, Handler
from siding.handlers.kinds import make_handler
from siding.kafka.clients import with_retries
from siding.kafka.fetcher_pool import FetcherPool
from siding.observe.tracing import traced
from siding.runtime.driver import Context, Driver, ReaderDriver
from siding.schemas import validator_for

log = structlog.get_logger()


class EndpointDriver(Driver[EndpointActions]):
    def __init__(self, context: Context, name: str) -> None:
        self.endpoint = Endpoint()
        self.handlers: list[Handler] = []  # of its running routes; any of them can try a connection
        super().__init__(context, self.endpoint, log.bind(handler=name))

    def _carry_out(self, actions: EndpointActions, now: Now) -> None:
        if actions.connect:
            tasks.spawn(self._connect(self.handlers[0]))

    async def _connect(self, handler: Handler) -> None:
        self.endpoint.connected(await handler.unavailable_reason(), clock.now())
        self.wake()


class RouteDriver(ReaderDriver[RouteActions]):
    def __init__(
        self, context: Context, route: Route, config: models.Route, on_fault: Callable[[SidingError], None]
    ) -> None:
        assert config.handler
        self.validator = validator_for(config)
        super().__init__(
            context, route, context.kafka.retries, log.bind(topic=config.topic, group=config.group)
        )
        self.route = route
        self._on_fault = on_fault
        self._hurried = False
        self._schedule = context.turns.take
        self._answers = Answers(self.wake)
        self.handler = traced(partial(make_handler, config.handler, on_fault), self._answers, config)
        self._checks: dict[Partition, asyncio.Task[None]] = {}

    @property
    def wants_records(self) -> bool:
        return self.route.wants_records

    def records_read(self, partition: Partition, records: list[Record], end: int) -> None:
        super().records_read(partition, records, end)
        is_retry = records and partition.topic != self.route.names.source
        if is_retry and self._context.turns.is_crowded and not self._hurried:
            self._hurried = True
            self._loop.call_soon(self._step_out_of_turn)

    def _step_out_of_turn(self) -> None:
        self._hurried = False
        self._perform(self.route.step_out_of_turn)

    def _fetchers_for(self, partition: Partition) -> FetcherPool:
        return self._kafka.sources if partition.topic == self.route.names.source else self._fetchers

    def _tell(self, now: Now) -> None:
        super()._tell(now)
        if self._answers.any:
            self.route.calls_ended(*self._answers.take(), now)

    def _carry_out(self, actions: RouteActions, now: Now) -> None:
        if actions.abort:
            self.handler.abort(set(actions.abort))
        if actions.send:
            self.handler.send(actions.send, now)
        super()._carry_out(actions, now)
        for partition in actions.cancel_checks:
            if check := self._checks.pop(partition, None):
                check.cancel()
        for stub in actions.fetch_origin:
            self._checks[stub.partition] = tasks.spawn(self._fetch_origin(stub))
        for records in actions.validate:
            self._checks[records[0].partition] = tasks.spawn(self._validate(records))
        self._kafka.sources.wake_for(self)  # only the sources' fetchers wait until records are wanted

    async def _fetch_origin(self, stub: Record) -> None:
        source = self._kafka.cluster.known[self.route.names.source]
        try:
            [origin] = await with_retries(partial(self._kafka.scanner.origins, [stub.origin()], [source]))
        except SidingError as error:
            self._on_fault(error)
        else:
            self.route.origin_fetched(stub, origin, clock.now())
            self.wake()

    async def _validate(self, records: list[Record]) -> None:
        assert self.validator
        self.route.validated(records[0].partition, await self.validator.faults(records), clock.now())
        self.wake()
