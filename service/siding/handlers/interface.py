"""What the router needs from any kind of handler."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from siding.core.outcomes import CallResult
from siding.core.record import Call, Now, Record


class Answers:
    """Gathers the calls that end during one turn of the event loop, so that they are settled as a list."""

    def __init__(self, settle: Callable[[], None]) -> None:
        self._done: list[Call] = []
        self._setbacks: list[tuple[Call, CallResult]] = []
        self._settle = settle
        self._call_soon = asyncio.get_running_loop().call_soon
        self._woken = False

    def end(self, call: Call, result: CallResult | None = None) -> None:
        if result is None:
            self._done.append(call)
        else:
            self._setbacks.append((call, result))
        if not self._woken:
            self.wake()

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            self._call_soon(self._settle)

    def take(self) -> tuple[list[Call], list[tuple[Call, CallResult]]]:
        taken = self._done, self._setbacks
        self._done, self._setbacks, self._woken = [], [], False
        return taken


class Handler(Protocol):
    """Ends each call that it is given exactly once, through the `Answers` it was made with."""

    async def open(self) -> None:
        """Raises SetupError if the handler can never work."""

    async def unavailable_reason(self) -> str | None:
        """Why calls cannot be sent now, or None if they can."""

    def send(self, calls: list[Call], now: Now) -> None: ...

    def abort(self, unwanted: Callable[[Record], bool]) -> None:
        """Ends the calls in flight that hold such a record, as ABORTED."""

    async def close(self) -> None: ...
