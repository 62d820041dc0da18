"""Siding as a user gets it: in an environment of its own, outside the checkout, with no extra."""

import json
import re
import shutil
import sys
import venv
from contextlib import closing
from urllib.request import Request

import pytest

from tests.support.process import ROOT, Child
from tests.support.tools import DEPLOY, fetch, output, program, status
from tests.support.waiting import wait_until
from tests.system.test_demo import final_count

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]


def wheel(directory):
    """Built from only the files that the Dockerfile copies."""
    source = directory / "source"
    source.mkdir()
    copied = " ".join(re.findall(r"^COPY ([^-].*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE))
    for name in copied.split():
        assert f"!{name}" in (ROOT / ".dockerignore").read_text().split()
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    output(*PIP, "wheel", "--no-deps", "--wheel-dir", directory, source)
    [built] = directory.glob("*.whl")
    return built


def git_url(_):
    program("git")
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_siding_works(package, kafka, tmp_path):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    install = ["install", "--no-compile", "--constraint", ROOT / "constraints.txt", package(tmp_path)]
    output(*PIP, "--python", environment, *install)
    siding = environment / "bin/siding"

    story = output(siding, "demo", "--seconds", "1", cwd=tmp_path)
    assert final_count(story)[1]["first"] > 0

    file = tmp_path / "siding.yaml"
    route = {"topic": kafka.topic().name, "group": kafka.name("billing")}
    file.write_text(
        json.dumps({"kafka": kafka.settings, "metrics": {"listen": "127.0.0.1:0"}, "routes": [route]})
    )
    log, tracing = tmp_path / "run.log", {"OTEL_TRACES_EXPORTER": "console"}
    with closing(Child([siding, "run", "-c", file], log, tracing, tmp_path)):
        wait_until(lambda: '"started"' in log.read_text())
    assert log.read_text().count("the extra `tracing` is not installed") == 1

    log = tmp_path / "console.log"
    with closing(Child([siding, "console", "-c", file], log, cwd=tmp_path)):
        page, token = wait_until(lambda: re.search(r"(http://\S+)#token=(\S+)\n", log.read_text())).groups()
        names = ["", *(file.name for file in (ROOT / "service/siding/console/static").iterdir())]
        assert {name: status(page + name) for name in names} == dict.fromkeys(names, 200)
        with fetch(Request(f"{page}api/routes", b"{}", {"Authorization": f"Bearer {token}"})) as answer:
            assert route["topic"] in answer.read().decode()
