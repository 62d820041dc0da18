"""A real Apache Kafka broker, run from its jars on Maven Central."""

import fcntl
import shutil
import signal
import subprocess
import time
from contextlib import closing
from pathlib import Path

from confluent_kafka import Consumer, KafkaException, TopicPartition

from tests.support.process import ROOT, Child, free_port

KAFKA_VERSION = "4.4.0"
CLUSTER_ID = "c2lkaW5nLXRlc3RzLTAwMQ"
START_TIMEOUT = 120


def missing_tools() -> list[str]:
    """The programs that a broker needs and this machine lacks."""
    return [tool for tool in ("java", "mvn") if not shutil.which(tool)]


def kafka_jars() -> Path:
    """The directory of Kafka's jars, which the first caller fetches."""
    jars = ROOT / ".cache" / f"kafka-{KAFKA_VERSION}"
    jars.parent.mkdir(exist_ok=True)
    with open(f"{jars}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            partial = Path(f"{jars}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            pom = Path(__file__).with_name("pom.xml")
            properties = [f"-Dkafka.version={KAFKA_VERSION}", f"-DoutputDirectory={partial}"]
            _run(["mvn", "-B", "-q", "-f", pom, *properties, "dependency:copy-dependencies"])
            partial.rename(jars)
    return jars


class Broker:
    """One KRaft node on loopback. A restart keeps its ports and its data.

    `settings` override any line of `server.properties`. The nodes of a cluster wait for each other,
    so `launch()` them all, then `wait_until_ready()`.
    """

    def __init__(self, directory: Path, settings: dict[str, str] | None = None, heap: str = "512m"):
        self.directory = directory
        self.log = directory / "broker.log"
        self.settings = _single_node(directory) | (settings or {})
        self._heap = heap
        self._child: Child | None = None

    @property
    def bootstrap(self) -> str:
        """The address of the first listener."""
        listeners = self.settings.get("advertised.listeners", self.settings["listeners"])
        return listeners.split(",")[0].split("://")[1]

    @property
    def pid(self) -> int:
        return self._child.pid

    def start(self) -> "Broker":
        self.launch()
        self.wait_until_ready()
        self._wake_coordinator()
        return self

    def launch(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        properties = self.directory / "server.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in self.settings.items()))
        java = ["java", f"-Xmx{self._heap}", "-cp", kafka_jars() / "*"]
        if not Path(self.settings["log.dirs"], "meta.properties").exists():
            _run([*java, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", properties])
        self.log.write_bytes(b"")
        self._child = Child([*java, "kafka.Kafka", properties], self.log)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while "Kafka Server started" not in (log := self.log.read_text(errors="replace")):
            if not self._child.running or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Kafka did not start. The end of {self.log}:\n{log[-3000:]}")
            time.sleep(0.1)

    def stop(self) -> None:
        """Shut down cleanly."""
        if self._child:
            self._child.signal(signal.SIGTERM)
            try:
                self._child.wait()
            finally:
                self.kill()

    def kill(self) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def _wake_coordinator(self) -> None:
        """A new broker sets up its offsets topic at the first request. An admin client may crash on that."""
        settings = {"bootstrap.servers": self.bootstrap, "group.id": "first", "log_level": 0}
        with closing(Consumer(settings)) as consumer:
            while True:
                try:
                    consumer.committed([TopicPartition("none", 0)], START_TIMEOUT)
                    return
                except KafkaException as error:
                    if "COORDINATOR" not in error.args[0].name():
                        raise

    def __enter__(self) -> "Broker":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()


def _single_node(directory: Path) -> dict[str, str]:
    controller = f"127.0.0.1:{free_port()}"
    return {
        "process.roles": "broker,controller",
        "node.id": "1",
        "listeners": f"PLAINTEXT://127.0.0.1:{free_port()},CONTROLLER://{controller}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "log.dirs": str(directory.resolve() / "data"),
        "auto.create.topics.enable": "false",
        "offsets.topic.replication.factor": "1",
        "offsets.topic.num.partitions": "4",
        "transaction.state.log.replication.factor": "1",
        "transaction.state.log.min.isr": "1",
        "transaction.state.log.num.partitions": "1",
        "share.coordinator.state.topic.replication.factor": "1",
        "share.coordinator.state.topic.min.isr": "1",
        # Groups form, and notice a dead member, in seconds.
        "group.initial.rebalance.delay.ms": "0",
        "group.min.session.timeout.ms": "1000",
        "group.consumer.min.heartbeat.interval.ms": "500",
        "group.consumer.heartbeat.interval.ms": "500",
        "group.consumer.min.session.timeout.ms": "1000",
        "group.consumer.session.timeout.ms": "10000",
        # Compaction runs soon, and its buffer leaves room in a small heap.
        "log.cleaner.backoff.ms": "500",
        "log.cleaner.dedupe.buffer.size": str(8 * 2**20),
    }


def _run(command: list[str | Path]) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{done.stdout[-3000:]}")
