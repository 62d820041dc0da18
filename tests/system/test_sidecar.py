"""The order in which Kubernetes starts and stops a pod's containers, played with plain processes."""

import signal
import sys
from contextlib import closing

import pytest

from tests.support.fates import fate
from tests.support.process import Child, free_port
from tests.support.tools import DEPLOY, read_yaml
from tests.support.waiting import wait_until

[SIDECAR] = read_yaml(DEPLOY / "kubernetes/sidecar/deployment.yaml")["spec"]["template"]["spec"][
    "initContainers"
]
# Slow enough that every stop finds calls in flight.
WORK = [fate("sleep=0.3")] * 4
# On SIGTERM, uvicorn closes its port and finishes the calls in flight.
GRACEFUL_APP = """
import asyncio

async def app(scope, receive, send):
    await asyncio.sleep(0.3)
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})
"""


def passes(instance, probe):
    try:
        return instance.get(SIDECAR[probe]["httpGet"]["path"])[0] == 200
    except ConnectionError:
        return False


def assert_no_attempt_was_spent(route):
    route.wait_until_committed()
    assert [topic.count() for topic in (*route.tiers(), route.due, route.dlq)] == [0, 0, 0]


def start_sidecar(siding, route):
    """Returns when Kubernetes would start the application."""
    instance = siding.launch(route)
    wait_until(lambda: passes(instance, "startupProbe"))
    wait_until(lambda: instance.metric("siding_route_state", state="unreachable"))
    assert passes(instance, "livenessProbe")
    return instance


def stop_sidecar(instance):
    wait_until(lambda: instance.metric("siding_route_state", state="unreachable"))
    assert passes(instance, "livenessProbe")
    instance.stop()


def test_rollouts_of_a_native_sidecar_spend_no_attempt(new_route, siding, tmp_path):
    route = new_route(partitions=2)
    route.app.kill()
    (tmp_path / "graceful.py").write_text(GRACEFUL_APP)
    serve = [sys.executable, "-m", "uvicorn", "graceful:app", "--lifespan=off", f"--port={route.app.port}"]

    with route.source.traffic(WORK):
        # Three in a row, which would add up if they were taken for crashes.
        for _ in range(3):
            instance = start_sidecar(siding, route)
            with closing(Child(serve, tmp_path / "uvicorn.log", cwd=tmp_path)) as app:
                wait_until(lambda pod=instance: pod.metric("siding_deliveries_total", outcome="done") > 10)
                app.signal(signal.SIGTERM)
                app.wait()
            stop_sidecar(instance)
    start_sidecar(siding, route)
    route.app.start()

    assert_no_attempt_was_spent(route)


@pytest.mark.parametrize("together", [False, True], ids=["before Siding", "while Siding stops"])
def test_an_application_that_exits_with_calls_in_flight_spends_no_attempt(new_route, siding, together):
    route = new_route(partitions=2)
    origins = route.source.produce_many([fate("hang")] * 4 + [b"ok"] * 4)
    instance = siding(route)
    route.app.wait_for_calls(8)

    if together:
        instance.process.signal(signal.SIGTERM)
        wait_until(lambda: instance.events(event="stopping"))
        route.app.kill()
        assert instance.exit_code() == 0
    else:
        route.app.kill()
        stop_sidecar(instance)
    start_sidecar(siding, route)
    route.app.release()
    route.app.start()

    route.app.wait_until_done(origins)
    assert_no_attempt_was_spent(route)


def test_siding_may_also_start_last_and_stop_first(new_route, siding):
    route = new_route(partitions=2)
    with route.source.traffic(WORK) as origins:
        instance = siding(route)
        wait_until(lambda: len(route.app.done()) > 10)
        instance.stop()
        route.app.start()
        siding(route)

    route.app.wait_until_done(origins)
    assert_no_attempt_was_spent(route)
    assert not route.app.repeats()


def test_an_outage_of_kafka_does_not_hold_back_the_application(new_route, siding):
    route = new_route()
    route.app.kill()
    instance = siding.launch(route, kafka={"bootstrap.servers": f"127.0.0.1:{free_port()}"})

    wait_until(lambda: passes(instance, "startupProbe"))
    assert passes(instance, "livenessProbe")
    instance.stop()
