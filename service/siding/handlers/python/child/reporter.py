"""Tells Siding how calls ended. Safe to use from any thread."""

import socket
import threading

from siding.handlers.python.channel import RECEIPTS, Done, Report, frame


class Reporter:
    def __init__(self, reports: socket.socket, receipts: memoryview) -> None:
        reports.setblocking(True)
        self.unsent: list[int] = []
        self._reports = reports
        self._receipts = receipts
        self._lock = threading.RLock()

    def done(self, number: int) -> None:
        """Notes a success, which the next `flush` sends."""
        self._receipts[number % RECEIPTS] = number
        self.unsent.append(number)

    def flush(self) -> None:
        with self._lock:
            if numbers := self.unsent[:]:
                del self.unsent[: len(numbers)]
                self.send(Done(numbers))

    def send(self, report: Report) -> None:
        with self._lock:
            try:
                self._reports.sendall(frame(report))
            except ConnectionError:
                return  # Siding is gone, and this process is about to follow
