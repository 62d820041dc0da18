"""Sets of offsets as sorted ranges, and their compact stored form."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Annotated

from msgspec import Meta

# Rising offsets, each given by its distance from the one before. These are small and compress well.
Steps = list[Annotated[int, Meta(ge=0, le=1 << 62)]]


def to_steps(start: int, offsets: Iterable[int]) -> list[int]:
    return [later - earlier for earlier, later in pairwise([start, *offsets])]


def from_steps(start: int, steps: list[int]) -> list[int]:
    return list(accumulate(steps, initial=start))[1:]


def to_edges(spans: Iterable[range]) -> list[int]:
    return [edge for span in spans for edge in (span.start, span.stop)]


def from_edges(edges: Sequence[int]) -> list[range]:
    return list(map(range, edges[::2], edges[1::2]))


def without(whole: range, edges: Sequence[int]) -> list[range]:
    """What is left of `whole` outside the spans that have these edges. They may overlap, in any order."""
    # What lies below and above `whole` counts as two more spans, less their outer edges.
    # With each kind of edge sorted by itself, every gap then runs from a stop to the start of the same rank.
    stops, starts = sorted([whole.start, *edges[1::2]]), sorted([*edges[::2], whole.stop])
    return list(filter(None, map(range, stops, starts)))
