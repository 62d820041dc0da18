"""An ordinary consumer. What Siding needs is marked "added"."""

import json
import os

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer

KAFKA = {"bootstrap.servers": os.environ.get("BOOTSTRAP_SERVERS", "localhost:9092")}
TOPIC = os.environ.get("TOPIC", "orders")
GROUP = os.environ.get("GROUP", "billing")
DUE = f"{TOPIC}.{GROUP}.due"  # added

refused_once = set()


def charge(order):
    if order.get("amount", 0) <= 0:
        raise ValueError("the amount must be above 0")
    if order.get("flaky") and order["id"] not in refused_once:
        refused_once.add(order["id"])
        raise ConnectionError("the payment provider is busy")
    print(f"charged order {order['id']}", flush=True)


def report(producer, message, error):  # added
    """Hands a failed record to Siding, and returns only once the broker has it."""
    headers = message.headers() or []
    if message.topic() == TOPIC:  # a record from the due topic already has its origin and its count
        headers = [(name, value) for name, value in headers if not name.startswith("siding-")]
        headers += [
            ("siding-topic", TOPIC),
            ("siding-partition", str(message.partition())),
            ("siding-offset", str(message.offset())),
            ("siding-timestamp", str(message.timestamp()[1])),
        ]
    cause = "rejected" if isinstance(error, ValueError) else "error"
    headers += [("siding-cause", cause), ("siding-error", repr(error)[:500])]

    def confirm(refusal, _):
        if refusal:
            raise KafkaException(refusal)

    failed = f"{TOPIC}.{GROUP}.failed"
    producer.produce(failed, message.value(), message.key(), headers=headers, on_delivery=confirm)
    producer.flush()


def start_due_at_its_beginning(consumer, partitions):  # added
    """Without a commit, auto.offset.reset=latest would start past the retries that are already there."""
    partitions = consumer.committed(partitions) if partitions else []
    for partition in partitions:
        if partition.topic == DUE and partition.offset < 0:
            partition.offset = OFFSET_BEGINNING
    consumer.assign(partitions)  # incremental_assign, with cooperative-sticky or group.protocol=consumer


# added: it must take the source's largest record, which may have been compressed
producer = Producer(
    KAFKA | {"enable.idempotence": True, "message.max.bytes": 32 << 20, "compression.type": "gzip"}
)
consumer = Consumer(
    KAFKA | {"group.id": GROUP, "auto.offset.reset": "earliest", "enable.auto.offset.store": False}
)
consumer.subscribe([TOPIC, DUE], on_assign=start_due_at_its_beginning)  # added: the due topic
try:
    while True:
        message = consumer.poll(1)
        if message is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        try:
            charge(json.loads(message.value()))
        except Exception as error:
            report(producer, message, error)  # added
        consumer.store_offsets(message)  # only now may it be committed
finally:
    consumer.close()
