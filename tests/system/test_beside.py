"""Routes without a handler: the test plays the application, which has a consumer of its own."""

import pytest
from confluent_kafka import TopicPartition

from tests.support.route import Route
from tests.support.waiting import wait_for, wait_until


@pytest.fixture
def new_route(kafka):
    def new_route(partitions=1, **settings):
        return Route(kafka.topic(partitions), kafka.name("billing"), None, settings)

    return new_route


def report(route, value=b"order", key=None, headers=(), **own):
    """Write a failure. Keywords become Siding's headers."""
    ours = [(f"siding-{name.replace('_', '-')}", text) for name, text in own.items()]
    return route.topic("failed").produce(value, key, [*headers, *ours])


def facts(copy, *names):
    return tuple(copy.siding.get(name) for name in names)


def test_a_record_climbs_the_tiers_on_the_count_that_it_carries_through_due(new_route, siding):
    route = new_route(partitions=2, tiers=["300ms", "600ms"])
    siding(route)
    headers = [("twice", b"\xff"), ("null", None), ("twice", b"")]
    origin = {"topic": route.source.name, "partition": "1", "offset": "41", "timestamp": "1700000000000"}
    report(route, b"\0\xff", b"key", headers, **origin, error="failure 1")
    for attempts, tier in enumerate(["300ms", "600ms"], start=1):
        due = route.due.read(attempts)[-1]
        [waited] = route.tier(tier).read()
        assert facts(due, "attempts", "error") == (str(attempts), f"failure {attempts}")
        assert due.timestamp >= int(waited.siding["due-at"])
        report(route, due.value, due.key, due.headers, error=f"failure {attempts + 1}")

    [dead] = route.dlq.read(1)
    assert facts(dead, "cause", "reason", "attempts", "error") == ("error", "attempts", "3", "failure 3")
    assert origin.items() <= dead.siding.items()
    assert (dead.partition, dead.key, dead.value, dead.user_headers) == (1, b"key", b"\0\xff", headers)
    assert route.source.count() == 0


def test_failures_are_sorted_by_their_cause_and_wait_as_long_as_they_ask(new_route, siding):
    route = new_route(tiers=["1m"])
    instance = siding(route)
    permanent, passing = ["rejected", "validation", "deserialization"], ["unavailable", "throttled"]
    for cause in [*permanent, *passing, "error", "timeout"]:
        report(route, b"first", cause=cause)
        report(route, b"past the ladder", cause=cause, attempts="5")
    report(route, b"past the deadline", cause="unavailable", attempts="5", first_failed_at="1000")
    report(route, b"patient", retry_after="600")

    waiting = route.tier("1m").read(7)
    assert sorted((copy.value, copy.siding["cause"]) for copy in waiting) == sorted(
        [(b"first", cause) for cause in [*passing, "error", "timeout"]]
        + [(b"past the ladder", cause) for cause in passing]
        + [(b"patient", "error")]
    )
    assert {(copy.value, *facts(copy, "cause", "reason")) for copy in route.dlq.read(9)} == {
        *((value, cause, "permanent") for value in (b"first", b"past the ladder") for cause in permanent),
        *((b"past the ladder", cause, "attempts") for cause in ("error", "timeout")),
        (b"past the deadline", "unavailable", "deadline"),
    }
    assert round(waiting[-1].due_at - waiting[-1].timestamp / 1000, -1) == 600
    wait_for(lambda: instance.metric("siding_dead_letters_total"), 9)


def test_missing_senseless_and_foreign_headers_make_a_first_failure(new_route, siding):
    route = new_route(tiers=["1m", "15m"])
    siding(route)
    names = ["topic", "partition", "offset", "timestamp", "attempts", "crashes", "first_failed_at"]
    names += ["due_at", "cause", "reason", "stub", "replays"]
    places = [report(route), report(route, None), report(route, topic=route.source.name)]
    for junk in (b"abc", b"-1", b"1e99", b"9" * 400, b"\xff\0", b"", None):
        places.append(report(route, **dict.fromkeys(names, junk)))
    places += [report(route, retry_after=junk) for junk in (b"abc", b"-1", b"nan", b"\xff", b"", None)]
    spent = {"partition": "0", "offset": "77", "attempts": "9", "first_failed_at": "1000"}
    places.append(report(route, topic="payments", group="shipping", **spent))
    report(route, topic=route.source.name, group="shipping", **spent)

    *unplaced, of_other_group = copies = route.tier("1m").read(len(places) + 1)
    assert {facts(copy, "attempts", "cause", "group", "reason", "stub") for copy in copies} == {
        ("1", "error", route.group, None, None)
    }
    assert all(55 < copy.due_at - copy.timestamp / 1000 < 73 for copy in copies)
    assert [copy.origin for copy in unplaced] == places
    assert {copy.siding["topic"] for copy in unplaced} == {route.topic("failed").name}
    assert (of_other_group.siding["topic"], of_other_group.origin) == (route.source.name, (0, 77))


def test_the_lag_of_the_application_is_exported_and_its_group_left_alone(kafka, new_route, siding):
    route = new_route(partitions=2, tiers=["300ms"])
    route.source.produce_many([b"ok"] * 20)
    instance = siding(route)

    def lags():
        return {s.labels["partition"]: s.value for s in instance.samples("siding_partition_lag")}

    wait_for(lags, {"0": 10, "1": 10})
    with kafka.consumer(route.group, {"auto.offset.reset": "earliest"}) as consumer:
        consumer.subscribe([route.source.name])
        wait_until(lambda: consumer.poll(0.1))
        consumer.commit(offsets=[TopicPartition(route.source.name, 0, 7)], asynchronous=False)
        report(route)
        route.due.read(1)
        wait_for(lags, {"0": 3, "1": 10})
        [group] = kafka.admin.describe_consumer_groups([route.group]).values()
        assert len(group.result().members) == 1
    instance.stop()

    assert {p: commit.offset for p, commit in route.source.commits(route.group).items()} == {0: 7}
    assert route.due.commits(route.group) == route.topic("failed").commits(route.group) == {}
