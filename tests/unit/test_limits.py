import pytest

from siding.core.call import Cause, Failure
from tests.unit.rig import NAMES, Rig, offsets

THROTTLED, TIMEOUT = Failure(Cause.THROTTLED), Failure(Cause.TIMEOUT)


def retries_among(rig, calls):
    sent = []
    while len(sent) < calls:
        sent += (started := rig.start())
        rig.end(started)
    return sum(call.records[0].partition.topic == NAMES.due for call in sent[:calls])


def test_retries_keep_to_their_budget_while_new_records_wait():
    rig = Rig()
    rig.add(1000)
    rig.add(1000, attempts=1)
    assert 95 <= retries_among(rig, 500) <= 100


def test_retries_take_every_slot_that_new_records_leave():
    rig = Rig()
    rig.add(1)
    rig.add(10, attempts=1)
    assert retries_among(rig, 4) == 3


def test_the_budget_lapses_while_retries_are_over_five_minutes_late():
    rig = Rig()
    rig.add(100)
    rig.add(100, attempts=1)
    rig.driver.seconds += 301
    assert retries_among(rig, 100) == 100


@pytest.mark.parametrize("batch", [1, 7, 500])
def test_the_rate_counts_records_and_its_own_timer_keeps_it_up(batch):
    rig = Rig(rate=100, batch=batch, concurrency=2000)
    rig.add(2000)
    sent = rig.start()
    while rig.driver.seconds < 11:
        sent += rig.start(after=rig.wait + 0.001)
    assert 990 <= len(offsets(sent)) <= 1010


def test_what_the_rate_allows_beyond_a_whole_batch_does_not_wait_for_that_batch():
    rig = Rig(rate=100, batch=4)
    rig.start()
    rig.add(20)
    assert [len(call.records) for call in rig.start(after=1)] == [4, 2]


@pytest.mark.parametrize("overload", [THROTTLED, TIMEOUT])
def test_concurrency_halves_once_a_round_and_climbs_back(overload):
    rig = Rig(concurrency=16)
    rig.add(1000)
    rounds = []
    for result in [overload] * 5 + [None] * 20:
        calls = rig.start(after=0.1)
        rig.end(calls, result)
        rounds.append(len(calls))
    assert rounds[:9] == [16, 8, 4, 2, 1, 1, 2, 4, 8]
    assert rounds[-1] == 16


def test_a_few_records_that_hang_among_many_successes_lower_nothing():
    rig = Rig(concurrency=16)
    rig.add(100)
    calls = rig.start()
    rig.end(calls[2:])
    rig.end(calls[:2], TIMEOUT)
    assert len(rig.start()) == 16
