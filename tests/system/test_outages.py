"""A handler that is down or fails everything, and runs of poison that look the same."""

from dataclasses import replace

from tests.support.app import every_kind
from tests.support.fates import fate
from tests.support.route import DEFAULT_TIERS
from tests.support.waiting import stays, wait_for, wait_until

OUTAGE_AFTER, CONCURRENCY = 20, 64


def state_of(instance):
    [current] = [sample for sample in instance.samples("siding_route_state") if sample.value]
    return current.labels["state"]


def wait_for_state(instance, state):
    __tracebackhide__ = True
    wait_for(lambda: state_of(instance), state)


def wait_for_probes(route, count):
    __tracebackhide__ = True
    route.app.wait_for_calls(len(route.app.calls()) + count)


@every_kind
def test_an_outage_is_not_poison_when_every_answer_is_an_error(new_route, siding):
    route = new_route(partitions=2, tiers=DEFAULT_TIERS)
    route.app.override("error")
    origins = route.source.produce_many([b"ok"] * 10_000)
    instance = siding(route)
    wait_for_state(instance, "held")
    route.due.read(OUTAGE_AFTER)
    wait_for_probes(route, 2)

    assert state_of(instance) == "held"
    assert route.tier("5s").count() <= OUTAGE_AFTER + CONCURRENCY
    assert route.tier("1m").count() == 0
    assert instance.metric("siding_partition_lag") >= 10_000 - OUTAGE_AFTER - CONCURRENCY

    route.app.override(None)
    route.wait_until_drained()
    assert route.app.done() == set(origins)
    assert route.dlq.count() == 0
    assert state_of(instance) == "running"


def test_an_outage_is_not_poison_when_the_application_is_down_longer_than_the_ladder(new_route, siding):
    route = new_route(tiers=["100ms", "200ms"], deadline="1s")
    instance = siding(route)
    route.app.wait_until_done([route.source.produce()])
    route.wait_until_committed()
    route.app.kill()
    origins = route.source.produce_many([b"ok"] * 1000)
    wait_for_state(instance, "unreachable")
    stays(route.committed, {0: 1})

    route.app.start()
    route.wait_until_drained()
    assert sorted((call.origin, call.attempt) for call in route.app.calls()[1:]) == [(o, 1) for o in origins]
    assert [topic.count() for topic in (*route.tiers(), route.dlq)] == [0, 0, 0]
    assert state_of(instance) == "running"


def test_an_instance_is_in_its_group_only_while_its_handler_is_reachable(new_route, new_app, siding):
    route = new_route(partitions=2, handler={"release_after": "1s"})
    route.app.kill()
    route.source.produce_many([b"ok"] * 10)
    first = siding(route)
    wait_for(lambda: first.metric("siding_partition_lag"), 10)
    stays(lambda: route.source.owners(route.group), {}, seconds=1.5)
    assert state_of(first) == "unreachable"

    route.app.start()
    route.wait_until_committed()
    route.app.kill()
    stranded = route.source.produce_many([b"ok"] * 30)
    wait_until(lambda: "leaving the group" in first.log)
    wait_for(lambda: route.source.owners(route.group), {})
    stranded += route.source.produce_many([b"ok"] * 12)
    wait_for(lambda: first.metric("siding_partition_lag"), 42)

    healthy = replace(route, app=new_app())
    siding(healthy)
    route.wait_until_committed()
    assert {(call.origin, call.attempt) for call in healthy.app.calls()} == {(o, 1) for o in stranded}

    route.app.start()
    route.wait_for_owners(2)


def test_a_long_run_of_poison_does_not_keep_the_healthy_records_behind_it(new_route, siding):
    route = new_route(tiers=DEFAULT_TIERS)
    route.source.produce_many([fate("error")] * 5000)
    healthy = route.source.produce_many([b"ok"] * 1000)
    instance = siding(route)
    # Probed in order, at one a second, the poison would take over an hour.
    route.app.wait_until_done(healthy)

    assert "the route holds" in instance.log
    assert route.dlq.count() == 0


def test_a_wrong_path_holds_the_route_and_the_log_shows_the_status(new_route, siding):
    route = new_route(tiers=["100ms"], deadline="1s")
    route.app.override("status=404")
    route.source.produce_many([b"ok"] * 200)
    instance = siding(route)
    wait_for_state(instance, "held")
    route.due.read(OUTAGE_AFTER)
    wait_for_probes(route, 3)

    assert route.dlq.count() == 0
    [announcement] = instance.events(status=404)
    assert "holds" in announcement["event"]
    assert "outage: false" in announcement["to_turn_off"]
    assert (instance.get("/healthz")[0], instance.get("/readyz")[0]) == (200, 200)


def test_past_its_patience_a_hold_parks_failed_probes_uncounted(new_route, siding):
    route = new_route(tiers=["15m"], outage={"patience": "2s"})
    origins = route.source.produce_many([fate("error")] * 300)
    instance = siding(route)
    route.wait_until_committed()

    copies = route.tier("15m").read()
    assert sorted(copy.origin for copy in copies) == origins
    counted = [copy for copy in copies if copy.siding["attempts"] != "0"]
    assert OUTAGE_AFTER <= len(counted) <= OUTAGE_AFTER + CONCURRENCY
    parked_from = min(copy.timestamp for copy in copies if copy not in counted) / 1000
    assert parked_from >= route.app.calls()[0].started + 2 - 0.01
    assert state_of(instance) == "held"

    route.app.wait_until_done([route.source.produce()])
    wait_for_state(instance, "running")


def test_rejections_hold_a_route_only_when_they_are_counted(new_route, siding):
    trusting = new_route()
    counting = new_route(source=trusting.source, outage={"count_rejections": True})
    trusting.source.produce_many([fate("reject")] * 300)
    instance = siding(trusting, counting)
    trusting.wait_until_drained()
    wait_for(lambda: instance.metric("siding_route_state", group=counting.group, state="held"), 1)
    wait_for_probes(counting, 2)

    assert trusting.dlq.count() == 300
    assert instance.metric("siding_route_state", group=trusting.group, state="running") == 1
    assert OUTAGE_AFTER <= counting.dlq.count() <= OUTAGE_AFTER + CONCURRENCY


def test_a_hold_outlasts_a_restart(new_route, siding):
    route = new_route(tiers=["1s"])
    route.app.override("error")
    origins = route.source.produce_many([b"ok"] * OUTAGE_AFTER)
    first = siding(route, role="router")
    wait_for_state(first, "held")
    first.stop()

    second = siding(route)
    route.due.read(OUTAGE_AFTER)
    wait_for_probes(route, 3)
    assert state_of(second) == "held"

    route.app.override(None)
    route.wait_until_drained()
    assert route.app.done() == set(origins)
    assert route.dlq.count() == 0


def test_an_instance_that_has_only_retries_holds_when_another_does(new_route, siding):
    route = new_route(partitions=2, tiers=["8s"], overtaking=True)
    instances = [siding(route), siding(route)]
    route.wait_for_owners(2)
    # Both partitions of due get a retry at its last attempt, so one goes to the instance without new records.
    route.app.override("error")
    route.source.produce_many([b"ok"] * OUTAGE_AFTER, partition=0)
    route.due.read(OUTAGE_AFTER)
    copy = route.tier("8s").read()[0]
    route.due.produce(copy.value, headers=copy.headers, partition=1)

    for instance in instances:
        wait_for_state(instance, "held")
    wait_for_probes(route, 4)
    assert route.dlq.count() == 0

    route.app.override(None)
    route.wait_until_drained()
    assert route.dlq.count() == 0
