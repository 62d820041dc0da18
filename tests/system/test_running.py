"""`siding run` as a process: its roles, its routes, and how it starts and stops."""

import socket

import pytest

from tests.support.broker import Broker, missing_tools
from tests.support.fates import fate
from tests.support.topics import Kafka
from tests.support.waiting import stays, wait_for, wait_until


def test_one_process_runs_several_routes_each_with_its_own_tiers(new_route, siding):
    short, long = new_route(tiers=["300ms"]), new_route(tiers=["100ms", "200ms", "1s"])
    stuck = new_route(handler={"concurrency": 2})
    stuck.source.produce_many([fate("hang")] * 100)
    for route in (short, long):
        route.source.produce(fate("error"))
    siding(stuck, short, long)

    for route, attempts in ((short, 2), (long, 4)):
        assert [dead.siding["attempts"] for dead in route.dlq.read(1)] == [str(attempts)]
        assert [call.topic for call in route.app.calls()] == [route.source.name] * attempts
        assert [tier.count() for tier in route.tiers()] == [1] * (attempts - 1)


def test_router_and_scheduler_run_apart(new_route, siding):
    route = new_route()
    origin = route.source.produce(fate("error ok"))
    router = siding(route, role="router")
    wait_for(route.tier("300ms").count, 1)
    stays(route.due.count, 0, seconds=1.5)
    router.stop()

    siding(route, role="scheduler")
    wait_for(route.due.count, 1)
    assert route.source.owners(route.group) == {}
    assert len(route.app.calls()) == 1

    siding(route, role="router")
    route.app.wait_until_done([origin])


def test_sigterm_finishes_the_call_in_flight_and_starts_no_other(new_route, siding):
    route = new_route(handler={"concurrency": 1})
    origins = route.source.produce_many([fate("sleep=3"), *[b"ok"] * 10])
    instance = siding(route)
    route.app.wait_for_calls(1)
    instance.stop()

    assert [call.outcome for call in route.app.calls()] == ["done"]
    assert route.committed() == {0: 1}

    siding(route)
    route.wait_until_drained()
    assert sorted((call.origin, call.attempt) for call in route.app.calls()) == [(o, 1) for o in origins]


def test_sigterm_gives_up_on_a_call_after_the_drain_timeout(new_route, siding):
    route = new_route(handler={"timeout": "5m"})
    hanging = route.source.produce(fate("hang"))
    finished = route.source.produce_many([b"ok"] * 15)
    instance = siding(route, drain_timeout="1s")
    route.app.wait_until_done(finished)
    instance.stop()
    assert route.committed() == {0: 0}
    assert instance.events(event="calls or copies outlast drain_timeout, so they are repeated")

    route.app.release()
    siding(route)
    route.wait_until_drained()
    assert route.app.repeats() == {hanging}
    assert route.tier("300ms").count() == 0


@pytest.mark.skipif(bool(missing_tools()), reason="a broker of its own needs Java and Maven")
def test_a_broker_outage_is_waited_out_and_does_not_fail_the_health_checks(new_route, siding, tmp_path):
    with Broker(tmp_path / "kafka", heap="256m") as broker:
        route = new_route(source=Kafka(broker.bootstrap).topic())
        before = route.source.produce(fate("hang,error ok"))
        instance = siding(route)
        route.app.wait_for_calls(1)

        broker.stop()
        route.app.release()
        stays(lambda: (instance.get("/healthz")[0], instance.get("/readyz")[0]), (200, 200), seconds=4)
        assert instance.metric("siding_kafka_silent_seconds") >= 3
        broker.start()

        route.app.wait_until_done([before, route.source.produce()])
        route.wait_until_drained()
        wait_until(lambda: instance.metric("siding_kafka_silent_seconds") < 3)
        instance.stop()


@pytest.mark.parametrize(
    ("route_settings", "properties", "named"),
    [
        ({"teirs": ["5s"]}, {}, "teirs"),
        ({"handler": {"timeout": "soon"}}, {}, "handler.timeout"),
        ({"owner": "${VARIABLE_THAT_IS_NOT_SET}"}, {}, "VARIABLE_THAT_IS_NOT_SET"),
        ({}, {"enable.auto.commit": True}, "enable.auto.commit"),
        ({}, {"no.such.property": 1}, "no.such.property"),
    ],
)
def test_a_mistake_in_the_file_exits_2_and_is_named(new_route, siding, route_settings, properties, named):
    assert named in siding.refusal(new_route(**route_settings), kafka=properties)


def test_a_metrics_port_in_use_is_named(new_route, siding):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        instance = siding.launch(new_route(), metrics={"listen": f"127.0.0.1:{port}"})

        assert instance.exit_code() in (1, 2)
    assert str(port) in instance.log
