from random import Random

import pytest

from siding.core.progress import checkpoint
from siding.core.progress.checkpoint import MAX_CHARACTERS, Checkpoint
from siding.core.progress.partition import Partition
from siding.core.progress.read_ahead import ReadAhead
from siding.core.record import TopicPartition
from tests.unit.rig import record_at


@pytest.mark.parametrize("seed", range(60))
def test_each_owner_of_a_chain_takes_what_the_last_commit_left_unfinished(seed):
    """The log has gaps, reads overlap, owners die at any moment, and some have little room for metadata."""
    random = Random(seed)
    log = sorted(random.sample(range(400), random.choice([100, 300, 400])))
    ever_finished, said_finished, commit = set(), set(), (0, "")
    while commit[0] < 400:
        read_ahead = ReadAhead(partition_records=random.choice([30, 1000]))
        partition = Partition(
            TopicPartition("orders", 0), "id", checkpoint.decode(commit[1], commit[0], "id"), read_ahead
        )
        limit, finished, held = random.choice([70, MAX_CHARACTERS]), set(said_finished), []
        for _ in range(random.randrange(1, 20)):
            start = partition.offsets.next - random.randrange(10)
            end = min(start + random.randrange(80), 400)
            fetched = [record_at(n, partition=partition) for n in log if start <= n < end]
            taken, all_fit = partition.take(fetched, end, False)
            known = finished | {record.offset for record in held}
            new = [record for record in fetched if record.offset not in known]
            assert taken == (new if all_fit else new[: len(taken)])
            held += taken
            random.shuffle(held)
            ending = [held.pop() for _ in range(random.randint(0, len(held)))]
            partition.finish(ending)
            finished |= {record.offset for record in ending}
            ever_finished |= finished
            if random.random() < 0.5:
                now = partition.checkpoint()
                assert now.offset >= commit[0]
                commit = now.offset, checkpoint.encode(now, "id", limit)
                said_finished = finished_in(checkpoint.decode(commit[1], commit[0], "id"), log)
                assert said_finished <= finished
                assert said_finished == finished or limit < MAX_CHARACTERS
        partition.close()
        assert read_ahead.used == 0
    assert ever_finished == set(log)


def finished_in(commit, log):
    beyond = {offset for span in commit.finished for offset in span}
    return {offset for offset in log if offset < commit.offset or offset in beyond}


def test_one_stuck_record_holds_the_offset_but_not_the_knowledge_of_what_is_done():
    partition = Partition(TopicPartition("orders", 0), "id", Checkpoint(5))
    records, _ = partition.take([record_at(n, partition=partition) for n in (5, 6, 9)], 12, False)
    partition.finish(records[1:])
    assert partition.checkpoint() == Checkpoint(5, [range(6, 12)], open=True)
