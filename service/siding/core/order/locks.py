"""What one partition of `waiting` says: which keys are locked, and which records wait behind each.

Every reader of the same entries comes to the same state, be it the owner, its successor or `siding status`.
A former owner can still write, and a write that is tried again can land twice or out of turn. So an entry
counts only if its sequence is the next one, or if it is an `open` with a higher one.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter
from sys import intern
from typing import NamedTuple

from msgspec import Struct

from siding.core import headers
from siding.core.call import Reason
from siding.core.errors import SidingError
from siding.core.order import entry
from siding.core.order.entry import Header, Key
from siding.core.record import Record

_PACKED = struct.Struct("<4qi")
_WIDTH = _PACKED.size
_KEY_OVERHEAD = 400  # what Python needs to hold a locked key, beside its own bytes
_GIVING_UP = (Reason.ATTEMPTS, Reason.DEADLINE)

_oldest = attrgetter("oldest")


class UnknownEntry(SidingError):
    """Passing over it could lose records."""


class Parked(NamedTuple):
    """Where a record lies in `waiting`. Only this much of it is kept in memory."""

    sequence: int
    offset: int
    source_offset: int
    timestamp: int
    size: int


class LockedKey(Struct, gc=False):
    """Its records are packed, since there may be millions."""

    oldest: int  # the lowest offset of its entries
    topic_id: str = ""  # this and the next are of the record that came last
    last_source_offset: int = -1
    failed: bytes = b""  # its first record, while a copy of that is in the tiers
    due_at: int = 0  # of that copy
    followers: bytearray | None = None
    has_given_up: bool = False  # a record ran out of attempts or time, and none has succeeded since

    @property
    def waiting(self) -> int:
        return len(self.followers or b"") // _WIDTH

    @property
    def first(self) -> Parked:
        return Parked(*_PACKED.unpack_from(self.failed or self.followers or b""))

    def next_followers(self, most: int) -> Iterator[Parked]:
        return map(Parked._make, _PACKED.iter_unpack((self.followers or b"")[: most * _WIDTH]))

    def source_offsets(self) -> Iterator[int]:
        return (fields[2] for fields in _PACKED.iter_unpack(self.failed + (self.followers or b"")))

    def remove_follower(self, sequence: int) -> bool:
        followers = self.followers or bytearray()

        def sequence_at(index: int) -> int:
            return int(_PACKED.unpack_from(followers, index * _WIDTH)[0])

        if not followers:
            return False
        index = (
            0 if sequence_at(0) >= sequence else bisect_left(range(self.waiting), sequence, key=sequence_at)
        )
        if index == self.waiting or sequence_at(index) != sequence:
            return False
        # A bytearray is quick to shorten only at its ends, so those before it move up.
        followers[_WIDTH : (index + 1) * _WIDTH] = followers[: index * _WIDTH]
        del followers[:_WIDTH]
        return True


def has_given_up(before: bool, reason: str) -> bool:
    """After a record of the key is finished. A success has no reason."""
    return bool(reason) and (before or reason in _GIVING_UP)


class Locks:
    def __init__(self) -> None:
        self.keys: dict[Key, LockedKey] = {}
        self.waiting = 0  # records
        self.sequence: int | None = None  # of the last entry that counts
        self.last_offset: int | None = None  # of that entry
        self._key_bytes = 0
        self._oldest: int | None = None  # unless it has to be looked for

    @property
    def memory(self) -> int:
        return self._key_bytes + self.waiting * _WIDTH

    def oldest_offset(self) -> int | None:
        """Of the entries that are still needed."""
        if self._oldest is None:
            self._oldest = min(map(_oldest, self.keys.values()), default=None)
        return self._oldest

    def waiting_since(self) -> int | None:
        """When the record that has waited longest behind its key was set aside."""
        waiting = (key.followers for key in self.keys.values() if key.followers)
        return min((_PACKED.unpack_from(followers)[3] for followers in waiting), default=None)

    def read(self, record: Record) -> tuple[Header | None, bool]:
        """Takes the partition's next record. Returns its header, and whether it counts.

        Reading must begin at an entry that counts.
        """
        named = dict(headers.unpack(record.headers))
        if (header := entry.header_in(named)) is None:
            return None, False
        kind, sequence, last = header.type, header.sequence, self.sequence
        if last is not None and not (sequence > last if kind == entry.OPEN else sequence == last + 1):
            return header, False
        if kind in (entry.PARK, entry.LOCK):
            key, source_offset = entry.place_in(named, record, sequence)
            packed = _PACKED.pack(sequence, record.offset, source_offset, record.timestamp, record.size)
            locked = self.keys.get(key) or self._lock(key, record.offset)
            if not header.replaces or locked.last_source_offset < 0:
                if locked.topic_id != header.topic_id:
                    locked.topic_id = intern(header.topic_id)
                locked.last_source_offset = source_offset
            if kind == entry.PARK:
                self._park(locked, packed)
            else:
                self._remove(locked, header.replaces)
                locked.failed, locked.due_at = packed, headers.number(named.get("siding-due-at"))
                self._review(key, locked)
        elif kind == entry.DONE:
            for key, finished, reason in entry.decode_finished(record.value or b""):
                if done := self.keys.get(key):
                    done.has_given_up = has_given_up(done.has_given_up, reason)
                    self._remove(done, finished)
                    self._review(key, done)
        elif kind != entry.OPEN:
            raise UnknownEntry(
                f"{record.partition.topic} has an entry of the type {kind!r}, which a later release wrote: "
                "run that release until the topic is drained"
            )
        self.sequence, self.last_offset = sequence, record.offset
        return header, True

    def _lock(self, key: Key, offset: int) -> LockedKey:
        self.keys[key] = locked = LockedKey(offset)
        self._key_bytes += _cost(key)
        return locked

    def _park(self, locked: LockedKey, packed: bytes) -> None:
        if locked.followers is None:
            locked.followers = bytearray()
        locked.followers += packed
        self.waiting += 1

    def _remove(self, locked: LockedKey, sequence: int) -> None:
        """A record that came before the start of the reading is not found."""
        if locked.failed and _PACKED.unpack(locked.failed)[0] == sequence:
            locked.failed, locked.due_at = b"", 0
        else:
            self.waiting -= locked.remove_follower(sequence)

    def _review(self, key: Key, locked: LockedKey) -> None:
        if locked.oldest == self._oldest:
            self._oldest = None
        # A record that fails is written again, so it may lie after its followers.
        if first := locked.followers or locked.failed:
            locked.oldest = _PACKED.unpack_from(first)[1]
            if locked.followers and locked.failed:
                locked.oldest = min(locked.oldest, _PACKED.unpack(locked.failed)[1])
        else:
            del self.keys[key]
            self._key_bytes -= _cost(key)


def _cost(key: Key) -> int:
    return _KEY_OVERHEAD + (len(key) if isinstance(key, bytes) else 0)
