"""A growing set of offsets, and how to read it in few requests."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Self

from siding.core import spans
from siding.core.dlq.dead_letter import DeadLetter
from siding.core.record import TopicPartition


class Offsets:
    """A set of offsets that grows at its upper end, kept as the edges of its ranges."""

    def __init__(self, ranges: Iterable[range] = ()) -> None:
        self.edges: list[int] = []
        for span in ranges:
            self.add(span.start, span.stop)

    @classmethod
    def of_edges(cls, edges: list[int]) -> Self:
        offsets = cls()
        offsets.edges = edges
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
        """True also where only an empty range of the set lies inside."""
        return span.start in self or bisect_right(self.edges, span.start) < bisect_left(self.edges, span.stop)

    def among(self, letters: list[DeadLetter]) -> list[DeadLetter]:
        """The letters must be in rising order."""
        if not letters:
            return letters
        edges = self.edges
        first, last = (bisect_right(edges, letters[index].offset) for index in (0, -1))
        if first == last:
            return letters if first % 2 else []
        return [letter for letter in letters if bisect_right(edges, letter.offset, first, last) % 2]

    def stretches(self, gap: int) -> list[range]:
        """Ranges that cover the set, joined wherever at most `gap` offsets lie between."""
        edges = self.edges
        pairs = zip(edges[1::2], edges[2::2], strict=False)
        breaks = [edge for stop, start in pairs if start - stop > gap for edge in (stop, start)]
        return spans.from_edges([*edges[:1], *breaks, *edges[-1:]])


def rounds(wanted: Mapping[TopicPartition, Offsets], gap: int) -> list[dict[TopicPartition, range]]:
    """How to read them all: in each round, the next stretch of every partition that has one left."""
    return [
        {tp: stretch for tp, stretch in zip(wanted, stretches, strict=True) if stretch}
        for stretches in zip_longest(*(offsets.stretches(gap) for offsets in wanted.values()))
    ]
