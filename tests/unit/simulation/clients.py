"""A process's Kafka clients. They carry out actions and report what came of them; they decide nothing."""

from functools import partial

from siding.core.progress.group import Group
from tests.unit.simulation.layout import DRAIN_TIMEOUT, SESSION_TIMEOUT

_LATENCY = 0.005


class Member:
    """Joins a `Group` to its coordinator."""

    def __init__(self, world, process, name, read_ahead):
        self.group = Group(name, read_ahead, DRAIN_TIMEOUT, SESSION_TIMEOUT)
        self.coordinator = world.coordinators[name]
        self._clock, self._kafka, self._process = world.clock, world.kafka, process
        self._subscription = []
        self._epoch = 0  # rises when it joins anew, which makes its earlier commits stale
        process.add(self.group, self._carry_out)

    def assigned(self, tps):
        self._process.after(_LATENCY, self._tell, self.group.assigned, tps)

    def revoked(self, tps):
        self._process.after(_LATENCY, self._tell, self.group.revoked, tps)

    def heartbeat(self):
        """The first after a silence, by which it may learn that it has expired."""
        if self._subscription and not self.coordinator.knows(self):
            self._rejoin()

    def _rejoin(self):
        self._epoch += 1
        self._tell(self.group.lost, self._clock.now())
        self.coordinator.subscribe(self, self._subscription)

    def _tell(self, event, *arguments):
        event(*arguments)
        self._process.step_soon(self.group)

    def _carry_out(self, actions):
        if actions.subscribe is not None:
            self._subscription = actions.subscribe
            if self.coordinator.knows(self):
                self.coordinator.subscribe(self, self._subscription)
            else:
                self._rejoin()
        if actions.locate:
            found = {tp: self._kafka.locate(self.group.name, tp) for tp in actions.locate}
            self._answer(self.group.located, found)
        if actions.commit:
            self._clock.after(_LATENCY, self._commit, actions.commit, self._epoch)
        if actions.released:
            self.coordinator.released(self)

    def _commit(self, commits, epoch):
        is_member = self.coordinator.knows(self) and epoch == self._epoch
        self._kafka.commit(
            self.group.name, commits, is_member, partial(self._answer, self.group.commit_ended)
        )

    def _answer(self, event, result):
        self._process.after(_LATENCY, lambda: self._tell(event, result, self._clock.now()))


class ReaderClient:
    """Fetches and writes for a route or a scheduler."""

    def __init__(self, world, process, reader):
        self.closed = False
        self._clock, self._kafka, self._process, self._reader = world.clock, world.kafka, process, reader
        self._positions = {}  # of the partitions that it fetches

    def carry_out(self, actions):
        for partition in actions.stop_fetching:
            del self._positions[partition]
            del self._kafka.watchers[partition.tp][partition]
        for partition in actions.start_fetching:
            self._positions[partition] = partition.offsets.next
            self._kafka.watchers[partition.tp][partition] = partial(self._fetch_soon, partition)
            self._fetch_soon(partition)
        for forward in actions.write:
            reply = partial(self._process.after, 0, self._write_ended, forward)
            self._clock.after(_LATENCY, self._kafka.write, self._reader.group.name, forward, reply)

    def carry_out_for_waiting(self, actions):
        for entry in actions.write_entries:
            reply = partial(self._process.after, 0, self._entry_ended, entry)
            self._clock.after(_LATENCY, self._kafka.write_entry, self._reader.group.name, entry, reply)
        for partition, wanted in actions.load.items():
            self._process.after(3 * _LATENCY, self._load, partition, [parked.offset for parked in wanted])
        for tp, offset in actions.trim.items():
            self._clock.after(_LATENCY, self._kafka.trim, tp, offset)
        assert not actions.fault

    def _entry_ended(self, entry, error):
        if error and not self.closed:
            self._reader.entry_refused(entry, error, self._clock.now())
            self._process.step_soon(self._reader)

    def _load(self, partition, offsets):
        if not self.closed:
            kept = [offset for offset in sorted(offsets) if offset >= self._kafka.starts[partition.tp]]
            records = [record for offset in kept for record in self._kafka.fetch(partition, offset, 1)]
            self._reader.loaded(partition, records, self._clock.now())
            self._process.step_soon(self._reader)

    def _fetch_soon(self, partition):
        self._process.after(_LATENCY, self._fetch, partition)

    def _fetch(self, partition):
        if self.closed or partition not in self._positions:
            return
        if self._positions[partition] < self._kafka.starts[partition.tp]:
            self._reader.out_of_range(partition)
            self._process.step_soon(self._reader)
        elif records := self._kafka.fetch(partition, self._positions[partition]):
            self._positions[partition] = end = records[-1].offset + 1
            self._reader.records_read(partition, records, end, self._clock.now())
            self._process.step_soon(self._reader)
            self._fetch_soon(partition)

    def _write_ended(self, forward, error):
        if not self.closed:
            confirmed, refused = ([], [(forward, error)]) if error else ([forward], [])
            self._reader.writes_ended(confirmed, refused, self._clock.now())
            self._process.step_soon(self._reader)
