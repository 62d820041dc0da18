"""A key keeps its order across retries, while no other key waits."""

import random
from collections import defaultdict

import pytest
from confluent_kafka import TopicPartition

from tests.support.app import every_kind
from tests.support.commands import Operator
from tests.support.fates import fate
from tests.support.waiting import wait_for, wait_until


def story(route, key=b"k"):
    return [(call.offset, call.attempt) for call in route.app.calls() if call.key == key]


def stuck(new_route, siding, followers=3, script="error", **settings):
    """A running route whose key `k` is locked for an hour by offset 0."""
    route = new_route(**{"tiers": ["1h"]} | settings)
    route.source.produce_many([fate(script), *[b"ok"] * followers], key=b"k")
    instance = siding(route)
    wait_for(lambda: instance.metric("siding_waiting_records"), followers)
    return route, instance


@every_kind
def test_later_records_wait_for_a_retry_and_arrive_as_they_were(new_route, siding):
    route = new_route(tiers=["2s"])
    headers = [("trace", b"\xff"), ("null", None)]
    values = [fate("error ok"), None, fate("reject"), fate("error"), b"last"]
    route.source.write({"key": b"k", "value": value, "headers": headers} for value in values)
    other = route.source.produce(key=b"other")
    instance = siding(route)
    route.wait_until_drained()

    assert story(route) == [(0, 1), (0, 2), (1, 1), (2, 1), (3, 1), (3, 2), (4, 1)]
    assert route.app.calls(other)[0].ended < route.app.calls((0, 0))[1].started
    for sent in route.source.read()[:-1]:
        call = route.app.calls((0, sent.offset))[0]
        assert (call.topic, call.timestamp) == (route.source.name, sent.timestamp)
        assert (call.value, call.headers) == (values[sent.offset], headers)
    assert [(letter.origin, "ordered" in letter.siding) for letter in route.dlq.read()] == [
        ((0, 2), False),
        ((0, 3), False),
    ]
    assert instance.metric("siding_deliveries_total", kind="first", outcome="done") == 3


@pytest.mark.parametrize("kind", ["http", "batch"])
@pytest.mark.parametrize("ordering", ["key", "partition"])
def test_every_order_ends_in_its_last_state_through_a_kill_and_a_rebalance(new_route, siding, ordering):
    route = new_route(partitions=2, tiers=["100ms", "200ms"], ordering=ordering, outage=False)
    chance, scripts = random.Random(1), ["sleep=0.01", "error ok", "error error ok"]
    keys = [number % 40 for number in range(400)]
    origins = route.source.write(
        {"key": b"%d" % key, "partition": key % 2, "value": fate(*chance.choices(scripts, [18, 1, 1]))}
        for key in keys
    )
    first = siding(route)
    route.app.wait_for_calls(100)
    first.kill()
    siding(route), siding(route)
    route.app.wait_until_done(origins)
    route.wait_until_drained()

    # A repeat may go back, but nothing is ever passed over, and the last word is the last record's.
    successes, sent = defaultdict(list), defaultdict(list)
    for key, origin in zip(keys, origins, strict=True):
        sent[b"%d" % key if ordering == "key" else origin[0]].append(origin)
    for call in route.app.calls():
        if call.outcome == "done":
            key = call.key if ordering == "key" else call.partition
            successes[key].append(sent[key].index(call.origin))
    for key, places in (
        successes.items() if ordering == "key" or route.app.handler.get("batch") is None else ()
    ):
        assert all(later <= earlier + 1 for earlier, later in zip([-1, *places], places, strict=False))
        assert places[-1] == len(sent[key]) - 1
    assert route.dlq.count() == 0


def test_the_offset_is_committed_past_waiting_records_and_the_wait_is_visible(new_route, siding, tmp_path):
    route, instance = stuck(new_route, siding)
    route.wait_until_committed()
    assert instance.metric("siding_locked_keys", partition=0) == 1
    assert instance.metric("siding_waiting_oldest_seconds", partition=0) > 0
    instance.stop()

    operator = Operator(tmp_path, route)
    [lock] = [line for line in operator("status") if line["type"] == "lock"]
    assert (lock["partition"], lock["key"], lock["waiting"], lock["offset"]) == (0, "k", 3, 0)
    assert operator.depths()["waiting"] == 3
    assert "1 locked key, with 3 records waiting" in operator.text("status")


@pytest.mark.parametrize("paused", [False, True])
def test_a_skip_frees_the_key_and_also_reaches_a_record_that_waits(new_route, siding, tmp_path, paused):
    route, _ = stuck(new_route, siding)
    route.wait_until_committed()
    operator = Operator(tmp_path, route)
    if paused:
        operator("pause")
    assert operator("skip -p 0 -o 2 --yes")[0]["unfinished"] == 1
    operator("skip -p 0 -o 0 --yes")
    wait_for(route.dlq.count, 2)
    if paused:
        assert story(route) == [(0, 1)]
        operator("resume")
    route.app.wait_until_done([(0, 1), (0, 3)])

    assert story(route) == [(0, 1), (1, 1), (3, 1)]
    letters = [(letter.origin, letter.siding["cause"], letter.value) for letter in route.dlq.read()]
    assert letters == [((0, 0), "skipped", fate("error")), ((0, 2), "skipped", b"ok")]


def test_more_records_than_the_read_ahead_behind_a_hung_call_hold_up_no_other_key(new_route, siding):
    route = new_route(handler={"timeout": "1h"})
    origins = route.source.produce_many([fate("hang"), *[b"ok"] * 12_000], key=b"k")
    other = route.source.produce(key=b"other")
    siding(route)
    route.app.wait_until_done([other])
    route.app.release()
    route.wait_until_drained()

    assert story(route) == [(offset, 1) for _, offset in origins]


def test_a_retry_that_was_written_twice_is_delivered_once(new_route, siding):
    route = new_route(tiers=["3s"])
    route.source.produce_many([fate("error ok"), b"ok"], key=b"k")
    siding(route)
    [copy] = route.tier("3s").read(at_least=1)
    route.tier("3s").produce(copy.value, copy.key, copy.headers)
    route.wait_until_drained()

    assert route.due.count() == 2
    assert story(route) == [(0, 1), (0, 2), (1, 1)]


def test_a_sick_key_past_the_deadline_gives_each_record_one_try(new_route, siding):
    route = new_route(tiers=["1s", "1s"], deadline="1500ms", outage=False)
    route.source.produce_many([*[fate("error")] * 3, b"ok", fate("error ok")], key=b"k")
    siding(route)
    route.wait_until_drained()

    assert story(route)[-5:] == [(1, 1), (2, 1), (3, 1), (4, 1), (4, 2)]
    assert [letter.siding["reason"] for letter in route.dlq.read()][1:] == ["deadline"] * 2


@pytest.mark.parametrize("key", [b"k", random.Random(1).randbytes(6000)], ids=["short", "long"])
def test_a_record_too_large_for_waiting_is_read_from_the_source_in_its_turn(new_route, new_app, siding, key):
    route = new_route(tiers=["2s"], app=new_app("python"))  # an HTTP server would refuse the long key
    route.waiting.create(config={"max.message.bytes": 5000, "retention.ms": -1})
    values = [fate("error ok"), b"small", fate("ok", 50_000), b"last"]
    route.source.produce_many(values, key=key)
    siding(route)
    route.app.wait_until_done([(0, 3)])

    assert [call.value for call in route.app.calls()] == [values[0], *values]


def test_commits_that_are_reset_to_the_end_strand_nothing(new_route, kafka, siding, tmp_path):
    route, instance = stuck(new_route, siding)
    instance.stop()
    with kafka.consumer(route.group) as consumer:
        end = TopicPartition(route.waiting.name, 0, route.waiting.end_offsets()[0])
        consumer.commit(offsets=[end], asynchronous=False)
    siding(route)
    Operator(tmp_path, route)("skip -p 0 -o 0 --yes")
    route.app.wait_until_done([(0, 3)])

    assert story(route) == [(0, 1), (1, 1), (2, 1), (3, 1)]


def test_finished_entries_are_deleted(new_route, siding):
    route = new_route()
    route.source.produce_many([fate("error ok"), b"ok", b"ok"], key=b"k")
    siding(route)
    route.wait_until_drained()

    wait_for(lambda: len(route.waiting.read()), 1, timeout=90)


def test_a_route_that_turns_to_overtaking_still_delivers_what_waits(new_route, siding, tmp_path):
    route, instance = stuck(new_route, siding, script="error ok", tiers=["5s"])
    instance.stop()
    route.settings["overtaking"] = True
    listed = {
        line["type"] for line in Operator(tmp_path, route)("topics") if line["name"] == route.waiting.name
    }
    assert listed == {"topic", "acl"}
    siding(route)
    route.wait_until_drained()

    assert story(route) == [(0, 1), (0, 2), (1, 1), (2, 1), (3, 1)]


def test_a_new_partition_of_the_source_is_added_to_due_and_waiting(new_route, siding):
    route = new_route()
    siding(route)
    route.source.grow(2)
    origins = route.source.produce_many([fate("error ok"), b"ok"], key=b"k", partition=1)
    route.app.wait_until_done(origins)

    assert story(route) == [(0, 1), (0, 2), (1, 1)]
    assert (route.due.partitions(), route.waiting.partitions()) == ([0, 1], [0, 1])


def test_where_siding_may_not_add_partitions_only_the_new_one_waits(new_route, siding, tmp_path):
    route = new_route(topics={"create": False})
    operator = Operator(tmp_path, route)
    operator("topics --create")
    instance = siding(route)
    route.source.grow(2)
    new, old = route.source.produce(key=b"k", partition=1), route.source.produce(key=b"k")
    wait_until(lambda: instance.metric("siding_partition_lag_seconds", partition=1))
    route.app.wait_until_done([old])
    wait_until(lambda: f"{route.waiting.name} has 1 partitions" in operator.text("status"))
    assert f"{route.due.name} has 1 partitions" in operator.run("check", code=2).stdout
    assert new not in route.app.done()

    operator("topics --create")
    route.app.wait_until_done([new])


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (None, "overtaking: true"),
        ({"cleanup.policy": "compact", "retention.ms": -1}, "is compacted"),
        ({"retention.ms": 86_400_000}, "would delete records that still wait"),
        ({"retention.ms": -1, "retention.bytes": 10**9}, "would delete records that still wait"),
    ],
)
def test_check_and_the_start_name_what_is_wrong_with_waiting(new_route, siding, tmp_path, config, words):
    route = new_route(overtaking=True, topics={"create": False})
    Operator(tmp_path, route)("topics --create")
    route.settings["overtaking"] = False
    if config:
        route.waiting.create(config=config)

    for said in (siding.refusal(route), Operator(tmp_path, route).run("check", code=2).stdout):
        assert route.waiting.name in said
        assert words in " ".join(said.split())


def test_a_retry_comes_back_where_it_was_read_whatever_origin_it_names(new_route, siding):
    route = new_route(partitions=2)
    origin = {"topic": route.source.name, "group": route.group, "partition": "0", "offset": "7"}
    headers = [(f"siding-{name}", value.encode()) for name, value in origin.items()]
    route.source.produce(fate("error ok"), b"k", headers, partition=1)
    siding(route)

    route.app.wait_until_done([(0, 7)])
    assert route.due.end_offsets() == {0: 0, 1: 1}


def test_a_replay_says_that_it_comes_late_and_does_not_wait_for_a_lock(new_route, siding, tmp_path):
    route = new_route(tiers=["1h"])
    route.source.produce_many([fate("reject,once"), fate("error"), b"ok"], key=b"k")
    instance = siding(route)
    wait_for(lambda: instance.metric("siding_waiting_records"), 1)
    operator = Operator(tmp_path, route)
    assert "comes late" in operator.run("dlq replay").stderr
    operator("dlq replay --yes")
    route.app.wait_until_done([(0, 0)])

    assert story(route) == [(0, 1), (1, 1), (0, 1)]
