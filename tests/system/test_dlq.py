"""`siding dlq` on a route's own dead letters."""

import asyncio
import base64
import getpass
import json
import re
import signal
import subprocess
import time
from collections import Counter
from contextlib import closing

import pytest

from siding.config.load import load
from siding.core.errors import SidingError
from siding.kafka.admin import Admin
from siding.operate.dlq.purging import purge
from siding.operate.dlq.topic import Dlq
from siding.operate.route_admin import OperatorClients, RouteAdmin
from tests.support.commands import Operator, create_topics, letter
from tests.support.fates import fate
from tests.support.process import Child, free_port
from tests.support.route import Route
from tests.support.waiting import wait_for, wait_until

HOUR = 3_600_000


def hours_ago(hours):
    return int(time.time() * 1000 - hours * HOUR)


@pytest.fixture
def route(kafka):
    """Its topics exist, and nothing runs."""
    route = Route(kafka.topic(2), kafka.name("billing"), None, {"tiers": []})
    create_topics(route, 2)
    return route


@pytest.fixture
def operator(route, tmp_path):
    return Operator(tmp_path, route)


def test_each_option_selects(route, operator):
    route.dlq.write(
        [
            letter(route, 10, 1, at=hours_ago(9), key=b"a", error="Order 7 is unknown"),
            letter(route, 11, 0, at=hours_ago(5), key=b"\xff\x00", cause="timeout", reason="attempts"),
            letter(route, 12, 1, at=hours_ago(3), key=b"ab", cause="unavailable", reason="deadline"),
            letter(route, 13, 0, at=hours_ago(1), error="order 8 is unknown"),
        ]
    )
    first, *_ = listed = operator("dlq list")
    assert [line["id"] for line in listed] == ["1:0", "0:0", "1:1", "0:1"]
    origin = {"topic": route.source.name, "partition": 1, "offset": 10}
    assert first.items() >= (origin | {"cause": "rejected", "reason": "permanent", "attempts": 1}).items()
    assert not first.keys() & {"key", "value", "headers"}
    assert operator.ids("--since 6h --until 2h") == ["0:0", "1:1"]
    assert operator.ids("--cause timeout --cause unavailable --reason deadline") == ["1:1"]
    assert operator.ids("--error", "order * is") == ["1:0", "0:1"]
    assert operator.ids("--key a") == ["1:0"]
    assert operator.ids("--key 0xff00") == ["0:0"]
    assert operator.ids("--id 0:1 --id 1:0") == ["1:0", "0:1"]
    assert operator.ids("--limit 3") == ["1:0", "0:0", "1:1"]
    assert "no dead letter 0:2" in operator.refusal("dlq discard --id 0:2 --yes", code=1)
    assert "must not be empty" in operator.run("dlq discard --yes --error", "", code=2).stderr


def test_stats_reads_many_letters_as_few_problems(route, operator):
    kinds = [
        ("rejected", "order {n} has no line for SKU-{n:x}9"),
        ("unavailable", "offsets-{n}.internal:5432 refused the connection"),
        ("error", "KeyError: 'currency'"),
    ]
    start = hours_ago(1)
    route.dlq.write(
        letter(route, n, n % 2, at=start + n, cause=cause, error=error.format(n=n))
        for n, (cause, error) in enumerate([kinds[0], kinds[0], *kinds, kinds[1]] * 1000)
    )

    assert [
        (p["count"], p["cause"], p["error"], p["first_seen"], p["last_seen"]) for p in operator("dlq stats")
    ] == [
        (3000, "rejected", "order * has no line for *", start, start + 5996),
        (2000, "unavailable", "*:5432 refused the connection", start + 3, start + 5999),
        (1000, "error", "KeyError: 'currency'", start + 4, start + 5998),
    ]
    assert operator("dlq discard --error", "order * has no line for *")[0]["discarded"] == 3000


def test_bytes_are_shown_without_loss_and_never_raw(route, operator):
    nasty = "\x1b[2J\r\x9b\u202e"
    headers = [("trace", None), ("trace", b""), (f"a{nasty}", b"\xff"), ("traceparent", b"00-1-2-01")]
    route.dlq.write([letter(route, key=b"\xfe", value=nasty.encode(), headers=headers, error=nasty)])

    [shown] = operator("dlq show 0:0")
    assert (base64.b64decode(shown["key_base64"]), shown["value"], shown["error"]) == (b"\xfe", nasty, nasty)
    assert shown["headers"] == [
        {"key": "trace", "value": None},
        {"key": "trace", "value": ""},
        {"key": f"a{nasty}", "value_base64": "/w=="},
        {"key": "traceparent", "value": "00-1-2-01"},
    ]
    for words in ("dlq show 0:0", "dlq list", "dlq list --payloads --json", "dlq stats"):
        printed = subprocess.check_output(operator.command(words)).decode()
        assert "[2J" in printed
        assert printed.replace("\n", "").isprintable()
    as_printed = operator.text("dlq stats").split()[-1]
    assert operator.ids("--error", as_printed) == operator.ids("--error", nasty) == ["0:0"]


def test_a_replay_delivers_the_same_bytes_with_fresh_attempts(new_route, siding, tmp_path):
    route = new_route(partitions=2)
    operator, app = Operator(tmp_path, route), route.app
    headers = [("a", None), ("a", b"\xff"), ("traceparent", b"00-1-2-01")]
    sent = [(None, None), (b"", b""), (b"\x00\xff", b"\xfe")]
    origins = [route.source.produce(value, key, headers, partition=1) for key, value in sent]
    app.override("error reject")
    instance = siding(route)
    route.dlq.read(3)
    app.override("ok")

    assert operator("dlq replay")[0].items() >= {"preview": True, "replayed": 3}.items()
    wait_for(lambda: instance.metric("siding_dlq_pending"), 3)
    operator("dlq replay --yes")
    app.wait_until_done(origins)

    replayed = [app.calls(origin)[-1] for origin in origins]
    assert [(c.key, c.value, c.headers, c.attempt) for c in replayed] == [
        (*pair, headers, 1) for pair in sent
    ]
    copy = route.due.read()[-1]
    assert (copy.partition, copy.siding["replays"]) == (1, "1")
    assert not copy.siding.keys() & {"error", "reason", "cause", "first-failed-at"}
    assert route.source.count() == 3
    wait_for(lambda: [instance.metric(f"siding_dlq_{n}") for n in ("pending", "oldest_seconds")], [0, 0])
    [decision] = operator("dlq show 1:0")[0]["decisions"]
    assert (decision["action"], decision["by"].partition("@")[0]) == ("replayed", getpass.getuser())
    assert hours_ago(1) < decision["at"] <= hours_ago(0)


def test_what_is_settled_is_replayed_only_on_request(route, operator):
    route.dlq.write(letter(route, n, key=b"%d" % (n % 2)) for n in range(6))

    assert operator("dlq discard --key 0 --limit 2 --yes")[0]["discarded"] == 2
    assert operator.ids() == ["0:1", "0:3", "0:4", "0:5"]
    assert operator("dlq replay --limit 1")[0]["selected"] == 1
    [account] = operator("dlq replay --key 0 --yes")
    assert (account["selected"], account["replayed"], account["already_settled"]) == (3, 1, 2)
    assert operator("dlq replay --again --id 0:0 --id 0:4 --to-source --yes")[0]["replayed"] == 2
    assert [[copy.origin[1] for copy in topic.read()] for topic in (route.due, route.source)] == [[4], [0, 4]]
    states = [line["state"] for line in operator("dlq list --all")]
    assert states == ["replayed", "pending", "discarded", "pending", "replayed", "pending"]


# A batch is what a second allows: 100 letters, and the writes of 5 at either end of it.
@pytest.mark.parametrize(("how", "most_repeats"), [(signal.SIGINT, 0), (signal.SIGKILL, 110)])
def test_an_interrupted_replay_goes_on_and_ends_though_the_handler_still_fails(
    new_route, siding, tmp_path, how, most_repeats
):
    route = new_route(partitions=2)
    operator = Operator(tmp_path, route)
    origins = route.source.produce_many([fate("reject")] * 1000)
    siding(route)
    wait_for(route.dlq.count, 1000)

    def replay(rate):
        command = operator.command(f"dlq replay --rate {rate} --yes --json")
        return closing(Child(command, tmp_path / f"replay{rate}.log"))

    def account(rate):
        [line] = re.findall(r"^\{.*", (tmp_path / f"replay{rate}.log").read_text(), re.MULTILINE)
        return json.loads(line)

    started = time.monotonic()
    with replay(100) as first:
        wait_until(lambda: route.due.count() > 2 * most_repeats + 10)
        first.signal(how)
        assert first.wait() == (1 if how == signal.SIGINT else -how)
    assert route.due.count() <= 100 * (time.monotonic() - started)
    route.wait_until_drained()
    # Each copy has failed again, so it is a new dead letter by the time of the second run.
    failed_again = [copy.origin for copy in route.due.read()]
    assert route.dlq.count() == 1000 + len(failed_again) < 2000
    if how == signal.SIGINT:
        assert account(100)["replayed"] == len(failed_again)

    with replay(400) as second:
        # Held until new dead letters lie beyond the ends that it saw.
        wait_until(lambda: route.due.count() > len(failed_again))
        second.signal(signal.SIGSTOP)
        wait_until(lambda: route.dlq.count() > 1000 + len(failed_again))
        second.signal(signal.SIGCONT)
        assert second.wait() == 0
    route.wait_until_drained()

    copies = route.due.read()
    once, twice = ([copy.origin for copy in copies if copy.siding["replays"] == n] for n in "12")
    assert set(once) == set(origins)
    assert len(once) - 1000 <= most_repeats
    assert Counter(twice) == Counter(failed_again)
    assert len(copies) == len(once) + len(twice)
    told = account(400)
    assert told["selected"] == told["replayed"] + told["already_settled"] == 1000 + len(failed_again)
    assert len(operator.ids()) == told["replayed"] == len(copies) - len(failed_again)
    assert len({mark.key for mark in route.topic("state").read() if mark.value}) <= 4


def test_stubs_are_fetched_from_their_origin(new_route, siding, tmp_path):
    route = new_route()
    operator = Operator(tmp_path, route)
    route.dlq.create(config={"max.message.bytes": 20_000})
    value = fate("reject", size=100_000)
    route.source.produce(value)
    kept = route.source.produce(value, headers=[("trace", b"1")])
    siding(route)
    route.wait_until_drained()
    route.source.delete_before(1)
    route.app.override("ok")

    shown = {line["offset"]: line.get("value_base64") for line in operator("dlq list --payloads")}
    assert shown == {0: None, 1: base64.b64encode(value).decode()}
    [account] = operator("dlq replay --yes", code=1)
    assert (account["selected"], account["replayed"], account["not_fetched"]) == (2, 1, 1)
    route.app.wait_until_done([kept])
    assert (route.app.calls()[-1].value, route.app.calls()[-1].headers) == (value, [("trace", b"1")])
    assert [copy.siding["stub"] for copy in route.due.read()] == ["true"]
    assert [line["offset"] for line in operator("dlq list")] == [0]


def test_an_application_never_gets_a_stub(kafka, route, operator):
    route.source.produce(b"whole", b"key")
    secret = kafka.topic()
    secret.produce(b"not this route's")
    stub = {"value": None, "stub": "true"}
    route.dlq.write([letter(route, key=b"key", **stub), letter(route, topic=secret.name, **stub)])

    assert operator("dlq replay --yes", code=1)[0]["not_fetched"] == 1
    assert [(copy.value, copy.siding.get("stub")) for copy in route.due.read()] == [(b"whole", None)]


def test_what_the_broker_refuses_stays_pending(route, operator):
    small = [letter(route, n, value=fate("ok", size=1000), key=b"k") for n in range(50)]
    route.dlq.write([*small, letter(route, 50, value=fate("ok", size=100_000), key=b"k")])
    route.due.alter("max.message.bytes", 20_000)
    [account] = operator("dlq replay --yes", code=1)
    assert (account["replayed"], account["too_large"], route.due.count()) == (50, 1, 50)

    # A compacted topic refuses records that have no key.
    route.due.alter("cleanup.policy", "compact")
    route.dlq.write([letter(route, 51)])
    assert f"cannot write to {route.due.name}" in operator.refusal("dlq replay --id 0:51 --yes", code=1)
    assert operator.ids() == ["0:50", "0:51"]


def test_a_purge_spares_pending_letters_unless_forced(route, operator):
    route.dlq.write(letter(route, n, n % 2, at=hours_ago(age)) for n, age in enumerate([9, 9, 5, 5, 1]))
    operator("dlq discard --until 7h --yes")

    assert operator("dlq purge --before 3h") == [{"deleted": 4, "pending": 2, "preview": True}]
    assert "--force" in operator.refusal("dlq purge --before 3h --yes", code=1)
    assert len(route.dlq.read()) == 5
    assert operator("dlq purge --before 7h --yes")[0]["deleted"] == 2
    assert not any({mark.key: mark.value for mark in route.topic("state").read()}.values())
    operator("dlq purge --before 3h --force --yes")
    assert operator.ids("--all") == ["0:2"]


def test_a_purge_does_not_take_a_changing_leader_for_an_old_partition(route, operator, monkeypatch):
    route.dlq.write([letter(route, at=hours_ago(9)), letter(route, at=hours_ago(1))])
    settings, offsets = load(operator.file), Admin.offsets

    async def nothing_found(admin, places, spec):
        return dict.fromkeys(await offsets(admin, places, spec), -1)

    async def purge_with_force():
        [configured] = settings.routes
        dlq = await Dlq.open(await RouteAdmin(OperatorClients.of(settings, configured), configured).refresh())
        monkeypatch.setattr(Admin, "offsets", nothing_found)
        await purge(dlq, hours_ago(3), force=True, preview=False)

    with pytest.raises(SidingError, match="try again"):
        asyncio.run(purge_with_force())
    assert len(route.dlq.read()) == 2


def test_a_replay_leaves_out_the_letters_of_another_group(route, operator):
    route.dlq.write([letter(route, 0, group="shipping"), letter(route, 1)])

    [account] = operator("dlq replay --yes")
    assert (account["replayed"], account["other_topic"]) == (1, 1)
    assert [copy.origin[1] for copy in route.due.read()] == [1]
    assert operator("dlq replay --from-topic", route.dlq.name)[0]["replayed"] == 1


def test_avro_is_shown_decoded_and_otherwise_as_hex(route, tmp_path):
    fields = [{"name": "id", "type": "long"}, {"name": "note", "type": "string"}]
    (tmp_path / "order.avsc").write_text(json.dumps({"type": "record", "name": "Order", "fields": fields}))
    route.dlq.write([letter(route, value=b"\x54\x04hi"), letter(route, value=b"\x00\x00\x00\x00\x01\xff")])

    route.settings["schema"] = {"avro": "order.avsc"}
    operator = Operator(tmp_path, route)
    assert [line.get("data") for line in operator("dlq list --payloads")] == [{"id": 42, "note": "hi"}, None]
    assert '"note": "hi"' in operator.text("dlq show 0:0")

    route.settings["schema"] = {"registry": f"http://127.0.0.1:{free_port()}"}
    shown = Operator(tmp_path, route).text("dlq show 0:1")
    assert "not decoded" in shown
    assert "0x0000000001ff" in shown
