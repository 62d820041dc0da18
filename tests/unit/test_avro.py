"""The Avro guard, with a schema file and with a registry."""

import asyncio
import io
import json
import socket
import subprocess
import sys
import tracemalloc
from contextlib import closing

import fastavro
import pytest

from siding.config.load import parse
from siding.core import headers
from siding.core.errors import SetupError
from siding.core.progress.partition import Partition
from siding.core.record import Record, TopicPartition
from siding.schemas import catalog, validator_for
from tests.support.registry import ORDER, Registry, encode, guid_header, order, prefix

HTTP, PYTHON = {"url": "http://127.0.0.1:1"}, {"python": "app:handle"}
PARTITION = Partition(TopicPartition("orders", 0))
HUGE = encode("long", 2**60)
NOTHING = {"type": "record", "name": "Nothing", "fields": [{"name": "none", "type": "null"}]}
CHAIN = {"type": "record", "name": "Link", "fields": [{"name": "next", "type": ["null", "Link"]}]}


def array(items):
    return {"type": "array", "items": items}


def record_of(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def guards_for(schema, handler=HTTP):
    route = {"topic": "orders", "group": "billing", "handler": handler, "schema": schema}
    return validator_for(parse({"kafka": {"bootstrap.servers": "unused"}, "routes": [route]}).routes[0])


def record(value, *user_headers):
    packed = headers.pack(user_headers) if user_headers else b""
    return Record(PARTITION, 0, 0, None, value, packed, len(value or b""))


def check(guards, *records):
    """The records that pass, and why each of the others does not."""
    faults = asyncio.run(guards.faults(list(records)))
    return [record for record in records if record not in faults], list(faults.items())


def refusal(guards, *parts):
    passed, [(_, why)] = check(guards, record(*parts))
    assert passed == []
    return why


def data(guards, *parts):
    """What a Python worker decodes from a record that passed."""
    [passed], _ = check(guards, record(*parts))
    stream = io.BytesIO(passed.value[passed.schema.start :])
    return fastavro.schemaless_reader(stream, json.loads(passed.schema.definition))


def obstacle_until(guards, mend):
    """What a check waits for. Once that is mended, its record must pass."""

    async def scenario():
        waiting = record(prefix(1) + order())
        checking = asyncio.create_task(guards.faults([waiting]))
        while not (unavailable_reason := guards.unavailable_reason):
            assert not checking.done()
            await asyncio.sleep(0.005)
        if mend:
            mend()
            assert await checking == {}
            assert guards.unavailable_reason is None
        return unavailable_reason

    return asyncio.run(scenario())


def turns_during(guards, records):
    """How often the event loop turned while the records passed."""

    async def scenario():
        checking, turns = asyncio.create_task(guards.faults(records)), 0
        while not checking.done():
            turns += 1
            await asyncio.sleep(0)
        assert checking.result() == {}
        return turns

    return asyncio.run(scenario())


@pytest.fixture
def with_file(tmp_path):
    def with_file(schema, handler=HTTP):
        (tmp_path / "order.avsc").write_text(schema if isinstance(schema, str) else json.dumps(schema))
        return guards_for({"avro": tmp_path / "order.avsc"}, handler)

    return with_file


@pytest.fixture
def registry():
    with closing(Registry()) as registry:
        registry.register(ORDER)
        yield registry


@pytest.fixture
def guards(registry):
    return guards_for({"registry": registry.url})


def test_what_decodes_passes_in_order_and_shares_its_schema(with_file):
    first, bad, tombstone, last = records = [record(v) for v in (order(1), b"\xff", None, order(2))]
    passed, refused = check(with_file(ORDER), *records)
    assert passed == [first, tombstone, last]
    assert [record for record, _ in refused] == [bad]
    assert first.schema is last.schema
    assert tombstone.schema is None


@pytest.mark.parametrize(
    ("value", "why"),
    [
        (b"", "ends before"),
        (order(1, "secret")[:-1], "ends before"),
        (order(1) + b"secret", "ends at byte 2 of 8"),
        (order(1, "secret.").replace(b".", b"\xff"), "not UTF-8"),
        (b"\2\x10secret", "index is out of range"),
        (prefix(1) + order(1, "secret"), "ends at byte 2"),
    ],
)
def test_a_refusal_says_why_without_quoting_the_value(with_file, value, why):
    error = refusal(with_file(ORDER), value)
    assert why in error
    assert "secret" not in error


@pytest.mark.parametrize("padding", [0, 100_000])
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ("bytes", HUGE),
        ("string", encode("long", 2**31)),
        ("bytes", encode("long", -1)),
        (array("int"), HUGE),
        (array("null"), HUGE),
        (array({"type": "null"}), HUGE),
        (array("null"), encode("long", -(2**60)) + b"\0"),
        (array(NOTHING), HUGE),
        (record_of("Outer", first=NOTHING, rest=array(record_of("Two", a="Nothing", b="null"))), HUGE),
        (array(array("null")), encode("long", 1000) + encode(array("null"), [None] * 9000) * 1000),
        ({"type": "map", "values": "null"}, HUGE),
        (CHAIN, b"\2" * 20_000),
        (record_of("Endless", again="Endless"), b""),
    ],
    ids=lambda part: "" if isinstance(part, bytes) else None,
)
def test_a_value_that_claims_too_much_is_refused_in_little_memory(with_file, schema, value, padding):
    guards = with_file(json.dumps(schema))
    tracemalloc.start()
    try:
        assert "does not decode" in refusal(guards, value + bytes(padding))
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_moderate_nesting_and_empty_items_pass(with_file):
    assert data(with_file(array("null")), encode(array("null"), [None] * 10_000)) == [None] * 10_000
    assert data(with_file(CHAIN), b"\2" * 50 + b"\0")["next"]


def test_only_a_python_handler_needs_logical_types_to_fit(with_file):
    moment, forever = {"type": "long", "logicalType": "timestamp-millis"}, encode("long", 2**63 - 1)
    assert check(with_file(moment), record(forever))[1] == []
    assert "what its type cannot" in refusal(with_file(moment, PYTHON), forever)
    assert data(with_file(moment, PYTHON), b"\0").year == 1970


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "bytes", "logicalType": "decimal"},
        {"type": "bytes", "logicalType": "decimal", "precision": "10", "scale": "2"},
        {"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 4},
        {"type": "bytes", "logicalType": ["decimal"]},
        {"type": "fixed", "name": "Two", "size": 2, "logicalType": "decimal", "precision": 9},
        {"type": "fixed", "name": "Two", "size": 2, "logicalType": "duration"},
        {"type": "fixed", "name": "Two", "size": 2, "logicalType": "uuid"},
    ],
)
def test_an_invalid_logical_type_is_ignored(with_file, schema):
    value = b"ab" if "size" in schema else encode("bytes", b"ab")
    for handler in (HTTP, PYTHON):
        assert data(with_file(record_of("Price", amount=schema), handler), value) == {"amount": b"ab"}


def test_a_decimal_that_would_take_minutes_is_refused(with_file):
    guards = with_file({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}, PYTHON)
    assert "longer than its precision" in refusal(guards, encode("bytes", b"\1" * 2_000_000))
    assert str(data(guards, encode("bytes", b"\1\0"))) == "2.56"


def test_many_records_and_long_arrays_leave_the_event_loop_turning(with_file):
    assert turns_during(with_file(ORDER), [record(order())] * 100_000) > 3
    long_array = encode("long", 300_000) + order() * 300_000 + b"\0"
    assert turns_during(with_file(array(ORDER)), [record(long_array)]) > 3


@pytest.mark.parametrize(
    "text", ["", "{", "7", "{}", '"Nowhere"', '{"type": "array"}', "[" * 2000], ids=lambda text: text[:20]
)
def test_a_bad_schema_file_is_refused_at_the_start(with_file, text):
    with pytest.raises(SetupError, match=r"order\.avsc is not a usable Avro schema"):
        with_file(text)


def test_a_missing_schema_file_is_refused_at_the_start(tmp_path):
    with pytest.raises(SetupError, match=r"cannot read .*absent\.avsc: No such file"):
        guards_for({"avro": tmp_path / "absent.avsc"})


def test_fastavro_is_not_imported_until_a_route_has_a_schema():
    script = "import sys, siding.cli.run; sys.exit('fastavro' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_id_is_in_the_prefix_or_in_a_header(guards):
    name, guid = guid_header(1)
    for parts in [
        (prefix(1) + order(7),),
        (guid + order(7),),
        (order(7), ("other", b"x"), (name, guid)),
        (order(7), (name, prefix(1))),
        (prefix(1) + order(7), (name, None), ("other", name.encode())),
    ]:
        assert data(guards, *parts) == {"number": 7, "note": None}


@pytest.mark.parametrize(
    "parts", [(b"",), (b"\0\0\0",), (b'{"number": 1}',), (order(), ("__value_schema_id", b"\1short"))]
)
def test_a_record_without_an_id_is_refused_without_asking(guards, registry, parts):
    assert "no valid schema id" in refusal(guards, *parts)
    assert registry.requests == []


def test_checks_side_by_side_share_a_schema_which_is_then_remembered(guards, registry):
    records = [record(prefix(1) + order()) for _ in range(3)]

    async def scenario():
        await asyncio.gather(guards.faults(records[:1]), guards.faults(records[1:2]))
        registry.close()
        await guards.faults(records[2:])

    asyncio.run(scenario())
    assert records[0].schema is records[1].schema is records[2].schema is not None
    assert len(registry.requests) == 1


def test_references_are_resolved_into_the_definition(guards, registry):
    money = record_of("Money", cents="long") | {"namespace": "common"}
    registry.register(money, "common/money")
    registry.register(record_of("shop.Line", price="common.Money"), "line", ["common/money"])
    registry.register(record_of("shop.Tax", amount="common.Money"), "tax", ["common/money"])
    registry.deleted.add("tax")
    invoice = record_of("shop.Invoice", lines=array("Line"), tax=["null", "Tax"], total="common.Money")
    id = registry.register(invoice, references=["line", "tax", "common/money"])
    assert data(guards, prefix(id) + b"\2\2\0" + b"\2\4" + b"\6") == {
        "lines": [{"price": {"cents": 1}}],
        "tax": {"amount": {"cents": 2}},
        "total": {"cents": 3},
    }


def test_a_default_that_does_not_fit_its_field_is_no_obstacle(guards, registry):
    id = registry.register(ORDER | {"fields": [{"name": "note", "type": "string", "default": None}]})
    assert data(guards, prefix(id) + b"\2a") == {"note": "a"}


@pytest.mark.parametrize(
    ("entry", "why"),
    [
        ({"schema": 'syntax = "proto3";', "kind": "PROTOBUF"}, "schema 2 is PROTOBUF"),
        ({"schema": {"type": "string"}, "kind": "JSON"}, "schema 2 is JSON"),
        ({"schema": {"type": "odd"}}, "schema 2 is not a usable Avro schema"),
        ({"schema": ORDER, "references": ["gone"]}, "refers to version 1 of 'gone'"),
    ],
)
def test_a_schema_that_cannot_be_used_is_named(guards, registry, entry, why):
    assert why in refusal(guards, prefix(registry.register(**entry)) + order())


@pytest.mark.parametrize("has_guids", [True, False])
def test_an_id_that_the_registry_does_not_know_is_refused(guards, registry, has_guids):
    registry.has_guids = has_guids
    assert "schema 99 is not in the registry" in refusal(guards, prefix(99) + order())
    assert "is not in the registry" in refusal(guards, prefix(2**32 - 1) + order())
    assert "0063 is not in the registry" in refusal(guards, order(), guid_header(99))


def test_an_unknown_id_is_remembered_only_briefly(guards, registry, monkeypatch):
    monkeypatch.setattr(catalog, "ABSENCE_SECONDS", 0)
    refusal(guards, prefix(2) + order())
    registry.register(ORDER)
    assert data(guards, prefix(2) + order(5))["number"] == 5


def test_a_flood_of_unknown_ids_is_bounded_and_evicts_no_schema(guards, registry, monkeypatch):
    monkeypatch.setattr(catalog, "ABSENCE_SECONDS", 1000)
    monkeypatch.setattr(catalog, "CAPACITY", 20)
    data(guards, prefix(1) + order())
    refusal(guards, prefix(2))
    assert len(check(guards, *(record(prefix(100 + n % 50)) for n in range(5000)))[1]) == 5000
    for _ in range(3):
        refusal(guards, prefix(2))
        data(guards, prefix(1) + order())
    # Each id was asked for once, and the oldest unknown one again after it was pushed out.
    assert len(registry.requests) == 1 + 1 + 50 + 1


@pytest.mark.parametrize(
    "answer",
    [
        (500, {"error_code": 50001, "message": "Error in the backend data store"}),
        (503, b""),
        (429, b""),
        (401, {"error_code": 401, "message": "Unauthorized"}),
        (403, {"error_code": 40301, "message": "Forbidden"}),
        (404, {"error_code": 404, "message": "HTTP 404 Not Found"}),
        (404, b"<html>\xff"),
        (200, b"<html>Please log in"),
        (200, {}),
    ],
)
def test_a_check_waits_for_an_answer_that_is_a_verdict(guards, registry, answer):
    registry.override = answer
    assert f"answered {answer[0]}" in obstacle_until(guards, lambda: setattr(registry, "override", None))


def test_a_check_waits_while_the_registry_is_down(guards, registry):
    registry.close()
    assert "refused" in obstacle_until(guards, registry.start)


def test_a_registry_that_never_answers_is_an_obstacle(monkeypatch):
    monkeypatch.setattr("siding.schemas.registry._TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        guards = guards_for({"registry": f"http://127.0.0.1:{silent.getsockname()[1]}"})
        assert "timed out" in obstacle_until(guards, None)


def test_a_wrong_path_refuses_no_record(registry):
    guards = guards_for({"registry": f"{registry.url}/wrong"})
    assert "check the path" in obstacle_until(guards, None)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(guards.faults([record(order(), guid_header(1))]), 0.3))


def test_a_redirect_is_not_followed(guards, registry):
    with closing(Registry()) as elsewhere:
        registry.override = (307, b"", {"Location": f"{elsewhere.url}/schemas/ids/1"})
        assert "redirects" in obstacle_until(guards, None)
        assert elsewhere.requests == []


def test_a_login_over_tls(tmp_path, monkeypatch):
    with closing(Registry("siding:p%40ss", tls=tmp_path / "ca.pem")) as registry:
        registry.register(ORDER)
        assert "CERTIFICATE_VERIFY_FAILED" in obstacle_until(guards_for({"registry": registry.url}), None)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert data(guards_for({"registry": registry.url}), prefix(1) + order(3))["number"] == 3
        unavailable_reason = obstacle_until(
            guards_for({"registry": registry.url.replace("p%40ss", "hunter2")}), None
        )
        assert "check the user and password" in unavailable_reason
        assert "hunter2" not in unavailable_reason
