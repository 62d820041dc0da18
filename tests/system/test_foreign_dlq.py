"""`--from-topic`: the dead letters of other tools."""

import subprocess
from contextlib import closing

from confluent_kafka import TopicCollection

from tests.support.commands import Operator, create_topics
from tests.support.process import ROOT, Child
from tests.support.route import Route
from tests.support.topics import Topic
from tests.support.waiting import wait_until

SPRING = ROOT / "tests" / "support" / "spring"


def spring_application(directory, **properties):
    jars = directory / "jars"
    fetch = ["mvn", "-B", "-q", "-f", SPRING / "pom.xml", f"-DoutputDirectory={jars}"]
    subprocess.run([*fetch, "dependency:copy-dependencies"], check=True)
    subprocess.run(
        ["javac", "-proc:none", "-cp", jars / "*", "-d", directory, SPRING / "Failing.java"], check=True
    )
    options = [f"-D{name}={value}" for name, value in properties.items()]
    command = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{directory}:{jars}/*", *options, "Failing"]
    return closing(Child(command, directory / "spring.log"))


def test_what_spring_kafka_wrote_is_read_and_replayed(kafka, bootstrap, new_route, siding, tmp_path):
    plain, retried = new_route(partitions=2), new_route(partitions=2)
    Topic(kafka, f"{retried.source.name}-retry").create(2)
    dlts = [Topic(kafka, f"{route.source.name}-dlt").create(2) for route in (plain, retried)]
    record = {"key": b"k", "value": b"order", "headers": [("trace", b"1")], "partition": 1, "timestamp": 1234}
    for route in (plain, retried):
        route.source.write([record, record])
        route.source.delete_before(1, partition=1)
        route.settings["start"] = "latest"
    with spring_application(
        tmp_path, bootstrap=bootstrap, plain=plain.source.name, retried=retried.source.name
    ):
        wait_until(lambda: all(dlt.count() for dlt in dlts), timeout=120)
    siding(plain, retried)

    families = ("kafka_dlt-original-topic", "kafka_original-topic")
    for route, dlt, family, attempts in zip((plain, retried), dlts, families, (0, 2), strict=True):
        assert family in dict(dlt.read()[0].headers)
        operator = Operator(tmp_path, route)
        [line] = operator("dlq list --from-topic", dlt.name)
        origin = {"topic": route.source.name, "partition": 1, "offset": 1, "timestamp": 1234}
        assert line.items() >= (origin | {"tool": "spring", "attempts": attempts}).items()
        assert line["group"].startswith(f"{route.source.name}-group")
        assert line["error"].startswith("IllegalStateException: ")
        assert "no stock for k" in line["error"]

        operator("dlq replay --yes --from-topic", dlt.name)
        [call] = route.app.wait_for_calls(1)
        assert (call.origin, call.timestamp, call.attempt) == ((1, 1), 1234, 1)
        assert (call.key, call.value, call.headers) == (b"k", b"order", [("trace", b"1")])
        assert operator.ids("--from-topic", dlt.name) == []


def test_a_shared_dlq_gives_a_route_only_its_own_records(kafka, tmp_path):
    route = Route(kafka.topic(), kafka.name("billing"), None, {})
    operator, dlq = Operator(tmp_path, route), kafka.topic()
    route.source.produce(b"left out by the broker", b"key")

    def origin(prefix, topic=route.source.name):
        return [(f"{prefix}topic", topic), (f"{prefix}partition", "0"), (f"{prefix}offset", "0")]

    dlq.produce(b"connect", headers=origin("__connect.errors."))
    dlq.produce(b"streams", headers=origin("__streams.errors."))
    dlq.produce(b"another topic's", headers=origin("__streams.errors.", "refunds"))
    # Where a share group does not know the topic's name, it gives the id as Java spells it.
    [source] = kafka.admin.describe_topics(TopicCollection([route.source.name])).values()
    topic_id = str(source.result().topic_id).replace("+", "-").replace("/", "_")
    dlq.produce(None, headers=origin("__dlq.errors.", topic_id))
    dlq.produce(b"smallrye", headers=origin("dead-letter-"))
    dlq.produce(b"no headers")

    tools = [line["tool"] for line in operator("dlq list --from-topic", dlq.name)]
    assert tools == ["connect", "streams", "streams", "share group", "smallrye", "unknown"]
    create_topics(route)
    [account] = operator("dlq replay --yes --from-topic", dlq.name)
    assert (account["selected"], account["replayed"], account["other_topic"]) == (6, 5, 1)
    copies = route.due.read()
    assert [c.value for c in copies] == [
        b"connect",
        b"streams",
        b"left out by the broker",
        b"smallrye",
        b"no headers",
    ]
    assert not any(copy.user_headers for copy in copies)
    assert operator.ids("--from-topic", dlq.name) == ["0:2"]
