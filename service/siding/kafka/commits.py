"""Reads a group's commits through a consumer of that group.

The admin client can ask too, but crashes the process when a broker answers that it is not the coordinator.
"""

import time
from collections.abc import Collection

from confluent_kafka import Consumer, KafkaException
from confluent_kafka import TopicPartition as ClientPartition

from siding.core.record import TopicPartition

Commits = dict[TopicPartition, tuple[int, str]]

_TIMEOUT = 5.0
_RETRY_SECONDS = 0.1


def read_commits(consumer: Consumer, tps: Collection[TopicPartition]) -> Commits:
    """The offset and metadata of each partition that has a commit. Blocks, and raises KafkaException."""
    commits = {}
    for item in _ask(consumer, [ClientPartition(*tp) for tp in tps]):
        if item.error:
            raise KafkaException(item.error)
        if item.offset >= 0:
            commits[TopicPartition(item.topic, item.partition)] = (item.offset, _metadata(item))
    return commits


def _ask(consumer: Consumer, partitions: list[ClientPartition]) -> list[ClientPartition]:
    deadline = time.monotonic() + _TIMEOUT
    while True:
        try:
            return consumer.committed(partitions, _TIMEOUT)
        except KafkaException as exception:
            # A coordinator that is new, or has just moved, takes a moment to load its groups.
            if "COORDINATOR" not in exception.args[0].name() or time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_SECONDS)


def _metadata(item: ClientPartition) -> str:
    try:
        return item.metadata or ""
    except UnicodeDecodeError:  # another client's
        return ""
