"""The existing consumer that Siding runs beside: it reads what comes out on the due topic."""

import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from bench.functions import tally


def read(bootstrap, topic, partitions):
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": topic, "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in range(int(partitions))])
    while True:
        for message in consumer.consume(10_000, 0.02):
            tally.handle(message.value())


if __name__ == "__main__":
    read(*sys.argv[1:])
