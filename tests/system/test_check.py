"""`siding check`"""

import json
import select
import socket
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition

from tests.support.process import free_port
from tests.support.registry import ORDER, Registry, order, prefix
from tests.support.secure_commands import MARKER, Commands
from tests.support.topics import Topic

NOWHERE = {"bootstrap.servers": "127.0.0.1:1"}
ROUTE = {"topic": "orders", "group": "billing", "handler": {"url": "http://127.0.0.1:1/orders"}}


def test_offline_it_tells_the_ladder_and_connects_to_nothing(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        url = f"http://ann:{MARKER}@{address}/{MARKER}?key={MARKER}"
        login = {"method": "oidc", "token.endpoint.url": url, "client.id": "ann", "client.secret": MARKER}
        kafka = {
            "bootstrap.servers": address,
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "OAUTHBEARER",
        }
        kafka |= {f"sasl.oauthbearer.{name}": value for name, value in login.items()}
        route = ROUTE | {"handler": {"url": url}, "schema": {"registry": f"http://ann:{MARKER}@{address}"}}
        route["tiers"] = [{"delay": "5s", "attempts": 3}, "1m"]
        out = Commands(tmp_path, kafka, route)("check --offline").out

        assert select.select([listener], [], [], 0)[0] == []
    assert f"Attempt 1 goes to http://{address}," in out
    assert "Attempts 2 to 4 each wait 5s to 6s in orders.billing.retry.5s." in out
    assert "Attempt 5 waits 1m to 1m12s in orders.billing.retry.1m." in out
    assert "at attempt 5, or a rejection at any, goes to orders.billing.dlq." in out


@pytest.mark.parametrize("command", ["check --offline", "run"])
def test_every_bad_property_is_named_and_no_value_shown(tmp_path, command):
    bad = dict.fromkeys(["sasl.pasword", "security.protocol", "partitioner", "sasl.jaas.config"], MARKER)
    bad |= {"debug": f"all,{MARKER}", "compression.type": f"{MARKER}\n" * 100}
    outcome = Commands(tmp_path, NOWHERE | bad, ROUTE).attempt(command)

    assert outcome.code == 2
    assert [name for name in bad if f"kafka.{name}: " not in outcome.err] == []


@pytest.mark.parametrize(
    ("properties", "words"),
    [
        ({"security.protocol": "SSL", "ssl.ca.location": f"/no/{MARKER}"}, "ssl.ca.location"),
        ({"security.protocol": "SASL_SSL", "sasl.mechanism": MARKER}, "Unsupported SASL mechanism"),
        ({"bootstrap.servers": f"ann:{MARKER}@127.0.0.1:1"}, "sasl.password"),
        ({"sasl.username": "ann", "sasl.password": MARKER}, "security.protocol: is required"),
        ({"security.protocol": "SASL_SSL", "sasl.password": MARKER}, "sasl.mechanism: is required"),
        ({"max.poll.interval.ms": 20_000}, "longer than drain_timeout"),
    ],
)
def test_properties_that_no_client_starts_with_are_refused(tmp_path, properties, words):
    outcome = Commands(tmp_path, NOWHERE | properties, ROUTE).attempt("check --offline")

    assert (outcome.code, words in outcome.err) == (2, True)


def test_a_short_poll_interval_passes_and_what_has_no_effect_is_told(tmp_path):
    short = ROUTE | {"tiers": [{"delay": "5s", "attempts": 3}, "1m"], "deadline": "10s"}
    beside = {"topic": "orders", "group": "desk", "schema": {"registry": "http://127.0.0.1:1"}}
    out = Commands(tmp_path, NOWHERE | {"max.poll.interval.ms": 30_000}, short, beside)("check --offline").out

    assert out.count("cuts the ladder short") == out.count("no record gets beyond attempt 3.") == 1
    assert out.count("nothing is checked against the schema") == 1


def test_a_bad_schema_file_is_named_along_with_a_bad_property(tmp_path):
    (tmp_path / "order.avsc").write_text('{"type": "recrod"}')
    route = ROUTE | {"schema": {"avro": "order.avsc"}}
    outcome = Commands(tmp_path, NOWHERE | {"linger": "5"}, route).attempt("check --offline")

    assert outcome.code == 2
    assert "order.avsc" in outcome.err
    assert "kafka.linger" in outcome.err


def test_a_cluster_that_is_down_is_a_failure_not_a_mistake(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    outcome = Commands(tmp_path, {"bootstrap.servers": address}, ROUTE).attempt("check")

    assert (outcome.code, f"cannot reach {address}" in outcome.err) == (1, True)


def test_a_route_whose_topics_will_be_created_passes_and_none_is(kafka, tmp_path):
    source = kafka.topic()
    outcome = Commands(tmp_path, kafka.settings, ROUTE | {"topic": source.name})("check --json")

    assert len(outcome.findings("note")) == len(outcome.lines("finding")) == 7
    assert kafka.topic_names() == {source.name}


def test_all_problems_are_named_at_once(kafka, new_route, tmp_path):
    route = new_route(tiers=["15m"], topics={"create": False})
    route.tier("15m").create(config={"retention.ms": 60_000, "cleanup.policy": "compact,delete"})
    route.dlq.create(config={"max.message.bytes": 10_000})
    route.due.create(config={"retention.bytes": 10**9})
    mistyped = new_route(source=Topic(kafka, kafka.name("odrers")), app=route.app)
    outcome = Commands(tmp_path, kafka.settings, route, mistyped).attempt("check --json")

    def named(level, topic, words):
        return any(topic.name in message and words in message for message in outcome.findings(level))

    assert outcome.code == 2
    assert named("problem", route.tier("15m"), "retention.ms")
    assert named("problem", route.tier("15m"), "cleanup.policy")
    assert named("problem", route.dlq, "max.message.bytes")
    assert named("problem", route.topic("state"), "does not exist")
    assert named("problem", mistyped.source, "does not exist")
    assert named("problem", route.waiting, "overtaking: true")
    assert len(outcome.findings("problem")) == 6
    assert named("warning", route.due, "retention.bytes")
    assert named("warning", route.due, "max.message.bytes")


def test_retries_that_the_application_may_start_past_are_named(kafka, tmp_path):
    source, group = kafka.topic(3), kafka.name("billing")
    due = Topic(kafka, f"{source.name}.{group}.due").create(3)
    due.produce(partition=0)
    due.produce(partition=1)
    with kafka.consumer(group) as consumer:
        consumer.commit(offsets=[TopicPartition(due.name, 0, 0)], asynchronous=False)
    outcome = Commands(tmp_path, kafka.settings, {"topic": source.name, "group": group})("check --json")

    [warning] = [message for message in outcome.findings("warning") if "no commit" in message]
    assert due.name in warning
    assert "(partition 1)" in warning


def test_the_schema_is_tried_on_the_newest_records(kafka, tmp_path):
    (tmp_path / "order.avsc").write_text(json.dumps(ORDER))
    source = kafka.topic(2)
    route = ROUTE | {"topic": source.name, "schema": {"avro": "order.avsc"}}
    commands = Commands(tmp_path, kafka.settings, route)

    source.produce_many([f'{{"card": "{MARKER}"}}'] * 200)
    wrong = commands.attempt("check --json")
    source.produce_many([*[order()] * 60, b"poison"])
    right = commands("check --json")

    assert wrong.code == 2
    assert wrong.findings("problem")[0].startswith("50 of the newest 50 records")
    assert right.findings("warning")[0].startswith("1 of the newest 50 records")


def test_a_registry_that_is_down_leaves_the_schema_unchecked(kafka, tmp_path):
    source = kafka.topic()
    with closing(Registry(f"ann:{MARKER}")) as registry:
        source.produce(prefix(registry.register(ORDER)) + order())
        route = ROUTE | {"topic": source.name, "schema": {"registry": registry.url}}
        commands = Commands(tmp_path, kafka.settings, route)
        assert "the schema fits" in commands("check").out
    outcome = commands.attempt("check --json")

    assert outcome.code == 1
    assert "registry is out of reach: no answer from" in outcome.findings("unchecked")[0]
