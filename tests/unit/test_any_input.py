"""The targets of `make fuzz`, run briefly and on the same input every time."""

import pytest
from hypothesis import strategies as st

from tests.fuzz.targets import TARGETS
from tests.unit.generated import damaged, for_all


@pytest.mark.parametrize(("target", "seeds"), TARGETS.values(), ids=TARGETS)
def test_damaged_input_does_no_harm(target, seeds):
    for seed in seeds:
        target(seed)

    @for_all(damaged(st.sampled_from(seeds)))
    def check(data):
        target(data)

    check()
