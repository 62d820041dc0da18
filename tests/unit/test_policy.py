import pytest

from siding.core import headers
from siding.core.outcomes import Cause, Failure
from siding.core.retry.delay_queue import DelayQueue
from siding.core.retry.policy import Policy
from siding.core.stubs import stub
from tests.unit.rig import ERROR, NAMES, WALL_MS, record_at

DELAYS = (5, 60, 900)
POLICY = Policy(NAMES, DELAYS, 0.2, 1800, lambda: 0)


def history_of(move):
    return headers.read(dict(move.headers), move.record)


def journey(cause, policy=POLICY):
    """The tiers of a record that fails whenever it is due, and its history as a dead letter."""
    record, wall_ms, delays = record_at(), WALL_MS, []
    while not (move := policy.charge(record, Failure(Cause(cause)), wall_ms)).dead:
        delays.append(NAMES.delay_of(move.topic))
        record.history = history_of(move)
        wall_ms = record.history.due_at
    assert move.topic == NAMES.dlq
    return delays, move.dead.reason, move.dead.attempts


@pytest.mark.parametrize(
    ("causes", "expected"),
    [
        ("deserialization validation rejected", ([], "permanent", 1)),
        ("oversize skipped", ([], "permanent", 0)),
        ("unavailable throttled", ([5, 60, 900, 900], "deadline", 5)),
        ("error timeout", ([5, 60, 900], "attempts", 4)),
        ("crash", ([5], "attempts", 2)),
    ],
)
def test_each_cause_has_its_journey(causes, expected):
    for cause in causes.split():
        assert journey(cause) == expected


def test_without_tiers_the_first_failure_is_the_last():
    assert journey("unavailable", Policy(NAMES, [], 0, 1800, lambda: 0)) == ([], "attempts", 1)


def test_the_deadline_runs_from_the_first_counted_failure():
    record = record_at()
    record.history = history_of(POLICY.park(record, ERROR, WALL_MS))
    later = WALL_MS + 86_400_000
    record.history = history_of(POLICY.charge(record, ERROR, later))
    assert POLICY.charge(record, ERROR, later + 1_799_999).dead is None
    assert POLICY.charge(record, ERROR, later + 1_800_000).dead.reason == "deadline"


@pytest.mark.parametrize(
    ("chance", "retry_after", "wait_ms"),
    [(0, 0, 5000), (1, 0, 6000), (0, 2, 5000), (1, 100, 100_000), (0, float("inf"), 1_800_000)],
)
def test_jitter_and_retry_after_only_lengthen_a_wait(chance, retry_after, wait_ms):
    policy = Policy(NAMES, DELAYS, 0.2, 1800, lambda: chance)
    move = policy.charge(record_at(), Failure(Cause.THROTTLED, retry_after=retry_after), WALL_MS)
    assert history_of(move).due_at - WALL_MS == wait_ms + 1


@pytest.mark.parametrize("retry_after", [0, 7.5, 100, 1800])
def test_a_long_wait_hops_through_the_tiers_uncounted_and_holds_none_up(retry_after):
    timetable, wall_ms = DelayQueue(NAMES, DELAYS, 0.2), WALL_MS
    first = move = POLICY.charge(record_at(), Failure(Cause.THROTTLED, retry_after=retry_after), wall_ms)
    while move.topic != NAMES.due:
        timetable.add([record_at(topic=move.topic, carried=move.headers, timestamp=wall_ms)])
        assert timetable.next_time() - wall_ms <= NAMES.delay_of(move.topic) * 1200 + 1000
        wall_ms = timetable.next_time()
        assert timetable.take_due(wall_ms - 1) == []
        [move] = timetable.take_due(wall_ms)
    assert (wall_ms, move.headers) == (history_of(first).due_at, first.headers)


def test_records_of_a_tier_leave_by_their_own_times_unless_their_partition_is_gone():
    timetable = DelayQueue(NAMES, DELAYS, 0.2)
    records = [
        record_at(n, topic=NAMES.retry(5), carried=[("siding-due-at", b"%d" % (WALL_MS + wait))])
        for n, wait in enumerate([5900, 5100, 5500, 5200])
    ]
    timetable.add(records)
    timetable.drop({records[3].partition})
    assert [move.record.offset for move in timetable.take_due(WALL_MS + 5500)] == [1, 2]
    assert timetable.next_time() == WALL_MS + 5900


def test_a_stub_keeps_the_origin_and_nothing_that_could_be_too_large():
    record = record_at(7, key=b"k" * 2000, carried=[("trace", b"1")])
    move = stub(POLICY.charge(record, ERROR, WALL_MS), NAMES)
    assert (move.topic, move.record.key, move.record.value) == (NAMES.dlq, None, None)
    assert all(name.startswith("siding-") for name, _ in move.headers)
    history = history_of(move)
    assert (history.offset, history.reason, history.stub, history.due_at) == (7, "uncopyable", True, 0)
