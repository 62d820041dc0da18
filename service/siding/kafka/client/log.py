"""Passes the Kafka clients' log lines on to Siding's log, without their repeats."""

import logging
import time
from collections.abc import Callable
from functools import partial

import structlog

log = structlog.get_logger()

_QUIET_SECONDS = 5.0


class ClientLog:
    """Shared by all clients, since each of them has the same to say of a broker that is down."""

    def __init__(self, hear: Callable[[str], tuple[str, bool]]) -> None:
        self._hear = hear
        self._quiet_until: dict[str, float] = {}

    def log(self, level: int, _template: str, facility: str, _client: str, message: str) -> None:
        message, refused = self._hear(message.partition("]: ")[2] or message)
        facility = "LOGIN" if refused else facility
        # One map of properties serves consumers and producers, so each is handed some that it ignores.
        if facility == "CONFWARN" or time.monotonic() < self._quiet_until.get(facility, 0):
            return
        if level >= logging.WARNING:
            self._quiet_until[facility] = time.monotonic() + _QUIET_SECONDS
        say = log.warning if level >= logging.WARNING else partial(log.info, debug=True)
        if refused:
            log.error("the login to Kafka is refused", error=message)
        else:
            say("Kafka client", facility=facility, message=message)
