"""The copies that Siding writes: their headers, their size, and a broker that refuses them."""

import time

from tests.support.fates import ERROR_TEXT, fate
from tests.support.punctuality import Marker
from tests.support.waiting import stays, wait_until

# What Kafka adds to the value of a lone record without key or headers.
FRAMING = 72


def refuse_writes(topic):
    """A compacted topic refuses records that have no key."""
    topic.alter("cleanup.policy", "compact")


def test_a_copy_names_its_origin_and_its_failure(new_route, siding):
    route = new_route(partitions=2)
    written_at = int(time.time() * 1000) - 3_600_000
    route.source.write([{"value": fate("error reject"), "partition": 1, "timestamp": written_at}])
    started = int(time.time() * 1000)
    siding(route)
    route.wait_until_drained()

    [waiting], [dead] = route.tier("300ms").read(), route.dlq.read()
    origin = {"topic": route.source.name, "partition": "1", "offset": "0", "timestamp": str(written_at)}
    origin |= {"group": route.group, "first-failed-at": waiting.siding["first-failed-at"]}
    assert waiting.siding.items() >= (origin | {"attempts": "1", "cause": "error"}).items()
    assert dead.siding.items() >= (origin | {"attempts": "2", "cause": "rejected"}).items()
    assert (waiting.siding.get("reason"), dead.siding["reason"]) == (None, "permanent")
    assert started <= int(origin["first-failed-at"]) <= waiting.timestamp <= dead.timestamp
    assert ERROR_TEXT in waiting.siding["error"]
    assert "crashes" not in dead.siding
    assert waiting.partition == dead.partition == 1


def test_siding_headers_on_a_source_record_do_not_count_against_it(new_route, siding):
    route = new_route()
    numbers = (
        "partition",
        "offset",
        "timestamp",
        "attempts",
        "crashes",
        "first-failed-at",
        "due-at",
        "replays",
    )

    def headers(topic, group, number):
        fields = {"topic": topic, "group": group} | dict.fromkeys(numbers, number)
        return [(f"siding-{name}", value) for name, value in fields.items()]

    cases = [headers("other", "other", b"7"), headers(route.source.name, "other", b"7")]
    cases += [headers(route.source.name, route.group, bad) for bad in (b"abc", b"-1", b"1e99", b"\xff", None)]
    origins = [route.source.produce(fate("error"), headers=case) for case in cases]
    siding(route)
    route.wait_until_drained()

    assert {call.topic for call in route.app.calls()} == {route.source.name}
    for origin in origins:
        assert [call.attempt for call in route.app.calls(origin)] == [1, 2]
    assert {dead.origin: dead.siding["attempts"] for dead in route.dlq.read()} == dict.fromkeys(origins, "2")


def test_headers_and_memory_stay_small_after_many_large_answers(new_route, siding):
    route = new_route(tiers=[{"delay": "50ms", "attempts": 49}])
    instance = siding(route)
    route.app.wait_until_done([route.source.produce(fate("error ok"))])
    warm = instance.peak_megabytes()
    origin = route.source.produce(fate("error,megabytes=1*49 error,megabytes=500"))

    [dead] = route.dlq.read(1)
    assert dead.siding["attempts"] == "50"
    copies = [copy for hop in (route.tier("50ms"), route.due) for copy in hop.read() if copy.origin == origin]
    assert len(copies) == 2 * 49
    for copy in [*copies, dead]:
        assert "xxxx" in copy.siding["error"]
        assert sum(len(name) + len(value) for name, value in copy.headers) < 1024
    assert instance.peak_megabytes() - warm < 20


def test_a_record_just_under_the_size_limit_reaches_the_dlq_whole(new_route, siding):
    route = new_route()
    value = fate("error", size=int(route.source.config()["max.message.bytes"]) - FRAMING - 50)
    route.source.produce(value)
    siding(route)
    route.wait_until_drained()

    for hop in (route.tier("300ms"), route.due, route.dlq):
        assert [copy.value == value for copy in hop.read()] == [True]


def test_a_record_too_large_for_the_dlq_leaves_a_stub(new_route, siding):
    route = new_route()
    route.dlq.create(config={"max.message.bytes": 20_000})
    origin = route.source.produce(fate("reject", size=100_000))
    siding(route)
    route.wait_until_drained()

    [stub] = route.dlq.read()
    assert (stub.origin, stub.siding["topic"], stub.siding["stub"]) == (origin, route.source.name, "true")
    assert not stub.value


def test_one_record_too_large_for_its_next_topic_neither_delays_nor_condemns_the_others(new_route, siding):
    route, marker = new_route(tiers=["1s"], jitter=0, outage=False), Marker(new_route, siding)
    # The small records are too large as one batch, too.
    route.due.create(config={"max.message.bytes": 20_000})
    siding(route)
    marker.wait_until_ready()
    route.tier("1s").wait_for_owners(route.scheduler_group, 1)
    route.source.wait_for_owners(route.group, 1)
    # Its stub is refused as well, so the large record stays unfinished while the others pass.
    refuse_writes(route.dlq)
    small = [{"value": fate("error ok", size=1000), "key": b"%d" % n} for n in range(100)]
    origins = route.source.write([*small[:50], {"value": fate("error ok", size=100_000)}, *small[50:]])
    large = origins.pop(50)

    marker.check_on_time(route, [copy for copy in route.tier("1s").read(101) if copy.origin != large])
    assert route.dlq.count() == 0

    route.dlq.alter("cleanup.policy", "delete")
    route.wait_until_drained()
    assert sorted(copy.origin for copy in route.due.read()) == sorted(route.app.done()) == origins
    [dead] = route.dlq.read()
    assert (dead.origin, dead.siding["reason"]) == (large, "uncopyable")


def test_a_refused_copy_stays_uncommitted_through_a_kill(new_route, siding):
    route = new_route()
    instance = siding(route)
    refuse_writes(route.dlq)
    origin = route.source.produce(fate("reject"))
    route.app.wait_until_done(route.source.produce_many([b"ok"] * 10))
    wait_until(lambda: (instance.metric("siding_forward_errors_total") or 0) >= 2)
    stays(route.committed, {0: 0})

    instance.kill()
    route.dlq.alter("cleanup.policy", "delete")
    siding(route)
    route.wait_until_drained()

    assert [dead.origin for dead in route.dlq.read()] == [origin]


def test_a_refused_copy_is_written_once_the_broker_accepts_it(new_route, siding):
    route = new_route()
    instance = siding(route)
    refuse_writes(route.dlq)
    value = fate("reject")
    route.source.produce(value)
    wait_until(lambda: instance.metric("siding_forward_errors_total"))

    route.dlq.alter("cleanup.policy", "delete")
    route.wait_until_drained()

    assert [dead.value for dead in route.dlq.read()] == [value]
    assert len(route.app.calls()) == 1


def test_a_fatal_producer_error_exits_1_and_commits_nothing_unwritten(new_route, siding):
    route = new_route()
    # With this property the client treats any failed write as fatal.
    instance = siding(route, kafka={"enable.idempotence": True, "enable.gapless.guarantee": True})
    refuse_writes(route.dlq)
    route.source.produce(fate("reject"))

    assert instance.exit_code() == 1
    assert route.committed() == {0: 0}
