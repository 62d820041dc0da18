"""The cluster: logs, stored commits, each route's state, and the faults of writes and commits."""

from collections import defaultdict

from siding.core import headers
from siding.core.progress import checkpoint
from siding.core.progress.committer import CommitError, Refusal
from siding.core.progress.group import Location
from siding.core.progress.reader import WriteError
from siding.core.record import Record, Topic, TopicPartition
from siding.core.state import State

WRITE_FAULTS = ["refused", "stored but failed", "slow"]
COMMIT_FAULTS = ["refused", "stored but failed", "timed out", "slow"]

_WRITE_ERRORS = {
    "refused": WriteError("NOT_ENOUGH_REPLICAS", "too few replicas"),
    "stored but failed": WriteError("_MSG_TIMED_OUT", "timed out"),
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
        self.states = defaultdict(State)  # by route
        self.watchers = defaultdict(dict)  # by partition or by route: what to call when it changes
        self.write_faults, self.commit_faults = [None], [None]  # each request meets one of these
        self._commits = {}
        self._clock, self._random, self._checks = world.clock, world.random, world.checks
        self._partitions = world.layout.partitions
        self._due_partitions = {plan.names.due: plan.due_partitions for plan in world.layout.routes}

    def topic(self, name):
        return Topic(name, f"cluster:{name}", self._due_partitions.get(name, self._partitions), 1)

    def append(self, tp, key, value, carried=()):
        packed = headers.pack(carried) if carried else b""
        self.logs[tp].append((self._clock.now().wall_ms, key, value, packed))
        self._notify(tp)

    def fetch(self, partition, start):
        entries = self.logs[partition.tp][start : start + _FETCH_RECORDS]
        return [Record(partition, n, *entry, 100 + len(entry[-1])) for n, entry in enumerate(entries, start)]

    def locate(self, group, tp):
        self._checks.taken_over(group, tp, self.committed(group, tp))
        return Location(self.topic(tp.topic).id, range(len(self.logs[tp])), self._commits.get((group, tp)))

    def committed(self, group, tp):
        offset, metadata = self._commits.get((group, tp), (0, ""))
        return checkpoint.decode(metadata, offset, self.topic(tp.topic).id)

    def set_state(self, names, key, value):
        self.states[names].apply(key, value)
        self._notify(names)

    def write(self, group, forward, reply):
        """`reply` gets the error, or None."""
        fault = self._random.choice(self.write_faults)
        if fault in _STORED:
            number, *copy = forward.copy(self.topic(forward.topic).partitions)
            self._checks.copied(group, forward)
            self.append(TopicPartition(forward.topic, number), *copy)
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
