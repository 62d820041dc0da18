import pytest

from siding.core.call import NoResponse
from siding.core.delivery.crash import RECOVERY_CALLS, RECOVERY_SECONDS
from siding.core.progress.checkpoint import Checkpoint
from tests.unit.rig import NAMES, Rig, offsets

POLL = 0.03  # a route looks this often whether another route's lone call is over


def outcomes(rig):
    return [(topic, h.offset, h.cause, h.crashes, h.reason) for topic, h in rig.copies()]


def test_one_drop_is_sent_again_on_a_new_connection_and_only_then_is_an_error():
    rig = Rig()
    rig.add(1)
    rig.drop(rig.start())
    again = rig.start()
    assert (offsets(again), again[0].needs_new_connection, rig.copies()) == ([0], True, [])
    rig.drop(again, NoResponse.DROPPED)
    assert (rig.start(), outcomes(rig)) == ([], [(NAMES.retry(5), 0, "error", 0, "")])


@pytest.mark.parametrize(
    ("count", "how", "reachable"),
    [(3, NoResponse.DROPPED_REUSED, True), (1, NoResponse.DROPPED, False), (1, NoResponse.DIED, True)],
)
def test_suspects_are_not_charged_and_go_alone_ahead_of_the_rest(count, how, reachable):
    rig = Rig()
    rig.add(count)
    rig.drop(rig.start(), how, reachable)
    rig.add(2)
    for offset in range(count):
        alone = rig.start_after_commit()
        assert (offsets(alone), rig.start(after=POLL)) == ([offset], [])
        rig.end(alone)
    assert (offsets(rig.start()), rig.copies()) == ([count, count + 1], [])


def test_a_dropped_lone_delivery_is_a_crash_and_goes_to_the_first_tier():
    rig = Rig()
    rig.add(1, attempts=2)
    rig.drop(rig.start(), reachable=False)
    rig.drop(rig.start_after_commit(), NoResponse.DROPPED)
    assert rig.start() == []
    assert outcomes(rig) == [(NAMES.retry(5), 0, "crash", 1, "")]


def test_a_record_that_has_crashed_goes_alone_and_its_second_crash_is_its_last():
    rig = Rig()
    rig.add(1, attempts=1, crashes=1)
    assert rig.start() == []
    rig.drop(rig.start_after_commit(after=0.5), NoResponse.DROPPED, reachable=False)
    assert outcomes(rig) == [(NAMES.dlq, 0, "crash", 2, "attempts")]


def crash_three_records(rig):
    rig.add(3)
    rig.drop(rig.start(), reachable=False)
    for _ in range(3):
        rig.drop(rig.start_after_commit(), NoResponse.DROPPED)
    assert (rig.start(), len(rig.copies())) == ([], 3)
    rig.member.commit()


def crash_a_second_time(rig):
    """Returns where the record goes."""
    rig.add(1, attempts=1, crashes=1)
    assert rig.start() == []
    rig.drop(rig.start_after_commit(after=0.5), NoResponse.DROPPED)
    [(topic, history)] = rig.copies()
    assert history.crashes == 2
    return topic


@pytest.mark.parametrize(("success_since", "topic"), [(False, NAMES.retry(60)), (True, NAMES.dlq)])
def test_a_handler_that_dies_of_anything_does_not_condemn_a_record_at_its_second_crash(success_since, topic):
    rig = Rig()
    crash_three_records(rig)
    if success_since:
        rig.add(1)
        rig.end(rig.start())
    assert crash_a_second_time(rig) == topic


def test_the_successes_of_one_route_do_not_hide_that_another_dies_of_anything():
    rig = Rig()
    other = Rig(topic="refunds", beside=rig)
    crash_three_records(rig)
    other.add(1)
    [call] = other.start()
    other.end([call])
    assert crash_a_second_time(rig) == NAMES.retry(60)


@pytest.mark.parametrize("suspects", [{1}, set()])
def test_the_next_killer_waits_until_the_copy_of_a_crash_is_committed(suspects):
    rig = Rig(inherited=Checkpoint(0, [], True, frozenset(suspects), crashed=frozenset({0})))
    rig.add(2)
    for _ in range(3):
        rig.member.commit(after=1)
        assert rig.start() == []
    assert len(rig.copies()) == 1
    assert offsets(rig.start_after_commit() or rig.start_after_commit(after=POLL)) == [1]
    assert rig.member.checkpoint().offset == 1


def test_a_batch_that_dies_alone_is_split_and_nobody_is_charged():
    rig = Rig(batch=3)
    rig.add(3)
    rig.drop(rig.start(), reachable=False)
    alone = rig.start()
    assert offsets(alone) == [0, 1, 2]
    rig.drop(alone, NoResponse.DROPPED, reachable=False)
    assert (offsets(rig.start_after_commit()), rig.copies()) == ([0], [])


def test_the_count_survives_siding_dying_with_the_handler():
    first = Rig()
    first.add(2)
    assert offsets(first.start()) == [0, 1]

    second = first.successor()
    second.add(2)
    assert offsets(second.start_after_commit()) == [0, 1]

    third = second.successor()
    third.add(2)
    third.end(third.start_after_commit())
    assert offsets(third.start_after_commit()) == [1]

    fourth = third.successor()
    fourth.add(1)
    assert fourth.start() == []
    assert outcomes(fourth) == [(NAMES.retry(5), 1, "crash", 1, "")]


def test_suspects_follow_the_partition_through_a_clean_release():
    rig = Rig()
    rig.add(2)
    rig.drop(rig.start())
    rig.member.revoke("orders", 0)
    rig.member.commit()
    assert rig.member.checkpoint() == Checkpoint(0, [], False, frozenset({0, 1}))


def test_a_slow_call_does_not_use_up_recovery_but_many_calls_do():
    rig = Rig(concurrency=RECOVERY_CALLS, inherited=Checkpoint(0, open=True))
    for count in (1, 1, 1, RECOVERY_CALLS - 3):
        rig.add(count)
        rig.end(rig.start_after_commit(after=RECOVERY_SECONDS))
    rig.add(1)
    assert len(rig.start()) == 1


def test_a_lone_call_is_the_only_one_of_all_routes_that_share_the_handler():
    rig = Rig()
    other = Rig(topic="refunds", beside=rig)
    rig.add(1)
    other.add(5)
    under_way = other.start()
    rig.drop(rig.start(), NoResponse.DIED)
    rig.member.commit()
    assert rig.start() == []
    other.end(under_way)
    assert other.start() == []
    alone = rig.start_after_commit(after=POLL)
    assert (offsets(alone), other.start(after=POLL)) == ([0], [])
    rig.end(alone)
    assert (rig.start(after=POLL), offsets(other.start())) == ([], [4])


def test_two_routes_that_lose_one_call_each_to_the_same_exit_charge_nobody():
    rig = Rig()
    other = Rig(topic="refunds", beside=rig)
    rig.add(1)
    other.add(1)
    first, second = rig.start(), other.start()
    # The handler is back at once, so either drop by itself would be its record's error.
    rig.end(first, NoResponse.DROPPED)
    other.drop(second, NoResponse.DROPPED)
    for each in (rig, other):
        alone = each.start_after_commit(after=POLL)
        assert offsets(alone) == [0]
        each.end(alone)
    assert (rig.copies(), other.copies()) == ([], [])


def test_a_crash_in_such_an_outage_does_not_condemn_a_record_that_is_charged_after_it():
    rig = Rig()
    crash_three_records(rig)
    rig.add(1, attempts=1, crashes=1)
    rig.add(1, attempts=1, crashes=1)
    assert rig.start() == []
    rig.drop(rig.start_after_commit(after=0.5), NoResponse.DROPPED)
    rig.end(rig.start_after_commit())
    assert outcomes(rig) == [(NAMES.retry(60), 0, "crash", 2, "")]
