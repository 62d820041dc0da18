"""What Siding promises, with every kind of handler."""

from itertools import cycle

from tests.support.app import every_kind
from tests.support.commands import Operator
from tests.support.fates import fate
from tests.support.waiting import settled, wait_for, wait_until

# Due times are whole milliseconds.
ROUNDING = 0.001


@every_kind
def test_nothing_is_lost_when_siding_is_killed_under_load(new_route, siding):
    route = new_route(partitions=3, outage=False, handler={"concurrency": 16})
    scripts = ["sleep=0.02"] * 37 + ["error ok", "reject", "error"]
    instance = siding(route)
    with route.source.traffic([fate(script) for script in scripts]) as origins:
        wait_until(lambda: route.dlq.count() and any(route.committed().values()))
        instance.kill()
    siding(route)
    route.wait_until_drained()

    doomed = {origin for origin, script in zip(origins, cycle(scripts)) if script in ("reject", "error")}
    assert route.app.done() == set(origins) - doomed
    assert {record.origin for record in route.dlq.read()} == doomed


@every_kind
def test_nothing_blocks_behind_a_failing_or_a_hanging_record(new_route, siding):
    route = new_route(tiers=["15m"], handler={"timeout": "5m"})
    hanging = route.source.produce(fate("hang"), key=b"slow")
    siding(route)
    route.app.wait_for_calls(1)

    failing = route.source.produce(fate("error"), key=b"bad")
    route.app.wait_until_done(route.source.produce_many([b"ok"] * 1000))

    assert [call.outcome for call in route.app.calls(hanging)] == [None]
    assert [record.origin for record in route.tier("15m").read(1)] == [failing]


@every_kind
def test_nothing_is_early_and_nothing_is_endless(new_route, siding):
    route = new_route(tiers=[{"delay": "300ms", "attempts": 2}, "1s"])
    origins = route.source.produce_many([fate("error")] * 5)
    siding(route)
    route.wait_until_drained()

    copies = route.tier("300ms").read() + route.tier("1s").read()
    for origin in origins:
        calls = route.app.calls(origin)
        assert [call.attempt for call in calls] == [1, 2, 3, 4]
        waits = [copy for copy in copies if copy.origin == origin]
        for failed, copy, retry, delay in zip(calls[:-1], waits, calls[1:], [0.3, 0.3, 1], strict=True):
            assert failed.ended + delay - ROUNDING <= copy.due_at <= retry.started
    assert {
        dead.origin: (dead.siding["cause"], dead.siding["reason"], dead.siding["attempts"])
        for dead in route.dlq.read()
    } == dict.fromkeys(origins, ("error", "attempts", "4"))


@every_kind
def test_nothing_is_endless_even_when_the_failure_is_transient(new_route, siding):
    route = new_route(tiers=["100ms"], deadline="4s")
    route.source.produce(fate("unavailable"))
    siding(route)
    route.wait_until_drained()

    [dead] = route.dlq.read()
    assert (dead.siding["cause"], dead.siding["reason"]) == ("unavailable", "deadline")
    assert dead.timestamp >= int(dead.siding["first-failed-at"]) + 4000
    assert int(dead.siding["attempts"]) == len(route.app.calls()) > 2


AWKWARD_RECORDS = [
    (None, None, []),
    (b"", b"", []),
    (None, b"", [("null", None), ("empty", b"")]),
    (b"", None, [("twice", b"1"), ("between", b"2"), ("twice", b"3"), ("twice", b"1")]),
    (bytes(range(256)), bytes(reversed(range(256))), [("binary", bytes(range(256)))]),
    ("clé ✓".encode(), "värde ✓".encode(), [("nåme ✓", "välue ✓".encode())]),
    (b" a+b%41&c=d ", b" padded \r\n", [("a b+c&d=e%41", b" a+b&c=d%41 ")]),
    (b"a\r\nX-Injected: 1\r\n\r\n", b"\0", [("content-type", b"text/plain\r\nX-Injected: 1\0")]),
    (b"traced", b"{}", [("traceparent", b"00-" + b"a1" * 16 + b"-" + b"b2" * 8 + b"-01")]),
]


@every_kind
def test_bytes_survive_every_hop(new_route, siding, tmp_path):
    route = new_route()
    route.app.override("error")
    sent = {
        route.source.produce(value, key, headers): (key, value, headers)
        for key, value, headers in AWKWARD_RECORDS
    }
    siding(route)
    route.wait_until_drained()

    for attempt in (1, 2):
        calls = [call for call in route.app.calls() if call.attempt == attempt]
        assert {call.origin: (call.key, call.value, call.headers) for call in calls} == sent
    for hop in (route.tier("300ms"), route.due, route.dlq):
        assert {copy.origin: (copy.key, copy.value, copy.user_headers) for copy in hop.read()} == sent

    route.app.override("ok")
    Operator(tmp_path, route)("dlq replay --yes")
    route.app.wait_until_done(sent)
    replayed = [call for call in route.app.calls() if call.outcome == "done"]
    assert {call.origin: (call.key, call.value, call.headers) for call in replayed} == sent


@every_kind
def test_other_groups_see_nothing(new_route, siding, tmp_path):
    failing = new_route()
    other = new_route(source=failing.source)
    failing.app.override("error")
    origins = failing.source.produce_many([b"ok"] * 10)
    siding(failing, other)
    failing.wait_until_drained()
    failing.app.override("ok")
    Operator(tmp_path, failing)("dlq replay --yes")
    failing.app.wait_until_done(origins)
    other.wait_until_drained()

    assert failing.dlq.count() == 10
    assert sorted(call.origin for call in other.app.calls()) == origins
    assert failing.source.count() == 10


@every_kind
def test_repeats_are_rare_a_kill_repeats_only_the_unfinished_record(new_route, siding):
    route = new_route(handler={"timeout": "5m"})
    route.source.produce_many([b"ok"] * 5)
    instance = siding(route)
    route.app.wait_for_calls(5)
    hanging = route.source.produce(fate("hang"), key=b"slow")
    route.app.wait_for_calls(6)
    route.app.wait_until_done(route.source.produce_many([b"ok"] * 20_000))
    settled(lambda: route.source.commits(route.group))
    assert route.committed() == {0: 5}

    instance.kill()
    siding(route)
    wait_for(lambda: len(route.app.calls(hanging)), 2)
    route.app.release()
    route.wait_until_drained()

    assert route.app.repeats() == {hanging}


@every_kind
def test_repeats_are_rare_a_rebalance_and_a_clean_stop_repeat_nothing(new_route, siding):
    route = new_route(partitions=4, outage=False)
    first = siding(route)
    values = [fate("sleep=0.2")] * 6 + [fate("sleep=0.2,error ok")] * 2
    with route.source.traffic(values) as origins:
        route.app.wait_for_calls(50)
        siding(route)
        route.wait_for_owners(2)
        route.app.wait_for_calls(len(route.app.calls()) + 50)
        first.stop()
    route.wait_until_drained()

    assert route.app.done() == set(origins)
    assert route.app.repeats() == set()
