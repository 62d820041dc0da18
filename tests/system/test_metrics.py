"""Metrics, health and logs."""

import time
from collections import Counter

from tests.support.commands import Operator, create_topics
from tests.support.fates import fate
from tests.support.waiting import stays, wait_for, wait_until

# A scrape refreshes what is older than the first, and shows the old values if that outlasts the second.
FRESH_SECONDS, REFRESH_TIMEOUT = 0.5, 2


def lag(instance):
    samples = instance.samples("siding_partition_lag")
    by_partition = {int(sample.labels["partition"]): sample.value for sample in samples}
    assert len(by_partition) == len(samples)
    return by_partition


def lag_after_one_refresh(instance):
    """From the first scrape that saw its own refresh to the end."""

    def scrape():
        time.sleep(FRESH_SECONDS)
        started = time.monotonic()
        found = lag(instance)
        return time.monotonic() - started < REFRESH_TIMEOUT and found

    return wait_until(scrape)


def test_lag_is_right_while_a_record_is_stuck_and_zero_when_drained(new_route, siding):
    route = new_route(partitions=3, handler={"timeout": "5m"})
    route.source.produce_many([b"ok"] * 5 + [fate("hang")] + [b"ok"] * 14, partition=0)
    route.source.produce_many([b"ok"] * 10, partition=1)
    instance = siding(route)

    wait_for(lambda: lag(instance), {0: 15, 1: 0, 2: 0})
    wait_until(lambda: instance.metric("siding_partition_lag_seconds", partition=0) > 2)
    assert instance.metric("siding_partition_lag_seconds", partition=1) == 0

    route.app.release()
    wait_for(lambda: lag(instance), {0: 0, 1: 0, 2: 0})
    wait_for(lambda: instance.metric("siding_partition_lag_seconds"), 0)


def test_lag_keeps_rising_when_the_read_ahead_is_full(new_route, siding):
    route = new_route(handler={"timeout": "5m"})
    route.source.produce_many([fate("hang")] * 50_000, key=b"same")
    instance = siding(route)
    route.app.wait_for_calls(1)
    assert lag_after_one_refresh(instance) == {0: 50_000}

    route.source.produce_many([b"ok"] * 500)

    assert lag_after_one_refresh(instance) == {0: 50_500}


def test_lag_rises_on_a_partition_that_an_operator_paused(new_route, siding, tmp_path):
    route = new_route(partitions=2)
    create_topics(route, 2)
    Operator(tmp_path, route)("pause --partition 0")
    instance = siding(route)
    route.app.wait_until_done(route.source.produce_many([b"ok"] * 10, partition=1))
    wait_for(lambda: lag(instance), {0: 0, 1: 0})
    assert lag_after_one_refresh(instance) == {0: 0, 1: 0}

    route.source.produce_many([b"ok"] * 500, partition=0)

    assert lag_after_one_refresh(instance) == {0: 500, 1: 0}
    assert {call.partition for call in route.app.calls()} == {1}


def test_each_partition_has_one_lag_series_among_the_instances(new_route, siding):
    route = new_route(partitions=4)
    first = siding(route)
    wait_for(lambda: sorted(lag(first)), [0, 1, 2, 3])

    second = siding(route)
    shares = sorted(map(sorted, route.wait_for_owners(2).values()))

    def exported():
        return sorted(sorted(lag(instance)) for instance in (first, second))

    wait_for(exported, shares)
    stays(exported, shares, seconds=3 * FRESH_SECONDS)

    second.stop()
    wait_for(lambda: sorted(lag(first)), [0, 1, 2, 3])


def test_counters_tell_what_went_where(new_route, siding):
    route = new_route(owner="team-payments")
    scripts = ["ok"] * 5 + ["error ok"] * 3 + ["reject"] * 2 + ["error"]
    route.source.produce_many([fate(script) for script in scripts])
    instance = siding(route)

    def counts(name, *labels):
        found = Counter()
        for sample in instance.samples(name):
            found[tuple(sample.labels[label] for label in labels)] += sample.value
        return dict(+found)

    first = {("first", "done"): 5, ("first", "error"): 4, ("first", "rejected"): 2}
    retries = {("retry", "done"): 3, ("retry", "error"): 1}
    wait_for(lambda: counts("siding_deliveries_total", "kind", "outcome"), first | retries)
    dead = {("rejected", "permanent"): 2, ("error", "attempts"): 1}
    wait_for(lambda: counts("siding_dead_letters_total", "cause", "reason"), dead)
    wait_for(lambda: instance.metric("siding_attempts_count"), 11)
    wait_for(lambda: instance.metric("siding_attempts_sum"), 15)
    assert instance.metric("siding_attempts_max") == 2
    assert instance.metric("siding_handler_seconds_count") == 15
    assert instance.metric("siding_route_info", owner="team-payments") == 1
    assert counts("siding_route_state", "state") == {("running",): 1}
    ours = [sample for sample in instance.samples() if sample.name.startswith("siding_")]
    assert {(s.labels.get("topic"), s.labels.get("group")) for s in ours} == {
        (route.source.name, route.group)
    }


def test_waiting_is_not_lateness(new_route, siding):
    route = new_route(tiers=["15m"])
    route.source.produce(fate("error"))
    instance = siding(route)
    route.wait_until_committed()

    def overdue():
        return instance.metric("siding_retry_overdue_seconds", queue="15m", partition=0)

    wait_for(overdue, 0)
    stays(overdue, 0)


def test_a_retry_that_finds_no_free_slot_is_overdue(new_route, siding):
    route = new_route(tiers=["1s"], handler={"concurrency": 1, "timeout": "5m"})
    route.source.produce_many([fate("error ok"), fate("hang")])
    instance = siding(route)

    def overdue():
        return instance.metric("siding_retry_overdue_seconds", queue="due", partition=0)

    wait_until(lambda: (overdue() or 0) > 1)
    route.app.release()
    wait_for(overdue, 0)


def test_health_does_not_depend_on_the_handler(new_route, siding):
    route = new_route()
    route.app.kill()
    route.source.produce()
    instance = siding(route)

    stays(lambda: [instance.get(path)[0] for path in ("/healthz", "/readyz", "/metrics")], [200] * 3)
    assert instance.get("/other")[0] == 404


def test_a_dead_letter_is_logged_by_its_origin_and_no_payload_or_secret_shows(new_route, siding):
    route = new_route(partitions=2, handler={"headers": {"Authorization": "Bearer ${TOKEN}"}})
    route.source.produce_many([b"ok"] * 7, partition=1)
    route.source.produce(fate("error") + b"hidden", b"hidden", [("card", b"hidden")], partition=1)
    instance = siding(route, env={"TOKEN": "hidden"})
    route.wait_until_drained()
    page = instance.get("/metrics")[1]
    instance.stop()

    assert ("authorization", "Bearer hidden") in route.app.calls()[0].request.headers
    assert len(instance.events(topic=route.source.name, partition=1, offset=7)) == 1
    assert "hidden" not in instance.log + page
