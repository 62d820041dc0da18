"""Reads a group's commits through a consumer of that group.

The admin client can ask too, but crashes the process when a broker answers that it is not the coordinator.
"""

from collections.abc import Collection

from confluent_kafka import Consumer, KafkaException, TopicPartition

from siding.core.record import Place

Commits = dict[Place, tuple[int, str]]

_TIMEOUT = 5.0


def read_commits(consumer: Consumer, places: Collection[Place]) -> Commits:
    """The offset and metadata of each partition that has a commit. Blocks, and raises KafkaException."""
    commits = {}
    for item in consumer.committed([TopicPartition(*place) for place in places], _TIMEOUT):
        if item.error:
            raise KafkaException(item.error)
        if item.offset >= 0:
            commits[Place(item.topic, item.partition)] = (item.offset, _metadata(item))
    return commits


def _metadata(item: TopicPartition) -> str:
    try:
        return item.metadata or ""
    except UnicodeDecodeError:  # another client's
        return ""
