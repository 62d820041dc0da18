"""Puts calls into the form in which a worker takes them."""

from typing import Any

from msgspec import Raw

from siding.core.call import Call
from siding.core.headers import UNREADABLE
from siding.handlers.python.channel import Deliver


def delivery(first: int, calls: list[Call], schemas: dict[str, int]) -> Deliver:
    """`schemas` numbers the definitions that this worker has been sent."""
    records: list[Any] = []  # tuples, which the worker reads as `siding.Record`
    decode, new_schemas = [], []
    for call in calls:
        (record,) = call.records
        history, packed = record.history, record.headers
        headers = Raw(packed) if packed and packed != UNREADABLE else ()
        if record.schema is not None and record.value is not None:
            definition, start = record.schema
            if definition not in schemas:
                schemas[definition] = len(schemas)
                new_schemas.append(definition)
            decode.append((len(records), schemas[definition], start))
        if history is None:
            topic, partition, attempt = record.partition.topic, record.partition.number, 1
            offset, timestamp = record.offset, record.timestamp
        else:
            topic, partition, attempt = history.topic, history.partition, history.attempts + 1
            offset, timestamp = history.offset, history.timestamp
        records.append((topic, partition, offset, timestamp, attempt, record.key, record.value, headers))
    return Deliver(first, records, decode, new_schemas)
