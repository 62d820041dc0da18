"""A `siding run` process as a test sees it."""

import http.client
import itertools
import json
import re
import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from tests.support.process import ROOT, Child, free_port
from tests.support.waiting import wait_until

SIDING = Path(sys.executable).with_name("siding")


class Instance:
    """Runs in the directory of `file`, to which it writes `config` with a metrics port of its own."""

    def __init__(self, file, config, role=None, env=None, program=SIDING):
        self.file = file
        self.port = free_port()
        self.log_file = file.with_suffix(".log")
        # A traceback fails the test unless it holds one of these.
        self.expected_tracebacks = ["ScriptedError"]
        self._exit_expected = False
        YAML(typ="safe").dump({"metrics": {"listen": f"127.0.0.1:{self.port}"}} | config, file)
        command = [program, "run", "-c", file, *(["--role", role] if role else [])]
        self.process = Child(command, self.log_file, {"PYTHONPATH": str(ROOT)} | (env or {}), file.parent)

    def wait_until_ready(self):
        __tracebackhide__ = True

        def ready():
            try:
                return self.get("/readyz")[0] == 200
            except ConnectionError:
                return False

        wait_until(ready)
        return self

    def exit_code(self):
        """Wait for the process to end."""
        self._exit_expected = True
        return self.process.wait()

    def stop(self):
        self.process.signal(signal.SIGTERM)
        assert self.exit_code() == 0

    def kill(self):
        self._exit_expected = True
        self.process.kill()

    def get(self, path):
        """The status and text of a page on the metrics port."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def samples(self, name=None, **labels):
        wanted = {(label, str(value)) for label, value in labels.items()}
        return [
            sample
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if name in (None, sample.name) and wanted <= sample.labels.items()
        ]

    def metric(self, name, **labels):
        """The sum of the series that have these labels; None if there is none."""
        samples = self.samples(name, **labels)
        return sum(sample.value for sample in samples) if samples else None

    def peak_megabytes(self):
        """The most resident memory that the process has had."""
        if sys.platform != "linux":
            pytest.skip("peak memory is read from Linux's /proc")
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def events(self, **fields):
        """The structured log lines that have these fields."""
        lines = (json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{"))
        return [line for line in lines if fields.items() <= line.items()]

    def check_alive(self):
        if not self._exit_expected and not self.process.running:
            pytest.fail(f"Siding exited with {self.exit_code()}:\n{self.log[-2000:]}", pytrace=False)

    def check_log(self):
        for structured, lines in itertools.groupby(self.log.splitlines(), lambda line: line.startswith("{")):
            for entry in lines if structured else ["\n".join(lines)]:
                expected = any(text in entry for text in self.expected_tracebacks)
                if "Traceback (most recent call last)" in entry and not expected:
                    pytest.fail(f"Siding logged a traceback:\n{entry}", pytrace=False)


class Launcher:
    """Starts instances: `siding(route)` returns one that is ready."""

    def __init__(self, directory):
        self._directory = directory
        self.instances = []

    def __call__(self, *routes, **options):
        __tracebackhide__ = True
        return self.launch(*routes, **options).wait_until_ready()

    def launch(self, *routes, role=None, env=None, kafka=None, program=SIDING, **settings):
        """Start an instance without waiting. `kafka` adds client properties, or removes one with None."""
        # Short, so that partitions move soon after a join or a kill.
        quick = {"session.timeout.ms": 5000, "heartbeat.interval.ms": 300}
        properties = routes[0].source.kafka.settings | quick | (kafka or {})
        config = {
            "kafka": {name: value for name, value in properties.items() if value is not None},
            "routes": [route.config() for route in routes],
        }
        file = self._directory / f"siding{len(self.instances) + 1}.yaml"
        self.instances.append(Instance(file, config | settings, role, env, program))
        return self.instances[-1]

    def refusal(self, *routes, **options):
        """What Siding says as it exits 2."""
        instance = self.launch(*routes, **options)
        assert instance.exit_code() == 2
        return instance.log

    def check_alive(self):
        for instance in self.instances:
            instance.check_alive()

    def check(self):
        self.check_alive()
        for instance in self.instances:
            instance.check_log()

    def close(self):
        for instance in self.instances:
            instance.process.close()
