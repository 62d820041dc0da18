"""Permissions that one route loses while it runs, beside another route of the same group."""

import time

import pytest

from tests.support.commands import Operator
from tests.support.fates import fate
from tests.support.neighbours import (
    both_protocols,
    in_one_group,
    undisturbed,
    wait_for_a_retry_to_pass,
    wait_for_states,
    wait_until_started_again,
    wait_until_stopped,
)
from tests.support.waiting import stays, wait_until

# Keeps the tests on one worker, so that only one secure broker runs at a time.
pytestmark = pytest.mark.xdist_group("secure")


@pytest.fixture
def kafka(secure):
    return secure.kafka()


def admit(secure, operator, user):
    """Grants exactly what `siding topics` prints for `run`, and returns those lines by name."""
    printed = [line for line in operator("topics --offline") if line["type"] == "acl"]
    acls = {acl["name"]: acl for acl in printed if acl["holder"] == "run"}
    secure.grant(user, acls.values())
    return acls


@both_protocols
def test_a_route_stops_alone_while_its_source_is_denied(secure, kafka, new_route, siding, tmp_path, protocol):
    route, other = in_one_group(new_route(), new_route(partitions=2))
    operator, user = Operator(tmp_path, route, other), kafka.name("run")
    on_source = [admit(secure, operator, user)[route.source.name]]
    instance = siding(route, other, kafka=secure.login("MTLS", user) | protocol)
    before = route.source.produce()
    route.wait_until_committed()

    with undisturbed(instance, other):
        secure.revoke(user, on_source)
        wait_until_stopped(instance, operator, route, cause=route.source.name)
        waiting = route.source.produce(fate("error ok"))
        # Under the newer protocol one denied topic fails the whole heartbeat, which shows only when
        # the session ends. The classic protocol's session is the shorter one here.
        session = int(secure.broker.settings["group.consumer.session.timeout.ms"]) / 1000
        session_end = time.monotonic() + session
        wait_until(lambda: time.monotonic() > session_end)
        wait_for_a_retry_to_pass(other)
        other.wait_for_owners(1)
        wait_for_states(operator, route, "partition", ["stopped"])

        secure.grant(user, on_source)
        wait_until_started_again(instance, operator, route)
        route.wait_until_drained()

    assert [(c.origin, c.attempt) for c in route.app.calls()] == [(before, 1), (waiting, 1), (waiting, 2)]


def test_a_rejected_record_waits_while_its_dlq_may_not_be_written(secure, kafka, new_route, siding, tmp_path):
    route, other = in_one_group(new_route(), new_route(partitions=2))
    user = kafka.name("run")
    on_dlq = admit(secure, Operator(tmp_path, route, other), user)[route.dlq.name]
    writing = [on_dlq | {"operations": ["Write"]}]
    instance = siding(route, other, kafka=secure.login("MTLS", user))
    before = route.source.produce(fate("reject"))
    route.wait_until_committed()

    def complaints():
        lines = instance.events(level="warning") + instance.events(level="error")
        return [line for line in lines if route.dlq.name in str(line)]

    with undisturbed(instance, other):
        secure.revoke(user, writing)
        rejected = route.source.produce(fate("reject"))
        behind = route.source.produce(fate("error ok"))
        wait_until(complaints)
        # The other route's copies may go through the same producer.
        wait_for_a_retry_to_pass(other)
        stays(route.committed, {0: 1})
        assert route.dlq.count() == 1

        secure.grant(user, writing)
        route.wait_until_drained()
        wait_for_a_retry_to_pass(route)

    assert {dead.origin for dead in route.dlq.read()} == {before, rejected}
    assert behind in route.app.done()
