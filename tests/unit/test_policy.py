import pytest

from siding.core.call import Cause, Failure
from siding.core.retry.delay_queue import DelayQueue, Tier
from siding.core.retry.policy import Policy
from siding.core.settings import RetrySettings
from tests.unit.rig import ERROR, NAMES, WALL_MS, history_of, record_at

SETTINGS = RetrySettings(NAMES, (5, 60, 900), 0.2, 1800)
POLICY = Policy(SETTINGS, lambda: 0)


def tier(topic):
    tier = Tier(topic)
    tier.add_route(SETTINGS)
    return tier


def journey(cause, policy=POLICY):
    """The tiers of a record that fails whenever it is due, and its history as a dead letter."""
    record, wall_ms, delays = record_at(), WALL_MS, []
    while not (forward := policy.charge(record, Failure(Cause(cause)), wall_ms)).history.reason:
        delays.append(NAMES.delay_of(forward.topic))
        record.history = history_of(forward)
        wall_ms = record.history.due_at
    assert forward.topic == NAMES.dlq
    return delays, forward.history.reason, forward.history.attempts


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
    assert journey("unavailable", Policy(RetrySettings(NAMES, (), 0, 1800), lambda: 0)) == ([], "attempts", 1)


def test_the_deadline_runs_from_the_first_counted_failure():
    record = record_at()
    record.history = history_of(POLICY.park(record, ERROR, WALL_MS))
    later = WALL_MS + 86_400_000
    record.history = history_of(POLICY.charge(record, ERROR, later))
    assert POLICY.charge(record, ERROR, later + 1_799_999).topic != NAMES.dlq
    assert POLICY.charge(record, ERROR, later + 1_800_000).history.reason == "deadline"


@pytest.mark.parametrize(
    ("chance", "retry_after", "wait_ms"),
    [(0, 0, 5000), (1, 0, 6000), (0, 2, 5000), (1, 100, 100_000), (0, float("inf"), 1_800_000)],
)
def test_jitter_and_retry_after_only_lengthen_a_wait(chance, retry_after, wait_ms):
    policy = Policy(SETTINGS, lambda: chance)
    forward = policy.charge(record_at(), Failure(Cause.THROTTLED, retry_after=retry_after), WALL_MS)
    assert history_of(forward).due_at - WALL_MS == wait_ms + 1


@pytest.mark.parametrize("retry_after", [0, 7.5, 100, 1800])
def test_a_long_wait_hops_through_the_tiers_uncounted_and_holds_none_up(retry_after):
    queue, wall_ms = DelayQueue(), WALL_MS
    first = forward = POLICY.charge(record_at(), Failure(Cause.THROTTLED, retry_after=retry_after), wall_ms)
    while forward.topic != NAMES.due:
        queue.add(
            tier(forward.topic), [record_at(topic=forward.topic, carried=forward.headers, timestamp=wall_ms)]
        )
        assert queue.next_time() - wall_ms <= NAMES.delay_of(forward.topic) * 1200 + 1000
        wall_ms = queue.next_time()
        assert queue.take_due(wall_ms - 1) == []
        [forward] = queue.take_due(wall_ms)
    assert (wall_ms, forward.headers) == (history_of(first).due_at, first.headers)


def test_records_of_a_tier_leave_by_their_own_times_unless_their_partition_is_gone():
    queue = DelayQueue()
    records = [
        record_at(n, topic=NAMES.retry(5), carried=[("siding-due-at", b"%d" % (WALL_MS + wait))])
        for n, wait in enumerate([5900, 5100, 5500, 5200])
    ]
    queue.add(tier(NAMES.retry(5)), records)
    queue.drop({records[3].partition})
    assert [forward.record.offset for forward in queue.take_due(WALL_MS + 5500)] == [1, 2]
    assert queue.next_time() == WALL_MS + 5900


def test_a_stub_keeps_the_origin_and_nothing_that_could_be_too_large():
    record = record_at(7, key=b"k" * 2000, carried=[("trace", b"1")])
    forward = POLICY.charge(record, ERROR, WALL_MS).stub()
    assert (forward.topic, forward.record.key, forward.record.value) == (NAMES.dlq, None, None)
    assert all(name.startswith("siding-") for name, _ in forward.headers)
    history = history_of(forward)
    assert (history.offset, history.reason, history.stub, history.due_at) == (7, "uncopyable", True, 0)
