"""Decodes a route's Avro values for display."""

import asyncio
import json
from io import BytesIO

from msgspec import json as fast_json

from siding.config.models import Route, Schema
from siding.core.display import Shown
from siding.core.errors import SetupError
from siding.core.record import Record
from siding.schemas.hardening import Excess, Hardened
from siding.schemas.validator import AvroValidator

_PATIENCE = 3.0
_MAX_BYTES = 1 << 20


class Decoding:
    def __init__(self, route: Route, schema: Schema) -> None:
        self._validator: AvroValidator | None = None
        self._unavailable_reason = ""
        self._schemas: dict[str, Hardened] = {}
        try:
            self._validator = AvroValidator(route, schema)
        except SetupError as error:  # an operator need not have the schema's file
            self._unavailable_reason = str(error)

    async def show(self, record: Record) -> Shown | str:
        """The decoded value, or why there is none."""
        if self._validator is None:
            return self._unavailable_reason
        if len(record.value or b"") > _MAX_BYTES:
            return "a value over 1 MiB is not decoded"
        checking = asyncio.ensure_future(self._validator.faults([record]))
        if not (await asyncio.wait([checking], timeout=_PATIENCE))[0]:
            # The validator would wait for as long as the registry is down.
            self._unavailable_reason, self._validator = (
                self._validator.unavailable_reason or "the registry does not answer",
                None,
            )
            checking.cancel()
            return self._unavailable_reason
        if record.schema is None:
            return checking.result().get(record, "")
        definition, start = record.schema
        if definition not in self._schemas:
            self._schemas[definition] = Hardened(json.loads(definition), logical_types=True, piecemeal=False)
        try:
            data = self._schemas[definition].read(BytesIO((record.value or b"")[start:]))
            return Shown("avro", fast_json.format(fast_json.encode(data)).decode())
        except (ValueError, ArithmeticError, RecursionError, Excess):
            return "a field does not fit its logical type"
