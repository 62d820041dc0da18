from siding.core.progress.partition import Partition
from siding.core.progress.read_ahead import PROCESS_BYTES, ReadAhead
from siding.core.record import TopicPartition
from tests.unit.rig import record_at

MEBIBYTE = 2**20


def partitions(count=3000):
    read_ahead = ReadAhead()
    return read_ahead, [
        Partition(TopicPartition("orders", number), read_ahead=read_ahead) for number in range(count)
    ]


def fill(partition, needed):
    """Offers it more than the whole budget, and returns the mebibytes that it then holds."""
    partition.take([record_at(n, partition=partition, size=100_000) for n in range(700)], 700, needed)
    return partition.held_bytes / MEBIBYTE


def test_records_that_only_wait_take_half_of_the_budget_and_then_their_share():
    _, (first, second, *_) = partitions()
    assert 32 <= fill(first, needed=False) < 32.1
    assert fill(second, needed=False) < 0.1
    assert not first.has_room(False)
    assert not second.has_room(False)
    assert second.has_room(True)


def test_stuck_partitions_leave_room_for_the_next():
    _, (waiting, *others) = partitions()
    fill(waiting, needed=False)
    held = [fill(partition, needed=True) for partition in others[:8]]
    assert 6 < held[0] < 7
    assert held[-1] > 1
    assert not others[0].has_room(True)


def test_memory_is_bounded_though_every_partition_needs_more():
    read_ahead, everyone = partitions(100)
    assert all(fill(partition, needed=True) for partition in everyone)
    assert read_ahead.used < PROCESS_BYTES * 1.5 + 100 * 100_400
