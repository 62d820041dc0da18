"""One route's core: the test plays the handler, the broker and the clock."""

from siding.core import headers
from siding.core.delivery.chooser import Chooser
from siding.core.delivery.crash import Floor
from siding.core.delivery.hold import Hold
from siding.core.delivery.route import Dispatcher
from siding.core.names import Names
from siding.core.outcomes import Cause, Failure
from siding.core.progress import checkpoint
from siding.core.progress.checkpoint import Checkpoint
from siding.core.progress.partition import Partition
from siding.core.record import History, Now, Record, TopicPartition
from siding.core.retry.policy import Policy
from siding.core.stats import RouteStats

NAMES = Names.of("orders", "billing")
WALL_MS = 1_800_000_000_000
ERROR = Failure(Cause.ERROR)


def record_at(offset=0, key=None, *, topic="orders", partition=None, size=10, carried=(), timestamp=WALL_MS):
    partition = partition or Partition(TopicPartition(topic, 0))
    return Record(
        partition, offset, timestamp, key, b"value", headers.pack(carried) if carried else b"", size
    )


def offsets(calls):
    return [record.offset for call in calls for record in call]


class Rig:
    def __init__(
        self,
        *,
        concurrency=4,
        batch=1,
        rate=None,
        hold=None,
        tiers=(5, 60, 900),
        floor=None,
        inherited=None,
    ):
        chooser = Chooser("orders", "key", batch, concurrency, rate, 0.2)
        policy = Policy(NAMES, tiers, 0, 1800, lambda: 0)
        self.hold = hold or Hold(None)
        self.dispatcher = Dispatcher(chooser, concurrency, policy, self.hold, floor or Floor(), RouteStats())
        self.source = Partition(TopicPartition("orders", 0), "id", inherited or Checkpoint(0))
        self.due = Partition(TopicPartition(NAMES.due, 0), "id")
        self.seconds = 1.0

    @property
    def now(self):
        return Now(self.seconds, WALL_MS + int(self.seconds * 1000))

    def add(self, count, key=None, **history):
        """Given a history, they are due retries."""
        partition = self.due if history else self.source
        first = partition.offsets.next
        records = [record_at(n, key, partition=partition) for n in range(first, first + count)]
        for record in records if history else ():
            record.history = History("orders", 0, record.offset, WALL_MS, **history)
        self.dispatcher.add(partition, partition.take(records, first + count, False)[0], self.now)

    def start(self, after=0.0):
        self.seconds += after
        return self.dispatcher.start(self.now)

    def start_after_commit(self, after=0.0):
        assert self.start(after) == []
        assert self.dispatcher.quarantine.needs_commit()
        self.commit()
        return self.start()

    def end(self, calls, result=None):
        self.seconds += 0.001
        if result is None:
            self.dispatcher.settle(calls, [], self.now)
        else:
            self.dispatcher.settle([], [(call, result) for call in calls], self.now)

    def copies(self):
        """Confirms the copies that were asked for. Returns the topic and the history of each."""
        moves = self.dispatcher.take_moves()
        for move in moves:
            move.record.partition.finish([move.record])
        return [(move.topic, headers.read(dict(move.headers), move.record)) for move in moves]

    def commit(self):
        for partition in (self.source, self.due):
            partition.committed = partition.checkpoint()

    def successor(self):
        """The next owner of the source, were this one to die now."""
        last = self.source.committed
        return Rig(inherited=checkpoint.decode(checkpoint.encode(last, "id"), last.offset, "id"))
