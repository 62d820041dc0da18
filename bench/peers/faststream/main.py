"""FastStream at least once, in one process a core, calling the functions that Siding calls."""

import json
import sys
from multiprocessing import Process
from types import SimpleNamespace

import uvloop
from faststream import AckPolicy, FastStream
from faststream.confluent import KafkaBroker, TopicPartition

from bench import functions

PROCESSES = 2


async def decode(message):
    if isinstance(message.body, list):
        return [SimpleNamespace(value=value) for value in message.body]
    return SimpleNamespace(value=message.body)


def serve(job, partitions):
    broker = KafkaBroker(job.bootstrap, logger=None, apply_types=False, allow_auto_create_topics=False)
    function = getattr(functions, job.function)

    async def each(records):
        for record in records:
            await function(record)

    # `max_workers` is refused at least once, so calls overlap only with one subscriber a partition.
    for partition in partitions:
        broker.subscriber(
            partitions=[TopicPartition(job.topic, partition)],
            group_id=job.group,
            auto_offset_reset="earliest",
            ack_policy=AckPolicy.ACK,
            decoder=decode,
            no_reply=True,
            **({"batch": True, "max_records": 1000} if job.lists else {}),
        )(each if job.lists else function)
    uvloop.run(FastStream(broker, logger=None).run())


if __name__ == "__main__":
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    for first in range(1, PROCESSES):
        Process(target=serve, args=(job, range(first, job.partitions, PROCESSES))).start()
    serve(job, range(0, job.partitions, PROCESSES))
