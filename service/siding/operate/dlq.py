"""Finds dead letters, in the route's DLQ or in another tool's."""

import heapq
from array import array
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from itertools import islice, repeat, zip_longest
from typing import Self

from siding.core import foreign, spans
from siding.core.errors import SetupError, SidingError
from siding.core.letter import Letter, LetterId
from siding.core.problems import Problem, Problems
from siding.core.record import Place
from siding.core.selection import Offsets, Selection
from siding.core.settlements import Settlements
from siding.core.state import Settled
from siding.kafka.cluster import Topic
from siding.kafka.letters import read_letters
from siding.operate.desk import Desk, Progress

# Reading through this many unwanted records costs about as much as starting a new fetch.
_BRIDGED_GAP = 5000


class Dlq:
    """As it was when it was opened: what arrives later is left out."""

    def __init__(self, desk: Desk, topic: Topic, held: Mapping[Place, range], is_foreign: bool) -> None:
        self.desk = desk
        self.topic = topic
        self.is_foreign = is_foreign
        self.held = {place.partition: span for place, span in held.items()}
        self._state = desk.state.copy()
        self._settlements: dict[int, Settlements] = {}

    @classmethod
    async def open(cls, desk: Desk, name: str | None = None) -> Self:
        topic = (
            desk.topic(desk.names.dlq) if name is None else (await desk.cluster.describe([name])).get(name)
        )
        if topic is None:
            raise SetupError(f"the topic {name} does not exist")
        return cls(desk, topic, await desk.cluster.held(topic.places()), name is not None)

    def pending(self, partition: int, among: range) -> list[range]:
        return self._state.pending(self.topic.id, partition, among)

    def decisions(self, letter: Letter) -> list[Settled]:
        """Oldest first; none while the letter is pending."""
        number = letter.partition.number
        if number not in self._settlements:
            self._settlements[number] = Settlements(self._state.settled(self.topic.id, number))
        return self._settlements[number].of(letter.offset)

    async def reached(self, epoch_ms: int) -> dict[int, int]:
        """The first offset of each partition whose timestamp is that late, or else the partition's end."""
        held = {Place(self.topic.name, number): span for number, span in self.held.items()}
        found = await self.desk.cluster.reached(held, epoch_ms)
        # Where Kafka finds none, the last letter must agree. A transaction's marker may follow it.
        tails = {place: span[-2:] for place, span in held.items() if place not in found}
        if any(record.timestamp >= epoch_ms for record in await self.desk.link.scanner.read(tails)):
            raise SidingError(f"Kafka cannot search {self.topic.name} by time just now; try again")
        return {place.partition: min(found.get(place, span.stop), span.stop) for place, span in held.items()}

    async def get(self, id: LetterId) -> Letter:
        found = [letters async for letters in Search(self, Selection(ids=[id]), True).run()]
        if not found:
            raise _no_such_letter(self, id)
        return found[0][0]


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

    async def run(self, progress: Progress | None = None) -> AsyncGenerator[list[Letter]]:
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
            if id.offset not in dlq.held.get(id.partition, ()):
                raise _no_such_letter(dlq, id)
        starts = {} if selection.since is None else await dlq.reached(selection.since)
        candidates = {}
        for number, held in dlq.held.items():
            start = max(held.start, starts.get(number, 0))
            stop = held.stop if selection.ends is None else min(held.stop, selection.ends.get(number, 0))
            whole = Offsets([range(start, stop)])
            unsettled = Offsets.of_edges(spans.to_edges(dlq.pending(number, range(start, stop))))
            if selection.ids:
                offsets = sorted({o for p, o in selection.ids if p == number and start <= o < stop})
                whole = Offsets(range(offset, offset + 1) for offset in offsets)
                unsettled = Offsets(range(offset, offset + 1) for offset in offsets if offset in unsettled)
            if self._with_settled:
                candidates[number] = whole
            elif self._count_settled and selection.looks_inside:
                candidates[number], self._pending[number] = whole, unsettled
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
        self, wanted: Mapping[int, Offsets], enough: Callable[[Place], bool], progress: Progress | None
    ) -> AsyncGenerator[list[Letter]]:
        dlq, desk = self.dlq, self.dlq.desk
        places = [Place(dlq.topic.name, number) for number in wanted]
        rounds = [
            {place: stretch for place, stretch in zip(places, stretches, strict=True) if stretch}
            for stretches in zip_longest(*(offsets.stretches(_BRIDGED_GAP) for offsets in wanted.values()))
        ]
        self.read, self.total = 0, sum(len(stretch) for stretches in rounds for stretch in stretches.values())
        clients, group = desk.link.clients, desk.names.own_group("read")
        async with aclosing(read_letters(clients, group, rounds, enough, self._selection.keys)) as lists:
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


def _no_such_letter(dlq: Dlq, id: LetterId) -> SidingError:
    return SidingError(f"{dlq.topic.name} holds no dead letter {id}")
