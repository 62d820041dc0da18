"""The copy of a record that is to be written to a tier, to `due` or to the DLQ."""

from msgspec import Struct
from msgspec.structs import replace

from siding.core import headers
from siding.core.call import Reason
from siding.core.headers import Headers
from siding.core.names import Names
from siding.core.record import History, Record

_MAX_STUB_KEY_BYTES = 1024

# Partition, key, value and headers.
Copy = tuple[int, bytes | None, bytes | None, Headers]


class Forward(Struct, eq=False, gc=False):
    """Its record is finished once the broker confirms it."""

    record: Record
    topic: str
    names: Names  # of the record's route
    origin_partition: int
    has_crashed: bool  # its record has killed the handler, and would again if it were copied twice
    history: History | None = None  # None: the record's headers already tell it
    needs_its_partition: bool = False  # only the owner of its lock can deliver it

    def copy(self, partitions: int) -> Copy:
        """For a topic with so many partitions."""
        record = self.record
        written = headers.unpack(record.headers)
        if self.history:
            written += headers.write(self.history, self.names.group)
        partition = self.origin_partition if self.needs_its_partition else self.origin_partition % partitions
        return partition, record.key, record.value, written

    @property
    def headers(self) -> Headers:
        return self.copy(1)[-1]

    def writable(self) -> "Forward":
        """Itself, unless the Kafka client cannot represent the record's headers."""
        return self.stub() if self.record.headers == headers.UNREADABLE else self

    def stub(self) -> "Forward":
        """The dead letter that stands in for a record that cannot be copied. It points at the origin."""
        record = self.record
        history = headers.read(dict(self.headers), record)
        history = replace(history, reason=Reason.UNCOPYABLE, due_at=0, stub=True, ordering="")
        # A short key is kept, so that the letter can be searched for.
        key = record.key if len(record.key or b"") <= _MAX_STUB_KEY_BYTES else None
        bare = replace(record, key=key, value=None, headers=b"")
        return Forward(bare, self.names.dlq, self.names, history.partition, self.has_crashed, history)
