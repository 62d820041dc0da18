"""The cluster: logs, stored commits, each route's state, and the faults of writes and commits."""

from collections import Counter, defaultdict
from functools import partial

from siding.core import headers
from siding.core.progress import checkpoint
from siding.core.progress.committer import CommitError, Refusal
from siding.core.progress.group import Location
from siding.core.progress.reader import WriteError
from siding.core.record import Record, Topic, TopicPartition
from siding.core.state import State
from tests.unit.simulation.layout import SESSION_TIMEOUT

WRITE_FAULTS = ["refused", "stored but failed", "slow", "stored late"]
COMMIT_FAULTS = ["refused", "stored but failed", "timed out", "slow"]

_WRITE_ERRORS = {
    "refused": WriteError("NOT_ENOUGH_REPLICAS", "too few replicas"),
    "stored but failed": WriteError("_MSG_TIMED_OUT", "timed out"),
    "stored late": WriteError("_MSG_TIMED_OUT", "timed out"),
}
_COMMIT_ERRORS = {
    "refused": CommitError(Refusal.REBALANCING, "a rebalance is in progress"),
    "stored but failed": CommitError(Refusal.UNKNOWN, "timed out"),
    "timed out": CommitError(Refusal.UNKNOWN, "timed out"),
    "stale": CommitError(Refusal.HOPELESS, "unknown member"),
}
_STORED = (None, "slow", "stored but failed")
_FETCH_RECORDS = 50


class Kafka:
    def __init__(self, world):
        self.logs = defaultdict(list)  # by partition: timestamp, key, value and packed headers
        self.starts = Counter()  # by partition: the first offset that is not deleted
        self.states = defaultdict(State)  # by route
        self.watchers = defaultdict(dict)  # by partition or by route: what to call when it changes
        self.write_faults, self.commit_faults = [None], [None]  # each request meets one of these
        self._commits = {}
        self._lives = Counter()  # how often each topic was made anew
        self._clock, self._random, self._checks = world.clock, world.random, world.checks
        self._later = world.later
        self._partitions = world.layout.partitions
        self._due_partitions = {
            name: plan.due_partitions
            for plan in world.layout.routes
            for name in (plan.names.due, plan.names.waiting)
        }

    def topic(self, name):
        partitions = self._due_partitions.get(name, self._partitions)
        return Topic(name, f"cluster:{name}.{self._lives[name]}", partitions, 1)

    def recreate(self, name):
        self._lives[name] += 1
        for tp in self.topic(name).tps():
            self.logs[tp], self.starts[tp] = [], 0
            for group in [group for group, place in self._commits if place == tp]:
                self.move_commit(group, tp, None)

    def move_commit(self, group, tp, offset):
        """As Kafka's own tools do, which write no metadata. None deletes the commit."""
        self._commits.pop((group, tp), None)
        if offset is not None:
            self._commits[group, tp] = offset, ""
        self._checks.commit_moved(group, tp, self.starts[tp] if offset is None else offset)

    def trim(self, tp, offset):
        self.starts[tp] = max(self.starts[tp], offset)

    def append(self, tp, key, value, carried=()):
        packed = headers.pack(carried) if carried else b""
        self.logs[tp].append((self._clock.now().wall_ms, key, value, packed))
        self._notify(tp)

    def fetch(self, partition, start, most=_FETCH_RECORDS):
        entries = self.logs[partition.tp][start : start + most]
        return [Record(partition, n, *entry, 100 + len(entry[-1])) for n, entry in enumerate(entries, start)]

    def locate(self, group, tp):
        self._checks.taken_over(group, tp, self.committed(group, tp))
        extent = range(self.starts[tp], len(self.logs[tp]))
        return Location(self.topic(tp.topic).id, extent, self._commits.get((group, tp)))

    def committed(self, group, tp):
        offset, metadata = self._commits.get((group, tp), (0, ""))
        return checkpoint.decode(metadata, offset, self.topic(tp.topic).id)

    def set_state(self, names, key, value):
        self.states[names].apply(key, value)
        self._notify(names)

    def write(self, group, forward, reply):
        """`reply` gets the error, or None."""
        number, *copy = forward.copy(self.topic(forward.topic).partitions)
        self._write(partial(self._checks.copied, group, forward), (forward.topic, number), copy, reply)

    def write_entry(self, group, entry, reply):
        _, *copy = entry.copy()
        self._write(
            partial(self._checks.entry_stored, group, entry), (entry.topic, entry.partition), copy, reply
        )

    def _write(self, tell_checks, place, copy, reply):
        def store():
            tell_checks()
            self.append(TopicPartition(*place), *copy)

        fault = self._random.choice(self.write_faults)
        if fault in _STORED:
            store()
        elif fault == "stored late":
            self._later(self._random.uniform(0, 3 * SESSION_TIMEOUT), store)
        self._clock.after(self._latency(fault), reply, _WRITE_ERRORS.get(fault))

    def commit(self, group, commits, is_member, reply):
        """`reply` gets the errors by partition."""
        fault = self._random.choice(self.commit_faults) if is_member else "stale"
        if fault in _STORED:
            for partition, commit in commits.items():
                self._commits[group, partition.tp] = commit
                self._checks.committed(group, partition.tp, self.committed(group, partition.tp))
        error = _COMMIT_ERRORS.get(fault)
        self._clock.after(self._latency(fault), reply, dict.fromkeys(commits, error) if error else {})

    def _latency(self, fault):
        is_slow = fault in ("slow", "timed out")
        return self._random.uniform(0.5, 5) if is_slow else self._random.uniform(0.002, 0.02)

    def _notify(self, changed):
        for watcher in list(self.watchers[changed].values()):
            watcher()
