"""Routes that share a process and a group, and what shows when one of them stops."""

from contextlib import contextmanager

import pytest

from tests.support.fates import fate
from tests.support.waiting import wait_for, wait_until

STOPPED, STARTED_AGAIN = "the route is stopped", "the route has started again"

# Runs a test once under each group protocol, with its client properties as `protocol`.
both_protocols = pytest.mark.parametrize(
    "protocol",
    [{}, {"group.protocol": "consumer", "session.timeout.ms": None, "heartbeat.interval.ms": None}],
    ids=["classic", "consumer"],
)


def in_one_group(first, *others):
    for route in others:
        route.group = first.group
    return first, *others


def name_of(route):
    """The fields that name a route in the log, the metrics and `status`."""
    return {"topic": route.source.name, "group": route.group}


def status_of(operator, route, kind):
    wanted = name_of(route) | {"type": kind}
    return [line for line in operator("status") if wanted.items() <= line.items()]


def wait_for_states(operator, route, kind, states):
    """Wait until the route's `status` lines of one type have these states."""
    __tracebackhide__ = True
    wait_for(lambda: [line["state"] for line in status_of(operator, route, kind)], states)


def wait_until_stopped(instance, operator, route, cause):
    """Wait until the log, the metrics and `status` all tell of the stop. `cause` is part of its reason."""
    wait_until(lambda: instance.events(event=STOPPED, **name_of(route)))
    event = instance.events(event=STOPPED, **name_of(route))[0]
    assert event["level"] == "error"
    assert cause in event["error"]
    wait_for(lambda: instance.metric("siding_route_state", state="stopped", **name_of(route)), 1)
    [report] = wait_until(
        lambda: [line for line in status_of(operator, route, "instance") if line["state"] == "stopped"]
    )
    assert cause in report["reason"]
    assert report["by"]
    assert report["at"]


def wait_until_started_again(instance, operator, route):
    wait_until(lambda: instance.events(event=STARTED_AGAIN, **name_of(route)))
    wait_for(lambda: instance.metric("siding_route_state", state="running", **name_of(route)), 1)
    assert not instance.metric("siding_route_state", state="stopped", **name_of(route))
    wait_for_states(operator, route, "instance", [])


def wait_for_a_retry_to_pass(route):
    """Wait until a new record has failed once, come back through a tier, and been committed past."""
    __tracebackhide__ = True
    partition, offset = origin = route.source.produce(fate("error ok"))
    route.app.wait_until_done([origin])
    wait_until(lambda: route.committed()[partition] > offset)


@contextmanager
def undisturbed(instance, route):
    """Keeps records and retries flowing through the route. It must never stop, and lose none of them."""
    with route.source.traffic([fate("sleep=0.1")] * 2 + [fate("error ok")] * 2, every=0.25) as origins:
        yield
        wait_for_a_retry_to_pass(route)
    route.app.wait_until_done(origins)
    route.wait_until_drained()
    assert route.dlq.count() == 0
    assert instance.events(event=STOPPED, **name_of(route)) == []
