"""What a route needs from any kind of handler."""

from collections.abc import Callable, Collection
from typing import Protocol

from siding import clock
from siding.core.call import Call, CallResult
from siding.core.record import Now


class Answers:
    """Gathers the calls that end during one turn of the event loop, so that they are settled as a list."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._done: list[Call] = []
        self._others: list[tuple[Call, CallResult]] = []
        self._wake = wake
        self.any = False

    def end(self, call: Call, result: CallResult | None = None) -> None:
        if result is None:
            self._done.append(call)
        else:
            call.failed_at = clock.now().wall_ms
            self._others.append((call, result))
        if not self.any:
            self.any = True
            self._wake()

    def take(self) -> tuple[list[Call], list[tuple[Call, CallResult]]]:
        taken = self._done, self._others
        self._done, self._others, self.any = [], [], False
        return taken


class Handler(Protocol):
    """Ends each call that it is given exactly once, through the `Answers` it was made with."""

    async def open(self) -> None:
        """Raises SetupError if the handler can never work."""

    async def unavailable_reason(self) -> str | None:
        """Why calls cannot be sent now, or None if they can."""

    def send(self, calls: list[Call], now: Now) -> None: ...

    def abort(self, calls: Collection[Call]) -> None:
        """Ends those of the calls that are in flight, as ABORTED."""

    async def close(self) -> None: ...
