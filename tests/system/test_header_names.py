"""Header names that are not UTF-8, which the Kafka client cannot hand over."""

import pytest

from tests.support.commands import Operator, create_topics, letter
from tests.support.fates import fate
from tests.support.raw import produce_with_header_name
from tests.support.route import Route
from tests.support.waiting import wait_for

BAD_NAME = b"caf\xe9"
# Python specialises a call that has run often, and the client's fault then shows differently.
WARM_UP = 500


@pytest.mark.parametrize("kind", ["http", "batch", "python"])
def test_the_record_is_delivered_without_headers_and_becomes_a_stub_if_it_fails(new_route, siding, tmp_path):
    route = new_route()
    app, ordinary = route.app, {"value": b"ok", "headers": [("trace", b"1")]}
    route.source.write([ordinary] * WARM_UP)
    healthy = produce_with_header_name(route.source, BAD_NAME, b"ok")
    failing = produce_with_header_name(route.source, BAD_NAME, fate("error"))
    [after] = route.source.write([ordinary])
    instance = siding(route)
    route.wait_until_drained()

    assert [call.headers for origin in (healthy, failing) for call in app.calls(origin)] == [[], []]
    assert [call.headers for call in app.calls(after)] == [ordinary["headers"]]
    logged = {(line["partition"], line["offset"]) for line in instance.events() if "UTF-8" in line["event"]}
    assert logged == {healthy, failing}
    [stub] = route.dlq.read()
    assert (stub.origin, stub.value) == (failing, None)
    assert stub.siding.items() >= {"stub": "true", "reason": "uncopyable", "cause": "error"}.items()

    app.override("ok")
    Operator(tmp_path, route)("dlq replay --yes")
    app.wait_until_done([failing])
    assert (app.calls()[-1].value, app.calls()[-1].headers) == (fate("error"), [])


def test_such_a_record_in_a_tier_on_failed_or_in_the_dlq_stops_nothing(kafka, siding, tmp_path):
    route = Route(kafka.topic(), kafka.name("billing"), None, {"tiers": ["300ms"]})
    create_topics(route)
    route.dlq.write(letter(route, n) for n in range(WARM_UP))
    produce_with_header_name(route.dlq, BAD_NAME, b"dead")
    hops = [route.topic("failed").create(), route.tier("300ms").create()]
    for hop in hops:
        produce_with_header_name(hop, BAD_NAME, b"odd")
        hop.produce(b"ordinary")
    siding(route)

    assert [copy.value for copy in route.due.read(2)] == [b"ordinary"] * 2
    wait_for(route.dlq.count, WARM_UP + 3)
    listed = Operator(tmp_path, route)("dlq list --payloads")[WARM_UP:]
    assert sorted((line["topic"], line["stub"], line["value"]) for line in listed) == [
        (route.dlq.name, False, "dead"),
        *((hop.name, True, "odd") for hop in hops),
    ]
