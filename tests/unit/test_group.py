"""Commits, rebalances and the subscription."""

import pytest

from siding.core.call import NoResponse
from siding.core.progress.checkpoint import Checkpoint
from siding.core.progress.committer import CommitError, Refusal
from siding.core.progress.group import LAST_COMMIT_SECONDS
from siding.core.record import TopicPartition
from tests.unit.rig import DRAIN_TIMEOUT, ERROR, NAMES, Member, Rig, offsets

SESSION_TIMEOUT = 10
UNKNOWN = CommitError(Refusal.UNKNOWN, "timed out")
REBALANCING = CommitError(Refusal.REBALANCING, "rebalance in progress")
DENIED = CommitError(Refusal.HOPELESS, "denied")


def busy_rig():
    """It has work for many calls, one at a time."""
    rig = Rig(member=Member(session_timeout=SESSION_TIMEOUT), concurrency=1)
    rig.add(100)
    return rig


def two_routes():
    rig = Rig()
    return rig, Rig(topic="refunds", member=rig.member)


@pytest.mark.parametrize(
    "error", [UNKNOWN, REBALANCING, DENIED, None], ids=lambda e: e.text if e else "hangs"
)
def test_no_call_starts_after_a_session_timeout_without_a_commit(error):
    rig, calls_each_second = busy_rig(), []
    for _ in range(2 * SESSION_TIMEOUT):
        rig.end(calls := rig.start())
        calls_each_second.append(len(calls))
        rig.driver.run(0.5)
        if error and rig.member.committing:
            rig.member.end_commit(error)
        rig.end(rig.start())
        rig.driver.seconds += 0.5
    assert calls_each_second == [1] * SESSION_TIMEOUT + [0] * SESSION_TIMEOUT
    assert len(rig.start_after_commit()) == 1


def test_a_commit_that_was_sent_a_session_timeout_ago_proves_nothing():
    rig = busy_rig()
    rig.end(rig.start())
    rig.end(rig.start(after=1))
    assert rig.start(after=SESSION_TIMEOUT) == []
    rig.member.end_commit()
    assert len(rig.start_after_commit()) == 1


def test_after_a_freeze_calls_wait_for_a_commit_though_nothing_has_changed():
    rig = Rig(member=Member(session_timeout=SESSION_TIMEOUT))
    rig.driver.seconds += SESSION_TIMEOUT
    rig.add(1)
    assert offsets(rig.start_after_commit()) == [0]


def test_a_quiet_time_is_no_reason_to_wait():
    rig = Rig(member=Member(session_timeout=SESSION_TIMEOUT))
    for _ in range(2 * SESSION_TIMEOUT):
        rig.driver.run(1)
    rig.add(1)
    assert offsets(rig.start()) == [0]


def test_idle_partitions_are_committed_again_before_kafka_can_expire_them():
    member = Rig().member
    before, renewals = dict(member.stored), 0
    for _ in range(5):
        member.stored.clear()
        for _ in range(59):
            member.driver.run(1)
            renewals += bool(member.committing)
            member.commit()
        assert member.stored == before
    assert renewals <= 10


def test_a_partition_is_not_read_until_a_commit_has_marked_it_open():
    rig = Rig(partitions=(2, 2))
    rig.member.revoke("orders", 0)
    rig.member.commit()
    rig.member.group.assigned([TopicPartition("orders", 0)])
    rig.driver.step_soon(rig.member.group)
    rig.driver.run()
    rig.add(1)
    assert rig.start_after_commit() == []
    rig.add(1)
    assert (offsets(rig.start()), rig.member.checkpoint().open) == ([0], True)


@pytest.mark.parametrize("error", [UNKNOWN, REBALANCING, DENIED], ids=lambda error: error.text)
def test_a_commit_that_fails_for_one_partition_counts_for_the_others(error):
    rig, other = two_routes()
    for each in (rig, other):
        each.add(1)
        each.end(each.start())
    rig.driver.run(1)
    rig.member.end_commit(error, topic="refunds")
    assert (rig.source.committed.offset, other.source.committed.offset) == (1, 0)
    rig.driver.run(1)
    assert list(rig.member.committing) == [other.source]


def test_a_commit_that_may_be_stored_late_is_overwritten():
    rig = Rig()
    rig.add(2, key=b"k")
    rig.end(rig.start())
    second = rig.start(after=1)
    late = {partition.tp: commit for partition, commit in rig.member.committing.items()}
    rig.member.end_commit(UNKNOWN)
    rig.end(second)
    rig.member.commit(after=1)
    rig.member.stored |= late
    rig.member.commit(after=1)
    assert rig.member.checkpoint().offset == 2


def test_metadata_that_the_broker_finds_too_large_is_cut():
    rig = Rig(concurrency=1000)
    rig.add(1000)
    rig.end([call for n, call in enumerate(rig.start()) if n * n % 97 > 48])
    rig.driver.run(1)
    [(_, refused)] = rig.member.committing.values()
    rig.member.end_commit(CommitError(Refusal.TOO_LARGE, "too large"))
    rig.member.commit(after=0.2)
    assert len(rig.member.stored["orders", 0][1]) <= len(refused) // 2


def test_a_rebalance_waits_for_calls_copies_and_the_last_commit():
    rig = Rig(concurrency=1)
    rig.add(2)
    under_way = rig.start()
    rig.member.revoke("orders", 0)
    rig.member.commit(after=1)
    rig.end(under_way, ERROR)
    copies = rig.writes()
    rig.member.commit(after=1)
    rig.end_writes(copies)
    assert (rig.start(after=0.02), rig.member.released) == ([], False)
    rig.member.commit()
    assert (rig.member.released, rig.member.checkpoint()) == (True, Checkpoint(1, []))


def test_a_call_that_outlasts_the_drain_timeout_is_left_to_the_next_owner():
    rig = Rig()
    rig.add(2)
    rig.end(rig.start()[1:])
    rig.member.revoke("orders", 0)
    rig.member.commit(after=DRAIN_TIMEOUT)
    assert (rig.member.released, rig.member.checkpoint()) == (True, Checkpoint(0, [range(1, 2)]))


@pytest.mark.parametrize(("error", "seconds"), [(DENIED, 0), (UNKNOWN, LAST_COMMIT_SECONDS + 1)])
def test_a_last_commit_that_keeps_failing_is_given_up(error, seconds):
    rig = Rig()
    rig.member.revoke("orders", 0)
    rig.member.end_commit(error)
    while not rig.member.released and rig.driver.seconds < 60:
        rig.driver.run(1)
        rig.member.end_commit(error)
    assert (rig.driver.seconds - 1, rig.route.partitions) == (seconds, {})
    assert "the last commit failed, so some work is repeated" in rig.driver.logs


def test_lost_partitions_are_not_committed():
    rig = Rig()
    rig.add(1)
    rig.end(rig.start())
    rig.member.lose_partitions()
    rig.member.commit(after=1)
    assert (rig.route.partitions, rig.member.checkpoint().offset) == ({}, 0)


def test_a_route_goes_on_when_only_the_partitions_of_another_are_lost():
    rig, other = two_routes()
    rig.member.lose_partitions([TopicPartition("refunds", 0)])
    rig.add(1)
    assert offsets(rig.start()) == [0]
    assert TopicPartition("refunds", 0) not in other.route.partitions


def test_a_stopped_route_leaves_the_subscription_only_after_its_last_commit():
    rig, other = two_routes()
    rig.add(1)
    under_way = rig.start()
    rig.stop()
    rig.member.commit(after=1)
    rig.end(under_way)
    rig.driver.run(0.02)
    assert rig.member.subscription == ["orders", "refunds"]
    rig.member.commit()
    assert (rig.member.subscription, rig.member.checkpoint()) == (["refunds"], Checkpoint(1, []))
    other.add(1)
    assert (rig.route.partitions, offsets(other.start())) == ({}, [0])


def test_a_route_leaves_after_release_after_and_joins_when_its_handler_is_back():
    rig, _ = two_routes()
    rig.add(1)
    rig.handler.up = False
    rig.end(rig.start(), NoResponse.UNSENT)
    rig.member.commit(after=29)
    assert rig.member.subscription == ["orders", "refunds"]
    rig.member.commit(after=1.1)
    assert (rig.member.subscription, rig.route.partitions) == (["refunds"], {})
    rig.member.revoke("orders", 0)

    rig.handler.up = True
    rig.driver.run(0.3)
    assert rig.member.subscription == ["orders", "refunds"]
    rig.member.assign("orders", 0)
    rig.add(1)
    assert (offsets(rig.start()), rig.copies()) == ([0], [])


def test_records_that_were_deleted_unread_are_counted_and_passed_over():
    rig = Rig()
    rig.member.extent = range(40, 50)
    rig.route.out_of_range(rig.source)
    rig.driver.step_soon(rig.route)
    rig.driver.run(0.1)
    rig.add(1)
    assert (offsets(rig.start()), rig.stats.lost) == ([40], {"source": 40})


def test_a_partition_whose_log_was_truncated_is_opened_anew():
    rig = Rig()
    rig.add(4)
    rig.end(rig.start())
    rig.member.commit(after=1)
    rig.member.extent = range(2)
    rig.route.out_of_range(rig.source)
    rig.driver.step_soon(rig.route)
    rig.member.commit()
    rig.add(1)
    assert (offsets(rig.start()), set(rig.route.partitions)) == ([0], {("orders", 0), (NAMES.due, 0)})


def test_an_idle_route_leaves_too_when_another_finds_their_handler_unreachable():
    rig = Rig()
    idle = Rig(topic="refunds", beside=rig)
    idle.driver.run(1)
    rig.add(1)
    rig.handler.up = False
    rig.end(rig.start(), NoResponse.UNSENT)
    rig.driver.run()
    idle.member.commit(after=30.1)
    assert idle.member.subscription == []
