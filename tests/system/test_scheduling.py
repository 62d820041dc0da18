"""When retries come back."""

import statistics
import time
from collections import Counter

from tests.support.fates import fate
from tests.support.waiting import wait_for, wait_until


def lateness(route, tier):
    """For each retry so far, the seconds from its due time to its call."""
    due = {copy.origin: copy.due_at for copy in tier.read()}
    return [call.started - due[call.origin] for call in route.app.calls() if call.attempt == 2]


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
    route = new_route(tiers=["300ms", "15m"], outage=False)
    route.source.produce_many([fate("error")] * 1000)
    siding(route)
    wait_for(route.tier("15m").count, 1000)

    flaky = route.source.produce_many([fate("error ok")] * 200)
    route.app.wait_until_done(flaky)

    assert statistics.median(lateness(route, route.tier("300ms"))[-200:]) < 1
    assert max(call.attempt for call in route.app.calls()) == 2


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


def test_waiting_records_survive_a_partition_going_away_and_coming_back(new_route, siding):
    """More records wait than the scheduler reads ahead, so their partitions are paused when they move."""
    route = new_route(partitions=2, tiers=["12s"])
    tier = route.tier("12s")
    # An eager assignor revokes every partition at each change.
    options = {"role": "scheduler", "kafka": {"partition.assignment.strategy": "range"}}
    siding(route, **options)

    def waiting_record(offset, due_at):
        fields = {"topic": route.source.name, "group": route.group, "partition": offset % 2, "offset": offset}
        fields |= {"timestamp": 1, "attempts": 1, "cause": "error", "first-failed-at": now, "due-at": due_at}
        headers = [(f"siding-{name}", str(value).encode()) for name, value in fields.items()]
        return {"value": b"ok", "partition": offset % 2, "headers": headers}

    # The first wave falls due while a killed member holds a partition, the second after its return.
    visitor = siding(route, **options)
    tier.wait_for_owners(route.scheduler_group, 2)
    now = int(time.time() * 1000)
    tier.write(waiting_record(n, now + (4000 if n < 100 else 12_000)) for n in range(30_000))
    visitor.kill()
    tier.wait_for_owners(route.scheduler_group, 1)
    visitor = siding(route, **options)
    tier.wait_for_owners(route.scheduler_group, 2)
    visitor.stop()
    wait_for(lambda: tier.committed(route.scheduler_group), tier.end_offsets())

    emitted = route.due.read()
    assert {copy.origin[1] for copy in emitted} == set(range(30_000))
    assert all(copy.timestamp >= now + (4000 if copy.origin[1] < 100 else 12_000) for copy in emitted)
