"""Records that the handler is not to see: too large, or not of the route's schema."""

import json
import subprocess
from contextlib import closing

import pytest

from tests.support.broker import missing_tools
from tests.support.instance import SIDING
from tests.support.registry import ORDER, Apicurio, Registry, encode, guid_header, order, prefix
from tests.support.waiting import stays, wait_for, wait_until


@pytest.fixture
def registry(tmp_path):
    with closing(Registry("siding:hunter2", tls=tmp_path / "registry-ca.pem")) as registry:
        registry.register(ORDER)
        yield registry


@pytest.fixture
def trust(tmp_path):
    return {"SSL_CERT_FILE": str(tmp_path / "registry-ca.pem")}


def test_an_oversize_record_goes_to_the_dlq_unseen(siding, new_route):
    route = new_route(max_record_bytes="1KiB")
    fits, too_large, behind = (route.source.produce(bytes(size)) for size in (1024, 1025, 1))
    siding(route)
    route.wait_until_drained()
    [dead] = route.dlq.read()
    assert (dead.origin, dead.value) == (too_large, bytes(1025))
    assert {"cause": "oversize", "reason": "permanent", "attempts": "0"}.items() <= dead.siding.items()
    assert {call.origin for call in route.app.calls()} == {fits, behind}


def test_what_does_not_decode_goes_to_the_dlq_unseen(siding, new_route, tmp_path):
    (tmp_path / "order.avsc").write_text(json.dumps(ORDER))
    route = new_route(schema={"avro": "order.avsc"})
    bad = [b"", order(1) + b"secret", b"\2\2" + encode("long", 2**40) + b"secret"]
    good = [order(2, "a note"), None, order(3, "long" * 50_000)]
    route.source.produce_many(bad + good, key=b"one")
    instance = siding(route)
    route.wait_until_drained()
    assert [call.value for call in route.app.calls()] == good
    dead = route.dlq.read()
    assert [record.value for record in dead] == bad
    assert {(r.siding["cause"], r.siding["reason"]) for r in dead} == {("deserialization", "permanent")}
    assert "secret" not in instance.log + "".join(record.siding["error"] for record in dead)


def test_a_missing_schema_file_stops_the_start(siding, new_route):
    assert "absent.avsc" in siding.refusal(new_route(schema={"avro": "absent.avsc"}))


def test_registry_ids_in_prefix_and_header_hold_through_a_retry(siding, new_route, registry, trust):
    route = new_route(schema={"registry": registry.url})
    route.app.override("error ok")
    framed = route.source.produce(prefix(1) + order(1))
    with_header = route.source.produce(order(2), headers=[guid_header(1)])
    unknown = route.source.produce(prefix(99) + order(3))
    siding(route, env=trust)
    route.wait_until_drained()
    assert [call.value for call in route.app.calls(framed)] == [prefix(1) + order(1)] * 2
    assert [call.value for call in route.app.calls(with_header)] == [order(2)] * 2
    [dead] = route.dlq.read()
    assert (dead.origin, dead.siding["error"]) == (unknown, "schema 99 is not in the registry")


@pytest.mark.skipif(missing_tools(), reason="Apicurio Registry needs Java and Maven")
def test_with_a_real_registry(siding, new_route, tmp_path):
    with closing(Apicurio(tmp_path)) as registry:
        plain = registry.register(ORDER, "shop.Order")
        parcel = {"type": "record", "name": "Parcel", "fields": [{"name": "order", "type": "shop.Order"}]}
        referring = registry.register(parcel, "parcels-value", ["shop.Order"])
        protobuf = registry.register('syntax = "proto3"; message A {}', "other-value", kind="PROTOBUF")
        route = new_route(schema={"registry": registry.url})
        good = route.source.produce_many([prefix(plain) + order(1), prefix(referring) + order(2, "note")])
        bad = {
            route.source.produce(prefix(referring) + b"\2"): "ends before its data does",
            route.source.produce(prefix(protobuf) + b"\0"): "is PROTOBUF",
            route.source.produce(prefix(99) + order()): "not in the registry",
            route.source.produce(prefix(2**32 - 1) + order()): "not in the registry",
            route.source.produce(order(), headers=[guid_header(plain)]): "not in the registry",
        }
        siding(route)
        route.wait_until_drained()
    assert {call.origin for call in route.app.calls()} == set(good)
    errors = {record.origin: record.siding["error"] for record in route.dlq.read()}
    assert errors.keys() == bad.keys()
    for origin, why in bad.items():
        assert why in errors[origin]


def test_the_route_waits_for_its_registry_and_can_be_stopped(siding, new_route, registry, trust):
    route = new_route(schema={"registry": registry.url})
    origins = route.source.produce_many([prefix(1) + order(number) for number in range(100)])
    registry.close()
    first = siding(route, env=trust)
    wait_for(lambda: first.metric("siding_route_state", state="unreachable"), 1)
    first.stop()

    registry.override = (401, {"error_code": 401, "message": "Unauthorized"})
    registry.start()
    second = siding(route, env=trust)
    wait_until(lambda: "answered 401" in second.log)
    stays(lambda: (route.app.calls(), route.dlq.count(), route.committed()), ([], 0, {0: 0}))

    registry.override = None
    route.wait_until_drained()
    assert [(call.origin, call.attempt) for call in sorted(route.app.calls(), key=lambda c: c.offset)] == [
        (origin, 1) for origin in origins
    ]
    assert second.metric("siding_route_state", state="running") == 1
    assert "hunter2" not in first.log + second.log


def test_an_id_that_gets_no_verdict_holds_only_its_partition_until_a_skip(siding, new_route, registry, trust):
    registry.broken.add(7)
    route, good = new_route(2, schema={"registry": registry.url}), prefix(1) + order()
    stuck, *behind = route.source.produce_many([prefix(7) + order(), good, good], partition=0)
    instance = siding(route, env=trust)
    wait_for(lambda: instance.metric("siding_route_state", state="unreachable"), 1)
    behind.append(route.source.produce(good))
    route.app.wait_until_done([route.source.produce(good, partition=1)])
    assert not route.app.done() & set(behind)

    skip = ["skip", "-c", instance.file, "--partition", "0", "--offset", "0", "--yes"]
    subprocess.run([SIDING, *skip], check=True)
    route.app.wait_until_done(behind)
    route.wait_until_drained()
    assert [(dead.origin, dead.siding["cause"]) for dead in route.dlq.read()] == [(stuck, "skipped")]
    assert instance.metric("siding_route_state", state="running") == 1


def test_a_look_up_ends_when_its_partition_moves(siding, new_route, registry, trust):
    registry.broken.add(7)
    route = new_route(schema={"registry": registry.url}, handler={"release_after": "100ms", "timeout": "5m"})
    route.source.produce(prefix(1) + order())
    route.app.override("hang")
    instance = siding(route, env=trust)
    route.app.wait_for_calls(1)
    route.source.produce(prefix(7) + order())
    wait_for(lambda: instance.metric("siding_route_state", state="unreachable"), 1)
    route.app.kill()
    wait_until(lambda: "leaving the group" in instance.log and not route.source.owners(route.group))

    route.source.delete_before(2)
    route.app.override("ok")
    route.app.start()
    route.app.wait_until_done([route.source.produce(prefix(1) + order())])
    wait_for(lambda: instance.metric("siding_route_state", state="running"), 1)
