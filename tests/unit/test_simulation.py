"""Seeded trouble for the whole core, in virtual time. SIDING_TEST_SEEDS=500 runs more seeds.

simulation/README.md says how it is built, and how to add to it.
"""

import os

import pytest

from tests.unit.simulation.scenarios import SCENARIOS
from tests.unit.simulation.world import World


@pytest.mark.parametrize("seed", range(int(os.environ.get("SIDING_TEST_SEEDS", 110))))
def test_the_promises_hold(seed):
    world = World(seed)
    print(world.layout)
    # The scenarios take turns to go first, so that even a short run has them all.
    for scenario in [SCENARIOS[seed % len(SCENARIOS)], *world.random.choices(SCENARIOS, k=2)]:
        print(scenario.__name__, "from", world.clock.steady)
        world.play(scenario)
        assert world.episode.values, "the checks had no records to look at"
