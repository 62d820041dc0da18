"""Creates, fills and deletes the benchmark's topics."""

import io
import os
import random
from dataclasses import astuple
from pathlib import Path

import fastavro
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from bench.tally import NUMBER

SCHEMA = Path(__file__).with_name("order.avsc")
KEYS = 100_000

# Each picks which of a partition's `count` keys a record gets.
KEY_PATTERNS = {
    "even": lambda partition, count, chance: int(chance * count),
    "null": lambda partition, count, chance: None,
    "one": lambda partition, count, chance: 0,
    "hot": lambda partition, count, chance: int(max(0, 2 * chance - 1 if partition == 0 else chance) * count),
    "skewed": lambda partition, count, chance: int(count**chance),  # Close to Zipf's law.
}


def numbers_by_partition(source):
    size = source.records // (source.topics * source.partitions)
    return [range(start, start + size) for start in range(0, source.records, size)]


def record_maker(source):
    """A function from a record's number to its key, value, partition and headers."""
    partitions = numbers_by_partition(source)
    size, count = len(partitions[0]), KEYS // len(partitions)
    template = _avro_value(source.value_bytes) if source.avro else b"x" * source.value_bytes
    value = template[: NUMBER.start], template[NUMBER.stop :]
    headers = [(f"header-{n}", b"0123456789abcdef") for n in range(source.headers)] or None
    pick, chance = KEY_PATTERNS[source.keys], random.Random(0).random

    def make(number):
        lane = number // size
        key = pick(lane, count, chance())
        return {
            "key": None if key is None else b"key-%d" % (lane * count + key),
            "value": (b"%010d" % number).join(value),
            "partition": lane % source.partitions,
            "headers": headers,
        }

    return make


def _avro_value(size):
    order = {
        "number": "0" * 10,  # Its bytes land on NUMBER.
        "customer": 81_234_567,
        "placed_at": 1_790_000_000_000,
        "total": 149.9,
        "coupon": "SPRING",
        "items": [10_001, 20_002, 30_003],
        "note": "x" * (size - 50),
    }
    value = io.BytesIO()
    fastavro.schemaless_writer(value, fastavro.schema.load_schema(SCHEMA), order)
    return value.getvalue()


class Topics:
    def __init__(self, bootstrap):
        self.bootstrap = bootstrap
        self.admin = AdminClient({"bootstrap.servers": bootstrap})

    def names(self):
        return set(self.admin.list_topics(timeout=10).topics)

    def create(self, names, partitions):
        for created in self.admin.create_topics([NewTopic(name, partitions) for name in names]).values():
            created.result()

    def delete(self, names):
        if names:
            for deleted in self.admin.delete_topics(list(names)).values():
                deleted.result()

    def filled(self, source):
        """The names of the source's topics. Complete ones from an earlier run are used again."""
        shape = "-".join(map(str, astuple(source))).lower()
        names = [f"siding-bench-{shape}-{n}" for n in range(source.topics)]
        present = self.names().intersection(names)
        if len(present) < len(names) or self._count(names, source.partitions) != source.records:
            self.delete(present)
            self.create(names, source.partitions)
            self._fill(names, source)
        return names

    def _count(self, names, partitions):
        def total(spec):
            wanted = {TopicPartition(name, p): spec for name in names for p in range(partitions)}
            return sum(found.result().offset for found in self.admin.list_offsets(wanted).values())

        return total(OffsetSpec.latest()) - total(OffsetSpec.earliest())

    def _fill(self, names, source):
        producer = Producer(
            {
                "bootstrap.servers": self.bootstrap,
                "enable.idempotence": True,
                "linger.ms": 20,
                "batch.size": 100_000,
                "message.max.bytes": 1_048_576,
            }
        )
        make = record_maker(source)
        for lane, numbers in enumerate(numbers_by_partition(source)):
            topic = names[lane // source.partitions]
            for number in numbers:
                producer.produce(topic, **make(number))
                if number % 500 == 0:
                    while len(producer) * source.value_bytes > 10_000_000:
                        producer.poll(0.005)
        producer.flush()
        os.sync()  # Or the disk would be written during the first run.
