"""When retries come back."""

import statistics
import time
from collections import Counter

import pytest

from tests.support.fates import fate
from tests.support.punctuality import Marker, lateness, waiting_record
from tests.support.waiting import settled, wait_for, wait_until

READ_AHEAD = 10_000


def test_a_retry_does_not_queue_behind_the_backlog(new_route, siding):
    route = new_route(partitions=4, tiers=["1s"])
    flaky = set()
    for _ in range(20):
        flaky.add(route.source.produce_many([fate("error ok")] + [fate("sleep=0.02")] * 199)[0])
    route.source.produce_many([fate("sleep=0.02")] * 200_000)
    instance = siding(route)
    route.app.wait_until_done(flaky)
    instance.stop()

    assert len(route.app.calls()) < 100_000
    late = lateness(route, route.tier("1s"))
    assert min(late) >= 0
    # The median, because a busy machine can hold up any single call.
    assert statistics.median(late) < 0.3


def test_a_full_slow_tier_does_not_delay_a_fast_one(new_route, siding):
    route, marker = new_route(tiers=["300ms", "15m"], outage=False), Marker(new_route, siding)
    route.source.produce_many([fate("error")] * 1000)
    siding(route)
    wait_for(route.tier("15m").count, 1000)
    marker.wait_until_ready()

    flaky = route.source.produce_many([fate("error ok")] * 200)
    copies = route.tier("300ms").read(1200)[1000:]
    assert sorted(copy.origin for copy in copies) == flaky

    marker.check_on_time(route, copies)
    assert route.tier("15m").committed(route.scheduler_group) == {0: 0}
    assert Counter(call.attempt for call in route.app.calls()) == {1: 1200, 2: 1200}


def test_a_route_that_fills_the_read_ahead_does_not_delay_another(new_route, siding):
    full = new_route(20, tiers=["15m"], handler={"timeout": "10m"})
    far_off = int(time.time() * 1000) + 900_000
    waiting = (waiting_record(full, n % 20, n, far_off) | {"value": bytes(100_000)} for n in range(700))
    full.tier("15m").create(20).write(waiting)
    full.source.produce_many([fate("hang", 100_000)] * 700, key="stuck", partition=0)
    route, marker = new_route(20, tiers=["1s"], jitter=0, outage=False), Marker(new_route, siding)
    # As with twenty routes: a partition that had to be stopped then waits this long to go on.
    instance = siding(full, route, kafka={"fetch.wait.max.ms": 2000}, drain_timeout="0")
    marker.wait_until_ready()
    route.source.wait_for_owners(route.group, 1)
    route.tier("1s").wait_for_owners(route.scheduler_group, 1)
    full.app.wait_for_calls(1)
    route.app.wait_until_done([route.source.produce(fate("error ok"), partition=1)])
    settled(lambda: instance.peak_megabytes() // 10)

    large = fate("ok", 20_000)
    new = route.source.produce_many([large] * 100, partition=0)
    soon = int(time.time() * 1000) + 1000
    route.tier("1s").write(waiting_record(route, 2, n, soon) | {"value": large} for n in range(100))
    marker.check_on_time(route, [copy for copy in route.tier("1s").read(101) if copy.origin[0] == 2])
    assert route.app.done() >= set(new)


def test_records_that_trickle_into_a_tier_are_each_retried_once(new_route, siding):
    route = new_route(tiers=["1s"], outage=False)
    siding(route)
    with route.source.traffic([fate("error ok")] * 3, every=0.02) as origins:
        wait_until(lambda: len(origins) >= 500)
    route.wait_until_drained()

    assert Counter(call.origin for call in route.app.calls()) == dict.fromkeys(origins, 2)
    assert min(lateness(route, route.tier("1s"))) >= 0


def test_jitter_spreads_the_waits_and_each_record_keeps_its_own_time(new_route, siding):
    route = new_route(tiers=["2s"], jitter=1, outage=False)
    route.source.produce_many([fate("error ok")] * 100)
    siding(route)
    route.wait_until_drained()

    copies = route.tier("2s").read()
    failed = {call.origin: call.ended for call in route.app.calls() if call.attempt == 1}
    assert all(failed[copy.origin] + 1.999 <= copy.due_at <= copy.timestamp / 1000 + 4.002 for copy in copies)
    waits = [copy.due_at - copy.timestamp / 1000 for copy in copies]
    assert max(waits) - min(waits) > 1
    # A scheduler that waited at the head of the partition would emit them in the order of their offsets.
    assert [copy.origin for copy in route.due.read()] != [copy.origin for copy in copies]
    assert min(lateness(route, route.tier("2s"))) >= 0


def test_without_tiers_a_failure_goes_to_the_dlq_at_once(new_route, siding):
    route = new_route(tiers=[])
    route.source.produce(fate("error"))
    siding(route)

    [dead] = route.dlq.read(1)
    assert (dead.siding["reason"], dead.siding["attempts"]) == ("attempts", "1")
    assert len(route.app.calls()) == 1
    assert route.tiers() == []


def test_a_tier_that_left_the_file_is_still_drained(new_route, siding):
    route = new_route(tiers=["3s"])
    origins = route.source.produce_many([fate("error ok")] * 5)
    router = siding(route, role="router")
    route.wait_until_committed()
    router.stop()

    route.settings["tiers"] = ["2m"]
    siding(route)
    route.app.wait_until_done(origins)

    assert min(lateness(route, route.tier("3s"))) >= 0
    assert route.tier("2m").count() == 0


def test_records_deleted_from_a_tier_are_reported_and_the_rest_retried(new_route, siding):
    route = new_route()
    route.source.produce(fate("error ok"))
    instance = siding(route)
    route.wait_until_drained()
    instance.stop()
    route.source.produce_many([fate("error ok")] * 10)
    router = siding(route, role="router")
    route.wait_until_committed()
    router.stop()

    route.tier("300ms").delete_before(5)
    instance = siding(route)

    route.app.wait_until_done(copy.origin for copy in route.tier("300ms").read())
    wait_for(lambda: instance.metric("siding_lost_records_total", queue="300ms"), 4)
    assert instance.events(first=1, last=4)


@pytest.mark.parametrize("back", ["before", "after"])
def test_a_paused_partition_is_revoked_and_comes_back_around_its_due_time(kafka, new_route, siding, back):
    route = new_route(partitions=2, tiers=["5m"])
    tier, group = route.tier("5m"), route.scheduler_group
    # An eager assignor revokes every partition at each change.
    eager = {"partition.assignment.strategy": "range"}
    siding(route, role="scheduler", kafka=eager)
    tier.wait_for_owners(group, 1)
    due_ms = {}

    def fill(seconds):
        """More wait than the scheduler reads ahead. One that is due at once shows how far it has read."""
        at, first = int((time.time() + seconds) * 1000), len(due_ms) // 2
        wave = {(p, first + n): at for n in range(READ_AHEAD + 100) for p in (0, 1)}
        wave |= {(p, first + READ_AHEAD - 1): 1 for p in (0, 1)}
        tier.write(waiting_record(route, *origin, due) for origin, due in wave.items())
        wait_until(lambda: route.due.count() >= len(due_ms) + 2)
        due_ms.update(wave)
        return at / 1000

    # A machine too busy to keep the order of events gets another try, with more time.
    for seconds in (4, 12, 36):
        due_at = fill(seconds)
        with kafka.consumer(group, eager) as visitor:
            visitor.subscribe([tier.name])
            wait_until(lambda: visitor.poll(0) or visitor.assignment())
            in_order = time.time() < due_at
            if back == "after":
                wait_until(lambda: time.time() > due_at)  # noqa: B023
        tier.wait_for_owners(group, 1)
        in_order &= back == "after" or time.time() < due_at
        wait_for(lambda: tier.committed(group), tier.end_offsets())
        if in_order:
            break

    assert in_order
    emitted = route.due.read()
    assert {copy.origin for copy in emitted} == due_ms.keys()
    assert [copy.origin for copy in emitted if copy.timestamp < due_ms[copy.origin]] == []
