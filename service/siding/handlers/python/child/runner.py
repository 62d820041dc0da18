"""Calls the function: a coroutine function as a task for each record, any other on threads."""

import asyncio
import contextvars
import inspect
import io
import json
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from functools import cache, partial
from typing import Any

from siding.api import Record
from siding.core.call import Cause, Failure
from siding.handlers.python.channel import Cancel, Deliver, Failed, Heard, Order
from siding.handlers.python.child.failures import failed, last_line
from siding.handlers.python.child.loading import Function, is_async
from siding.handlers.python.child.reporter import Reporter
from siding.handlers.python.child.threads import Threads

Calls = Iterable[tuple[int, Record]]


class Runner:
    def __init__(
        self, function: Function, concurrency: int, loop: asyncio.AbstractEventLoop, reporter: Reporter
    ) -> None:
        self._function = function
        self._loop = loop
        self._reporter = reporter
        self._context = contextvars.copy_context()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._flush_due = False
        # Reported in halves, so that Siding refills one while the other runs.
        self._half = concurrency // 2
        self._schemas: list[str] = []
        self._start: Callable[[Calls], None] = (
            partial(self._start_tasks, function)
            if is_async(function)
            else Threads(self._call_on_thread, concurrency, reporter).add
        )

    def obey(self, order: Order) -> None:
        if isinstance(order, Cancel):
            # Behind the first step of every task: one that is cancelled sooner would never report.
            self._loop.call_soon(self._cancel, order.numbers)
        else:
            self._start(self._decoded(order) if order.decode else enumerate(order.records, order.first))

    def _decoded(self, order: Deliver) -> Calls:
        self._schemas += order.new_schemas
        calls = dict(enumerate(order.records, order.first))
        for index, schema_number, start in order.decode:
            number, record = order.first + index, order.records[index]
            value = io.BytesIO(record.value or b"")
            value.seek(start)
            try:
                record.data = _reader(self._schemas[schema_number])(value)
            except Exception as error:
                self._reporter.send(Failed(number, Failure(Cause.DESERIALIZATION, last_line(error))))
                del calls[number]
        return calls.items()

    def _cancel(self, numbers: list[int]) -> None:
        self._reporter.flush()
        self._reporter.send(Heard(numbers, [number for number in numbers if number not in self._tasks]))
        for number in numbers:
            if task := self._tasks.get(number):
                task.cancel()

    def _start_tasks(self, function: Function, calls: Calls) -> None:
        tasks, loop, call = self._tasks, self._loop, self._call_as_task
        for number, record in calls:
            tasks[number] = asyncio.Task(call(function, number, record), loop=loop, name="handler")

    async def _call_as_task(self, function: Function, number: int, record: Record) -> None:
        try:
            result = await function(record)
            while result is not None and _is_unfinished(result):
                result = await _awaitable(result)
        except BaseException as error:
            self._reporter.send(failed(number, error))
        else:
            self._reporter.done(number)
            if len(self._reporter.unsent) >= self._half:
                self._reporter.flush()
            elif not self._flush_due:
                self._flush_due = True
                self._loop.call_soon(self._flush)
        del self._tasks[number]

    def _flush(self) -> None:
        self._flush_due = False
        self._reporter.flush()

    def _call_on_thread(self, number: int, record: Record) -> None:
        context = self._context.copy()
        try:
            result = context.run(self._function, record)
            if result is not None and _is_unfinished(result):
                self._loop.call_soon_threadsafe(
                    self._start_tasks, lambda _: _awaitable(result), [(number, record)], context=context
                )
            else:
                self._reporter.done(number)
        except BaseException as error:
            self._reporter.send(failed(number, error))


@cache
def _reader(definition: str) -> Callable[[io.BytesIO], Any]:
    import fastavro

    return partial(fastavro.schemaless_reader, writer_schema=fastavro.parse_schema(json.loads(definition)))


def _is_unfinished(result: object) -> bool:
    """A decorator can hide what kind of function it wraps; only the result tells.

    Not every awaitable is work: an ORM's model may await to itself.
    """
    if isinstance(result, (Coroutine, asyncio.Future, Future)):
        return True
    if isinstance(result, BaseException) or (isinstance(result, type) and issubclass(result, BaseException)):
        raise result
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError("the handler returned a generator, so its body has not run")
    return False


def _awaitable(unfinished: Any) -> Any:
    return _outcome(unfinished) if isinstance(unfinished, Future) else unfinished


async def _outcome(future: Future[Any]) -> Any:
    """Work that has begun cannot be cancelled, and the call lasts as long as it runs."""
    waiter = asyncio.wrap_future(future)
    while not waiter.done():
        try:
            await asyncio.wait([waiter])
        except asyncio.CancelledError:
            future.cancel()
    return waiter.result()
