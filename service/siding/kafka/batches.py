"""Writes a batch of records and waits for the broker's word on each. Unlike the router, it gives up."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from confluent_kafka import KafkaException, Producer

from siding.core.errors import SidingError
from siding.kafka.errors import translate
from siding.kafka.link import Link
from siding.kafka.writer import Copy, too_large


class TooLarge(SidingError):
    """The topic refuses the record even alone and compressed."""


async def write_batch(link: Link, topic: str, copies: Sequence[Copy]) -> dict[int, SidingError]:
    """Why each copy that is not confirmed failed, by its index."""
    await asyncio.to_thread(_hasten, link.writer.open(), topic)
    errors = await link.writer.write_all(topic, enumerate(copies))
    # The broker refuses a batch as a whole, so only a record that is refused alone is too large.
    again = [(index, copies[index]) for index in sorted(errors) if too_large(errors[index])]
    errors = {index: error for index, error in errors.items() if not too_large(error)}
    errors |= await link.lone_writer.write_all(topic, again)
    return {
        index: TooLarge(f"Kafka: cannot write to {topic}: a record is too large")
        if too_large(error)
        else translate(f"write to {topic}", error)
        for index, error in errors.items()
    }


async def write_or_fail(link: Link, topic: str, copies: Sequence[Copy]) -> None:
    """Returns once the broker has confirmed them all."""
    for error in (await write_batch(link, topic, copies)).values():
        raise error


@lru_cache(maxsize=4)
def _hasten(producer: Producer, topic: str) -> None:
    """A new producer asks for its id after half a second, or as soon as it has looked a topic up.

    The first look-up may go over the bootstrap connection, which does not count.
    """
    with suppress(KafkaException):
        for _ in range(2):
            producer.list_topics(topic, 1.0)
