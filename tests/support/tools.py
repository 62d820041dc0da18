"""The programs that check a deployment, and a real Prometheus."""

import json
import os
import shutil
import subprocess
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from ruamel.yaml import YAML

from tests.support.process import ROOT, Child, free_port
from tests.support.waiting import wait_until

DEPLOY = ROOT / "deploy"

fetch = build_opener(ProxyHandler({})).open


def program(name):
    """Its path, or the test is skipped."""
    search = os.pathsep.join([str(ROOT / ".cache/tools/bin"), os.environ["PATH"]])
    return shutil.which(name, path=search) or pytest.skip(f"{name} is not installed; .ci/tools installs it")


def output(*command, **options):
    """What a command that must succeed prints."""
    __tracebackhide__ = True
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def status(url):
    """The status of a page; None while nothing listens."""
    try:
        with fetch(url, timeout=30) as response:
            return response.status
    except (URLError, ConnectionError) as error:
        return getattr(error, "code", None)


def read_yaml(source):
    return YAML(typ="safe").load(source)


class Prometheus:
    def __init__(self, file):
        address = f"127.0.0.1:{free_port()}"
        self._url = f"http://{address}"
        command = [
            program("prometheus"),
            f"--config.file={file}",
            f"--storage.tsdb.path={file.parent / 'tsdb'}",
            f"--web.listen-address={address}",
        ]
        self._child = Child(command, file.with_suffix(".log"))

    def __enter__(self):
        wait_until(lambda: status(f"{self._url}/-/ready") == 200)
        return self

    def __exit__(self, *_):
        self._child.close()

    def query(self, expression):
        """The labels and the value of each series. An invalid query raises."""
        found = self._get("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def rules(self):
        return [rule for group in self._get("rules")["groups"] for rule in group["rules"]]

    def _get(self, path, **parameters):
        with fetch(f"{self._url}/api/v1/{path}?{urlencode(parameters)}", timeout=30) as response:
            return json.load(response)["data"]
