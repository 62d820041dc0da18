"""The topics that Siding creates, and those that it refuses to run on."""

import pytest

from tests.support.fates import fate
from tests.support.topics import Topic

DAY = 86_400_000


def test_created_topics_follow_the_source(kafka, new_route, siding):
    source = kafka.topic(3, {"max.message.bytes": 200_000, "cleanup.policy": "compact"})
    route = new_route(source=source, tiers=["5s", "60s", "15m"])
    siding(route)

    retention = dict.fromkeys(["retry.5s", "retry.1m", "retry.15m", "due"], 14 * DAY) | {
        "dlq": -1,
        "waiting": -1,
    }
    assert kafka.topic_names() == {source.name, *(route.topic(name).name for name in [*retention, "state"])}
    for suffix, milliseconds in retention.items():
        config = route.topic(suffix).config()
        assert route.topic(suffix).partitions() == [0, 1, 2]
        assert config["cleanup.policy"] == "delete"
        assert int(config["max.message.bytes"]) == 200_000 + 64 * 1024
        assert int(config["retention.ms"]) == milliseconds
    assert route.topic("state").config()["cleanup.policy"] == "compact"


def test_the_file_can_name_and_size_the_topics(kafka, new_route, siding):
    topics = {"partitions": 2, "retention": "2d", "dlq_retention": "30d", "names": {"dlq": "dead.{topic}"}}
    route = new_route(topics=topics)
    origin = route.source.produce(fate("error"))
    siding(route)

    dlq = Topic(kafka, f"dead.{route.source.name}")
    assert [dead.origin for dead in dlq.read(1)] == [origin]
    assert route.dlq.name not in kafka.topic_names()
    assert dlq.partitions() == route.due.partitions() == [0, 1]
    assert int(dlq.config()["retention.ms"]) == 30 * DAY
    assert int(route.tier("300ms").config()["retention.ms"]) == 2 * DAY


def test_the_source_can_be_its_own_due_topic(kafka, new_route, siding):
    route = new_route(topics={"names": {"due": "{topic}"}})
    assert "overtaking: true" in siding.refusal(route)
    route.settings["overtaking"] = True
    origin = route.source.produce(fate("error"))
    siding(route)

    assert [dead.origin for dead in route.dlq.read(1)] == [origin]
    assert [(call.origin, call.attempt) for call in route.app.calls()] == [(origin, 1), (origin, 2)]
    assert route.source.count() == 2
    assert route.due.name not in kafka.topic_names()


def test_copies_spread_over_topics_with_fewer_partitions(new_route, siding):
    route = new_route(partitions=6)
    route.tier("300ms").create(3)
    route.dlq.create(1)
    origins = route.source.produce_many([fate("error")] * 6)
    siding(route)
    route.wait_until_drained()

    placed = {copy.origin[0]: copy.partition for copy in route.tier("300ms").read()}
    assert placed == {0: 0, 1: 1, 2: 2, 3: 0, 4: 1, 5: 2}
    assert sorted(dead.origin for dead in route.dlq.read()) == origins


def test_a_mistyped_source_is_named_and_nothing_is_created(kafka, new_route, siding):
    sound, mistyped = new_route(), new_route(source=Topic(kafka, kafka.name("odrers")))

    assert mistyped.source.name in siding.refusal(sound, mistyped)
    assert kafka.topic_names() == {sound.source.name}


def test_a_missing_dlq_is_named_before_anything_is_consumed(new_route, siding):
    route = new_route(topics={"create": False})
    route.tier("300ms").create()
    route.due.create()
    route.topic("state").create(config={"cleanup.policy": "compact"})
    route.source.produce()

    assert route.dlq.name in siding.refusal(route)
    assert route.app.calls() == []
    assert route.dlq.partitions() == []


@pytest.mark.parametrize(
    ("suffix", "setting", "value"),
    [
        ("retry.15m", "cleanup.policy", "compact"),
        ("due", "cleanup.policy", "compact,delete"),
        ("dlq", "cleanup.policy", "compact"),
        ("retry.15m", "retention.ms", 60_000),
    ],
)
def test_a_topic_that_would_lose_records_is_refused(new_route, siding, suffix, setting, value):
    route = new_route(tiers=["15m"])
    topic = route.topic(suffix).create(config={setting: value})

    message = siding.refusal(route)

    assert topic.name in message
    assert setting in message


@pytest.mark.parametrize(
    ("template", "other"), [("{topic}", "the source"), ("{topic}.{group}.retry.300ms", "a retry topic")]
)
def test_a_dlq_named_like_another_topic_of_the_route_is_refused(kafka, new_route, siding, template, other):
    route = new_route(topics={"names": {"dlq": template}})

    message = siding.refusal(route)

    assert template.format(topic=route.source.name, group=route.group) in message
    assert f"the DLQ has the same name as {other}" in message
    assert kafka.topic_names() == {route.source.name}


def test_routes_that_feed_each_other_are_refused(new_route, siding):
    one = new_route()
    other = new_route(topics={"names": {"dlq": one.source.name}})
    one.settings["topics"] = {"names": {"dlq": other.source.name}}

    assert "cycle" in siding.refusal(one, other)


def test_a_name_too_long_for_kafka_is_refused(kafka, new_route, siding):
    route = new_route()
    route.group = route.group.ljust(225, "x")

    assert "249" in siding.refusal(route)
    assert kafka.topic_names() == {route.source.name}
