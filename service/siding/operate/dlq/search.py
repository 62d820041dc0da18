"""Finds the dead letters that a selection means, and reads no more of the DLQ than it must."""

import heapq
from array import array
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from itertools import islice, repeat

from siding.core.dlq import foreign
from siding.core.dlq.dead_letter import DeadLetter, DeadLetterId
from siding.core.dlq.problems import Problem, Problems
from siding.core.dlq.selection import Selection
from siding.core.errors import SidingError
from siding.core.offsets import Offsets, rounds
from siding.core.record import TopicPartition
from siding.kafka.dead_letters import read_letters
from siding.operate.dlq.topic import Dlq
from siding.operate.route_admin import Progress

# Reading through this many unwanted records costs about as much as starting a new fetch.
_BRIDGED_GAP = 5000


class Search:
    def __init__(
        self, dlq: Dlq, selection: Selection, with_settled: bool, count_settled: bool = False
    ) -> None:
        """With `count_settled`, `already_settled` counts every match that is left out as settled.

        Under a limit it counts none, since the limit chooses among those that are left in.
        """
        self.dlq = dlq
        self.already_settled = 0
        self.read = self.total = 0  # offsets
        self.stopped = False
        self._selection = selection
        self._with_settled = with_settled
        self._pending: dict[int, Offsets] = {}  # where settled letters are read too, to count them
        self._count_settled = count_settled and not with_settled and selection.limit is None

    def stop(self) -> None:
        self.stopped = True

    async def run(self, progress: Progress | None = None) -> AsyncGenerator[list[DeadLetter]]:
        """Yields lists of one partition's letters, each partition's in order."""
        wanted, limit = await self._candidates(), self._selection.limit
        if limit is not None:
            wanted = await self._oldest(wanted, limit, progress)
        async with aclosing(self._matches(wanted, lambda _: False, progress)) as matches:
            async for letters in matches:
                yield letters

    async def problems(self, progress: Progress | None = None) -> list[Problem]:
        problems = Problems()
        async for letters in self.run(progress):
            problems.add(letters)
        return problems.largest_first()

    def _note_settled(self, count: int) -> None:
        if self._count_settled:
            self.already_settled += count

    async def _candidates(self) -> dict[int, Offsets]:
        """The offsets that have to be read."""
        dlq, selection = self.dlq, self._selection
        for id in selection.ids:
            if id.offset not in dlq.extents.get(id.partition, ()):
                raise _no_such_letter(dlq, id)
        starts = {} if selection.since is None else await dlq.reached(selection.since)
        candidates = {}
        for number, extent in dlq.extents.items():
            start = max(extent.start, starts.get(number, 0))
            stop = extent.stop if selection.ends is None else min(extent.stop, selection.ends.get(number, 0))
            meant = [range(start, stop)]
            if selection.ids:
                offsets = sorted({o for p, o in selection.ids if p == number and start <= o < stop})
                meant = [range(offset, offset + 1) for offset in offsets]
            candidates[number] = whole = Offsets(meant)
            if self._with_settled or not meant:
                continue
            unsettled = Offsets(dlq.pending(number, range(start, stop)))
            if selection.ids:
                unsettled = Offsets(span for span in meant if span.start in unsettled)
            if self._count_settled and selection.looks_inside:
                self._pending[number] = unsettled
            else:
                candidates[number] = unsettled
                self._note_settled(len(whole) - len(unsettled))
        return candidates

    async def _oldest(
        self, wanted: dict[int, Offsets], limit: int, progress: Progress | None
    ) -> dict[int, Offsets]:
        """The oldest matches, so that a preview and its run mean the same ones."""
        times: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        offsets: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        async for letters in self._matches(
            wanted, lambda p: len(times.get(p.partition, ())) >= limit, progress
        ):
            number = letters[0].partition.number
            room = limit - len(times[number])
            times[number].extend([letter.timestamp for letter in letters[:room]])
            offsets[number].extend([letter.offset for letter in letters[:room]])
        oldest: defaultdict[int, Offsets] = defaultdict(Offsets)
        for _, number, offset in islice(
            heapq.merge(*(zip(times[p], repeat(p), offsets[p], strict=False) for p in times)), limit
        ):
            oldest[number].add(offset, offset + 1)
        return oldest

    async def _matches(
        self,
        wanted: Mapping[int, Offsets],
        enough: Callable[[TopicPartition], bool],
        progress: Progress | None,
    ) -> AsyncGenerator[list[DeadLetter]]:
        dlq, admin = self.dlq, self.dlq.admin
        plan = rounds(
            {TopicPartition(dlq.topic.name, n): offsets for n, offsets in wanted.items()}, _BRIDGED_GAP
        )
        self.read, self.total = 0, sum(len(stretch) for stretches in plan for stretch in stretches.values())
        factory, group = admin.kafka.factory, admin.names.own_group("read")
        async with aclosing(read_letters(factory, group, plan, enough, self._selection.keys)) as lists:
            async for number, read, letters in lists:
                if self.stopped:
                    return
                self.read += read
                letters = wanted[number].among(letters)
                for letter in letters if dlq.is_foreign else ():
                    foreign.adopt(letter)
                letters = self._selection.among(letters)
                if number in self._pending:
                    matching, letters = len(letters), self._pending[number].among(letters)
                    self._note_settled(matching - len(letters))
                if letters:
                    yield letters
                if progress:
                    progress(self.read, self.total)


async def find(dlq: Dlq, id: DeadLetterId) -> DeadLetter:
    found = [letters async for letters in Search(dlq, Selection(ids=[id]), True).run()]
    if not found:
        raise _no_such_letter(dlq, id)
    return found[0][0]


def _no_such_letter(dlq: Dlq, id: DeadLetterId) -> SidingError:
    return SidingError(f"{dlq.topic.name} holds no dead letter {id}")
