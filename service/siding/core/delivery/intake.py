"""Readies records that were just read: a stub gets its origin, and sizes and schemas are checked.

Two of these steps wait for the network. Meanwhile the partition's later records wait too, to stay in order.
"""

from collections import deque
from collections.abc import Mapping
from itertools import chain, pairwise

from siding.core import headers
from siding.core.call import Cause, Failure
from siding.core.progress.partition import Partition
from siding.core.record import Record
from siding.core.settings import DeliverySettings

# The records that may be delivered, and those that go to the DLQ without a call.
Checked = tuple[list[Record], list[tuple[Record, Failure]]]

_ORIGIN_GONE = Failure(Cause.SKIPPED, "this stub's origin is no longer in Kafka")
# Origins are large, and enter memory outside the read-ahead's control.
_MAX_FETCHED_BYTES = 32 << 20


class Intake:
    def __init__(self, settings: DeliverySettings) -> None:
        self._limit = settings.max_record_bytes
        self._has_schema = settings.has_schema
        # A stub is always the first of its list, and a list stays here until it is passed on.
        self._waiting: dict[Partition, deque[list[Record]]] = {}
        self._asked: dict[Partition, list[Record]] = {}  # the driver is working on these
        self._fetched: list[Record] = []

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def put(self, partition: Partition, records: list[Record]) -> Checked:
        stubs = [i for i, record in enumerate(records) if record.history is not None and record.history.stub]
        if not (stubs or self._has_schema or partition in self._waiting):
            return split_by_size(records, self._limit)
        if records:
            cuts = sorted({0, *stubs, len(records)})
            self._waiting.setdefault(partition, deque()).extend(records[a:b] for a, b in pairwise(cuts))
        return [], []

    def waiting(self, partition: Partition) -> list[Record]:
        return list(chain.from_iterable(self._waiting.get(partition, ())))

    def drop(self, partition: Partition) -> None:
        self._waiting.pop(partition, None)
        self._asked.pop(partition, None)

    def advance(
        self, fetch_origin: list[Record], validate: list[list[Record]]
    ) -> list[tuple[Partition, Checked]]:
        """Adds to the two lists what the driver is to do next, and returns what needs nothing more."""
        checked = []
        for partition in [p for p in self._waiting if p not in self._asked]:
            while partition in self._waiting and partition not in self._asked:
                records = self._waiting[partition][0]
                if _is_stub(records[0]):
                    if not self._may_fetch():
                        break
                    self._asked[partition] = records
                    fetch_origin.append(records[0])
                    continue
                fitting, refused = split_by_size(records, self._limit)
                if self._has_schema and fitting:
                    self._asked[partition] = self._waiting[partition][0] = fitting
                    validate.append(fitting)
                    fitting = []
                else:
                    self._pass_on(partition)
                checked.append((partition, (fitting, refused)))
        return checked

    @property
    def waits_for_room(self) -> bool:
        return len(self._waiting) > len(self._asked)

    def origin_fetched(self, stub: Record, origin: Record | None) -> Checked:
        if (records := self._asked.pop(stub.partition, None)) is None:
            return [], []
        history = stub.origin()
        if origin is None or not history.is_origin(origin):
            del records[0]
            if not records:
                self._pass_on(stub.partition)
            return [], [(stub, _ORIGIN_GONE)]
        headers.take_own(origin)
        stub.key, stub.value, stub.headers, history.stub = origin.key, origin.value, origin.headers, False
        stub.partition.resize(stub, origin.size)
        self._fetched.append(stub)
        return [], []

    def validated(self, partition: Partition, faults: Mapping[Record, str]) -> Checked:
        if (records := self._asked.pop(partition, None)) is None:
            return [], []
        self._pass_on(partition)
        refused = [(record, Failure(Cause.DESERIALIZATION, why)) for record, why in faults.items()]
        return [record for record in records if record not in faults] if faults else records, refused

    def _pass_on(self, partition: Partition) -> None:
        self._waiting[partition].popleft()
        if not self._waiting[partition]:
            del self._waiting[partition]

    def _may_fetch(self) -> bool:
        """One origin at a time, and only while the earlier ones leave room."""
        self._fetched = [r for r in self._fetched if r.offset in r.partition.offsets.unfinished]
        fetching = any(_is_stub(records[0]) for records in self._asked.values())
        return not fetching and sum(record.size for record in self._fetched) <= _MAX_FETCHED_BYTES


def split_by_size(records: list[Record], limit: int) -> Checked:
    refused = [
        (record, Failure(Cause.OVERSIZE, f"{record.size} bytes, over max_record_bytes ({limit})"))
        for record in records
        if record.size > limit
    ]
    return [record for record in records if record.size <= limit] if refused else records, refused


def _is_stub(record: Record) -> bool:
    return record.history is not None and record.history.stub
