"""Which waiting records of one partition may be sent now.

"Key" here means whatever must stay in order: the record's key, or with `ordering: partition` one key for all.
The first waiting record of each key is `ready`, and the key's later records follow behind it. A record
without a key is always ready.

A source partition and its partition of `due` have a queue each. The two are partners: while one has a record
of a key in a call, the other holds that key back.
"""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, filterfalse, islice, repeat
from operator import attrgetter

from siding.core.call import Call
from siding.core.record import Record

MAX_BATCH_BYTES = 1 << 20

_KEY_OF: dict[str, Callable[[Record], Hashable]] = {
    "key": attrgetter("key"),
    "partition": lambda _: True,
    "none": lambda _: None,
}
_size = attrgetter("size")
_batch_limit = attrgetter("batch_limit")


class KeyQueue:
    def __init__(self, ordering: str, partner: "KeyQueue | None" = None) -> None:
        self.ready: deque[Record] = deque()
        self._key_of = _KEY_OF[ordering]
        self._followers: dict[Hashable, deque[Record] | None] = {}  # has every key with a record here
        # Followers that left with their key's first record.
        self._in_same_batch: Counter[Hashable] = Counter()
        self._in_calls: set[Hashable] = set()
        self._held_back: dict[Hashable, Record] = {}  # would be ready, but the partner has the key in a call
        self._partner = partner
        if partner:
            partner._partner = self

    def add(self, records: Iterable[Record]) -> None:
        key_of, followers, make_ready = self._key_of, self._followers, self.ready.append
        for record in records:
            key = key_of(record)
            if key is None:
                make_ready(record)
            elif key not in followers:
                followers[key] = None
                make_ready(record)
            else:
                self._followers_of(key).append(record)

    def take(self, most_calls: int, batch: int) -> list[Call]:
        if batch == 1:
            return list(map(Call, zip(self._take_ready(most_calls))))
        calls: list[Call] = []
        while self.ready and len(calls) < most_calls:
            if firsts := self._take_ready(min(batch, self.ready[0].batch_limit)):
                calls.append(Call(self._fill_batch(firsts, batch)))
        return calls

    def newest(self) -> Record | None:
        """Of the ready records that the partner does not hold back."""
        busy = self._partner._in_calls if self._partner else ()
        return next((record for record in reversed(self.ready) if self._key_of(record) not in busy), None)

    def take_newest(self) -> list[Call]:
        newest = self.newest()
        while self.ready[0] is not newest:
            self.ready.rotate()
        return self.take(1, 1)

    def release(self, records: Iterable[Record]) -> None:
        """The records have left. Each key's next goes first, or a busy key would fall ever further behind."""
        keys = list(map(self._key_of, records))
        if self._in_same_batch:
            keys = list(filter(self._is_last_of_its_batch, keys))
        self._in_calls.difference_update(keys)
        for behind in list(filter(None, map(self._followers.pop, keys, repeat(None)))):
            self.ready.appendleft(record := behind.popleft())
            self._followers[self._key_of(record)] = behind
        if self._partner and self._partner._held_back:
            self._partner._stop_holding_back(self._in_calls)

    def put_back(self, records: Sequence[Record]) -> None:
        """Returns taken records, in their order, to the front."""
        for record in reversed(records):
            key = self._key_of(record)
            (self.ready if key is None else self._followers_of(key)).appendleft(record)
            self.release([record])

    def remove(self, unwanted: Callable[[Record], bool]) -> list[Record]:
        """Takes out waiting records, wherever they stand."""
        self._stop_holding_back(set())
        removed = []
        for followers in filter(None, self._followers.values()):
            removed += _extract(followers, unwanted)
        firsts = _extract(self.ready, unwanted)
        self.release(firsts)
        return firsts + removed

    def close(self) -> None:
        if self._partner:
            self._partner._stop_holding_back(set())
            self._partner._partner = None

    def _is_last_of_its_batch(self, key: Hashable) -> bool:
        """A key stays taken until all its records in a batch have left."""
        if key not in self._in_same_batch:
            return True
        self._in_same_batch[key] -= 1
        if not self._in_same_batch[key]:
            del self._in_same_batch[key]
        return False

    def _take_ready(self, most: int) -> list[Record]:
        ready, key_of = self.ready, self._key_of
        if self._partner and (busy := self._partner._in_calls):
            taken: list[Record] = []
            while ready and len(taken) < most:
                if (key := key_of(record := ready.popleft())) in busy:
                    self._held_back[key] = record
                else:
                    taken.append(record)
        else:
            take_one = ready.popleft
            taken = [take_one() for _ in range(min(most, len(ready)))]
        self._in_calls.update(map(key_of, taken))
        self._in_calls.discard(None)
        return taken

    def _stop_holding_back(self, still_busy: set[Hashable]) -> None:
        for key in [key for key in self._held_back if key not in still_busy]:
            self.ready.appendleft(self._held_back.pop(key))

    def _followers_of(self, key: Hashable) -> deque[Record]:
        followers = self._followers[key]
        if followers is None:
            followers = self._followers[key] = deque()
        return followers

    def _fill_batch(self, firsts: list[Record], size: int) -> list[Record]:
        """Fills up with their followers, and returns to the queue those of the firsts that do not fit."""
        batch = _fitting(list(islice(chain(firsts, self._behind(firsts)), size)))
        self.ready.extendleft(reversed(firsts[len(batch) :]))
        self._in_calls.difference_update(map(self._key_of, firsts[len(batch) :]))
        for follower in batch[len(firsts) :]:
            key = self._key_of(follower)
            self._followers_of(key).popleft()
            self._in_same_batch[key] += 1
        return batch

    def _behind(self, firsts: list[Record]) -> Iterator[Record]:
        for first in firsts:
            yield from self._followers.get(self._key_of(first)) or ()


def _extract(records: deque[Record], unwanted: Callable[[Record], bool]) -> list[Record]:
    extracted = list(filter(unwanted, records))
    if extracted:
        kept = list(filterfalse(unwanted, records))
        records.clear()
        records.extend(kept)
    return extracted


def _fitting(records: list[Record]) -> list[Record]:
    """The longest start of the records that may share a call. The first always goes."""
    if sum(map(_size, records)) <= MAX_BATCH_BYTES and min(map(_batch_limit, records)) >= len(records):
        return records
    size, limit = 0, len(records)
    for count, record in enumerate(records):
        size, limit = size + record.size, min(limit, record.batch_limit)
        if count and (size > MAX_BATCH_BYTES or count >= limit):
            return records[:count]
    return records
