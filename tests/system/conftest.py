"""Fixtures for tests that run real Siding processes against Apache Kafka and a real application."""

import pytest

from tests.support import waiting
from tests.support.app import app_of_kind
from tests.support.instance import Launcher
from tests.support.route import Route
from tests.support.secure import SecureBroker
from tests.support.topics import Kafka

LOG_TAIL = 8000


@pytest.fixture
def kafka(bootstrap):
    kafka = Kafka(bootstrap)
    yield kafka
    kafka.delete_topics()


@pytest.fixture(scope="module")
def secure(bootstrap, tmp_path_factory):
    with SecureBroker(tmp_path_factory.mktemp("secure")) as secure:
        yield secure


@pytest.fixture
def kind():
    """The kind of handler. Mark a test `@every_kind` to run it with each."""
    return "http"


@pytest.fixture
def new_app(kind, tmp_path):
    apps = []

    def new_app(kind=kind, **options):
        apps.append(app_of_kind(kind, tmp_path / f"app{len(apps) + 1}", **options))
        return apps[-1]

    yield new_app
    for app in apps:
        app.close()


@pytest.fixture
def new_route(kafka, new_app):
    """Makes a route with a new source, group and application. Other keywords are the route's settings."""

    def new_route(partitions=1, source=None, app=None, **settings):
        source = source or kafka.topic(partitions)
        return Route(source, kafka.name("billing"), app or new_app(), {"tiers": ["300ms"]} | settings)

    return new_route


@pytest.fixture
def siding(kafka, new_app, tmp_path):
    # Asks for `kafka` and `new_app` so that instances end before their topics and applications do.
    launcher = Launcher(tmp_path)
    waiting.alarms.append(launcher.check_alive)
    yield launcher
    waiting.alarms.remove(launcher.check_alive)
    launcher.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fail a test in which Siding died or logged a traceback, and show the logs of a failed test."""
    __tracebackhide__ = True
    launcher = item.funcargs.get("siding")
    if not launcher:
        return (yield)
    try:
        result = yield
        launcher.check()
    except BaseException:
        directory = item.funcargs["tmp_path"]
        for log in sorted([*directory.glob("*.log"), *directory.glob("*/log")]):
            item.add_report_section("call", str(log), log.read_text(errors="replace")[-LOG_TAIL:])
        raise
    return result
