"""Runs a command to its end on a file of its own, and sees to it that no secret is in what it says."""

import json
import os
import subprocess
from typing import NamedTuple
from uuid import uuid4

from tests.support.instance import SIDING
from tests.support.waiting import TIMEOUT

# Every secret in the tests holds this word.
MARKER = "hunter2"


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    def lines(self, kind=None):
        lines = map(json.loads, self.out.splitlines())
        return [line for line in lines if kind in (None, line.get("type"))]

    def findings(self, level):
        return [line["message"] for line in self.lines("finding") if line["level"] == level]


class Commands:
    """`routes` are the tests' routes, or entries of the file."""

    def __init__(self, directory, properties, *routes, env=None):
        self._file = directory / f"{uuid4().hex[:8]}.yaml"
        self._env = env or os.environ
        entries = [route if isinstance(route, dict) else route.config() for route in routes]
        self._file.write_text(
            json.dumps({"kafka": properties, "metrics": {"listen": "127.0.0.1:0"}, "routes": entries})
        )

    def attempt(self, line):
        command = [SIDING, *line.split(), "-c", self._file]
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, env=self._env)
        assert MARKER not in done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return Outcome(done.returncode, done.stdout, done.stderr)

    def __call__(self, line):
        outcome = self.attempt(line)
        assert outcome.code == 0, f"{line}: {outcome.out}{outcome.err}"
        return outcome
