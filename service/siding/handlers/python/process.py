"""A worker's process and its channel, from Siding's side."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from msgspec import json

from siding import tasks
from siding.handlers.python import channel
from siding.handlers.python.channel import Inbox, Launch, Order, Report

# -P keeps the application's files from standing in for the modules that the worker itself imports.
_COMMAND = (sys.executable, "-P", "-m", "siding.handlers.python.child.main")


class Process:
    """Must be made on the main thread: Linux kills the worker when the thread that started it ends."""

    def __init__(self, function: str, concurrency: int, on_report: Callable[[Report], None]) -> None:
        # A pair for each direction, so that a failed write cannot discard reports that are still unread.
        (self._orders, their_orders), (reports, their_reports) = socket.socketpair(), socket.socketpair()
        receipts = channel.new_receipts()
        passed = (their_orders.fileno(), their_reports.fileno(), receipts)
        launch = json.encode(Launch(function, concurrency, os.getpid(), *passed))
        with their_orders, their_reports:
            try:
                # In a session of its own, Ctrl-C reaches neither the worker nor what it runs.
                self._child = subprocess.Popen(
                    [*_COMMAND, launch], stdin=subprocess.DEVNULL, pass_fds=passed, start_new_session=True
                )
            finally:
                self._receipts = channel.open_receipts(receipts)
        self.pid = self._child.pid
        self._on_report = on_report
        self._inbox: Inbox[Report] = Inbox(reports, Report)
        self._transport: asyncio.Transport | None = None
        self._loop = asyncio.get_running_loop()

    async def run(self) -> str:
        """Returns how the process ended, once all its reports are passed on."""
        self._transport, _ = await self._loop.create_unix_connection(asyncio.Protocol, sock=self._orders)
        self._loop.add_reader(self._inbox.source, self.read)
        await tasks.spawn_thread("worker", self._wait).wait()
        self.kill()
        self.hang_up()
        self.read()
        self._loop.remove_reader(self._inbox.source)
        self._inbox.source.close()
        self._inbox.ended = True
        code = self._child.returncode
        return f"exit code {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"

    def send(self, order: Order) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(channel.frame(order))

    def read(self) -> None:
        if self._inbox.ended:
            return
        for report in self._inbox.read():
            self._on_report(report)
        if self._inbox.ended:
            self._loop.remove_reader(self._inbox.source)

    def succeeded(self, number: int) -> bool:
        return self._receipts[number % channel.RECEIPTS] == number

    def hang_up(self) -> None:
        """Asks the worker to exit."""
        if self._transport:
            self._transport.abort()

    def kill(self) -> None:
        """Kills the worker and the processes that it started."""
        with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a group of zombies
            os.killpg(self.pid, signal.SIGKILL)

    def _wait(self) -> None:
        self._child.wait()
