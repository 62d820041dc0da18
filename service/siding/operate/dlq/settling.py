"""Replays or discards dead letters, and accounts for each one that was selected."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import aclosing
from itertools import pairwise
from math import ceil

from msgspec import Struct

from siding import clock
from siding.core import headers
from siding.core.dlq import foreign
from siding.core.dlq.dead_letter import DeadLetter
from siding.core.dlq.selection import Selection
from siding.core.record import History, Record
from siding.core.retry.forward import Copy
from siding.kafka.errors import TooLarge
from siding.operate.dlq.marker import Marker
from siding.operate.dlq.origins import fetch_origins, history_of
from siding.operate.dlq.search import Search
from siding.operate.dlq.topic import Dlq
from siding.operate.route_admin import Progress

_STUBS_AT_ONCE = 32  # their origins are large
_WRITES_A_SECOND = 20  # under a rate


class Account(Struct):
    """`selected` is the sum of the counts after it. In a preview, they say what would happen."""

    preview: bool
    selected: int = 0
    replayed: int = 0
    discarded: int = 0
    already_settled: int = 0
    not_fetched: int = 0  # stubs whose origin is gone
    too_large: int = 0
    other_topic: int = 0  # from a shared DLQ, and not this route's
    complete: bool = False

    @property
    def left_pending(self) -> int:
        return self.not_fetched + self.too_large


class Settling(ABC):
    """Its account is right at any time, also after an error."""

    def __init__(self, search: Search, marker: Marker, preview: bool) -> None:
        self._search = search
        self._marker = marker
        self._account = Account(preview)

    @property
    def account(self) -> Account:
        a = self._account
        a.already_settled = self._search.already_settled
        a.selected = a.replayed + a.discarded + a.already_settled + a.left_pending + a.other_topic
        return a

    def stop(self) -> None:
        """Ends the work once what is under way is marked."""
        self._search.stop()

    async def run(self, progress: Progress) -> None:
        search, marker = self._search, self._marker
        if not self._account.preview:
            await marker.check_writable()
        try:
            async with aclosing(search.run(progress)) as lists:
                async for letters in lists:
                    left = len(letters)
                    for part in self._cut(letters):
                        if search.stopped:
                            return
                        await self._settle(part)
                        if marker.batch_is_over():
                            await marker.write()
                        left -= len(part)
                        progress(search.read - left, search.total)
        finally:
            await marker.write()
        self._account.complete = not search.stopped

    def _cut(self, letters: list[DeadLetter]) -> list[list[DeadLetter]]:
        return [letters]

    @abstractmethod
    async def _settle(self, letters: list[DeadLetter]) -> None: ...


class Discard(Settling):
    def __init__(self, dlq: Dlq, selection: Selection, preview: bool) -> None:
        search = Search(dlq, selection, with_settled=False, count_settled=True)
        super().__init__(search, Marker(dlq, "discarded"), preview)

    async def _settle(self, letters: list[DeadLetter]) -> None:
        if not self._account.preview:
            self._marker.add(letters)
        self._account.discarded += len(letters)


class Replay(Settling):
    def __init__(
        self,
        dlq: Dlq,
        selection: Selection,
        preview: bool,
        again: bool = False,
        to_source: bool = False,
        rate: int | None = None,
    ) -> None:
        search = Search(dlq, selection, with_settled=again, count_settled=True)
        super().__init__(search, Marker(dlq, "replayed"), preview)
        admin, names = dlq.admin, dlq.admin.names
        self.target = admin.topic(names.source if to_source else names.due)
        self._dlq = dlq
        self._admin = admin
        self._rate = None if preview else rate
        self._next_write_at = 0.0
        # Only the router knows a stub from a tombstone.
        self._router_fetches = admin.route.handler is not None and self.target.name != names.source

    def _cut(self, letters: list[DeadLetter]) -> list[list[DeadLetter]]:
        size = ceil(self._rate / _WRITES_A_SECOND) if self._rate else len(letters)
        stubs = [index for index, letter in enumerate(letters) if letter.named.get("siding-stub")]
        starts = sorted({*range(0, len(letters), size), *stubs[_STUBS_AT_ONCE::_STUBS_AT_ONCE]})
        return [letters[start:stop] for start, stop in pairwise([*starts, len(letters)])]

    async def _settle(self, letters: list[DeadLetter]) -> None:
        letters, copies = await self._copies_of(letters)
        if self._account.preview:
            self._account.replayed += len(letters)
            return
        await self._wait_for_turn(len(letters))
        errors = await self._admin.kafka.producer.write_all(self.target.name, copies)
        confirmed = [letter for index, letter in enumerate(letters) if index not in errors]
        self._marker.add(confirmed)
        self._account.replayed += len(confirmed)
        refusals = [error for error in errors.values() if not isinstance(error, TooLarge)]
        self._account.too_large += len(errors) - len(refusals)
        if refusals:
            raise refusals[0]

    async def _wait_for_turn(self, count: int) -> None:
        if self._rate:
            now = clock.now().steady
            turn = max(self._next_write_at, now)
            self._next_write_at = turn + count / self._rate
            await asyncio.sleep(turn - now)

    async def _copies_of(self, batch: list[DeadLetter]) -> tuple[list[DeadLetter], list[Copy]]:
        """The letters that can be replayed, and the copy of each."""
        admin = self._admin
        told = [(letter, history_of(admin, letter)) for letter in batch]
        if self._dlq.is_foreign:
            # A letter that names no origin has the DLQ as its topic.
            ours = {*admin.topics, self._dlq.topic.name}
            told = [(letter, history) for letter, history in told if history.topic in ours]
        else:
            # Two files may give their routes one DLQ, as the name `dead.{topic}` does.
            groups = (None, admin.names.group.encode())
            told = [pair for pair in told if pair[0].named.get("siding-group") in groups]
        self._account.other_topic += len(batch) - len(told)
        origins = iter(await fetch_origins(admin, [letter for letter, history in told if history.stub]))
        letters, copies = [], []
        for letter, history in told:
            origin = next(origins) if history.stub else None
            if history.stub and origin is None:
                self._account.not_fetched += 1
                continue
            letters.append(letter)
            if not self._account.preview:
                copies.append(self._copy(letter, history, origin))
        return letters, copies

    def _copy(self, letter: DeadLetter, before: History, origin: Record | None) -> Copy:
        history = History(before.topic, before.partition, before.offset, before.timestamp)
        history.replays = before.replays + 1
        key, value, users = letter.key, letter.value, letter.user_headers()
        if (
            origin
            and self._router_fetches
            and letter.tool == "siding"
            and before.topic == self._admin.names.source
        ):
            history.stub = True
        elif origin:
            key, value, users = origin.key, origin.value, headers.unpack(origin.headers)
            history.timestamp = origin.timestamp
        elif letter.tool != "siding":
            users = [header for header in users if not foreign.is_bookkeeping(letter.tool, header[0])]
        partition = history.partition % self.target.partitions
        return partition, key, value, users + headers.write(history, self._admin.names.group)
