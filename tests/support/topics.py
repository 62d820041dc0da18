"""Kafka as a test sees it."""

import itertools
import threading
import uuid
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
    admin,
)

from tests.support.waiting import TIMEOUT, wait_until


@dataclass
class Record:
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list

    @property
    def user_headers(self):
        return [(name, value) for name, value in self.headers if not name.startswith("siding-")]

    @property
    def siding(self):
        """Siding's headers as text, without their prefix. Each may appear only once."""
        ours = [(name, value) for name, value in self.headers if name.startswith("siding-")]
        assert len(ours) == len(dict(ours))
        return {name.removeprefix("siding-"): value.decode() for name, value in ours}

    @property
    def origin(self):
        return int(self.siding["partition"]), int(self.siding["offset"])

    @property
    def due_at(self):
        """In seconds, like the times of the application's journal."""
        return int(self.siding["due-at"]) / 1000


class Commit(NamedTuple):
    offset: int
    metadata: str | None


class Kafka:
    """One test's clients. Every name that it hands out starts with a prefix of its own."""

    def __init__(self, bootstrap, settings=None):
        self.settings = {"bootstrap.servers": bootstrap} | (settings or {})
        self.prefix = f"t{uuid.uuid4().hex[:10]}"
        self._numbers = itertools.count(1)
        quiet = self.settings | {"log_level": 0}
        self.admin = admin.AdminClient(quiet)
        self.producer = Producer(quiet | {"enable.idempotence": True, "message.max.bytes": 64 * 2**20})

    def name(self, stem):
        return f"{self.prefix}-{stem}{next(self._numbers)}"

    def topic(self, partitions=1, config=None):
        return Topic(self, self.name("orders")).create(partitions, config)

    def topic_names(self):
        return {name for name in self.admin.list_topics(timeout=TIMEOUT).topics if self.prefix in name}

    def consumer(self, group, settings=None):
        own = {"group.id": group, "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        return closing(Consumer(self.settings | own | (settings or {})))

    def delete_topics(self):
        if names := self.topic_names():
            _results(self.admin.delete_topics(list(names)))


class Topic:
    def __init__(self, kafka, name):
        self.kafka = kafka
        self.name = name
        self._admin = kafka.admin

    def create(self, partitions=1, config=None):
        config = {name: str(value) for name, value in (config or {}).items()}
        _results(self._admin.create_topics([admin.NewTopic(self.name, partitions, config=config)]))
        wait_until(lambda: len(self.partitions()) == partitions)
        return self

    def partitions(self):
        """The partition numbers; none if the topic does not exist."""
        topic = self._admin.list_topics(timeout=TIMEOUT).topics.get(self.name)
        return sorted(topic.partitions) if topic else []

    def grow(self, partitions):
        _results(self._admin.create_partitions([admin.NewPartitions(self.name, partitions)]))
        # Asked through the producer, so that it learns of the new partitions too.
        producer = self.kafka.producer
        wait_until(lambda: partitions - 1 in producer.list_topics(self.name).topics[self.name].partitions)

    def config(self):
        [entries] = _results(self._admin.describe_configs([admin.ConfigResource("topic", self.name)]))
        return {name: entry.value for name, entry in entries.items()}

    def alter(self, name, value):
        entry = admin.ConfigEntry(name, str(value), incremental_operation=admin.AlterConfigOpType.SET)
        resource = admin.ConfigResource("topic", self.name, incremental_configs=[entry])
        _results(self._admin.incremental_alter_configs([resource]))
        wait_until(lambda: self.config()[name] == str(value))

    def delete_before(self, offset, partition=0):
        _results(self._admin.delete_records([TopicPartition(self.name, partition, offset)]))

    def produce(self, value=b"ok", key=None, headers=(), partition=0):
        """Write one record, and return its (partition, offset)."""
        [origin] = self.write(
            [{"value": value, "key": key, "headers": list(headers), "partition": partition}]
        )
        return origin

    def produce_many(self, values, key=None, partition=None):
        """Write records, each with a key of its own and over all partitions unless told otherwise."""
        partitions = itertools.cycle(self.partitions() if partition is None else [partition])
        batch = uuid.uuid4().hex[:6]
        return self.write(
            {"value": value, "key": key or f"{batch}-{number}", "partition": next(partitions)}
            for number, value in enumerate(values)
        )

    def write(self, records):
        """Write records, given as the client's arguments, and return each one's (partition, offset)."""
        producer, reports = self.kafka.producer, {}
        for number, record in enumerate(records):

            def report(error, message, number=number):
                reports[number] = error or (message.partition(), message.offset())

            producer.produce(self.name, on_delivery=report, **record)
            if number % 2000 == 1999:
                producer.flush(TIMEOUT)
        assert producer.flush(TIMEOUT) == 0
        assert not [error for error in reports.values() if isinstance(error, KafkaError)]
        return [reports[number] for number in range(len(reports))]

    @contextmanager
    def traffic(self, values, every=0.1):
        """Write `values` again and again in the background. Yields the growing list of origins."""
        origins, errors, over = [], [], threading.Event()

        def flow():
            try:
                while not over.is_set():
                    origins.extend(self.produce_many(values))
                    over.wait(every)
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=flow)
        thread.start()
        try:
            yield origins
        finally:
            over.set()
            thread.join()
        assert not errors

    def end_offsets(self):
        wanted = {TopicPartition(self.name, p): admin.OffsetSpec.latest() for p in self.partitions()}
        if not wanted:
            return {}

        def answers():
            futures = self._admin.list_offsets(wanted)
            try:
                return {place.partition: future.result().offset for place, future in futures.items()}
            except KafkaException as error:
                # A new partition is listed a moment before its leader serves it.
                if error.args[0].code() != KafkaError.NOT_LEADER_FOR_PARTITION:
                    raise
                return None

        return wait_until(answers)

    def count(self):
        """How many records were ever written."""
        return sum(self.end_offsets().values())

    def read(self, at_least=0, starts=None):
        """Every record, or those from `starts`, by partition and offset, once `at_least` were written."""
        __tracebackhide__ = True
        wait_until(lambda: self.count() >= at_least)
        unread, records = set(self.partitions()), []
        assert unread, f"{self.name} does not exist"
        with self.kafka.consumer(self.kafka.name("reader"), {"enable.partition.eof": True}) as consumer:
            starts = starts or {}
            consumer.assign([TopicPartition(self.name, p, starts.get(p, OFFSET_BEGINNING)) for p in unread])
            while unread:
                m = consumer.poll(TIMEOUT)
                assert m is not None, f"no answer from {self.name}"
                if not m.error():
                    place = m.partition(), m.offset(), m.timestamp()[1]
                    records.append(Record(*place, m.key(), m.value(), m.headers() or []))
                elif m.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(m.partition())
                else:
                    raise KafkaException(m.error())
        return sorted(records, key=lambda record: (record.partition, record.offset))

    def commits(self, group):
        """The group's commit in each partition that has one."""
        [found] = _results(self._admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
        ours = [p for p in found.topic_partitions if p.topic == self.name and p.offset >= 0]
        return {p.partition: Commit(p.offset, p.metadata) for p in ours}

    def committed(self, group):
        """The group's offset in every partition, 0 where it has none."""
        commits = self.commits(group)
        return {p: commits[p].offset if p in commits else 0 for p in self.partitions()}

    def owners(self, group):
        """The partitions of each member that reads this topic; nothing while any are on the move."""
        [found] = _results(self._admin.describe_consumer_groups([group]))
        shares = {
            member.member_id: {
                p.partition for p in member.assignment.topic_partitions if p.topic == self.name
            }
            for member in found.members
        }
        complete = sorted(itertools.chain(*shares.values())) == self.partitions()
        stable = complete and found.state == ConsumerGroupState.STABLE
        return {member: share for member, share in shares.items() if share and stable}

    def wait_for_owners(self, group, count):
        __tracebackhide__ = True
        return wait_until(lambda: owners if len(owners := self.owners(group)) == count else None)


def _results(futures):
    return [future.result(TIMEOUT) for future in futures.values()]
