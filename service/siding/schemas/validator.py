"""Finds the records whose value does not decode."""

import asyncio
from pathlib import Path
from time import monotonic

import structlog

from siding.config.models import Route, Schema
from siding.core.errors import SetupError
from siding.core.record import Record
from siding.schemas.catalog import Catalog
from siding.schemas.decoder import LARGE_BYTES, BadSchema, Decoder
from siding.schemas.framing import tag_of

log = structlog.get_logger()

# How long decoding keeps the event loop to itself.
_SLICE_SECONDS = 0.005


class AvroValidator:
    def __init__(self, route: Route, schema: Schema) -> None:
        # Only a Python handler is given decoded data. For others, a date past the year 9999 is no fault.
        logical_types = bool(route.handler and route.handler.python)
        self._source = (
            _from_file(schema.avro, logical_types)
            if schema.avro
            else Catalog(str(schema.registry), logical_types, log.bind(topic=route.topic, group=route.group))
        )
        # One list at a time, or the slices and threads of many partitions would add up.
        self._decoding = asyncio.Lock()

    @property
    def unavailable_reason(self) -> str | None:
        return self._source.unavailable_reason if isinstance(self._source, Catalog) else None

    async def faults(self, records: list[Record]) -> dict[Record, str]:
        """Why each record that does not decode does not. The others are given their schema."""
        valued = [(record, record.value) for record in records if record.value is not None]
        decoders: dict[bytes, Decoder | str]
        if isinstance(self._source, Catalog):
            tags = [tag_of(value, record.headers) for record, value in valued]
            decoders = await self._source.find({tag for tag, _ in tags})
        else:
            tags, decoders = [(b"", 0)] * len(valued), {b"": self._source}
        async with self._decoding:
            faults, pause_at = {}, monotonic() + _SLICE_SECONDS
            for (record, value), (tag, start) in zip(valued, tags, strict=True):
                decoder = decoders[tag]
                if isinstance(decoder, str):
                    faults[record] = decoder
                elif fault := (
                    await asyncio.to_thread(decoder.fault, value, start)
                    if len(value) > LARGE_BYTES
                    else decoder.fault(value, start)
                ):
                    faults[record] = fault
                else:
                    record.schema = decoder.schemas[start]
                if monotonic() > pause_at:
                    await asyncio.sleep(0)
                    pause_at = monotonic() + _SLICE_SECONDS
        return faults


def _from_file(path: Path, logical_types: bool) -> Decoder:
    try:
        return Decoder(path.name, path.read_bytes(), logical_types=logical_types)
    except OSError as error:
        raise SetupError(f"schema.avro: cannot read {path}: {error.strerror}") from None
    except BadSchema as error:
        raise SetupError(f"schema.avro: {error}") from None
