"""Instances that come and go, in each kind of consumer group."""

from collections import Counter
from dataclasses import replace

import pytest

from tests.support.fates import fate
from tests.support.rounds import Rounds
from tests.support.waiting import stays, wait_for, wait_until

SLOW_MIX = [fate("sleep=0.2")] * 6 + [fate("sleep=0.2,error ok")] * 2

PROTOCOLS = {
    "cooperative": {},
    "eager": {"partition.assignment.strategy": "range"},
    "consumer": {"group.protocol": "consumer", "session.timeout.ms": None, "heartbeat.interval.ms": None},
}
# For each that joins or leaves. A cooperative group revokes in one round and assigns in the next.
ROUNDS_PER_MEMBER = 2


def wait_for_a_commit_in_each_partition(route):
    before = route.committed()
    wait_until(lambda: all(offset > before[number] for number, offset in route.committed().items()))


@pytest.mark.parametrize("properties", PROTOCOLS.values(), ids=PROTOCOLS)
def test_a_group_settles_in_a_few_rounds_as_it_grows_and_shrinks(kafka, new_route, siding, properties):
    route, rounds = new_route(partitions=6, outage=False), Rounds(kafka)
    readers = {route.source: route.group, route.tier("300ms"): route.scheduler_group}
    members = Counter(readers.values())

    def settle(instances):
        """Each group's count of rounds, once it has stood still while every partition committed twice."""
        for topic, group in readers.items():
            topic.wait_for_owners(group, instances)
        counts = rounds(members)
        for _ in range(2):
            wait_for_a_commit_in_each_partition(route)
        assert rounds(members) == counts
        return counts

    siding(route, kafka=properties)
    with route.source.traffic(SLOW_MIX) as origins:
        alone = settle(1)
        others = [siding.launch(route, kafka=properties) for _ in range(2)]
        grown = settle(3)
        for instance in others:
            instance.stop()
        shrunk = settle(1)
    route.wait_until_drained()

    for group, each in members.items():
        assert 0 < grown[group] - alone[group] <= 2 * each * ROUNDS_PER_MEMBER
        assert 0 < shrunk[group] - grown[group] <= 2 * each * ROUNDS_PER_MEMBER
    assert route.app.done() == set(origins)
    assert route.app.repeats() == set()


def test_rolling_restarts_under_load_lose_nothing(new_route, siding):
    route = new_route(partitions=4, outage=False)
    instances = [siding(route), siding(route)]
    with route.source.traffic(SLOW_MIX) as origins:
        for _ in range(20):
            route.app.wait_for_calls(len(route.app.calls()) + 10)
            instances.pop(0).stop()
            instances.append(siding(route))
    route.wait_until_drained()

    assert route.app.done() == set(origins)
    assert route.dlq.count() == 0


def test_a_late_answer_to_the_old_owner_does_not_move_the_commit_back(new_route, new_app, siding):
    slow = new_route(partitions=2, handler={"timeout": "5m"})
    quick = replace(slow, app=new_app())
    slow.app.override("hang")
    slow.source.produce_many([b"ok"] * 20, key=b"same")
    old_owner = siding(slow, drain_timeout="1s")
    slow.app.wait_for_calls(2)

    siding(quick)
    moved = quick.app.wait_for_calls(1)[0].partition
    wait_for(lambda: slow.committed()[moved], 10)
    slow.app.release()

    stays(lambda: slow.committed()[moved], 10)
    slow.wait_until_committed()
    old_owner.stop()
    assert slow.committed() == {0: 10, 1: 10}
    assert [call.offset for call in slow.app.calls() if call.partition == moved] == [0]


def test_a_record_keeps_its_count_through_constant_rebalances(new_route, siding):
    route = new_route(partitions=2, tiers=[{"delay": "1s", "attempts": 5}])
    eager = PROTOCOLS["eager"]
    siding(route, kafka=eager)
    route.source.produce(fate("sleep=0.2,error"))
    while not route.dlq.count():
        visitor = siding(route, kafka=eager)
        route.wait_for_owners(2)
        visitor.stop()
    route.wait_until_drained()

    assert [call.attempt for call in route.app.calls()] == [1, 2, 3, 4, 5, 6]
    assert [dead.siding["attempts"] for dead in route.dlq.read()] == ["6"]


def test_a_group_that_cannot_be_joined_exits_2_and_names_the_fix(kafka, new_route, siding):
    route = new_route()
    with kafka.consumer(route.group, PROTOCOLS["eager"]) as earlier_member:
        earlier_member.subscribe([route.source.name])
        wait_until(lambda: earlier_member.poll(0.1) is None and earlier_member.assignment())

        message = siding.refusal(route)

    assert route.group in message
    assert "partition.assignment.strategy" in message
