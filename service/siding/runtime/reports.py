"""Tells `siding status`, and the other instances, what only this instance knows about a route.

The report is a record in the route's `state` topic. There is none while all is well.
"""

import asyncio
import math
import socket
from uuid import uuid4

import structlog

from siding import clock, tasks
from siding.core.errors import SidingError
from siding.core.state import Entry, Report
from siding.kafka.state_log import StateLog

log = structlog.get_logger()

HOST = socket.gethostname()
OWN_KEY = f"report/{uuid4().hex}".encode()

# A report expires unless it is renewed, because an instance that is killed cannot take it back.
_RENEW_SECONDS, _LIFE_MS = 20.0, 60_000
_RETRY_SECONDS = 2.0
_MAX_REASON_CHARACTERS = 1000


class Reporter:
    def __init__(self) -> None:
        self._said: tuple[str, str] | None = None
        self._since = 0
        self._failing = False
        self._write_at = math.inf
        self._writing: asyncio.Task[None] | None = None

    def report(self, state_log: StateLog, news: tuple[str, str] | None) -> None:
        """Takes the route's state and its reason, or None if there is nothing to say. Call it often."""
        if self._writing is None and (news != self._said or clock.now().steady >= self._write_at):
            if news != self._said:
                self._said, self._since = news, clock.now().wall_ms
            self._writing = tasks.spawn(self._write(state_log))

    async def withdraw(self, state_log: StateLog) -> None:
        """Waits only briefly: a report that cannot be taken back expires."""
        for _ in range(2):  # the first round may only see an earlier write to its end
            self.report(state_log, None)
            if self._writing:
                await asyncio.wait([self._writing], timeout=0.5)

    async def _write(self, state_log: StateLog) -> None:
        now, state = clock.now(), state_log.state
        expired = [key for key, e in state.entries.items() if isinstance(e, Report) and e.until < now.wall_ms]
        entries: dict[bytes, Entry | None] = dict.fromkeys([*expired, OWN_KEY])
        if self._said:
            reason = self._said[1][:_MAX_REASON_CHARACTERS].encode(errors="replace").decode()
            entries[OWN_KEY] = Report(now.wall_ms + _LIFE_MS, self._said[0], reason, by=HOST, at=self._since)
        self._write_at = now.steady + _RETRY_SECONDS
        try:
            await state_log.write(entries)
        except SidingError as error:
            if not self._failing:
                log.warning("the route's state cannot be reported, so `status` lacks it", error=str(error))
            self._failing = True
        else:
            self._failing = False
            self._write_at = now.steady + _RENEW_SECONDS if self._said else math.inf
        self._writing = None
