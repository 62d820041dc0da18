"""The application with a consumer of its own, and Siding beside it.

`python -m tests.faults.consumer JOURNAL BOOTSTRAP TOPIC GROUP PARTITIONS`
"""

import sys

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from tests.faults.journal import Journal
from tests.support.fates import STATUSES, Call

CAUSES = {STATUSES["reject"]: "rejected", STATUSES["unavailable"]: "unavailable"}


def handle(journal, message):
    """Returns the headers of the failure to report, if the record failed."""
    headers = message.headers() or []
    ours = {name: value for name, value in headers if name.startswith("siding-")} or {
        "siding-topic": message.topic().encode(),
        "siding-partition": b"%d" % message.partition(),
        "siding-offset": b"%d" % message.offset(),
    }
    users = [header for header in headers if header[0] not in ours]
    origin = ours["siding-topic"].decode(), int(ours["siding-partition"]), int(ours["siding-offset"])
    call = Call(*origin, 0, int(ours.get("siding-attempts", 0)) + 1, message.key(), message.value(), users)
    step = journal.begin(call)
    journal.end(call, step)
    if step.succeeds:
        return None
    return [*users, *(ours | {"siding-cause": CAUSES.get(step.status, "error")}).items()]


def confirm(error, _):
    if error:
        raise KafkaException(error)


def consume(directory, bootstrap, topic, group, partitions):
    journal, own = Journal(directory), f"{topic}.{group}"
    kafka = {"bootstrap.servers": bootstrap, "reconnect.backoff.max.ms": 1000}
    producer = Producer(kafka | {"enable.idempotence": True, "delivery.timeout.ms": 0})
    offsets = {"auto.offset.reset": "earliest", "enable.auto.offset.store": False}
    consumer = Consumer(kafka | offsets | {"group.id": group, "auto.commit.interval.ms": 1000})
    # It is the only consumer and never restarts, so every repeat that it sees is one that Siding made.
    consumer.assign([TopicPartition(t, p) for t in (topic, f"{own}.due") for p in range(int(partitions))])
    while True:
        messages = [message for message in consumer.consume(1000, 0.1) if not message.error()]
        for m in messages:
            if headers := handle(journal, m):
                producer.produce(f"{own}.failed", m.value(), m.key(), m.partition(), confirm, headers=headers)
        producer.flush()
        for message in messages:
            consumer.store_offsets(message)


if __name__ == "__main__":
    consume(*sys.argv[1:])
