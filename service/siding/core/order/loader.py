"""Brings the records of one partition of `waiting` back into memory, as far as the read-ahead has room."""

from collections.abc import Callable
from itertools import takewhile

from siding.core.order.cache import ParkedCache
from siding.core.order.entry import Entry, Key
from siding.core.order.locks import LockedKey, Parked
from siding.core.progress.partition import Partition
from siding.core.record import Record

LARGEST_LOAD = 2000  # records

Place = tuple[Key, Parked]
# The keys whose next records are wanted, each with how many at most.
_Wanted = dict[Key, tuple[LockedKey, int]]


class Loader:
    def __init__(self, partition: Partition, cache: ParkedCache) -> None:
        self.cache = cache
        self._partition = partition
        self._in_cache: _Wanted = {}
        self._in_kafka: _Wanted = {}
        self._loading: list[Place] = []

    def want(self, key: Key, locked: LockedKey, most: int) -> None:
        (self._in_cache if locked.first.offset in self.cache else self._in_kafka)[key] = locked, most

    def forget(self, key: Key) -> None:
        self._in_cache.pop(key, None)
        self._in_kafka.pop(key, None)

    def is_wanted(self, key: Key) -> bool:
        return key in self._in_cache or key in self._in_kafka

    def keep(self, parked: Entry) -> None:
        """Its record is checked already, so only its place changes."""
        forward, stored = parked.forward, parked.stored
        if forward and stored and forward.history and not forward.history.stub:
            stored.headers, stored.schema = forward.record.headers, forward.record.schema
            stored.history = forward.history
            self.cache.add(stored)

    def expire_cache(self, now: float) -> None:
        self.cache.expire(now)
        wanted, self._in_cache = self._in_cache, {}
        for key, (locked, most) in wanted.items():
            self.want(key, locked, most)

    def take_cached(self) -> dict[Record, Place]:
        taken = {}
        for key, parked in self._reserve(self._in_cache, lambda parked: parked.offset in self.cache):
            record = self.cache.take(parked.offset)
            record.size = parked.size  # as it was reserved
            self._partition.offsets.unfinished[record.offset] = record
            taken[record] = key, parked
        return taken

    def take_load(self) -> list[Place]:
        """What to read from Kafka next. Answer with `loaded`."""
        if self._loading:
            return []
        self._loading = self._reserve(self._in_kafka, lambda parked: parked.offset not in self.cache)
        return self._loading

    def loaded(self, records: list[Record]) -> dict[Record, Place] | None:
        """Returns them in the order of their keys, or None if the log no longer has them all."""
        found = {record.offset: record for record in records}
        if found.keys() != {parked.offset for _, parked in self._loading}:
            return None
        loading, self._loading = self._loading, []
        self._partition.offsets.unfinished |= found
        return {found[parked.offset]: (key, parked) for key, parked in loading}

    def _reserve(self, wanted: _Wanted, is_here: Callable[[Parked], bool]) -> list[Place]:
        """Takes keys off the list, and room in the read-ahead for their next records."""
        if not wanted or not self._partition.has_room(needed=True):
            return []
        places: list[Place] = []
        for key, (locked, most) in wanted.items():
            parked = [locked.first] if locked.failed else locked.next_followers(most)
            places += [(key, one) for one in takewhile(is_here, parked)]
            if len(places) >= LARGEST_LOAD:
                break
        places = places[: self._partition.reserve([parked for _, parked in places])]
        for key, _ in places:
            wanted.pop(key, None)
        return places
