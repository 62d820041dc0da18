"""Owners of one partition of `waiting`, with the test as the broker between them."""

from random import Random

import pytest

from siding.core import headers
from siding.core.order.entry import SEQUENCES_PER_OWNER
from siding.core.order.locks import Locks, UnknownEntry
from siding.core.order.memory import LockMemory
from siding.core.order.waiting_log import WaitingLog
from siding.core.progress.checkpoint import Checkpoint
from siding.core.progress.partition import Partition, Phase
from siding.core.record import History, Record, TopicPartition
from siding.core.retry.forward import Forward
from tests.unit.rig import NAMES, WALL_MS, record_at


class Owner:
    def __init__(self, stored, name, inherited=None):
        """It notes the log's end, and its first commit succeeds."""
        self.stored, self.seconds = stored, 0.0
        partition = Partition(TopicPartition(NAMES.waiting, 0), "id", inherited or Checkpoint(0))
        self.log = WaitingLog(partition, range(len(stored)), name)
        partition.phase = Phase.OPEN

    def read(self):
        partition = self.log.partition
        records = [Record(partition, n, WALL_MS, *entry, 10) for n, entry in enumerate(self.stored)]
        return self.log.read(records, len(records), self.seconds)

    def writes(self):
        self.seconds += 2
        return self.log.take_writes(self.seconds) or self.log.take_writes(self.seconds + 1)

    def store(self, entries):
        for entry in entries:
            _, key, value, carried = entry.copy()
            self.stored.append((key, value, headers.pack(carried)))

    def sync(self):
        self.read()
        self.store(self.writes())
        return self.read()

    def park(self, offset, key=b"k"):
        history = History(
            "orders", 0, offset, WALL_MS, ordering="key", source_partition=0, source_offset=offset
        )
        return self.log.park(
            key, Forward(record_at(offset, key), NAMES.waiting, NAMES, 0, False, history), "id"
        )

    @property
    def waiting(self):
        return {key: list(locked.source_offsets()) for key, locked in self.log.locks.keys.items()}


def opened(stored, name, inherited=None):
    owner = Owner(stored, name, inherited)
    owner.sync()
    assert owner.log.is_open
    return owner


def test_what_a_former_owner_writes_counts_only_until_the_next_has_opened():
    former = opened(stored := [], "former")
    former.park(1)
    late = Owner(stored, "new")
    former.sync()
    late.sync()
    former.park(2)

    assert former.sync() == []
    late.read()
    assert (former.log.is_lost, late.log.is_lost, late.waiting) == (True, False, {b"k": [1]})


def test_of_two_that_open_together_the_second_must_begin_again():
    first, second = Owner(stored := [], "first"), Owner(stored, "second")
    openings = first.writes(), second.writes()
    first.store(openings[0] + openings[1] + openings[0])
    first.read(), second.read()

    assert (first.log.is_open, first.log.is_lost) == (True, False)
    assert (second.log.is_open, second.log.is_lost) == (False, True)


def test_an_owner_that_was_frozen_before_its_open_cannot_take_the_log_back():
    frozen = Owner(stored := [], "frozen")
    new = opened(stored, "new")
    frozen.sync()
    new.read()

    assert (frozen.log.is_lost, new.log.is_lost, len(stored)) == (True, False, 1)


def test_entries_that_land_out_of_turn_or_twice_count_once_and_in_order():
    owner = opened([], "owner")
    for offset in range(3):
        owner.park(offset)
    first, second, third = owner.writes()
    owner.store([first, third, first])
    assert owner.read() == [first]
    assert owner.sync() == [second, third]
    assert owner.waiting == {b"k": [0, 1, 2]}


def test_an_entry_that_kafka_confirmed_and_lost_is_written_again():
    owner = opened([], "owner")
    owner.park(0)
    lost = owner.writes()
    assert owner.writes() == []
    owner.seconds += 30
    assert owner.writes() == lost


@pytest.mark.parametrize("seed", range(20))
def test_a_reader_that_starts_at_any_commit_finds_the_same_records(seed):
    random, owner, model, commits = Random(seed), opened(stored := [], "owner"), {}, []
    for offset in range(200):
        if model and random.random() < 0.5:
            key, sequence = random.choice(list(model))
            owner.log.done(key, sequence, "", record_at())
            del model[key, sequence]
        else:
            key = random.choice([b"", b"a", b"b"])
            model[key, owner.park(offset, key)] = offset
        if random.random() < 0.3:
            owner.sync()
            commits.append(owner.log.partition.checkpoint())
    owner.sync()

    expected = {key: [offset for (k, _), offset in model.items() if k == key] for key, _ in model}
    assert owner.waiting == expected
    assert owner.log.locks.waiting == len(model)
    for commit in random.sample(commits, 5):
        assert opened(stored.copy(), "next", commit).waiting == expected


def test_with_nothing_needed_the_commit_is_at_the_end_and_the_last_entry_is_kept():
    owner = opened(stored := [], "owner")
    sequence = owner.park(0)
    owner.sync()
    assert (owner.log.partition.checkpoint().offset, owner.log.partition.checkpoint().first_to_read) == (1, 1)
    owner.log.done(b"k", sequence, "", record_at())
    owner.sync()

    commit = owner.log.partition.checkpoint()
    assert (commit.offset, commit.first_to_read, owner.log.locks.memory) == (3, 2, 0)
    assert opened(stored, "next", commit).log.locks.sequence == 2 * SEQUENCES_PER_OWNER


def test_a_record_that_is_no_entry_is_passed_over_and_an_unknown_entry_is_not():
    locks = Locks()
    for junk in (b"", b"{", b'{"type":"park/1"}', b"\xff", None):
        assert locks.read(record_at(carried=[("siding-entry", junk)])) == (None, False)
    with pytest.raises(UnknownEntry, match="later release"):
        locks.read(record_at(carried=[("siding-entry", b'{"type":"park/2","sequence":1}')]))


def test_past_the_limit_only_the_partitions_with_the_most_locks_stop_growing():
    memory = LockMemory(100)
    memory.update("large", 90), memory.update("small", 10)
    assert memory.may_grow("large")
    memory.update("small", 11)
    assert [memory.may_grow(name) for name in ("large", "small", "empty")] == [False, True, True]
