"""FastStream at least once, in one process a core, calling the functions that Siding calls."""

import asyncio
import json
import sys
from multiprocessing import Process
from time import monotonic
from types import SimpleNamespace

import uvloop
from faststream import AckPolicy, BaseMiddleware, FastStream
from faststream.confluent import KafkaBroker, TopicPartition

from bench import functions

PROCESSES = 2
acked_at = {}


class AckEachSecond(BaseMiddleware):
    """`AckPolicy.ACK` would commit after every record. This is safe, as they are handled in order."""

    async def consume_scope(self, call_next, message):
        result = await call_next(message)
        if monotonic() > acked_at.get(id(message.consumer), 0) + 1:
            acked_at[id(message.consumer)] = monotonic()
            await message.ack()
        return result


async def decode(message):
    if isinstance(message.body, list):
        return [SimpleNamespace(value=value) for value in message.body]
    return SimpleNamespace(value=message.body)


def serve(job, partitions):
    broker = KafkaBroker(
        job.bootstrap,
        logger=None,
        apply_types=False,
        allow_auto_create_topics=False,
        middlewares=[AckEachSecond],
    )
    function = getattr(functions, job.function)

    async def each(records):
        for record in records:
            await function(record)

    async def together(records):
        await asyncio.gather(*map(function, records))

    # With a slow handler, 1,024 calls are in flight over all partitions, in no order of keys.
    handle_list, length = (together, 1024 // job.partitions) if job.slow else (each, 1000)

    # `max_workers` is refused at least once, so calls overlap only with one subscriber a partition.
    for partition in partitions:
        broker.subscriber(
            partitions=[TopicPartition(job.topic, partition)],
            group_id=job.group,
            auto_offset_reset="earliest",
            ack_policy=AckPolicy.MANUAL,
            decoder=decode,
            no_reply=True,
            **({"batch": True, "max_records": length} if job.lists else {}),
        )(handle_list if job.lists else function)
    uvloop.run(FastStream(broker, logger=None).run())


if __name__ == "__main__":
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    for first in range(1, PROCESSES):
        Process(target=serve, args=(job, range(first, job.partitions, PROCESSES))).start()
    serve(job, range(0, job.partitions, PROCESSES))
