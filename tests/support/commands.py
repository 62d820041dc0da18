"""The operator commands, as a test runs them."""

import json
import subprocess

from ruamel.yaml import YAML

from tests.support.instance import SIDING
from tests.support.waiting import TIMEOUT


class Operator:
    """`operator("dlq list", "--key", "a b")` gives the JSON lines. The first argument is split at spaces."""

    def __init__(self, directory, *routes, kafka=None, program=SIDING):
        self._program = program
        self.file = directory / "operator.yaml"
        config = {"kafka": kafka or routes[0].source.kafka.settings, "routes": [r.config() for r in routes]}
        YAML(typ="safe").dump(config, self.file)

    def __call__(self, words, *more, code=0):
        return [json.loads(line) for line in self.run(words, *more, "--json", code=code).stdout.splitlines()]

    def command(self, words, *more):
        return [str(word) for word in (self._program, *words.split(), *more, "-c", self.file)]

    def run(self, words, *more, code=0):
        done = subprocess.run(self.command(words, *more), capture_output=True, text=True, timeout=TIMEOUT)
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
        return done

    def text(self, words, *more):
        return self.run(words, *more).stdout

    def refusal(self, words, *more, code=2):
        """The one line with which the command fails."""
        [line] = self.run(words, *more, code=code).stderr.splitlines()
        return line

    def ids(self, words="", *more):
        return [line["id"] for line in self(f"dlq list {words}", *more)]

    def partitions(self):
        return [line for line in self("status") if line["type"] == "partition"]

    def depths(self):
        return {line["queue"]: line["depth"] for line in self("status") if line["type"] == "queue"}


def create_topics(route, partitions=1):
    """What the DLQ commands need, without starting Siding."""
    route.due.create(partitions)
    route.dlq.create(partitions)
    route.topic("state").create(config={"cleanup.policy": "compact"})


def letter(route, offset=0, partition=0, value=b"ok", key=None, headers=(), at=0, **siding):
    """A dead letter as the client's arguments. Other keywords are Siding's headers."""
    origin = {"topic": route.source.name, "partition": partition, "offset": offset, "timestamp": 1}
    failure = {"group": route.group, "attempts": 1, "cause": "rejected", "reason": "permanent", "error": "no"}
    own = [(f"siding-{name}", str(text).encode()) for name, text in (origin | failure | siding).items()]
    return {"value": value, "key": key, "partition": partition, "timestamp": at, "headers": [*headers, *own]}
