"""Keeps from the handler the records that it is not to see."""

from siding.config.models import Route
from siding.core.outcomes import Cause, Failure
from siding.core.record import Record

Refusals = list[tuple[Record, Failure]]


class Guards:
    def __init__(self, route: Route) -> None:
        self._limit = route.max_record_bytes
        self._avro = None
        if route.schema_:
            # Importing fastavro takes a noticeable part of start-up.
            from siding.schemas.guard import AvroGuard

            self._avro = AvroGuard(route, route.schema_)

    @property
    def unavailable_reason(self) -> str | None:
        """Why a check is waiting, if one is."""
        return self._avro.unavailable_reason if self._avro else None

    @property
    def may_wait(self) -> bool:
        """If not, `check_size` is all of `check`."""
        return self._avro is not None

    async def check(self, records: list[Record]) -> tuple[list[Record], Refusals]:
        """The records that pass, in order, and those that do not."""
        records, refused = self.check_size(records)
        if self._avro and (faults := await self._avro.faults(records)):
            refused += [(record, Failure(Cause.DESERIALIZATION, why)) for record, why in faults.items()]
            records = [record for record in records if record not in faults]
        return records, refused

    def check_size(self, records: list[Record]) -> tuple[list[Record], Refusals]:
        limit = self._limit
        refused = [
            (record, Failure(Cause.OVERSIZE, f"{record.size} bytes, over max_record_bytes ({limit})"))
            for record in records
            if record.size > limit
        ]
        return [record for record in records if record.size <= limit] if refused else records, refused
