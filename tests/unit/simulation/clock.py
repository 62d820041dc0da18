"""Virtual time: everything in the simulation happens as an event of this clock."""

import heapq
from itertools import count

from siding.core.record import Now

_EPOCH_MS = 1_800_000_000_000


class Clock:
    def __init__(self):
        self.steady = 1.0
        self._events = []
        self._order = count()

    def now(self):
        return Now(self.steady, _EPOCH_MS + int(self.steady * 1000))

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.steady + seconds, next(self._order), action, arguments))

    def run(self, seconds):
        end = self.steady + seconds
        while self._events and self._events[0][0] <= end:
            self.steady, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.steady = end
