"""Reads a group's commits through a consumer of that group.

The admin client can ask too, but crashes the process when a broker answers that it is not the coordinator.
"""

import time
from collections.abc import Collection

from confluent_kafka import Consumer, KafkaException, TopicPartition

from siding.core.record import Place

Commits = dict[Place, tuple[int, str]]

_TIMEOUT = 5.0
_RETRY_SECONDS = 0.1


def read_commits(consumer: Consumer, places: Collection[Place]) -> Commits:
    """The offset and metadata of each partition that has a commit. Blocks, and raises KafkaException."""
    commits = {}
    for item in _ask(consumer, [TopicPartition(*place) for place in places]):
        if item.error:
            raise KafkaException(item.error)
        if item.offset >= 0:
            commits[Place(item.topic, item.partition)] = (item.offset, _metadata(item))
    return commits


def _ask(consumer: Consumer, partitions: list[TopicPartition]) -> list[TopicPartition]:
    deadline = time.monotonic() + _TIMEOUT
    while True:
        try:
            return consumer.committed(partitions, _TIMEOUT)
        except KafkaException as exception:
            # A coordinator that is new, or has just moved, takes a moment to load its groups.
            if "COORDINATOR" not in exception.args[0].name() or time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_SECONDS)


def _metadata(item: TopicPartition) -> str:
    try:
        return item.metadata or ""
    except UnicodeDecodeError:  # another client's
        return ""
