"""Each example, run as its README says, with only names, ports, the first tier and the reset changed."""

import hashlib
import random
import re
import shutil
import subprocess
import sys

import pytest
from confluent_kafka import TopicPartition
from ruamel.yaml import YAML

from tests.support.broker import kafka_jars
from tests.support.process import ROOT, Child, free_port
from tests.support.route import Route
from tests.support.waiting import wait_for, wait_until

EXAMPLES = ROOT / "examples"
ORDERS = [
    b'{"id": 1, "amount": 5}',
    b'{"id": 2, "amount": 5, "flaky": true}',
    b'{"id": 3, "amount": 0}',
    b"not JSON",
    b'{"id": 4, "amount": 5}',
]


def need(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"this example needs {' and '.join(missing)}, which this machine lacks")


def node_modules(package):
    cache = ROOT / ".cache" / f"npm-{hashlib.sha256(package.read_bytes()).hexdigest()[:12]}"
    if not (cache / "installed").exists():
        cache.mkdir(parents=True, exist_ok=True)
        shutil.copy(package, cache)
        subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=cache, check=True)
        (cache / "installed").touch()
    return cache / "node_modules"


class Example:
    """A copy of an example in `directory`, which is also where the tests run Siding."""

    def __init__(self, name, kafka, directory):
        shutil.copytree(
            EXAMPLES / name, directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules")
        )
        self.directory = directory
        self.port = free_port()
        self.child = None
        text = (directory / "siding.yaml").read_text().replace(":8080", f":{self.port}")
        [settings] = YAML(typ="safe").load(text)["routes"]
        assert (settings.pop("topic"), settings.pop("group")) == ("orders", "billing")
        self.route = Route(kafka.topic(2), kafka.name("billing"), None, settings | {"tiers": ["300ms"]})

    def start(self, *command):
        source = self.route.source
        env = {"PORT": str(self.port), "TOPIC": source.name, "GROUP": self.route.group}
        env["BOOTSTRAP_SERVERS"] = source.kafka.settings["bootstrap.servers"]
        self.child = Child(command, self.directory / "example.log", env, self.directory)

    def start_late_with_the_default_reset(self, file, *command):
        """As a consumer that has commits in the source, and was down when a retry fell due."""
        route, path = self.route, self.directory / file
        before, after = path.read_text().split('"earliest"')
        path.write_text(f'{before}"latest"{after}')
        with route.source.kafka.consumer(route.group) as consumer:
            consumer.commit(
                offsets=[TopicPartition(route.source.name, p, 0) for p in (0, 1)], asynchronous=False
            )
        route.due.produce(b'{"id": 0, "amount": 5}')
        self.start(*command, file)
        wait_for(self.charged, ["0"])

    def charged(self):
        output = "".join(log.read_text() for log in self.directory.glob("*.log"))
        return sorted(re.findall(r"charged order (\d+)", output))

    def check_orders(self):
        route, earlier = self.route, self.charged()
        origins = route.source.produce_many(ORDERS)
        wait_for(self.charged, [*earlier, "1", "2", "4"])
        assert [copy.origin for copy in route.tier("300ms").read()] == [origins[1]]
        assert {
            dead.origin: (dead.siding["topic"], dead.siding["cause"], dead.value)
            for dead in route.dlq.read(2)
        } == {origins[index]: (route.source.name, "rejected", ORDERS[index]) for index in (2, 3)}
        route.wait_until_drained()

    def check_the_largest_record_is_reported(self):
        value = random.Random(1).randbytes(1_048_450)
        self.route.source.produce(value)
        assert value in [dead.value for dead in self.route.dlq.read(3)]
        self.route.wait_until_drained()

    def check_a_refused_report_is_not_committed(self):
        route = self.route
        committed = route.committed()
        route.topic("failed").alter("max.message.bytes", 100)
        route.source.produce(b"not JSON")
        wait_until(lambda: not self.child.running)
        assert route.committed() == committed


@pytest.fixture
def new_example(kafka, tmp_path):
    examples = []

    def new_example(name):
        examples.append(Example(name, kafka, tmp_path))
        return examples[-1]

    yield new_example
    for example in examples:
        if example.child:
            example.child.close()


def test_the_fastapi_handler(new_example, siding):
    example = new_example("http-fastapi")
    example.start(sys.executable, "-m", "uvicorn", "app:app", "--port", example.port)
    siding(example.route)
    example.check_orders()


def test_the_express_handler(new_example, siding):
    need("node", "npm")
    example = new_example("http-express")
    (example.directory / "node_modules").symlink_to(node_modules(example.directory / "package.json"))
    example.start("node", "app.js")
    siding(example.route)
    example.check_orders()


def test_the_python_handler(new_example, siding):
    example = new_example("python-handler")
    siding(example.route)
    example.check_orders()


def test_the_python_consumer(new_example, siding):
    example = new_example("consumer-python")
    siding(example.route)
    example.start_late_with_the_default_reset("consumer.py", sys.executable)
    example.check_orders()
    example.check_the_largest_record_is_reported()
    example.check_a_refused_report_is_not_committed()


def test_the_java_consumer(new_example, siding):
    need("java", "javac", "mvn")
    example = new_example("consumer-java")
    siding(example.route)
    example.start_late_with_the_default_reset("Billing.java", "java", "-cp", kafka_jars() / "*")
    example.check_orders()
    example.check_the_largest_record_is_reported()
    example.check_a_refused_report_is_not_committed()
