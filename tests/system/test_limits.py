"""What happens past a stated limit on answers, request headers, routes and partitions."""

import json
import resource

import pytest

from siding.config.load import MAX_GROUPS
from tests.support.fates import fate
from tests.support.responder import Responder
from tests.support.route import Route
from tests.support.secure_commands import Commands

MEBIBYTE = 2**20


def failures(topic):
    return [(copy.origin[1], copy.siding["cause"], copy.siding["error"]) for copy in topic.read()]


def test_an_answer_past_its_limit_is_judged_by_its_start_and_its_connection_closed(new_route, siding):
    route = new_route(tiers=["15m"], handler={"concurrency": 1})
    scripts = ["ok", "ok,megabytes=1", "reject,megabytes=1", "error,megabytes=1", "ok"]
    route.source.produce_many([fate(script) for script in scripts])
    siding(route)
    route.wait_until_committed()

    assert [failure[:2] for failure in failures(route.dlq)] == [(2, "rejected")]
    assert [failure[:2] for failure in failures(route.tier("15m"))] == [(3, "error")]
    connections = [call.request.connection for call in route.app.calls()]
    assert [connections.index(number) for number in connections] == [0, 0, 2, 3, 4]


def test_a_list_of_failures_that_is_cut_fails_the_call(new_route, siding):
    def respond(request):
        """The record's value is the size of the answer, whose end is what counts."""
        [record] = json.loads(request.body)["records"]
        reply = {"padding": "x" * int(record["value"]), "failures": [{"index": 0, "status": 422}]}
        return 200, {"Content-Type": "application/json"}, json.dumps(reply).encode()

    with Responder(respond) as app:
        route = new_route(app=app, tiers=["15m"], handler={"batch": 50})
        siding(route)
        for size in (8 * MEBIBYTE - 1000, 9 * MEBIBYTE):
            route.source.produce(b"%d" % size)
            route.wait_until_committed()

    assert [copy.origin for copy in route.dlq.read()] == [(0, 0)]
    [(offset, cause, error)] = failures(route.tier("15m"))
    assert (offset, cause) == (1, "error")
    assert "the answer is not a valid list of failures" in error


def test_headers_that_the_server_finds_too_large_are_a_rejection(new_route, siding):
    # Python's server takes 64 KiB a line.
    with Responder(lambda _: (204, {}, b"")) as app:
        route = new_route(app=app, tiers=["15m"])
        for size in (60_000, 70_000, 900_000, 1):
            route.source.produce(headers=[("large", b"x" * size)])
        siding(route)
        route.wait_until_committed()

    dead = sorted(failures(route.dlq))
    assert [failure[:2] for failure in dead] == [(1, "rejected"), (2, "rejected")]
    assert all("431" in error for _, _, error in dead)
    assert sorted(request.headers["siding-offset"] for request in app.received) == ["0", "3"]


def test_too_many_partitions_are_refused_and_nothing_is_created(kafka, tmp_path):
    source = kafka.topic(251)
    routes = [Route(source, kafka.name("billing"), None, {"tiers": []}) for _ in range(40)]
    commands = Commands(tmp_path, kafka.settings, *routes)

    for command in ("run", "check", "topics --create"):
        outcome = commands.attempt(command)
        assert outcome.code == 2
        assert "have 10040 partitions, and a process takes 10000" in outcome.err
    commands(f"check --route {source.name}:{routes[0].group}")
    assert kafka.topic_names() == {source.name}


@pytest.mark.alone
def test_the_most_groups_run_under_the_usual_limit_of_open_files(kafka, new_route, new_app, siding):
    source, app = kafka.topic(), new_app()
    routes = [new_route(source=source, app=app, tiers=["15m"]) for _ in range(MAX_GROUPS)]
    source.produce(fate("ok"))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        instance = siding.launch(*routes, kafka={"session.timeout.ms": 45_000, "heartbeat.interval.ms": None})
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    app.wait_for_calls(MAX_GROUPS)
    routes[-1].wait_until_committed()
    instance.stop()
    assert len(app.calls()) == MAX_GROUPS
