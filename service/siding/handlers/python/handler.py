"""Keeps a route's workers running, and shares its calls among them."""

import asyncio
from collections.abc import Callable, Collection

import structlog

from siding import clock, tasks
from siding.config import models
from siding.core.call import Call, NoResponse
from siding.core.errors import SetupError, SidingError
from siding.core.record import Now
from siding.handlers.interface import Answers
from siding.handlers.python.worker import Worker

log = structlog.get_logger()

_RESTART_PAUSE = 1.0
# A replacement that starts within this time is not worth calling the handler unreachable.
_START_PATIENCE = 5.0
_START_POLL = 0.01


class PythonHandler:
    def __init__(
        self, config: models.Handler, answers: Answers, on_fault: Callable[[SidingError], None]
    ) -> None:
        self._on_fault = on_fault
        self._config = config
        self._answers = answers
        self._workers: list[Worker] = []  # also those that are starting or on their way out
        self._keepers: list[asyncio.Task[None]] = []
        self._start_error: str | None = None

    async def open(self) -> None:
        workers = await asyncio.gather(*(self._start() for _ in range(self._config.workers)))
        self._keepers = [tasks.spawn(self._keep_replacing(worker)) for worker in workers]

    async def unavailable_reason(self) -> str | None:
        give_up_at = clock.now().steady + _START_PATIENCE
        while not any(worker.taking for worker in self._workers):
            if self._start_error or clock.now().steady > give_up_at:
                return self._start_error or f"a new worker is still importing {self._config.python}"
            await asyncio.sleep(_START_POLL)
        return None

    def send(self, calls: list[Call], now: Now) -> None:
        workers = [worker for worker in self._workers if worker.taking]
        if not workers:
            for call in calls:
                self._answers.end(call, NoResponse.UNSENT)
            return
        workers.sort(key=lambda worker: worker.load)
        even_load = -(-(len(calls) + sum(worker.load for worker in workers)) // len(workers))
        for worker in workers:
            if calls:
                room = even_load - worker.load
                worker.send(calls[:room])
                calls = calls[room:]

    def abort(self, calls: Collection[Call]) -> None:
        for worker in self._workers:
            worker.abort(calls)

    async def close(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*(worker.close() for worker in self._workers))

    async def _start(self) -> Worker:
        try:
            worker = Worker(self._config, self._answers, self._workers.remove)
        except OSError as error:
            raise SetupError(f"cannot start a worker for {self._config.python}: {error}") from error
        self._workers.append(worker)
        await worker.start()
        return worker

    async def _keep_replacing(self, worker: Worker) -> None:
        while True:
            await worker.needs_successor.wait()
            if not worker.was_called:  # it may die by itself every time
                await asyncio.sleep(_RESTART_PAUSE)
            try:
                successor = await self._start()
            except SetupError as error:
                worker.retire()  # it may hold a port or a lock that the import needs
                if str(error) != self._start_error:
                    log.error("a worker cannot be replaced", handler=self._config.python, error=str(error))
                if self._start_error and not any(other.taking for other in self._workers):
                    self._on_fault(error)
                self._start_error = str(error)
                await asyncio.sleep(_RESTART_PAUSE)
            else:
                worker.retire()
                worker, self._start_error = successor, None
