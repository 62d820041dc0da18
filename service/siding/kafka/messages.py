"""Turns the client's messages into records."""

from collections.abc import Iterator
from itertools import groupby
from operator import methodcaller
from typing import Any

import structlog
from confluent_kafka import Consumer, Message

from siding.core.headers import UNREADABLE, Headers, pack
from siding.core.progress.partition import Partition
from siding.core.record import Record, TopicPartition

log = structlog.get_logger()

# For a name that is not UTF-8, a plain `message.headers()` may return a list that crashes the process when
# it is read. Called through methodcaller it raises instead, but only the first time.
_headers = methodcaller("headers")


def pull(consumer: Consumer, most: int, timeout: float) -> list[Message]:
    """What is ready, as soon as anything is. `consume` alone would wait for `most` messages."""
    first = consumer.poll(timeout)
    return [] if first is None else [first, *consumer.consume(most, 0)]


def runs(messages: list[Message]) -> Iterator[tuple[TopicPartition, list[Any], list[Any]]]:
    """Each stretch of one partition's messages: its place, those that are records, and its events."""
    for topic, of_topic in groupby(messages, Message.topic):
        for number, stretch in groupby(of_topic, Message.partition):
            tp, run = TopicPartition(topic or "", -1 if number is None else number), list(stretch)
            if events := list(filter(Message.error, run)):
                run = [message for message in run if message.error() is None]
            yield tp, run, events


def headers_of(messages: list[Any]) -> Iterator[Headers | None]:
    """Each message's headers, or None where the client cannot represent them. Ask only once."""
    for message in messages:
        try:
            yield _headers(message) or []
        except (SystemError, UnicodeDecodeError):
            yield None


def records_of(messages: list[Any], partition: Partition) -> list[Record]:
    records = []
    for message, headers in zip(messages, headers_of(messages), strict=True):
        packed = pack(headers) if headers else b""
        if headers is None:
            packed = UNREADABLE
            log.warning(
                "a header name is not UTF-8, so the record is read without its headers",
                topic=partition.topic,
                partition=partition.number,
                offset=message.offset(),
            )
        key, value = message.key(), message.value()
        size = len(key or b"") + len(value or b"") + len(packed)
        records.append(Record(partition, message.offset(), message.timestamp()[1], key, value, packed, size))
    return records
