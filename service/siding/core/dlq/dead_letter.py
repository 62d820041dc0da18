"""A dead letter, as the operator commands read it."""

from typing import NamedTuple

from msgspec import Struct

from siding.core import headers
from siding.core.headers import Headers
from siding.core.progress.partition import Partition
from siding.core.record import History, Record

Named = dict[str, bytes | None]


class DeadLetterId(NamedTuple):
    partition: int
    offset: int

    def __str__(self) -> str:
        return f"{self.partition}:{self.offset}"


class DeadLetter(Struct, gc=False):
    """Unlike a record it keeps its headers unpacked: it lives briefly, and they are always looked at."""

    partition: Partition
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    named: Named  # what its headers say, under Siding's names, whichever tool wrote them
    tool: str = "siding"

    @property
    def id(self) -> DeadLetterId:
        return DeadLetterId(self.partition.number, self.offset)

    def history(self) -> History:
        return headers.read(
            self.named, Record(self.partition, self.offset, self.timestamp, None, None, b"", 0)
        )

    def user_headers(self) -> Headers:
        return [header for header in self.headers if header[0] not in headers.OWN]
