"""Three Kafka nodes, with three replicas of everything and two in sync. Siding reaches them by a proxy."""

import os
import re
import signal
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from siding.core.progress import checkpoint
from tests.faults.history import Commit
from tests.support.broker import Broker
from tests.support.process import ROOT, Child, free_port
from tests.support.topics import Kafka, Topic
from tests.support.waiting import wait_until

NODES = (1, 2, 3)
SESSION_SECONDS = 6
PATIENCE = 180
# Nodes are started again and again on few cores, so a quick start matters more than peak speed.
_QUICK_JAVA = {"JDK_JAVA_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
_SETTINGS = {
    "listener.security.protocol.map": "DIRECT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "inter.broker.listener.name": "DIRECT",
    "default.replication.factor": 3,
    "offsets.topic.replication.factor": 3,
    "min.insync.replicas": 2,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 5000,
    "group.consumer.session.timeout.ms": SESSION_SECONDS * 1000,
    # Leaders move only by a fault, and every commit stays in the log.
    "auto.leader.rebalance.enable": "false",
    "log.cleaner.backoff.ms": 86_400_000,
}


class Cluster:
    def __init__(self, directory, heartbeat_ms=500):
        """Under `group.protocol: consumer`, a client drops its connection if a heartbeat takes that long."""
        direct, proxied, front, controller = ({node: free_port() for node in NODES} for _ in range(4))
        self.brokers = {}
        for node in NODES:
            listeners = f"DIRECT://127.0.0.1:{direct[node]},PROXIED://127.0.0.1:"
            own = {
                "node.id": node,
                "group.consumer.heartbeat.interval.ms": heartbeat_ms,
                "listeners": f"{listeners}{proxied[node]},CONTROLLER://127.0.0.1:{controller[node]}",
                "advertised.listeners": f"{listeners}{front[node]}",
                "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{controller[n]}" for n in NODES),
            }
            self.brokers[node] = Broker(directory / f"node{node}", _SETTINGS | own, heap="400m")
        self.direct, self.proxied = (
            ",".join(f"127.0.0.1:{port}" for port in ports.values()) for ports in (direct, front)
        )
        pairs = [f"{front[node]}:{proxied[node]}" for node in NODES]
        command = [sys.executable, "-m", "tests.faults.proxy", *pairs]
        self._proxy_log = directory / "proxy.log"
        self.proxy = Child(command, self._proxy_log, cwd=ROOT)
        self.kafka = Kafka(self.direct, {"reconnect.backoff.max.ms": 1000})
        self.kafka.admin = _RenewableAdmin(self.kafka.settings)

    def __enter__(self):
        self.launch(NODES)
        self.wait_until_whole()
        return self

    def __exit__(self, *_):
        self.proxy.close()
        self.kill(NODES)

    def launch(self, nodes):
        with mock.patch.dict(os.environ, _QUICK_JAVA), ThreadPoolExecutor() as pool:
            list(pool.map(Broker.launch, [self.brokers[node] for node in nodes]))

    def kill(self, nodes):
        for node in nodes:
            self.brokers[node].kill()

    def patiently(self, condition, timeout=PATIENCE):
        """Like `wait_until`, for a cluster that may not answer yet."""

        def attempt():
            try:
                return condition()
            except (KafkaException, TimeoutError):
                time.sleep(1)
                self.kafka.admin.renew()
                return None

        return wait_until(attempt, timeout)

    def wait_until_whole(self):
        for broker in self.brokers.values():
            broker.wait_until_ready()
        self.kafka.admin.renew()
        self.patiently(lambda: all(len(p.isrs) == len(NODES) for p in self._partitions()))

    def wait_until_replaced(self, node):
        self.patiently(lambda: all(p.leader not in (node, -1) for p in self._partitions()))
        self.kafka.admin.renew()

    def wait_for_progress(self, readers):
        """Waits until each group has committed all that its topic holds now."""
        ends = self.patiently(lambda: [topic.end_offsets() for topic, _ in readers])
        for (topic, group), end in zip(readers, ends, strict=True):
            self.patiently(lambda t=topic, g=group, e=end: all(n >= e[p] for p, n in t.committed(g).items()))

    def cut_connections(self, seconds):
        """Returns whether there were any."""

        def counts():
            return re.findall(r"^cut (\d+)$", self._proxy_log.read_text(), re.MULTILINE)

        before = len(counts())
        self.proxy.signal(signal.SIGUSR1)
        time.sleep(seconds)
        self.proxy.signal(signal.SIGUSR2)
        return int(wait_until(lambda: counts()[before:])[0]) > 0

    def leader(self, topic, partition):
        return self.patiently(lambda: max(self._topics()[topic].partitions[partition].leader, 0))

    def coordinator(self, group):
        def described():
            return self.kafka.admin.describe_consumer_groups([group], request_timeout=5)[group].result()

        return self.patiently(described).coordinator.id

    def commits(self, epoch):
        """Every commit that was ever stored, read from Kafka's own log of them."""
        commits = []
        for record in Topic(self.kafka, "__consumer_offsets").read():
            # The key is a type, a group, a topic and a partition.
            # The value is a version, an offset, a leader epoch and the metadata.
            if record.value and record.key[:2] == b"\0\1":
                group, rest = _string(record.key[2:])
                topic, rest = _string(rest)
                partition, version, offset = struct.unpack(">ihq", rest[:4] + record.value[:10])
                finished = _finished(_metadata(version, record.value[14:]), offset)
                at = record.timestamp / 1000 - epoch
                commits.append(Commit(group, topic, partition, offset, at, finished))
        return commits

    def _topics(self):
        return self.kafka.admin.list_topics(timeout=3).topics

    def _partitions(self):
        return [partition for topic in self._topics().values() for partition in topic.partitions.values()]


class _RenewableAdmin:
    """After a broker's restart, a client waits for ever on a group's coordinator that it remembers."""

    def __init__(self, settings):
        self._settings = settings | {"log_level": 0}
        self._clients = []  # the old ones too, since destroying one blocks
        self.renew()

    def renew(self):
        self._clients.append(AdminClient(self._settings))

    def __getattr__(self, name):
        return getattr(self._clients[-1], name)


def _metadata(version, data):
    """From version 4 its length, plus one, is a varint. Metadata is short enough for two bytes of that."""
    if version < 4:
        return _string(data)[0]
    start, length = (1, data[0]) if data[0] < 128 else (2, data[0] - 128 + 128 * data[1])
    return data[start : start + length - 1].decode()


def _finished(metadata, offset):
    metadata = metadata.rstrip("\0")
    spans = checkpoint.decode(metadata, offset, checkpoint.topic_id_in(metadata, offset)).finished
    return tuple(edge for span in spans for edge in (span.start, span.stop))


def _string(data):
    end = 2 + int.from_bytes(data[:2])
    return data[2:end].decode(), data[end:]
