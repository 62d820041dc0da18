"""The test application's journal, in a form that is small enough for millions of calls."""

import os
import time
from operator import attrgetter

import msgspec

from tests.faults.history import Call, digest
from tests.support.fates import STATUSES, Stage, Step

_HOST = int(os.environ["FAULT_HOST"]) if "FAULT_HOST" in os.environ else None


class _Began(msgspec.Struct, tag=0, array_like=True, gc=False):
    process: int
    number: int
    origin: tuple[str, int, int]
    attempt: int
    digest: int
    at: float
    host: int | None


class _Ended(msgspec.Struct, tag=1, array_like=True, gc=False):
    process: int
    number: int
    outcome: str
    at: float


class Journal(Stage):
    def begin(self, call):
        call.id, origin = next(self._numbers), (call.topic, call.partition, call.offset)
        seen = digest(call.key, call.value, call.headers)
        self._write(_Began(os.getpid(), call.id, origin, call.attempt, seen, time.monotonic(), _HOST))
        step = self._step(call)
        # Once for the record, whichever attempt this is.
        repeated = step.once and not self._first_time(msgspec.structs.replace(call, attempt=0))
        return Step() if repeated else step

    def end(self, call, step):
        answers = {STATUSES["ok"]: "done", STATUSES["reject"]: "rejected"}
        outcome = "died" if step.die else answers.get(step.status, "failed")
        self._write(_Ended(os.getpid(), call.id, outcome, time.monotonic()))
        if step.die:
            os._exit(1)

    def calls(self):
        calls, latest = [], {}
        for entry in msgspec.json.Decoder(_Began | _Ended).decode_lines(
            (self.directory / "journal").read_bytes()
        ):
            if isinstance(entry, _Began):
                calls.append(
                    Call(entry.origin, entry.attempt, entry.digest, entry.process, entry.at, host=entry.host)
                )
                latest[entry.process, entry.number] = calls[-1]
            else:
                call = latest.pop((entry.process, entry.number))
                call.ended, call.outcome = entry.at, entry.outcome
        return sorted(calls, key=attrgetter("started"))
