"""Records that kill their handler, and connections that merely drop."""

from dataclasses import replace
from itertools import pairwise

import pytest

from tests.support.fates import fate
from tests.support.route import DEFAULT_TIERS
from tests.support.waiting import wait_until

MOST_DEATHS = 4


def produce_one_killer_in_2000(route):
    # The healthy calls take a moment, so that some are always in flight beside the killer.
    values = [fate("sleep=0.01")] * 2000
    values[700] = fate("die")
    origins = route.source.produce_many(values)
    return origins.pop(700), set(origins)


def wait_for_death(app, instance):
    """Whether the application dies again before the instance writes a dead letter."""
    __tracebackhide__ = True
    wait_until(lambda: not app.running or instance.metric("siding_dead_letters_total"))
    return not app.running


def check_only_the_killer_was_blamed(route, apps, killer, healthy):
    route.wait_until_drained()
    [dead] = route.dlq.read()
    assert dead.origin == killer
    assert [dead.siding[name] for name in ("cause", "reason", "crashes")] == ["crash", "attempts", "2"]
    assert {copy.origin for tier in route.tiers() for copy in tier.read()} == {killer}
    assert set().union(*(app.done() for app in apps)) == healthy


@pytest.mark.parametrize("kind", ["http", "batch"])
def test_a_record_that_kills_the_application_is_dead_lettered_alone(new_route, siding, kind):
    route = new_route(tiers=DEFAULT_TIERS)
    killer, healthy = produce_one_killer_in_2000(route)
    instance = siding(route)
    deaths = 0
    while wait_for_death(route.app, instance):
        deaths += 1
        assert deaths <= MOST_DEATHS
        route.app.start()

    check_only_the_killer_was_blamed(route, [route.app], killer, healthy)
    assert instance.metric("siding_crashes_total") == 2
    assert any("delivered alone" in line["event"] for line in instance.events(offset=killer[1]))


def test_the_count_survives_siding_dying_with_the_application(new_route, siding):
    route = new_route(tiers=DEFAULT_TIERS)
    killer, healthy = produce_one_killer_in_2000(route)
    deaths = 0
    while wait_for_death(route.app, instance := siding(route)):
        instance.kill()
        deaths += 1
        assert deaths <= MOST_DEATHS
        route.app.start()

    check_only_the_killer_was_blamed(route, [route.app], killer, healthy)


def test_the_count_follows_the_partition_from_instance_to_instance(new_route, new_app, siding):
    route = new_route(handler={"release_after": "500ms"})
    killer, healthy = produce_one_killer_in_2000(route)
    apps = [route.app]
    # No application comes back, so each instance has to hand over to the next.
    while wait_for_death(apps[-1], instance := siding(replace(route, app=apps[-1]))):
        assert len(apps) <= MOST_DEATHS
        wait_until(lambda: "leaving the group" in instance.log)
        apps.append(new_app())

    check_only_the_killer_was_blamed(route, apps, killer, healthy)


def test_a_single_dropped_call_is_sent_again_if_its_connection_was_a_reused_one(new_route, siding):
    route = new_route(tiers=["15m"], handler={"concurrency": 1})
    on_new_connection = route.source.produce(fate("drop,once"))
    route.source.produce()
    on_reused_connection = route.source.produce(fate("drop,once"))
    on_every_connection = route.source.produce(fate("drop"))
    instance = siding(route)
    route.wait_until_committed()

    dropped, again = route.app.calls(on_reused_connection)
    assert (again.attempt, again.outcome) == (1, "done")
    assert again.request.connection != dropped.request.connection
    assert len(route.app.calls(on_new_connection)) == 1
    assert len(route.app.calls(on_every_connection)) == 2
    assert {
        copy.origin: (copy.siding["cause"], copy.siding["attempts"]) for copy in route.tier("15m").read()
    } == dict.fromkeys([on_new_connection, on_every_connection], ("error", "1"))
    assert instance.metric("siding_crashes_total") == 0


def test_calls_lost_in_a_restart_go_alone_and_spend_no_attempt(new_route, siding):
    route = new_route()
    route.app.override("hang")
    origins = route.source.produce_many([fate("sleep=0.05")] * 10)
    instance = siding(route)
    route.app.wait_for_calls(10)
    route.app.kill()
    route.app.override(None)
    route.app.start()
    route.wait_until_drained()

    alone = route.app.calls()[10:]
    assert sorted((call.origin, call.attempt) for call in alone) == [(origin, 1) for origin in origins]
    assert all(earlier.ended <= later.started for earlier, later in pairwise(alone))
    assert route.tier("300ms").count() == instance.metric("siding_crashes_total") == 0
