"""Which waiting records of one partition may be sent now.

"Key" here means whatever must stay in order: the record's key, or with `ordering: partition` one key for all.
The first waiting record of each key is `ready`, and the key's later records follow behind it. A record
without a key is always ready.

A source partition and the same partitions of `due` and `waiting` have a queue each. They are partners: while
one has a record of a key in a call, the others hold that key back.
"""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, filterfalse, islice, repeat
from operator import attrgetter

from siding.core.call import Call
from siding.core.record import WHOLE_PARTITION, Record

MAX_BATCH_BYTES = 1 << 20

KeyOf = Callable[[Record], bytes | int | None]
KEY_OF: dict[str, KeyOf] = {
    "key": attrgetter("key"),
    "partition": lambda _: WHOLE_PARTITION,
    "none": lambda _: None,
}
_size = attrgetter("size")
_batch_limit = attrgetter("batch_limit")


class KeyQueue:
    def __init__(self, key_of: KeyOf, batches_followers: bool, partners: Iterable["KeyQueue"] = ()) -> None:
        """Unless it `batches_followers`, a batch takes one record of each key."""
        self.ready: deque[Record] = deque()
        self._key_of = key_of
        self._batches_followers = batches_followers
        self._followers: dict[Hashable, deque[Record] | None] = {}  # has every key with a record here
        # Followers that left with their key's first record.
        self._in_same_batch: Counter[Hashable] = Counter()
        self._in_calls: set[Hashable] = set()
        self._held_back: dict[Hashable, Record] = {}  # would be ready, but a partner has the key in a call
        self._partners = list(partners)
        for partner in self._partners:
            partner._partners.append(self)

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
        """Of the ready records that no partner holds back."""
        busy = self._busy_in_partners()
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
        for partner in self._partners:
            if partner._held_back:
                partner._stop_holding_back(partner._busy_in_partners())

    def behind(self, record: Record) -> Sequence[Record]:
        """The records that wait for one in a call, which may be a partner's."""
        key = self._key_of(record)
        followers = self._followers.get(key) or ()
        return [self._held_back[key], *followers] if key in self._held_back else followers

    def take_behind(self, record: Record) -> list[Record]:
        key, behind = self._key_of(record), list(self.behind(record))
        if self._held_back.pop(key, None):
            del self._followers[key]
        elif behind:
            self._followers[key] = None
        return behind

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
        for partner in self._partners:
            partner._partners.remove(self)
            partner._stop_holding_back(set())

    def _busy_in_partners(self) -> set[Hashable]:
        busy = [partner._in_calls for partner in self._partners if partner._in_calls]
        return busy[0] if len(busy) == 1 else set().union(*busy)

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
        if busy := self._busy_in_partners():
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
        followers = self._behind(firsts) if self._batches_followers else ()
        batch = _fitting(list(islice(chain(firsts, followers), size)))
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
