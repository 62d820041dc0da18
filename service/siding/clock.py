"""The one place that reads the time for the core."""

import time

from siding.core.record import Now


def now() -> Now:
    return Now(time.monotonic(), time.time_ns() // 1_000_000)
