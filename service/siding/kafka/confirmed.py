"""Writes records and waits for the broker's word on each. Unlike the router, it gives up."""

from collections.abc import Sequence

from siding.core.errors import SidingError
from siding.core.retry.policy import Copy
from siding.kafka.clients import KafkaClients
from siding.kafka.errors import translate
from siding.kafka.producer import too_large


class TooLarge(SidingError):
    """The topic refuses the record even alone and compressed."""


async def write_confirmed(kafka: KafkaClients, topic: str, copies: Sequence[Copy]) -> dict[int, SidingError]:
    """Why each copy that is not confirmed failed, by its index."""
    errors = await kafka.writer.write_all(topic, enumerate(copies))
    # The broker refuses a batch as a whole, so only a record that is refused alone is too large.
    again = [(index, copies[index]) for index in sorted(errors) if too_large(errors[index])]
    errors = {index: error for index, error in errors.items() if not too_large(error)}
    errors |= await kafka.lone_writer.write_all(topic, again)
    return {
        index: TooLarge(f"Kafka: cannot write to {topic}: a record is too large")
        if too_large(error)
        else translate(f"write to {topic}", error)
        for index, error in errors.items()
    }


async def write_or_fail(kafka: KafkaClients, topic: str, copies: Sequence[Copy]) -> None:
    """Returns once the broker has confirmed them all."""
    for error in (await write_confirmed(kafka, topic, copies)).values():
        raise error
