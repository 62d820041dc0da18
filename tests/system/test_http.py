"""The request that an HTTP handler gets, and what its answer leads to."""

import time

import pytest

from tests.support.fates import ERROR_TEXT, fate
from tests.support.waiting import wait_until

TRACEPARENT = "00-" + "a1" * 16 + "-" + "b2" * 8 + "-01"


def test_a_request_carries_the_record_and_its_origin(new_route, siding):
    route = new_route(partitions=2, handler={"headers": {"X-Team": "payments"}, "timeout": "40s"})
    headers = [
        ("content-type", b"application/json"),
        ("traceparent", TRACEPARENT.encode()),
        ("tracestate", b"a=1"),
        ("x-private", None),
    ]
    route.source.produce(fate("error ok"), key=b"a b\xff", headers=headers, partition=1)
    [record] = route.source.read()
    before = time.time()
    siding(route)

    for attempt, call in enumerate(route.app.wait_for_calls(2), start=1):
        sent = dict(call.request.headers)
        expected = {
            "host": f"127.0.0.1:{route.app.port}",
            "siding-topic": route.source.name,
            "siding-partition": "1",
            "siding-offset": "0",
            "siding-timestamp": str(record.timestamp),
            "siding-attempt": str(attempt),
            "siding-key": "a%20b%FF",
            "content-type": "application/json",
            "traceparent": TRACEPARENT,
            "tracestate": "a=1",
            "x-team": "payments",
        }
        assert {name: sent.get(name) for name in expected} == expected
        assert len(sent) == len(call.request.headers)
        assert not {"x-private", "siding-tombstone"} & sent.keys()
        assert before + 40 <= int(sent["siding-deadline"]) / 1000 <= call.started + 41
        assert (call.request.method, call.request.path) == ("POST", "/records")
        assert (call.value, call.headers) == (record.value, headers)


def test_a_record_cannot_add_http_headers(new_route, siding):
    route = new_route()
    text = b"a\r\nX-Injected: 1\r\n\r\nGET / HTTP/1.1\x00\x7f"
    headers = [(name, text) for name in ("content-type", "traceparent", "tracestate", "a b\r\nX-Injected")]
    route.source.produce(b"ok", key=text, headers=headers)
    siding(route)
    route.wait_until_drained()

    [call] = route.app.calls()
    assert (call.key, call.headers) == (text, headers)
    assert not {"x-injected", "traceparent", "tracestate"} & dict(call.request.headers).keys()


def test_each_answer_leads_to_its_cause(new_route, siding):
    route = new_route(tiers=["15m"], outage=False, handler={"timeout": "3s"})

    def answered(*statuses):
        return [route.source.produce(fate(f"status={status}")) for status in statuses]

    done = answered(200, 201, 202, 204)
    rejected = answered(400, 413, 415, 422, 431)
    retried = dict.fromkeys(answered(301, 307, 401, 403, 404, 409, 500, 501), "error")
    retried |= dict.fromkeys(answered(502, 503, 504), "unavailable")
    retried |= dict.fromkeys(answered(429), "throttled")
    retried[route.source.produce(fate("hang"))] = "timeout"
    siding(route)
    route.wait_until_committed()

    assert route.app.done() == set(done)
    assert {copy.origin: copy.siding["cause"] for copy in route.tier("15m").read()} == retried
    dead = route.dlq.read()
    assert sorted(copy.origin for copy in dead) == rejected
    assert {(copy.siding["cause"], copy.siding["reason"]) for copy in dead} == {("rejected", "permanent")}
    assert all(ERROR_TEXT in copy.siding["error"] for copy in dead)
    assert len(route.app.calls()) == route.source.count()


def test_connections_are_kept_and_calls_stay_within_the_concurrency(new_route, siding):
    route = new_route(handler={"concurrency": 4})
    origins = route.source.produce_many([fate("sleep=0.02")] * 200)
    siding(route)
    route.app.wait_until_done(origins)

    calls = route.app.calls()
    assert max(sum(other.started <= call.started < other.ended for other in calls) for call in calls) == 4
    assert len({call.request.connection for call in calls}) <= 8


@pytest.mark.parametrize("kind", ["http", "batch"])
def test_slots_come_back_when_more_records_hang_than_there_are_slots(new_route, siding):
    route = new_route(tiers=["15m"], handler={"concurrency": 3, "timeout": "1s"})
    hanging = route.source.produce_many([fate("hang")] * 7)
    healthy = route.source.produce_many([b"ok"] * 20)
    siding(route)
    route.wait_until_committed()

    causes = {copy.origin: copy.siding["cause"] for copy in route.tier("15m").read()}
    assert causes == dict.fromkeys(hanging, "timeout")
    assert route.app.done() == set(healthy)


def test_https_needs_a_certificate_that_is_trusted(new_route, new_app, siding):
    route = new_route(app=new_app(tls=True))
    origin = route.source.produce(fate("error ok"))

    distrustful = siding(route)
    wait_until(lambda: "certificate" in distrustful.log.lower())
    distrustful.stop()
    assert route.app.calls() == []

    siding(route, env={"SSL_CERT_FILE": str(route.app.authority)})
    route.app.wait_until_done([origin])
    assert [call.attempt for call in route.app.calls()] == [1, 2]
