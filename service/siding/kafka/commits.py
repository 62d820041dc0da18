"""Reads and writes a group's commits, through a consumer of that group. Both block.

The admin client can read them too, but crashes the process when a broker says it is not the coordinator.
"""

import time
from collections.abc import Collection

from confluent_kafka import Consumer, KafkaError, KafkaException
from confluent_kafka import TopicPartition as ClientPartition

from siding.core.progress.checkpoint import Commits
from siding.core.record import TopicPartition
from siding.kafka.parts import in_parts

_TIMEOUT = 5.0
_RETRY_SECONDS = 0.1
# With the longest metadata, this many fit into the one record batch in which the broker stores a commit.
_AT_ONCE = 200
OF_ONE_TOPIC = ("UNKNOWN_TOPIC_OR_PART", "UNKNOWN_TOPIC_ID", "TOPIC_AUTHORIZATION_FAILED")


def read(consumer: Consumer, tps: Collection[TopicPartition]) -> Commits:
    """Raises KafkaException."""
    commits = {}
    for item in _ask(consumer, [ClientPartition(*tp) for tp in tps]) if tps else ():
        if item.error:
            raise KafkaException(item.error)
        if item.offset >= 0:
            commits[TopicPartition(item.topic, item.partition)] = (item.offset, _metadata(item))
    return commits


def write(consumer: Consumer, commits: Commits) -> dict[TopicPartition, KafkaError]:
    """Returns the error of each partition that may not have been stored."""
    errors: dict[TopicPartition, KafkaError] = {}
    parts = in_parts(sorted(commits), _AT_ONCE)
    while parts:
        part = parts.pop()
        if (error := _store(consumer, [ClientPartition(*tp, *commits[tp]) for tp in part])) is None:
            continue
        if error.name() not in OF_ONE_TOPIC:
            return errors | {tp: error for unsent in (part, *parts) for tp in unsent}
        if part[0].topic == part[-1].topic:
            errors |= dict.fromkeys(part, error)
        else:
            # The client gives one error for the whole request, so the topic at fault is found by halving.
            parts += (part[: len(part) // 2], part[len(part) // 2 :])
    return errors


def _store(consumer: Consumer, offsets: list[ClientPartition]) -> KafkaError | None:
    try:
        results = consumer.commit(offsets=offsets, asynchronous=False)
    except KafkaException as exception:
        error: KafkaError = exception.args[0]
        return error
    return next((result.error for result in results if result.error), None)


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
