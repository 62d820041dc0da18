"""Decides, for one source partition, which records go to the handler and which wait behind their key.

    A record                          Then
    fails                             Its copy goes to a tier. Once that is confirmed, a `lock` is written.
    arrives while its key is locked   A `park` is written, which holds the whole record.
    comes due                         It is delivered if it is the copy that the lock names, or else dropped.
    succeeds, or is dead-lettered     If it was in `waiting`, a `done` is written. Its followers are loaded.

A record is finished only when its entry counts. Nothing is decided about a key while a write for it is under
way, so each decision rests on what the next owner would find too.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from itertools import compress, takewhile
from operator import attrgetter, not_
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from siding.core.names import Names
from siding.core.order import entry
from siding.core.order.cache import ParkedCache
from siding.core.order.entry import Entry, Key
from siding.core.order.loader import LARGEST_LOAD, Loader, Place
from siding.core.order.locks import LockedKey, Parked, has_given_up
from siding.core.order.waiting_log import WaitingLog
from siding.core.record import Record
from siding.core.retry.forward import Forward

# Behind so few, new records wait in memory. If they were always parked, a busy key would never be unlocked.
_FEW = 100
# A key's followers are loaded in growing numbers, so that one that fails or hangs at once takes little room.
_FIRST_LOAD, _GROWTH = 8, 4
# A copy that is this late may be gone, so its record is loaded from the lock.
_OVERDUE_MS = 5 * 60 * 1000

_offset = attrgetter("offset")


class _BusyKey(Struct, gc=False):
    """A key with something in memory."""

    has_given_up: bool
    writes: int = 0  # copies that are not confirmed, and entries that do not count yet
    loaded: int = 0  # of its records in `waiting`, those that are in memory or on their way
    is_unloading: bool = False  # one of them has failed, so the rest must wait again
    next_load: int = _FIRST_LOAD
    arrived: list[Record] = []  # from the source
    refused: set[int] = set()  # offsets of the source that are on their way to the DLQ without a call
    copies: list[Record] = []  # from `due`


class Decided(NamedTuple):
    deliver: list[Record]  # of the source
    retry: list[Record]  # of `due`
    drop: list[Record]  # they are in `waiting` already, or are copies that no lock names


class KeyOrder:
    def __init__(
        self, names: Names, ordering: str, topic_id: str, log: WaitingLog, cache: ParkedCache, wall_ms: int
    ) -> None:
        """`topic_id` is the source's. With `ordering` "none", it only drains what is in the log."""
        self.log = log
        self.loader = Loader(log.partition, cache)
        self.due_read_since = wall_ms  # a copy can be overdue only while `due` is read
        self.repeats_work = False  # the source is read from the last commit of an owner that died
        self.may_grow = True
        self._names = names
        self._ordering = ordering
        self._topic_id = topic_id
        self._locked = log.locks.keys
        self._busy: dict[Key, _BusyKey] = {}
        self._changed: dict[Key, None] = {}
        self._sequences: dict[Record, tuple[Key, int]] = {}  # of the records in memory that are in the log
        self._copying: dict[Record, Key] = {}
        self._parks_all = False

    @property
    def is_idle(self) -> bool:
        return self.log.is_open and not (self._locked or self._busy)

    # Records that arrive.

    def admit(self, records: list[Record]) -> list[Record]:
        """Of checked records of the source, those that may go to the handler. It keeps the rest."""
        if not (self._locked or self._busy):
            return records
        keys = entry.keys_of(records, self._ordering)
        if not (taken := self._locked.keys() & keys | self._busy.keys() & keys):
            return records
        waits = list(map(taken.__contains__, keys))
        for key, record in compress(zip(keys, records, strict=True), waits):
            assert key is not None
            self._change(key).arrived.append(record)
        return list(compress(records, map(not_, waits)))

    def came_due(self, copy: Record) -> None:
        key = entry.key_of(copy, copy.origin().ordering)
        self._change(b"" if key is None else key).copies.append(copy)

    def take_cached(self) -> list[Record]:
        """The records that are next, as far as they are still in memory. They are checked already."""
        places = self.loader.take_cached()
        self._count_as_loaded(places.values())
        return self._note_sequences(places)

    def take_load(self) -> list[Parked]:
        """What to read from the log next. Answer with `loaded`."""
        self._count_as_loaded(places := self.loader.take_load())
        return [parked for _, parked in places]

    def loaded(self, records: list[Record]) -> list[Record] | None:
        """Returns them in the order of their keys, or None if the log no longer has them all."""
        places = self.loader.loaded(records)
        return None if places is None else self._note_sequences(places)

    def admit_loaded(self, records: list[Record]) -> list[Record]:
        """Of checked records of the log, those that may go to the handler."""
        waits = [self._busy[self._sequences[record][0]].is_unloading for record in records]
        self._unload(list(compress(records, waits)))
        return list(compress(records, map(not_, waits)))

    # Records that leave.

    def key_of(self, record: Record) -> Key | None:
        """None if it has no order to keep, like a replay."""
        if place := self._sequences.get(record):
            return place[0]
        return entry.key_of(record, self._ordering) if record.partition.topic == self._names.source else None

    def is_in_log(self, record: Record) -> bool:
        return record in self._sequences

    def has_given_up_on(self, record: Record) -> bool:
        place = self._sequences.get(record)
        return place is not None and self._busy[place[0]].has_given_up

    def succeeded(self, records: list[Record]) -> list[Record]:
        """Returns those that are finished at once, because they were never in the log."""
        if not self._sequences or self._sequences.keys().isdisjoint(records):
            return records
        return [record for record in records if not self._done(record, "")]

    def copying(self, record: Record, key: Key) -> None:
        """The record is on its way to a tier or the DLQ. Answer with `dead_lettered` or `failed`."""
        if record not in self._copying:
            self._copying[record] = key
            self._change(key).writes += 1

    def refusing(self, record: Record, key: Key) -> None:
        """As `copying`, for one that had no call. Only the key's later records need to wait for it."""
        if record in self._sequences:
            self.copying(record, key)
        else:
            self._copying[record] = key
            self._change(key).refused.add(record.offset)

    def is_copying(self, record: Record) -> bool:
        return record in self._copying

    def mark(self, forward: Forward) -> None:
        """Tells a copy for a tier from those that no lock waits for."""
        record, history = forward.record, forward.history
        assert history
        history.source_partition = record.partition.number
        if record.partition.topic == self._names.source:
            history.ordering, history.source_offset = self._ordering, record.offset
        else:
            history.ordering, history.source_offset = record.origin().ordering, record.origin().source_offset

    def dead_lettered(self, record: Record, reason: str) -> bool:
        """Returns whether the record is finished at once."""
        busy = self._change(self._copying.pop(record))
        if record not in self._sequences and record.offset in busy.refused:
            busy.refused.remove(record.offset)
        else:
            busy.writes -= 1
        return not self._done(record, reason)

    def failed(self, forward: Forward, followers: list[Record]) -> None:
        """Its copy is in a tier. `followers` were behind it in the backlog."""
        record = forward.record
        busy = self._change(key := self._copying.pop(record))
        _, replaces = self._sequences.pop(record, (key, 0))
        busy.loaded -= bool(replaces)
        busy.next_load = _FIRST_LOAD
        topic_id = self._locked[key].topic_id if key in self._locked else self._topic_id
        self.log.lock(key, forward, topic_id, replaces)  # the entry takes the copy's place in `writes`
        if record.partition is self.log.partition:
            self._unload(followers)
            busy.is_unloading = True
        else:
            busy.arrived[:0] = followers

    def hangs(self, record: Record, followers: list[Record]) -> None:
        """The followers, of the source, fill the read-ahead behind this record's call."""
        key = entry.key_of(record, self._ordering)
        assert key is not None
        busy = self._change(key)
        # The next owner takes every earlier record of a locked key for finished, so the record goes first.
        if record.partition.topic == self._names.source:
            self._sequences[record] = key, self._park(key, record, finishes=False)
            busy.loaded += 1
        for follower in followers:
            self._park(key, follower)

    def may_park_behind(self, record: Record) -> bool:
        key = entry.key_of(record, self._ordering)
        return self.may_grow and key is not None and key not in self._busy and key not in self._locked

    def counted(self, entries: list[Entry]) -> None:
        for one in entries:
            for key in one.keys:
                self._change(key).writes -= 1
            if one.header.type == entry.PARK and one.records and self._locked[one.keys[0]].waiting <= _FEW:
                self.loader.keep(one)

    # Decisions.

    def make_room(self) -> None:
        """The source's read-ahead is full, so nothing more should wait in memory."""
        self._parks_all = True
        self._changed |= dict.fromkeys(key for key, busy in self._busy.items() if busy.arrived)

    def review_locks(self, wall_ms: int) -> int:
        """Looks for keys that may go on though nothing has happened to them. Returns how many are overdue."""
        overdue = 0
        for key, locked in self._locked.items():
            if (
                self._is_next(locked, wall_ms)
                and not self.loader.is_wanted(key)
                and not self._change(key).loaded
            ):
                overdue += self._is_overdue(locked, wall_ms)
        return overdue

    def decide(self, wall_ms: int) -> Decided:
        decided = Decided([], [], [])
        changed, self._changed = self._changed, {}
        for key in changed:
            busy, locked = self._busy[key], self._locked.get(key)
            self.loader.forget(key)
            if busy.writes:
                continue
            busy.is_unloading &= busy.loaded > 0
            if busy.copies:
                self._judge_copies(key, busy, locked, decided)
            if busy.arrived:
                self._place_arrived(key, busy, locked, decided)
            if busy.writes or busy.loaded:
                continue
            if locked and self._is_next(locked, wall_ms):
                self.loader.want(key, locked, busy.next_load)
            elif not (busy.arrived or busy.refused):
                del self._busy[key]
        self._parks_all = False
        return decided

    def _judge_copies(self, key: Key, busy: _BusyKey, locked: LockedKey | None, decided: Decided) -> None:
        copies, busy.copies = busy.copies, []
        first = locked.first if locked and locked.failed else None
        awaited = (locked.due_at, first.source_offset) if locked and first else None
        for copy in copies:
            history = copy.origin()
            if first is None or (history.due_at, history.source_offset) != awaited:
                decided.drop.append(copy)
            elif busy.loaded:
                busy.copies.append(copy)
            else:
                self._sequences[copy], busy.loaded = (key, first.sequence), 1
                decided.retry.append(copy)

    def _place_arrived(self, key: Key, busy: _BusyKey, locked: LockedKey | None, decided: Decided) -> None:
        count = bisect_left(busy.arrived, min(busy.refused), key=_offset) if busy.refused else None
        records = busy.arrived[:count]
        if locked is None:
            decided.deliver.extend(records)
            del busy.arrived[:count]
            return
        known = list(takewhile(self._is_known_to(locked), records))
        decided.drop.extend(known)
        if self.may_grow and (locked.failed or locked.waiting > _FEW or self._parks_all):
            for record in records[len(known) :]:
                self._park(key, record)
            del busy.arrived[:count]
        else:
            del busy.arrived[: len(known)]

    def _is_known_to(self, locked: LockedKey) -> Callable[[Record], bool]:
        """Tells the records of the source that a former owner has finished, or has put in the log."""
        # An offset that an operator has moved back asks for the key's finished records once more.
        first = 0 if self.repeats_work else locked.first.source_offset
        last = locked.last_source_offset if locked.topic_id == self._topic_id else -1
        return lambda record: first <= record.offset <= last

    def _is_next(self, locked: LockedKey, wall_ms: int) -> bool:
        """Whether the key's first record is to be loaded from the log."""
        if not locked.failed or self._is_overdue(locked, wall_ms):
            return True
        skips = self.log.partition.skips
        return bool(skips) and any(locked.first.source_offset in skip for skip in skips)

    def _is_overdue(self, locked: LockedKey, wall_ms: int) -> bool:
        return bool(locked.failed) and max(locked.due_at, self.due_read_since) + _OVERDUE_MS < wall_ms

    def _park(self, key: Key, record: Record, finishes: bool = True) -> int:
        history = replace(
            record.origin(),
            ordering=self._ordering,
            source_partition=record.partition.number,
            source_offset=record.offset,
        )
        forward = Forward(record, self._names.waiting, self._names, record.partition.number, False, history)
        self._busy[key].writes += 1
        return self.log.park(key, forward, self._topic_id, finishes)

    def _done(self, record: Record, reason: str) -> bool:
        """Returns whether the record was in the log."""
        if (place := self._sequences.pop(record, None)) is None:
            return False
        busy = self._busy[place[0]]
        busy.writes, busy.loaded = busy.writes + 1, busy.loaded - 1
        busy.has_given_up = has_given_up(busy.has_given_up, reason)
        self.log.done(*place, reason, record)
        return True

    def _count_as_loaded(self, places: Iterable[Place]) -> None:
        for key, _ in places:
            busy = self._busy[key]
            busy.loaded += 1
            busy.next_load = min(busy.loaded * _GROWTH, LARGEST_LOAD)

    def _note_sequences(self, places: dict[Record, Place]) -> list[Record]:
        for record, (key, parked) in places.items():
            self._sequences[record] = key, parked.sequence
        return list(places)

    def _unload(self, records: list[Record]) -> None:
        for record in records:
            self._change(self._sequences.pop(record)[0]).loaded -= 1
        self.log.partition.finish(records)
        for record in records[:_FEW]:
            self.loader.cache.add(record)

    def _change(self, key: Key) -> _BusyKey:
        self._changed[key] = None
        if (busy := self._busy.get(key)) is None:
            locked = self._locked.get(key)
            busy = self._busy[key] = _BusyKey(locked is not None and locked.has_given_up)
        return busy
