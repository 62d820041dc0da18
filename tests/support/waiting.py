"""Waiting for conditions rather than for fixed times."""

import time

TIMEOUT = 60
INTERVAL = 0.05

# Checks that raise once waiting has become pointless, as when the process under test has died.
alarms = []


def wait_until(condition, timeout=TIMEOUT):
    """Return the first true value of `condition()`."""
    __tracebackhide__ = True
    for _ in _ticks(timeout):
        if value := condition():
            return value
    raise AssertionError(f"still false after {timeout} s")


def wait_for(read, expected, timeout=TIMEOUT):
    """Wait until `read()` gives `expected`."""
    __tracebackhide__ = True
    for _ in _ticks(timeout):
        if (value := read()) == expected:
            return
    assert value == expected, f"after {timeout} s"


def stays(read, expected, seconds=2.5):
    """Check that `read()` keeps giving `expected`; by default, across two commits."""
    __tracebackhide__ = True
    for _ in _ticks(seconds):
        assert read() == expected


def settled(read, seconds=3, timeout=TIMEOUT):
    """Return the value of `read()` once it has stopped changing."""
    __tracebackhide__ = True
    last, since = read(), time.monotonic()
    for _ in _ticks(timeout):
        if (value := read()) != last:
            last, since = value, time.monotonic()
        elif time.monotonic() - since >= seconds:
            return last
    raise AssertionError(f"still changing after {timeout} s: {last}")


def _ticks(seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for alarm in alarms:
            alarm()
        yield
        time.sleep(INTERVAL)
