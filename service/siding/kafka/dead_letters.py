"""Reads dead letters, on a thread and a client of their own: a long search must not hold up other work."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from siding.core.dlq.dead_letter import DeadLetter
from siding.core.progress.partition import Partition
from siding.core.record import TopicPartition
from siding.kafka.client.factory import ClientFactory
from siding.kafka.messages import headers_of
from siding.kafka.scanner import Scanner

# A replay waits for the broker once for each list, which is at most one fetch of one partition.
_LONG_LISTS = {"max.partition.fetch.bytes": 1 << 20}


class Reading(NamedTuple):
    partition: int
    read: int  # records, whatever their keys
    letters: list[DeadLetter]


async def read_letters(
    clients: ClientFactory,
    group: str,
    rounds: Iterable[Mapping[TopicPartition, range]],
    enough: Callable[[TopicPartition], bool],
    keys: Set[bytes],
) -> AsyncGenerator[Reading]:
    """Reads round by round. `enough` is asked one list ahead of the caller.

    With `keys`, other records are dropped before their headers are read, which is most of the work.
    """
    scanner = Scanner(clients, group, _LONG_LISTS)

    def scan() -> Generator[Reading]:
        for stretches in rounds:
            partitions = {tp: Partition(tp) for tp in stretches if not enough(tp)}
            for tp, run in scanner.runs({tp: stretches[tp] for tp in partitions}, enough):
                wanted = [message for message in run if message.key() in keys] if keys else run
                yield Reading(tp.partition, len(run), _letters_of(wanted, partitions[tp]))

    lists, thread, loop = scan(), ThreadPoolExecutor(1), asyncio.get_running_loop()
    coming = loop.run_in_executor(thread, next, lists, None)
    try:
        while reading := await coming:
            # The next list is read while the caller waits, as a replay does for the broker.
            coming = loop.run_in_executor(thread, next, lists, None)
            yield reading
    finally:
        coming.cancel()
        thread.submit(lists.close)
        thread.submit(scanner.close)
        thread.shutdown(wait=False)


def _letters_of(messages: list[Any], partition: Partition) -> list[DeadLetter]:
    letters = []
    for message, found in zip(messages, headers_of(messages), strict=True):
        headers = found or []
        offset, timestamp = message.offset(), message.timestamp()[1]
        letters.append(
            DeadLetter(partition, offset, timestamp, message.key(), message.value(), headers, dict(headers))
        )
    return letters
