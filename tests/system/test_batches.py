"""HTTP handlers that take several records a request."""

import json
from collections import defaultdict

import pytest

from tests.support.fates import ERROR_TEXT, fate
from tests.support.responder import Responder
from tests.support.waiting import wait_for

JSON = {"Content-Type": "application/json"}
DONE = 204, {}, b""
MEBIBYTE = 2**20


@pytest.fixture
def kind():
    return "batch"


def records_of(request):
    return json.loads(request.body)["records"]


def causes(topic):
    return {copy.origin: copy.siding["cause"] for copy in topic.read()}


def test_the_body_spells_bytes_as_text_or_base64_and_a_batch_does_not_wait_to_fill(new_route, siding):
    with Responder(lambda _: DONE) as app:
        route = new_route(app=app, handler={"batch": 1000})
        headers = [("text", "å".encode()), ("binary", b"\xff"), ("null", None), ("text", b"")]
        route.source.produce("värde\0".encode(), key=b"k", headers=headers)
        route.source.produce(b"\xfe\xff", key=b"text")
        route.source.produce(b"", key=b"\x80")
        route.source.produce(None)
        siding(route)
        route.wait_until_committed()

    spelled_headers = [
        {"key": "text", "value": "å"},
        {"key": "binary", "value_base64": "/w=="},
        {"key": "null", "value": None},
        {"key": "text", "value": ""},
    ]
    contents = [
        {"key": "k", "value": "värde\0", "headers": spelled_headers},
        {"key": "text", "value_base64": "/v8=", "headers": []},
        {"key_base64": "gA==", "value": "", "headers": []},
        {"key": None, "value": None, "headers": []},
    ]
    common = {"topic": route.source.name, "partition": 0, "attempt": 1}
    [request] = app.received
    assert request.headers["content-type"] == "application/json"
    assert records_of(request) == [
        common | {"offset": record.offset, "timestamp": record.timestamp} | content
        for record, content in zip(route.source.read(), contents, strict=True)
    ]


def test_each_named_failure_has_its_own_outcome_and_the_rest_are_done(new_route, siding):
    route = new_route(tiers=["15m"])
    scripts = ["ok", "reject", "ok", "error", "unavailable", "status=429", "ok"]
    origins = route.source.produce_many([fate(script) for script in scripts])
    siding(route)
    route.wait_until_committed()

    assert len(route.app.calls()) == len(scripts)
    assert causes(route.dlq) == {origins[1]: "rejected"}
    assert causes(route.tier("15m")) == {(0, 3): "error", (0, 4): "unavailable", (0, 5): "throttled"}
    assert route.dlq.read()[0].siding["error"] == ERROR_TEXT


@pytest.mark.parametrize("overtaking", [False, True])
def test_records_of_one_key_stay_in_order_within_and_across_batches(new_route, siding, overtaking):
    route = new_route(overtaking=overtaking)
    keys = [b"hot" if number % 2 else b"%d" % (number % 14) for number in range(400)]
    origins = route.source.write({"key": key, "value": fate("sleep=0.02"), "partition": 0} for key in keys)
    siding(route)
    route.wait_until_committed()

    by_key = defaultdict(list)
    for call in route.app.calls():
        by_key[call.key].append(call)
    assert route.app.done() == set(origins)
    for calls in by_key.values():
        assert [call.offset for call in calls] == sorted({call.offset for call in calls})
    # The records of one request all start before any of them ends.
    hot = by_key[b"hot"]
    together = max(sum(o.started <= call.started < o.ended for o in hot) for call in hot)
    assert 1 < together <= 50 if overtaking else together == 1


@pytest.mark.parametrize(("status", "suffix"), [(500, "retry.15m"), (422, "dlq")])
def test_a_bad_record_that_fails_whole_calls_steps_aside_alone(new_route, siding, status, suffix):
    handled = defaultdict(list)

    def respond(request):
        records = records_of(request)
        if any(record["value"] == "bad" for record in records):
            return status, {}, b"no"
        for record in records:
            handled[record["key"]].append(record["offset"])
        return DONE

    with Responder(respond) as app:
        route = new_route(app=app, tiers=["15m"], handler={"batch": 100}, overtaking=True)
        route.source.write(
            {"key": b"%d" % (offset % 70), "value": b"bad" if offset == 1234 else b"ok", "partition": 0}
            for offset in range(5000)
        )
        siding(route)
        route.wait_until_committed()

    [copy] = route.topic(suffix).read()
    assert (copy.origin, copy.siding["attempts"]) == ((0, 1234), "1")
    assert route.tier("15m").count() + route.dlq.count() == 1
    assert handled == {str(key): [o for o in range(key, 5000, 70) if o != 1234] for key in range(70)}
    assert len(app.received) < 500


def test_an_answer_that_cannot_be_understood_fails_the_call(new_route, siding):
    broken = [
        '{"failures": [',
        '{"failures": 3}',
        '{"failures": [{"status": 500}]}',
        '{"failures": [{"index": "0"}]}',
        '{"failures": [{"index": -1}]}',
        '{"failures": [{"index": 50}]}',
    ]
    fine = ["{}", '{"failures": []}', '{"failures": null}', '{"ok": true}', "[]", '"ok"']

    def respond(request):
        """Each record's value is the answer that it asks for, and a broken one wins."""
        return 200, JSON, max((r["value"] for r in records_of(request)), key=broken.__contains__).encode()

    with Responder(respond) as app:
        route = new_route(app=app, tiers=["15m"], handler={"batch": 50})
        route.source.produce_many(fine + broken)
        siding(route)
        route.wait_until_committed()

    copies = route.tier("15m").read()
    assert {copy.value.decode(): copy.siding["cause"] for copy in copies} == dict.fromkeys(broken, "error")
    assert all("the answer" in copy.siding["error"] for copy in copies)


def test_a_batch_holds_at_most_a_mebibyte_unless_one_record_is_larger(kafka, new_route, siding):
    source = kafka.topic(config={"max.message.bytes": 8 * MEBIBYTE})
    with Responder(lambda _: DONE) as app:
        route = new_route(app=app, source=source, handler={"batch": 100})
        source.produce_many([b"x" * 100_000] * 25 + [b"x" * 2 * MEBIBYTE] + [b"x" * 100_000] * 25)
        siding(route)
        route.wait_until_committed()

    sizes = [[len(record["value"]) for record in records_of(request)] for request in app.received]
    assert sum(map(len, sizes)) == 51
    assert [batch for batch in sizes if sum(batch) > MEBIBYTE] == [[2 * MEBIBYTE]]
    assert max(map(len, sizes)) > 1


def test_an_outage_that_fails_whole_calls_holds_the_route_and_full_batches_return(new_route, siding):
    with Responder(lambda _: (500, {}, b"down")) as app:
        route = new_route(app=app, tiers=["15m"], handler={"batch": 100, "concurrency": 8})
        route.source.produce_many([b"ok"] * 10_000)
        instance = siding(route)
        wait_for(lambda: instance.metric("siding_route_state", state="held"), 1)
        app.respond = lambda _: DONE
        route.wait_until_committed()

    assert route.tier("15m").count() <= 20 + 8
    assert sum(len(records_of(request)) == 100 for request in app.received) > 50
