"""`status`, `pause`, `resume` and `skip`."""

import getpass

from confluent_kafka import Producer

from tests.support.commands import Operator, create_topics
from tests.support.fates import fate
from tests.support.process import free_port
from tests.support.route import Route
from tests.support.waiting import TIMEOUT, stays, wait_for


def test_a_pause_survives_a_restart_and_a_rebalance(new_route, siding, tmp_path):
    route = new_route(partitions=2)
    operator = Operator(tmp_path, route)
    first = siding(route)
    operator("pause --partition 0")
    first.stop()
    paused = route.source.produce_many([b"ok"] * 5, partition=0)

    second = siding(route)
    route.wait_for_owners(1)
    siding(route)
    route.wait_for_owners(2)
    assert len({p["owner"] for p in operator.partitions()}) == 2
    second.stop()
    route.wait_for_owners(1)
    route.app.wait_until_done([route.source.produce(partition=1)])
    stays(lambda: route.app.done() & set(paused), set(), seconds=1)

    row = operator.partitions()[0]
    assert (row["state"], row["lag"], row["paused_by"].partition("@")[0]) == ("paused", 5, getpass.getuser())
    operator("pause")
    assert "paused the route" in operator.text("status")
    assert "as a whole" in operator.refusal("resume --partition 0")
    operator("resume")
    route.app.wait_until_done(paused)
    assert "not paused" in operator.text("resume")


def test_status_shows_a_hold_and_what_waits_in_the_tiers(new_route, siding, tmp_path):
    route = new_route(tiers=["1h"], outage={"after": 3}, handler={"concurrency": 1})
    operator = Operator(tmp_path, route)
    route.source.produce_many([fate("error")] * 10)
    instance = siding(route)

    wait_for(lambda: operator.partitions()[0]["state"], "held")
    assert operator.depths() == {"1h": len(route.tier("1h").read(1)), "due": 0, "waiting": 0, "dlq": 0}
    instance.kill()
    wait_for(lambda: operator.partitions()[0]["state"], "unowned")


def test_a_skip_waits_for_an_owner_and_takes_only_what_is_unfinished(new_route, siding, tmp_path):
    route = new_route(handler={"timeout": "10m"})
    operator = Operator(tmp_path, route)
    route.source.produce_many([b"ok", fate("hang"), b"ok", fate("hang"), fate("hang")])
    instance = siding(route, drain_timeout="0")
    route.app.wait_until_done([(0, 0), (0, 2)])
    instance.stop()

    assert "no partition 1" in operator.refusal("skip -p 1 -o 1")
    assert "its last offset is 4" in operator.refusal("skip -p 0 -o 3..5")
    for finished in (0, 2):
        assert "oldest unfinished offset is 1" in operator.refusal(f"skip -p 0 -o {finished} --yes")
    [skipped] = operator("skip -p 0 -o 0..3 --yes")
    assert (skipped["first"], skipped["last"], skipped["unfinished"]) == (1, 3, 2)

    siding(route)
    wait_for(route.committed, {0: 4})
    assert [dead.origin for dead in route.dlq.read()] == [(0, 1), (0, 3)]
    operator("skip -p 0 -o 4 --yes")
    decisions = {record.key: record.value for record in route.topic("state").read()}
    assert [key for key, value in decisions.items() if value] == [b"skip/0/4-4"]


def test_without_a_handler_a_skip_moves_the_stopped_groups_offset(kafka, tmp_path):
    route = Route(kafka.topic(), kafka.name("billing"), None, {})
    route.topic("state").create()
    route.dlq.create(config={"max.message.bytes": 20_000})
    operator = Operator(tmp_path, route)
    route.source.produce(b"poison", b"key", [("trace", b"1")])
    route.source.produce_many([fate("ok", size=100_000), b"ok"])

    assert "no handler" in operator.refusal("pause")
    with kafka.consumer(route.group) as consumer:
        consumer.subscribe([route.source.name])
        wait_for(lambda: (consumer.poll(0), len(consumer.assignment()))[1], 1)
        assert "stop its consumers" in operator.refusal("skip -p 0 -o 0 --yes")
    assert "must start there" in operator.refusal("skip -p 0 -o 1 --yes")
    route.dlq.alter("max.message.bytes", 100)
    assert "cannot write" in operator.refusal("skip -p 0 -o 0..1 --yes", code=1)
    assert route.committed() == {0: 0}

    route.dlq.alter("max.message.bytes", 20_000)
    operator("skip -p 0 -o 0..1 --yes")
    whole, stub = sorted(route.dlq.read(), key=lambda dead: dead.origin)
    assert (whole.key, whole.value, whole.user_headers) == (b"key", b"poison", [("trace", b"1")])
    assert (whole.siding["cause"], stub.siding["stub"]) == ("skipped", "true")
    assert route.committed() == {0: 2}


def test_a_skip_does_not_move_the_offset_over_an_open_transaction(kafka, tmp_path):
    route = Route(kafka.topic(), kafka.name("billing"), None, {})
    create_topics(route)
    route.source.produce(b"poison")
    producer = Producer(kafka.settings | {"transactional.id": kafka.name("shop")})
    producer.init_transactions(TIMEOUT)
    producer.begin_transaction()
    producer.produce(route.source.name, b"not readable yet")
    producer.flush()

    assert "open transaction" in Operator(tmp_path, route).refusal("skip -p 0 -o 0..1 --yes", code=1)
    producer.commit_transaction(TIMEOUT)


def test_commands_create_no_topic_and_name_the_one_that_is_missing(kafka, new_route, tmp_path):
    route = new_route()
    operator = Operator(tmp_path, route)
    route.source.produce()

    assert operator.depths() == {"300ms": None, "due": None, "waiting": None, "dlq": None}
    assert operator.partitions()[0]["lag"] == 1
    assert route.topic("state").name in operator.refusal("pause")
    assert route.dlq.name in operator.refusal("dlq list")
    assert "does not exist" in operator.refusal("dlq list --from-topic", kafka.name("mistyped"))
    assert kafka.topic_names() == {route.source.name}


def test_with_several_routes_status_shows_all_and_the_others_ask_for_one(new_route, tmp_path):
    one = new_route()
    other = new_route(app=one.app)
    create_topics(other)
    operator = Operator(tmp_path, one, other)

    assert other.group in operator.refusal("pause")
    operator("pause --route", other.source.name)
    assert {p["group"]: p["state"] for p in operator.partitions()} == {
        one.group: "unowned",
        other.group: "paused",
    }


def test_a_broker_that_cannot_be_reached_gives_one_line(new_route, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    operator = Operator(tmp_path, new_route(), kafka={"bootstrap.servers": address})

    assert f"cannot reach {address}" in operator.refusal("status", code=1)
