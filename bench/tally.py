"""What became of each record, in a file that the handling process and the harness both map.

FastStream's environment imports this too, so it uses the standard library only.
"""

import mmap
import random
from time import monotonic

# Every value holds its record's number here. Each partition has one unbroken range of numbers.
NUMBER = slice(1, 11)

# The harness marks the records that are to be timed or failed, so the others cost no clock reading.
FRESH, TIMED, DOOMED, FAILED, DONE = range(5)
BYTES_A_RECORD = 8 + 8 + 1


class Tally:
    def __init__(self, path):
        with open(path, "r+b") as file:
            memory = memoryview(mmap.mmap(file.fileno(), 0))
        size = len(memory) // BYTES_A_RECORD
        self.failed_at = memory[: 8 * size].cast("d")
        self.done_at = memory[8 * size : 16 * size].cast("d")
        self.states = memory[16 * size :]

    @classmethod
    def create(cls, path, size, failing):
        with open(path, "wb") as file:
            file.truncate(size * BYTES_A_RECORD)
        tally = cls(path)
        doomed = round(failing * 10_000)
        pattern = bytearray([DOOMED] * doomed + [FRESH] * (10_000 - doomed))
        random.Random(0).shuffle(pattern)
        tally.states[:] = (pattern * (size // len(pattern) + 1))[:size]
        return tally

    def handle(self, value):
        """Note one delivery, and return whether it succeeds."""
        number = int(value[NUMBER])
        state = self.states[number]
        if state == DOOMED:
            self.failed_at[number] = monotonic()
            self.states[number] = FAILED
            return False
        if state in (TIMED, FAILED):
            self.done_at[number] = monotonic()
        self.states[number] = DONE
        return True

    def done(self):
        return bytes(self.states).count(DONE)

    def reached(self, partitions):
        """Each partition's range of numbers, cut after the furthest record delivered so far."""
        states = bytes(self.states)
        return [
            range(p.start, 1 + max(states.rfind(state, p.start, p.stop) for state in (FAILED, DONE)))
            for p in partitions
        ]

    def missing(self, ranges):
        states = bytes(self.states)
        return sum(len(r) - states.count(DONE, r.start, r.stop) for r in ranges)
