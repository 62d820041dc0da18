"""Seeded trouble for the whole core, in virtual time. SIDING_TEST_SEEDS=500 runs more seeds.

simulation/README.md says how it is built, and how to add to it.
"""

import os

import pytest

from siding.core.delivery.route import Route
from siding.core.order.key_order import KeyOrder
from siding.core.order.route import OrderedRoute
from tests.unit.rig import route_config
from tests.unit.simulation.layout import TIERS, Layout, RoutePlan
from tests.unit.simulation.scenarios import SCENARIOS, failing_writes, stuck_key
from tests.unit.simulation.world import World


@pytest.mark.parametrize("seed", range(int(os.environ.get("SIDING_TEST_SEEDS", 119))))
def test_the_promises_hold(seed):
    world = World(seed)
    print(world.layout)
    # The scenarios take turns to go first, so that even a short run has them all.
    for scenario in [SCENARIOS[seed % len(SCENARIOS)], *world.random.choices(SCENARIOS, k=2)]:
        print(scenario.__name__, "from", world.clock.steady)
        world.play(scenario)
        assert world.episode.values, "the checks had no records to look at"


def test_the_order_check_catches_records_that_do_not_wait(monkeypatch):
    monkeypatch.setattr(KeyOrder, "admit", lambda _, records: records)
    with pytest.raises(AssertionError, match="overtook"):
        play_until_it_fails(stuck_key)


def test_the_order_check_catches_a_record_that_goes_before_a_dead_letter_is_written(monkeypatch):
    monkeypatch.setattr(OrderedRoute, "_move_aside", dead_letters_hold_nothing_up(OrderedRoute._move_aside))
    with pytest.raises(AssertionError, match="overtook"):
        play_until_it_fails(failing_writes)


def test_a_hung_call_is_sent_again_though_its_followers_take_all_the_memory_for_locks():
    config = route_config(handler={"url": "http://localhost/", "batch": 5}, tiers=TIERS)
    plan = RoutePlan(config.retries, config.delivery, "first", 1)
    world = World(
        0, Layout([plan], 1, instances=1, eager=False, read_ahead=40, patience=300, lock_memory=1000)
    )

    def hang_in_a_batch(world):
        for fate, key in [("hang", 1), ("healthy", 2), *[("healthy", 1)] * 100]:
            world.produce("orders", fate, key=key)

    world.play(hang_in_a_batch)
    assert [value for _, _, value, _ in world.kafka.logs[plan.names.dlq, 0]] == [b"hang 1"]


def dead_letters_hold_nothing_up(move_aside):
    def hurried(route, forward, now):
        is_plain = forward.topic == route.names.dlq and forward.record.history is None
        (Route._move_aside if is_plain else move_aside)(route, forward, now)

    return hurried


def play_until_it_fails(scenario):
    for seed in range(20):
        World(seed).play(scenario)
