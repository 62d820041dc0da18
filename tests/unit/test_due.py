"""The owner of a source partition serves `due` beside it."""

import pytest

from siding.core.call import Cause, Failure, NoResponse
from siding.core.state import Pause
from tests.unit.rig import ERROR, NAMES, WHO, Rig


def sent(calls):
    return [(record.partition.topic, record.key) for call in calls for record in call.records]


def due_numbers(rig):
    return sorted(tp.partition for tp in rig.route.partitions if tp.topic == NAMES.due)


@pytest.mark.parametrize(
    ("due", "served"), [(3, [[0], [1], [2]]), (7, [[0, 3, 6], [1, 4], [2, 5]]), (2, [[0], [1], []])]
)
def test_each_partition_of_due_goes_with_one_of_the_source(due, served):
    rig = Rig(partitions=(3, due))
    assert rig.member.subscription == ["orders"]
    for number, expected in enumerate(served):
        rig.member.assign("orders", number)
        assert due_numbers(rig) == expected
        rig.member.revoke("orders", number)
        rig.member.commit()
        assert (rig.member.released, rig.route.partitions) == (True, {})


def test_a_source_that_is_its_own_due_is_served_once():
    rig = Rig(topics={"names": {"due": "{topic}"}})
    rig.add(1, attempts=2)
    [call] = rig.start()
    assert (list(rig.route.partitions), call.records[0].history.attempts) == ([("orders", 0)], 2)


def test_partitions_that_are_added_are_served_or_handed_on():
    rig = Rig()
    rig.describe(source=1, due=3)
    rig.member.commit()
    assert due_numbers(rig) == [0, 1, 2]
    rig.describe(source=2, due=3)
    rig.member.commit()
    assert due_numbers(rig) == [0, 2]


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("result", [None, {0: ERROR}])
def test_a_retry_waits_while_its_key_is_in_a_call_of_the_source(batch, result):
    rig = Rig(batch=batch)
    rig.add(1, key=b"k")
    under_way = rig.start()
    rig.add(1, key=b"k", attempts=1)
    rig.add(1, key=b"other", attempts=1)
    assert sent(rig.start()) == [(NAMES.due, b"other")]
    rig.end(under_way, result)
    assert sent(rig.start()) == [(NAMES.due, b"k")]


@pytest.mark.parametrize("batch", [1, 5])
def test_a_new_record_waits_while_its_key_is_in_a_retry(batch):
    rig = Rig(batch=batch)
    rig.add(1, key=b"k", attempts=1)
    under_way = rig.start()
    rig.add(1, key=b"other")
    rig.add(2, key=b"k")
    assert sent(rig.start()) == [("orders", b"other")]
    rig.end(under_way)
    assert sent(rig.start()) == [("orders", b"k")] * min(batch, 2)


@pytest.mark.parametrize("batch", [1, 5])
def test_with_partition_ordering_the_source_and_due_take_turns(batch):
    rig = Rig(ordering="partition", batch=batch)
    rig.add(50, key=b"new")
    rig.add(5, key=b"retried", attempts=1)
    delivered = []
    while calls := rig.start():
        assert len(calls) == 1
        delivered += sent(calls)
        rig.end(calls)
    assert (len(delivered), delivered[-1]) == (55, ("orders", b"new"))


def test_records_without_a_key_do_not_wait_for_each_other():
    rig = Rig()
    rig.add(1)
    rig.add(1, attempts=1)
    assert len(rig.start()) == 2


@pytest.mark.parametrize("ordering", ["key", "partition"])
@pytest.mark.parametrize("result", [None, NoResponse.ABORTED, NoResponse.DIED])
def test_a_paused_source_partition_does_not_block_its_retries(ordering, result):
    rig = Rig(ordering=ordering)
    rig.add(2, key=b"k")
    under_way = rig.start()
    rig.add(1, key=b"k", attempts=1)
    rig.set_state(Pause(0, **WHO))
    assert rig.start() == []
    rig.drop(under_way, result)
    assert sent(rig.start()) == [(NAMES.due, b"k")]


def held_by_one_failure(**keys):
    """Offset 0 has stepped aside."""
    rig = Rig(outage={"after": 1, "patience": 60}, **keys)
    rig.add(1)
    rig.end(rig.start(), ERROR)
    assert (len(rig.copies()), rig.route.state) == (1, "held")
    return rig


def test_a_probe_is_not_spent_on_a_key_that_is_in_a_call():
    rig = held_by_one_failure()
    rig.add(1, key=b"k", attempts=1)
    assert sent(rig.start()) == [(NAMES.due, b"k")]
    for key in (b"old", b"new", b"k"):
        rig.add(1, key=key)
    assert sent(rig.start(after=1)) == [("orders", b"new")]


def test_parked_records_do_not_keep_a_run_of_poison_from_draining():
    rig = held_by_one_failure(ordering="partition")
    rig.add(10)
    rig.end(rig.start(), ERROR)
    rig.add(10, attempts=0)
    rig.driver.seconds += 60
    probes = []
    for _ in range(10):
        probes += (hanging := rig.start())
        assert rig.start(after=30) == []
        rig.end(hanging, Failure(Cause.TIMEOUT))
    assert sent(probes).count(("orders", None)) >= 4


def test_a_step_out_of_turn_starts_only_the_retries_that_the_budget_allows():
    rig = Rig(concurrency=8)
    rig.add(100)
    first = rig.start()
    rig.add(5, attempts=1)
    rig.route.calls_ended(first, [], rig.now)

    sent = rig.route.step_out_of_turn(rig.now).send
    assert [call.records[0].partition for call in sent] == [rig.due] * 2
