import pytest

from siding.core.delivery.crash import WARY_CALLS, WARY_SECONDS, Floor
from siding.core.outcomes import NoResponse
from siding.core.progress.checkpoint import Checkpoint
from tests.unit.rig import NAMES, Rig, offsets


def drop(rig, calls, silence=NoResponse.DROPPED_REUSED, reachable=True):
    """Returns what is sent again at once. The handler is back afterwards."""
    rig.end(calls, silence)
    again = rig.dispatcher.judge_drops(reachable, rig.now)
    rig.dispatcher.reachable = True
    return again


def outcomes(rig):
    return [(topic, h.offset, h.cause, h.crashes, h.reason) for topic, h in rig.copies()]


def test_one_drop_is_sent_again_on_a_new_connection_and_only_then_is_an_error():
    rig = Rig()
    rig.add(1)
    again = drop(rig, rig.start())
    assert (offsets(again), again[0][0].needs_new_connection, rig.copies()) == ([0], True, [])
    assert drop(rig, again, NoResponse.DROPPED) == []
    assert outcomes(rig) == [(NAMES.retry(5), 0, "error", 0, "")]


@pytest.mark.parametrize(
    ("count", "silence", "reachable"),
    [(3, NoResponse.DROPPED_REUSED, True), (1, NoResponse.DROPPED, False), (1, NoResponse.DIED, True)],
)
def test_suspects_are_not_charged_and_go_alone_ahead_of_the_rest(count, silence, reachable):
    rig = Rig()
    rig.add(count)
    assert drop(rig, rig.start(), silence, reachable) == []
    rig.add(2)
    for offset in range(count):
        alone = rig.start_after_commit()
        assert (offsets(alone), rig.start()) == ([offset], [])
        rig.end(alone)
    assert (offsets(rig.start()), rig.copies()) == ([count, count + 1], [])


def test_a_dropped_lone_delivery_is_a_crash_and_goes_to_the_first_tier():
    rig = Rig()
    rig.add(1, attempts=2)
    drop(rig, rig.start(), reachable=False)
    drop(rig, rig.start_after_commit(), NoResponse.DROPPED)
    assert rig.start() == []
    assert outcomes(rig) == [(NAMES.retry(5), 0, "crash", 1, "")]


def test_a_record_that_has_crashed_goes_alone_and_its_second_crash_is_its_last():
    rig = Rig()
    rig.add(1, attempts=1, crashes=1)
    assert rig.start() == []
    drop(rig, rig.start_after_commit(after=0.5), NoResponse.DROPPED, reachable=False)
    rig.start()
    assert outcomes(rig) == [(NAMES.dlq, 0, "crash", 2, "attempts")]


@pytest.mark.parametrize(("success_since", "topic"), [(False, NAMES.retry(60)), (True, NAMES.dlq)])
def test_a_handler_that_dies_of_anything_does_not_condemn_a_record_at_its_second_crash(success_since, topic):
    rig = Rig()
    rig.add(3)
    drop(rig, rig.start(), reachable=False)
    for _ in range(3):
        drop(rig, rig.start_after_commit(), NoResponse.DROPPED)
    assert rig.start() == []
    assert len(rig.copies()) == 3
    rig.commit()
    if success_since:
        rig.add(1)
        rig.end(rig.start())

    rig.add(1, attempts=1, crashes=1)
    assert rig.start() == []
    drop(rig, rig.start_after_commit(after=0.5), NoResponse.DROPPED)
    rig.start()
    assert [(to, history.crashes) for to, history in rig.copies()] == [(topic, 2)]


@pytest.mark.parametrize("suspects", [{1}, set()])
def test_the_next_killer_waits_until_the_copy_of_a_crash_is_committed(suspects):
    rig = Rig(inherited=Checkpoint(0, [], True, frozenset(suspects), crashed=frozenset({0})))
    rig.add(2)
    for _ in range(3):
        assert rig.start() == []
        rig.commit()
    assert len(rig.copies()) == 1
    assert rig.start() == []
    rig.commit()
    assert offsets(rig.start_after_commit() if suspects else rig.start()) == [1]


def test_a_batch_that_dies_alone_is_split_and_nobody_is_charged():
    rig = Rig(batch=3)
    rig.add(3)
    drop(rig, rig.start(), reachable=False)
    drop(rig, rig.start(), NoResponse.DROPPED, reachable=False)
    assert rig.start() == []
    assert (offsets(rig.start_after_commit()), rig.copies()) == ([0], [])


def test_the_count_survives_siding_dying_with_the_handler():
    first = Rig()
    first.add(2)
    first.commit()
    assert offsets(first.start()) == [0, 1]

    second = first.successor()
    second.add(2)
    assert offsets(second.start_after_commit()) == [0, 1]

    third = second.successor()
    third.add(2)
    assert third.start() == []
    third.end(third.start_after_commit())
    assert offsets(third.start_after_commit()) == [1]

    fourth = third.successor()
    fourth.add(1)
    assert fourth.start() == []
    assert outcomes(fourth) == [(NAMES.retry(5), 1, "crash", 1, "")]


def test_suspects_follow_the_partition_through_a_clean_release():
    rig = Rig()
    rig.add(2)
    drop(rig, rig.start())
    assert rig.source.checkpoint(closing=True) == Checkpoint(0, [], False, frozenset({0, 1}))


def test_a_slow_call_does_not_use_up_wariness_but_many_calls_do():
    rig = Rig(concurrency=WARY_CALLS, inherited=Checkpoint(0, open=True))
    for count in (1, 1, 1, WARY_CALLS - 3):
        rig.add(count)
        rig.end(rig.start_after_commit(after=WARY_SECONDS))
    rig.add(1)
    assert len(rig.start()) == 1


def test_a_lone_call_is_the_only_one_of_all_routes_that_share_the_handler():
    floor = Floor()
    rig, other = Rig(floor=floor), Rig(floor=floor)
    rig.add(1)
    other.add(5)
    under_way = other.start()
    drop(rig, rig.start(), NoResponse.DIED)
    assert rig.start() == []
    other.end(under_way)
    assert other.start() == []
    alone = rig.start_after_commit()
    assert (offsets(alone), other.start()) == ([0], [])
    assert other.dispatcher.wait(other.now)
    rig.end(alone)
    assert (rig.start(), offsets(other.start())) == ([], [4])
