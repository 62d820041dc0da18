"""One Kafka broker for the whole run, and a plain account of what was skipped."""

import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support", "tests.fuzz")

from tests.support.broker import Broker, missing_tools  # noqa: E402


class SharedBroker:
    """Owned by the main pytest process, which outlasts every xdist worker."""

    def __init__(self):
        self.bootstrap = os.environ.get("SIDING_TEST_KAFKA")
        self._broker = None
        self._started = False
        if not self.bootstrap and not missing_tools():
            self._broker = Broker(Path(tempfile.mkdtemp(prefix="siding-kafka-")))
            self.bootstrap = self._broker.bootstrap

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node):
        node.workerinput["bootstrap"] = self.bootstrap

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids):
        self._start_if_needed(ids)

    def pytest_collection_finish(self, session):
        if not session.config.option.collectonly:
            self._start_if_needed(item.nodeid for item in session.items)

    def pytest_unconfigure(self):
        if self._broker:
            self._broker.kill()
            shutil.rmtree(self._broker.directory)

    def _start_if_needed(self, test_ids):
        if self._broker and not self._started and any(id.startswith("tests/system/") for id in test_ids):
            self._started = True
            try:
                self._broker.start()
            except RuntimeError as error:
                pytest.exit(str(error), pytest.ExitCode.TESTS_FAILED)


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(SharedBroker(), "shared-broker")


@pytest.fixture(scope="session")
def bootstrap(pytestconfig):
    """The address of the shared broker."""
    shared = pytestconfig.pluginmanager.get_plugin("shared-broker")
    address = shared.bootstrap if shared else pytestconfig.workerinput["bootstrap"]
    if not address:
        missing = " and ".join(missing_tools())
        pytest.skip(f"Apache Kafka needs Java 17 or later and Maven, and this machine lacks {missing}")
    return address


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session):
    yield
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    skipped = terminal.stats.get("skipped") if terminal else None
    if not skipped:
        return
    causes = Counter((os.path.dirname(report.fspath), report.longrepr[2]) for report in skipped)
    for (directory, reason), count in causes.items():
        terminal.line(f"NOT RUN: {count} in {directory}: {reason.removeprefix('Skipped: ')}", yellow=True)
    if os.environ.get("CI") == "true":
        terminal.line("FAILED: with CI=true every test must run", red=True)
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
