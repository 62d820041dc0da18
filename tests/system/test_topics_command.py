"""`siding topics`"""

import hcl2
from ruamel.yaml import YAML

from tests.support.secure_commands import Commands
from tests.support.topics import Topic


def test_what_is_listed_is_what_is_created(kafka, tmp_path):
    source = kafka.topic(3, {"max.message.bytes": 200_000})
    route = {"topic": source.name, "group": "billing", "tiers": ["5s"], "topics": {"create": False}}
    # The second route comes first, though its source is the other's DLQ and does not exist yet.
    reader = route | {"topic": f"{source.name}.billing.dlq", "group": "desk"}
    commands = Commands(tmp_path, kafka.settings, reader, route)

    listed = commands("topics --json").lines("topic")
    assert kafka.topic_names() == {source.name}
    created = commands("topics --create --json").lines("topic")

    assert kafka.topic_names() == {source.name, *(entry["name"] for entry in listed)}
    assert {entry["exists"] for entry in listed} == {False}
    assert {entry["exists"] for entry in created} == {True}
    for entry in listed:
        topic = Topic(kafka, entry["name"])
        assert len(topic.partitions()) == entry["partitions"]
        assert entry["configs"].items() <= topic.config().items()
    assert f"{source.name}.billing.failed" in commands("topics --create").out


def test_the_formats_follow_the_source(kafka, tmp_path):
    source = kafka.topic(3, {"max.message.bytes": 200_000})
    commands = Commands(tmp_path, kafka.settings, {"topic": source.name, "group": "billing", "tiers": []})

    due, *_, runner, operator = YAML(typ="safe").load_all(
        commands("topics --format strimzi --cluster main --user sam").out
    )
    terraform = hcl2.loads(commands("topics --format terraform").out)

    assert due["metadata"] == {"name": f"{source.name}.billing.due", "labels": {"strimzi.io/cluster": "main"}}
    assert (due["spec"]["partitions"], due["spec"]["replicas"]) == (3, 1)
    assert due["spec"]["config"]["max.message.bytes"] == "265536"
    assert (runner["metadata"]["name"], operator["metadata"]["name"]) == ("sam", "sam-operator")
    [[first]] = [of_kind.values() for of_kind in terraform["resource"][0].values()]
    assert (first["partitions"], first["replication_factor"]) == (3, 1)


def test_nothing_is_created_or_generated_for_a_mistyped_source(kafka, tmp_path):
    commands = Commands(
        tmp_path, kafka.settings, {"topic": (name := kafka.name("odrers")), "group": "billing"}
    )

    for line in ("topics --create", "topics --format terraform"):
        outcome = commands.attempt(line)
        assert (outcome.code, outcome.out, name in outcome.err) == (2, "", True)
    assert kafka.topic_names() == set()
