"""Today's code after the last release, and beside it."""

from dataclasses import replace
from itertools import cycle

import pytest

from tests.support.commands import Operator
from tests.support.fates import fate
from tests.support.neighbours import both_protocols
from tests.support.released import NotInHistory, released_siding
from tests.support.waiting import stays, wait_for, wait_until

STUCK, PAUSED, FAILING = range(3)


@pytest.fixture(scope="session")
def released():
    try:
        return released_siding()
    except NotInHistory as reason:
        pytest.skip(str(reason))


def letter_states(operator):
    return {line["offset"]: line["state"] for line in operator("dlq list --all")}


def test_what_the_release_left_in_kafka_is_read_whole(released, new_route, new_app, siding, tmp_path):
    before = new_route(partitions=3, tiers=["300ms", "12s"], handler={"timeout": "10m"})
    old = siding(before, program=released, drain_timeout="0")
    old_operator = Operator(tmp_path, before, program=released)

    letters = [before.source.produce(fate("reject,once"), key, partition=FAILING) for key in "abc"]
    replayed, _, pending = letters
    before.dlq.read(3)
    old_operator("dlq replay --key a --yes")
    old_operator("dlq discard --key b --yes")
    before.app.wait_until_done([replayed])
    states = {0: "replayed", 1: "discarded", 2: "pending"}
    assert letter_states(old_operator) == states
    old_operator(f"pause --partition {PAUSED}")
    first, stuck, *behind = before.source.produce_many([b"ok", fate("hang"), *[b"ok"] * 20], partition=STUCK)
    before.app.wait_until_done([first, *behind])
    retries = before.source.produce_many([fate("error error ok")] * 5, partition=FAILING)
    due_at = {copy.origin: copy.due_at for copy in before.tier("12s").read(5)}
    wait_for(lambda: before.due.committed(before.group), before.due.end_offsets())
    old.stop()
    assert before.committed()[STUCK] == stuck[1]
    assert before.due.count() == 1 + len(retries), "the retries were to be left in their second tier"

    # With an application of its own, whose journal holds only what today's code delivers.
    route = replace(before, app=new_app())
    route.app.override("ok")
    paused = route.source.produce_many([b"ok"] * 3, partition=PAUSED)
    instance, operator = siding(route), Operator(tmp_path, route)
    route.app.wait_until_done([stuck, *retries])
    for call in route.app.calls():
        assert call.started >= due_at.get(call.origin, 0) - 0.002

    stays(lambda: route.app.done() & set(paused), set(), seconds=1)
    assert operator.partitions()[PAUSED]["state"] == "paused"
    operator(f"resume --partition {PAUSED}")
    assert letter_states(operator) == states
    wait_for(lambda: instance.metric("siding_dlq_pending"), 1)
    assert operator("dlq replay --yes")[0]["replayed"] == 1
    route.wait_until_drained()

    expected = [(origin, 1) for origin in (stuck, pending, *paused)] + [(origin, 3) for origin in retries]
    assert sorted((call.origin, call.attempt) for call in route.app.calls()) == sorted(expected)
    assert route.dlq.count() == len(letters)


@both_protocols
def test_a_rolling_upgrade_under_load_loses_nothing(released, new_route, new_app, siding, protocol, tmp_path):
    route = new_route(partitions=4, outage=False)
    # Each partition gets a record that succeeds and one that is retried.
    mix = [fate("sleep=0.1")] * 4 + [fate("sleep=0.1,error ok")] * 4 + [fate("reject")]
    apps = [route.app]

    todays = []

    def start_todays(overtaking):
        apps.append(app := new_app())
        settings = route.settings | {"overtaking": overtaking}
        todays.append(siding(replace(route, app=app, settings=settings), kafka=protocol))
        route.wait_for_owners(3)
        wait_until(lambda: any(call.attempt == 2 for call in app.calls()))

    def wait_for_a_commit_in_each_partition():
        ends = route.source.end_offsets()
        wait_until(lambda: all(offset > ends[number] for number, offset in route.committed().items()))

    Operator(tmp_path, route)("topics --create")
    old_instances = [siding(route, kafka=protocol, program=released) for _ in range(2)]
    route.wait_for_owners(2)
    with route.source.traffic(mix, every=0.2) as origins:
        wait_for_a_commit_in_each_partition()
        # As the changelog says: with `waiting` made, first with `overtaking` and then without.
        for replaced, overtaking in [(old_instances, True), (todays, False)]:
            for old in replaced.copy():
                start_todays(overtaking)
                wait_for_a_commit_in_each_partition()
                old.stop()
                route.wait_for_owners(2)
                wait_for_a_commit_in_each_partition()
    route.wait_until_drained()

    rejected = {origin for origin, value in zip(origins, cycle(mix)) if value == fate("reject")}
    assert set().union(*(app.done() for app in apps)) == set(origins) - rejected
    assert {dead.origin for dead in route.dlq.read()} == rejected
