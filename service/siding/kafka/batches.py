"""Writes a batch of records and waits for the broker's word on each. Unlike the router, it gives up."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial

from confluent_kafka import KafkaError

from siding.core.errors import SidingError
from siding.core.headers import Headers
from siding.kafka.errors import translate
from siding.kafka.link import Link
from siding.kafka.writer import Writer, too_large

# Partition, key, value and headers.
Copy = tuple[int, bytes | None, bytes | None, Headers]

_POLL_SECONDS = 0.001


class TooLarge(SidingError):
    """The topic refuses the record even alone and compressed."""


async def write_batch(link: Link, topic: str, copies: Sequence[Copy]) -> dict[int, SidingError]:
    """Why each copy that is not confirmed failed, by its index."""
    errors = await _write(link.writer, topic, enumerate(copies))
    # The broker refuses a batch as a whole, so only a record that is refused alone is too large.
    again = [(index, copies[index]) for index in sorted(errors) if too_large(errors[index])]
    errors = {index: error for index, error in errors.items() if not too_large(error)}
    errors |= await _write(link.lone_writer, topic, again)
    return {
        index: TooLarge(f"a record is too large for {topic}")
        if too_large(error)
        else translate(f"write to {topic}", error)
        for index, error in errors.items()
    }


async def _write(writer: Writer, topic: str, copies: Iterable[tuple[int, Copy]]) -> dict[int, KafkaError]:
    errors: dict[int, KafkaError] = {}
    waiting = 0

    def report(index: int, error: KafkaError | None, _: object) -> None:
        nonlocal waiting
        waiting -= 1
        if error is not None:
            errors[index] = error

    for index, (partition, key, value, headers) in copies:
        waiting += 1
        writer.write(topic, partition, key, value, headers, partial(report, index))
    while waiting:
        await asyncio.sleep(_POLL_SECONDS)
        _serve(writer, topic)
    return errors


def _serve(writer: Writer, topic: str) -> None:
    try:
        writer.serve()
    except SidingError as error:
        # Whoever may write to no topic gets no producer id, and only the text of the fatal error says so.
        denial = KafkaError(KafkaError.CLUSTER_AUTHORIZATION_FAILED)
        if denial.str() in str(error):
            raise translate(f"write to {topic}", denial) from None
        raise
