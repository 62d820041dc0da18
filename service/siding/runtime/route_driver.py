"""Calls a route's handler, and fetches and writes for it, as the core's route says."""

import asyncio
from collections.abc import Callable
from functools import partial

import structlog

from siding import clock, tasks
from siding.config import models
from siding.core.delivery.endpoint import Endpoint, EndpointActions
from siding.core.errors import SidingError
from siding.core.order.entry import Entry
from siding.core.order.locks import Parked
from siding.core.order.route import OrderedActions, OrderedRoute
from siding.core.progress.partition import Partition
from siding.core.progress.reader import WriteError
from siding.core.record import Now, Record, TopicPartition
from siding.handlers.interface import Answers, Handler
from siding.handlers.kinds import make_handler
from siding.kafka.clients import with_retries
from siding.kafka.fetcher_pool import FetcherPool
from siding.kafka.producer import as_error
from siding.observe.tracing import traced
from siding.runtime.driver import Context, Driver, ReaderDriver
from siding.schemas import validator_for

log = structlog.get_logger()

# Reading through this much of `waiting` takes about as long as a jump to the next record that is wanted.
_BRIDGED_BYTES = 512 << 10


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


class RouteDriver(ReaderDriver[OrderedActions]):
    def __init__(
        self,
        context: Context,
        route: OrderedRoute,
        config: models.Route,
        on_fault: Callable[[SidingError], None],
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
        is_retry = records and partition.topic == self.route.names.due != self.route.names.source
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

    def _carry_out(self, actions: OrderedActions, now: Now) -> None:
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
        if actions.write_entries:
            self._kafka.producer.write(
                actions.write_entries, lambda e: (e.topic, e.copy()), self._entry_written
            )
        if actions.load:
            tasks.spawn(self._load(actions.load))
        if actions.trim:
            tasks.spawn(self._trim(actions.trim))
        if actions.fault:
            self._on_fault(actions.fault)
        self._kafka.sources.wake_for(self)  # only the sources' fetchers wait until records are wanted

    def _entry_written(self, entry: Entry, error: WriteError | None) -> None:
        if error:
            self.route.entry_refused(entry, error, clock.now())
            self._context.faults.failed("Write", entry.topic, as_error(entry.topic, error))
            self.wake()

    async def _load(self, wanted: dict[Partition, list[Parked]]) -> None:
        sizes = [parked.size for of_partition in wanted.values() for parked in of_partition]
        gap = _BRIDGED_BYTES * len(sizes) // sum(sizes)

        async def read() -> list[Record]:
            offsets = {p: {parked.offset for parked in wanted[p]} for p in wanted if p.active}
            return await self._kafka.scanner.at(offsets, gap)

        try:
            records = await with_retries(read)
        except SidingError as error:
            self._on_fault(error)
        else:
            for partition in wanted:
                self.route.loaded(partition, [r for r in records if r.partition is partition], clock.now())
            self.wake()

    async def _trim(self, offsets: dict[TopicPartition, int]) -> None:
        try:
            await self._kafka.cluster.delete_before(offsets)
        except SidingError as error:
            self._log.warning("finished entries of `waiting` are not deleted for now", error=str(error))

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
