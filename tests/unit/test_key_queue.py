from random import Random

import pytest

from siding.core.delivery.key_queue import MAX_BATCH_BYTES, KeyQueue
from siding.core.progress.partition import Partition
from siding.core.record import TopicPartition
from tests.unit.rig import record_at

KEY_OF = {"key": lambda record: record.key, "partition": lambda _: 0, "none": lambda _: None}


def offsets(records):
    return [record.offset for record in records]


class Model:
    """Every record that has not left, in order. Only the first of a key may lead a call."""

    def __init__(self, ordering):
        self.key_of, self.present, self.calls = KEY_OF[ordering], [], []

    def ahead_of(self, record):
        key, earlier = self.key_of(record), self.present[: self.present.index(record)]
        return [other for other in earlier if key is not None and self.key_of(other) == key]

    def waiting(self):
        return [record for record in self.present if not any(record in call for call in self.calls)]

    def ready(self):
        return {record for record in self.waiting() if not self.ahead_of(record)}

    def leave(self, records):
        self.present = [record for record in self.present if record not in records]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("batch", [1, 6])
@pytest.mark.parametrize("ordering", KEY_OF)
def test_the_queue_agrees_with_a_simple_model(ordering, batch, seed):
    random, queue, model = Random(seed), KeyQueue(KEY_OF[ordering], True), Model(ordering)
    partition = Partition(TopicPartition("orders", 0))
    for step in range(300):
        action = random.choice(["add", "take", "take", "end", "end", "end", "remove"])
        if action == "add":
            keys = random.choices([None, b"", b"a", b"a", b"b"], k=4)
            sizes = random.choices([10, 400_000, 2_000_000], [20, 5, 1], k=4)
            new = [record_at(step * 4 + n, keys[n], partition=partition, size=sizes[n]) for n in range(4)]
            queue.add(new)
            model.present += new
        elif action == "take":
            most = random.randint(1, 3)
            calls = [call.records for call in queue.take(most, batch)]
            for call in calls:
                assert 1 <= len(call) <= min(batch, *(record.batch_limit for record in call))
                assert len(call) == 1 or sum(record.size for record in call) <= MAX_BATCH_BYTES
                for index, record in enumerate(call):
                    assert set(model.ahead_of(record)) <= set(call[:index])
            model.calls += calls
            assert len(calls) == most or not model.ready()
        elif action == "end" and model.calls:
            call = model.calls.pop(random.randrange(len(model.calls)))
            back = [record for record in call if random.random() < 0.3]
            for record in back:
                record.batch_limit = random.randint(1, 6)
            gone = [record for record in call if record not in back]
            queue.release(gone)
            queue.put_back(back)
            model.leave(gone)
        elif action == "remove":
            unwanted = {record for record in model.present if random.random() < 0.1}
            removed = queue.remove(unwanted.__contains__)
            assert sorted(offsets(removed)) == offsets(r for r in model.waiting() if r in unwanted)
            model.leave(removed)
        assert sorted(offsets(queue.ready)) == sorted(offsets(model.ready()))


def test_a_batch_fills_with_records_of_one_key_in_order():
    queue = KeyQueue(KEY_OF["key"], True)
    queue.add([record_at(n, b"k") for n in range(5)])
    [call] = queue.take(9, 3)
    queue.release(call.records)
    [rest] = queue.take(9, 3)
    assert (offsets(call.records), offsets(rest.records)) == ([0, 1, 2], [3, 4])
