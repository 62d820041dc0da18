"""Sets of offsets, kept as ranges, and their compact stored form."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, pairwise, zip_longest
from typing import Annotated, Protocol, Self, TypeVar

from msgspec import Meta

from siding.core.record import TopicPartition

# Rising offsets, each given by its distance from the one before. These are small and compress well.
Steps = list[Annotated[int, Meta(ge=0, le=1 << 62)]]


class _HasOffset(Protocol):
    offset: int


Item = TypeVar("Item", bound=_HasOffset)


def to_steps(start: int, offsets: Iterable[int]) -> list[int]:
    return [later - earlier for earlier, later in pairwise([start, *offsets])]


def from_steps(start: int, steps: list[int]) -> list[int]:
    return list(accumulate(steps, initial=start))[1:]


class Offsets:
    """A set of offsets that grows at its upper end. `edges` has each range's start, then its stop."""

    def __init__(self, ranges: Iterable[range] = ()) -> None:
        self.edges: list[int] = []
        for span in ranges:
            self.add(span.start, span.stop)

    @classmethod
    def of_steps(cls, start: int, steps: list[int]) -> Self:
        offsets = cls()
        offsets.edges = from_steps(start, steps[: len(steps) // 2 * 2])
        return offsets

    def add(self, start: int, stop: int) -> None:
        if self.edges and self.edges[-1] == start:
            self.edges[-1] = stop
        elif start < stop:
            self.edges += (start, stop)

    def __contains__(self, offset: int) -> bool:
        return bisect_right(self.edges, offset) % 2 == 1

    def __len__(self) -> int:
        return sum(self.edges[1::2]) - sum(self.edges[::2])

    def meets(self, span: range) -> bool:
        """Whether any edge or offset of the set lies inside the span."""
        return span.start in self or bisect_right(self.edges, span.start) < bisect_left(self.edges, span.stop)

    def among(self, items: list[Item]) -> list[Item]:
        """The items must be in rising order."""
        if not items:
            return items
        edges = self.edges
        first, last = (bisect_right(edges, items[index].offset) for index in (0, -1))
        if first == last:
            return items if first % 2 else []
        return [item for item in items if bisect_right(edges, item.offset, first, last) % 2]

    def ranges(self, gap: int = -1) -> list[range]:
        """Ranges that cover the set, joined wherever at most `gap` offsets lie between."""
        edges = self.edges
        pairs = zip(edges[1::2], edges[2::2], strict=False)
        breaks = [edge for stop, start in pairs if start - stop > gap for edge in (stop, start)]
        kept = [*edges[:1], *breaks, *edges[-1:]]
        return list(map(range, kept[::2], kept[1::2]))


def without(whole: range, sets: Sequence[Offsets]) -> list[range]:
    """What is left of `whole` outside the sets, which may overlap."""
    edges = list(chain.from_iterable(offsets.edges for offsets in sets))
    # Sort the ranges' stops and starts apart. Each gap then runs from the nth stop to the nth start, if the
    # start of `whole` is counted as a stop and its stop as a start.
    stops, starts = sorted([whole.start, *edges[1::2]]), sorted([*edges[::2], whole.stop])
    return list(filter(None, map(range, stops, starts)))


def rounds(wanted: Mapping[TopicPartition, Offsets], gap: int) -> list[dict[TopicPartition, range]]:
    """How to read them all in few requests: in each round, the next range of every partition."""
    return [
        {tp: span for tp, span in zip(wanted, spans, strict=True) if span}
        for spans in zip_longest(*(offsets.ranges(gap) for offsets in wanted.values()))
    ]
