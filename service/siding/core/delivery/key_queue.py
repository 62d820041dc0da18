"""Which waiting records of one partition may be sent now.

Records that must stay in order share a lane. A lane is taken from the moment its first record is ready
until that record has left; its other records follow behind. A record without a lane is always ready.
"""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, filterfalse, islice
from operator import attrgetter

from siding.core.record import Call, Record

MAX_BATCH_BYTES = 1 << 20

_LANE_OF: dict[str, Callable[[Record], Hashable]] = {
    "key": attrgetter("key"),
    "partition": attrgetter("partition"),
    "none": lambda _: None,
}
_size = attrgetter("size")
_batch_limit = attrgetter("batch_limit")


class KeyQueue:
    def __init__(self, ordering: str) -> None:
        self.ready: deque[Record] = deque()
        self._lane_of = _LANE_OF[ordering]
        self._followers: dict[Hashable, deque[Record] | None] = {}  # has every lane that is taken
        self._riders: Counter[Hashable] = Counter()  # followers that left in their leader's batch

    def add(self, records: Iterable[Record]) -> None:
        lane_of, lanes, make_ready = self._lane_of, self._followers, self.ready.append
        for record in records:
            lane = lane_of(record)
            if lane is None:
                make_ready(record)
            elif lane not in lanes:
                lanes[lane] = None
                make_ready(record)
            else:
                self._followers_of(lane).append(record)

    def take(self, most_calls: int, batch: int) -> list[Call]:
        ready = self.ready
        if batch == 1:
            take_one = ready.popleft
            return [[take_one()] for _ in range(min(most_calls, len(ready)))]
        calls: list[Call] = []
        while ready and len(calls) < most_calls:
            calls.append(self._take_batch(batch))
        return calls

    def release(self, records: Iterable[Record]) -> None:
        """Lets the next record of each lane go: first, or a busy key would fall ever further behind."""
        lane_of, lanes, riders = self._lane_of, self._followers, self._riders
        for record in records:
            lane = lane_of(record)
            if lane is None:
                continue
            if riders and lane in riders:
                riders[lane] -= 1
                if not riders[lane]:
                    del riders[lane]
            elif followers := lanes.pop(lane):
                lanes[lane] = followers
                self.ready.appendleft(followers.popleft())

    def put_back(self, records: list[Record]) -> None:
        """Returns taken records, in their order, to the front."""
        for record in reversed(records):
            lane = self._lane_of(record)
            (self.ready if lane is None else self._followers_of(lane)).appendleft(record)
            self.release([record])

    def remove(self, unwanted: Callable[[Record], bool]) -> list[Record]:
        """Takes out waiting records, wherever they stand."""
        removed = []
        for followers in filter(None, self._followers.values()):
            removed += _extract(followers, unwanted)
        leaders = _extract(self.ready, unwanted)
        self.release(leaders)
        return leaders + removed

    def _followers_of(self, lane: Hashable) -> deque[Record]:
        followers = self._followers[lane]
        if followers is None:
            followers = self._followers[lane] = deque()
        return followers

    def _take_batch(self, size: int) -> Call:
        leaders = list(islice(self.ready, min(size, self.ready[0].batch_limit)))
        call = _fitting(list(islice(chain(leaders, self._behind(leaders)), size)))
        for _ in range(min(len(call), len(leaders))):
            self.ready.popleft()
        for rider in call[len(leaders) :]:
            lane = self._lane_of(rider)
            self._followers_of(lane).popleft()
            self._riders[lane] += 1
        return call

    def _behind(self, leaders: list[Record]) -> Iterator[Record]:
        for leader in leaders:
            yield from self._followers.get(self._lane_of(leader)) or ()


def _extract(records: deque[Record], unwanted: Callable[[Record], bool]) -> list[Record]:
    extracted = list(filter(unwanted, records))
    if extracted:
        kept = list(filterfalse(unwanted, records))
        records.clear()
        records.extend(kept)
    return extracted


def _fitting(records: list[Record]) -> Call:
    """The longest start of the records that may share a call. The first always goes."""
    if sum(map(_size, records)) <= MAX_BATCH_BYTES and min(map(_batch_limit, records)) >= len(records):
        return records
    size, limit = 0, len(records)
    for count, record in enumerate(records):
        size, limit = size + record.size, min(limit, record.batch_limit)
        if count and (size > MAX_BATCH_BYTES or count >= limit):
            return records[:count]
    return records
