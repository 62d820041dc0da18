"""A clock, topics and an application, all simulated. What they see of Siding is checked as it happens."""

import heapq
from collections import Counter, defaultdict
from itertools import count

from siding.core import headers
from siding.core.names import Names
from siding.core.outcomes import Cause, Failure, NoResponse
from siding.core.progress import checkpoint
from siding.core.record import Now, Record

NAMES = Names.of("orders", "billing")
TIMEOUT = 30.0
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

    def run(self, at_most):
        """Until nothing is left to happen."""
        while self._events:
            self.steady, _, action, arguments = heapq.heappop(self._events)
            assert self.steady < at_most, "it never comes to rest"
            action(*arguments)


class Kafka:
    def __init__(self, clock):
        self.logs = defaultdict(list)
        self.commits = {}
        self.settled = set()  # the (place, offset) of each record that was handled or copied
        self.on_append = lambda tp: None
        self._clock = clock

    def append(self, tp, key, value, carried=()):
        packed = headers.pack(carried) if carried else b""
        self.logs[tp].append((self._clock.now().wall_ms, key, value, packed))
        self.on_append(tp)

    def fetch(self, partition):
        start = partition.offsets.next
        entries = self.logs[partition.tp][start : start + 50]
        return [Record(partition, offset, *entry, 100) for offset, entry in enumerate(entries, start)]

    def committed(self, tp):
        offset, metadata = self.commits.get(tp, (0, ""))
        return checkpoint.decode(metadata, offset, tp.topic)

    def commit(self, tp, offset, metadata):
        before = self.committed(tp).offset
        assert offset >= before, "a commit fell"
        self.commits[tp] = offset, metadata
        for span in (range(before, offset), *self.committed(tp).finished):
            assert all((tp, n) in self.settled for n in span), "a commit passed an unfinished record"


class Application:
    """A record's value names its fate, as in `poison 17`."""

    def __init__(self, clock, kafka, random):
        self.outage = None  # error, unavailable, hang, down or reset
        self.done = set()
        self.deaths = Counter()  # by the record that caused them
        self.on_death = lambda killer: None
        self._clock, self._kafka, self._random = clock, kafka, random
        self._dead_until = 0.0
        self._open = {}  # for each call under way, how to answer it

    def reachable(self):
        return self.outage != "down" and self._clock.steady >= self._dead_until

    def call(self, call, reply):
        token, seconds = object(), self._random.uniform(0.002, 0.05)
        reused, call[0].needs_new_connection = not call[0].needs_new_connection, False
        dropped = NoResponse.DROPPED_REUSED if reused else NoResponse.DROPPED
        fates = [record.value.split()[0] for record in call]
        self._open[token] = reply, dropped
        if not self.reachable():
            self._clock.after(0.001, self._end, token, NoResponse.UNSENT)
        elif self.outage == "reset":
            self._clock.after(0.001, self._end, token, dropped)
        elif self.outage in ("error", "unavailable"):
            self._clock.after(seconds, self._end, token, Failure(Cause(self.outage)))
        elif b"killer" in fates and not self.outage:
            self._clock.after(seconds, self._die, token, call[fates.index(b"killer")].value)
        elif b"hang" in fates or self.outage:
            self._clock.after(TIMEOUT, self._end, token, Failure(Cause.TIMEOUT))
        else:
            self._clock.after(seconds + 3 * (b"slow" in fates), self._handle, token, call)

    def drop_calls(self):
        for token, (_, dropped) in list(self._open.items()):
            self._end(token, dropped)

    def _die(self, token, killer):
        if token in self._open:
            self.deaths[killer] += 1
            self._dead_until = self._clock.steady + self._random.uniform(0.5, 3)
            self.drop_calls()
            self.on_death(killer)

    def _handle(self, token, call):
        if token not in self._open:
            return
        failures = {i: failure for i, record in enumerate(call) if (failure := self._failure(record))}
        if failures and (len(call) == 1 or self._random.random() < 0.5):
            self._end(token, next(iter(failures.values())))
            return
        for index, record in enumerate(call):
            if index not in failures:
                self.done.add(record.value)
                self._kafka.settled.add((record.partition.tp, record.offset))
        self._end(token, failures or None)

    def _failure(self, record):
        match record.value.split()[0]:
            case b"poison":
                return Failure(Cause.ERROR)
            case b"rejected":
                return Failure(Cause.REJECTED)
            case b"busy":
                return Failure(Cause.UNAVAILABLE)
            case b"flaky" if not record.origin().attempts:
                return Failure(Cause.THROTTLED, retry_after=self._random.choice([0, 200]))
        return None

    def _end(self, token, result):
        if token in self._open:
            self._open.pop(token)[0](result)
