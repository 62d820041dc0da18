"""Follows the instances' logs for the signs that a fault took effect."""

import re
import threading
import time
from datetime import datetime

from tests.faults.history import Sighting, Sign

_PATTERNS = {
    Sign.REFUSAL: rb'"event":"a copy was refused',
    Sign.HOLD: rb'"event":"the route holds',
    Sign.LOST: rb'"event":"(partitions lost|another instance has written)',
    Sign.WORKER_DIED: rb'"event":"a worker died',
    Sign.DEAD_LETTER: rb'"event":"dead letter"',
    Sign.KILLER_CAUGHT: rb'"cause":"crash".*"event":"dead letter"',
}
_STAMP = re.compile(rb'"timestamp":"([^"]+)"')
# Just under the smallest step of the clock.
_SKEW = 2.5


class Logs:
    """Sightings are dated when they are read, since a log's own times follow the clock's steps."""

    def __init__(self, sightings):
        self._sightings = sightings
        self._files = []
        self._read = {}
        self._lock = threading.Lock()

    def follow(self, host, file):
        self._files.append((host, file))
        self._read[file] = 0

    def hosts_with(self, sign, since):
        self.read()
        return [seen.host for seen in self._sightings if seen.sign is sign and seen.at > since]

    def read(self):
        with self._lock:
            for host, file in self._files:
                if file.stat().st_size > self._read[file]:
                    with file.open("rb") as log:
                        log.seek(self._read[file])
                        lines, newline, _ = log.read().rpartition(b"\n")
                    self._read[file] += len(lines + newline)
                    self._sightings += [Sighting(sign, host, time.monotonic()) for sign in _signs(lines)]


def _signs(lines):
    yield from (sign for sign, pattern in _PATTERNS.items() if re.search(pattern, lines))
    for stamp in _STAMP.findall(lines)[-1:]:
        if abs(datetime.fromisoformat(stamp.decode()).timestamp() - time.time()) > _SKEW:
            yield Sign.CLOCK
