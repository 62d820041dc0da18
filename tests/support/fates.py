"""What the test application does with a record, and its journal. Every kind of handler shares both.

A script has one step for each attempt, and its last step repeats: "error ok" fails once, "error*3 ok"
three times, and "error" always. A step is a comma-separated list of:

    ok error reject unavailable   the answer (in Python: return, raise, siding.Reject, siding.Retry)
    status=404                    the answer, as an HTTP status
    sleep=0.5                     seconds before the answer
    hang                          no answer until the test calls `app.release()`
    drop                          close the connection unanswered (HTTP only)
    die                           exit the process at once
    after=2                       Retry-After, or siding.Retry's `after`
    cause=validation              the Siding-Cause response header
    megabytes=5                   the size of the answer's body
    once                          this step applies to one call; when it is repeated, the answer is ok
"""

import asyncio
import functools
import itertools
import os
import time
from pathlib import Path

import msgspec

ERROR_TEXT = "scripted failure"
STATUSES = {"ok": 200, "reject": 422, "error": 500, "unavailable": 503}
_MARK = b"fate:"
_SWITCH_BYTES = 256


def fate(script, size=0):
    """A record value that carries its script, padded to `size` with bytes that do not compress."""
    value = _MARK + script.encode() + b";"
    return value + os.urandom(max(0, size - len(value)))


class Step(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    status: int = 200
    sleep: float = 0
    hang: bool = False
    drop: bool = False
    die: bool = False
    after: str | None = None
    cause: str | None = None
    megabytes: int = 0
    once: bool = False

    @property
    def succeeds(self):
        return 200 <= self.status < 300


@functools.cache
def _steps(script):
    steps = []
    for word in script.decode().split():
        step, _, times = word.partition("*")
        fields = {}
        for part in step.split(","):
            name, _, value = part.partition("=")
            fields |= {"status": STATUSES[name]} if name in STATUSES else {name: value or True}
        steps += [msgspec.convert(fields, Step, strict=False)] * int(times or 1)
    return steps


class Request(msgspec.Struct, array_like=True):
    method: str
    path: str
    headers: list[tuple[str, str]]
    connection: int


class Call(msgspec.Struct, tag=True):
    """One delivery of one record. `ended` and `outcome` stay None until it is answered."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    attempt: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    request: Request | None = None
    id: str = ""
    started: float = 0
    ended: float | None = None
    outcome: str | None = None  # done, failed, dropped or died

    @property
    def origin(self):
        return self.partition, self.offset


class _End(msgspec.Struct, tag=True):
    id: str
    at: float
    outcome: str


class Stage:
    """The directory through which a test directs its application and reads what happened."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self._journal = os.open(self.directory / "journal", os.O_RDWR | os.O_CREAT | os.O_APPEND)
        self._switch = os.open(self.directory / "switch", os.O_RDWR | os.O_CREAT)
        self._released = self.directory / "released"
        self._numbers = itertools.count()
        self._calls = {}
        self._position = 0

    def close(self):
        os.close(self._journal)
        os.close(self._switch)

    # The test's side.

    def override(self, script):
        os.pwrite(self._switch, (script or "").encode().ljust(_SWITCH_BYTES), 0)

    def release(self):
        self._released.touch()

    def calls(self):
        data = os.pread(self._journal, os.fstat(self._journal).st_size - self._position, self._position)
        whole_lines = data[: data.rfind(b"\n") + 1]
        self._position += len(whole_lines)
        for entry in msgspec.json.Decoder(Call | _End).decode_lines(whole_lines):
            if isinstance(entry, Call):
                self._calls[entry.id] = entry
            else:
                call = self._calls[entry.id]
                call.ended, call.outcome = entry.at, entry.outcome
        return list(self._calls.values())

    # The application's side.

    def begin(self, call):
        """Journal the start of a call, and return the step that it is to take."""
        call.id, call.started = f"{os.getpid()}-{next(self._numbers)}", time.time()
        self._write(call)
        step = self._step(call)
        return Step() if step.once and not self._first_time(call) else step

    def blocked(self, step):
        return step.hang and not self._released.exists()

    async def linger(self, step):
        if step.sleep:
            await asyncio.sleep(step.sleep)
        while self.blocked(step):
            await asyncio.sleep(0.05)

    def end(self, call, step):
        """Journal the outcome, which must come before the answer, and die if that is the step."""
        answer = "done" if step.succeeds else "failed"
        self._write(_End(call.id, time.time(), "died" if step.die else "dropped" if step.drop else answer))
        if step.die:
            os._exit(1)

    def _step(self, call):
        script = os.pread(self._switch, _SWITCH_BYTES, 0).strip()
        if not script and call.value and call.value.startswith(_MARK):
            script = call.value[len(_MARK) : call.value.index(b";")]
        steps = _steps(script or b"ok")
        return steps[min(call.attempt, len(steps)) - 1]

    def _first_time(self, call):
        try:
            (self.directory / f"{call.topic}-{call.partition}-{call.offset}-{call.attempt}").mkdir()
        except FileExistsError:
            return False
        return True

    def _write(self, entry):
        # One unbuffered append: it survives a kill, and several processes can share the file.
        os.write(self._journal, msgspec.json.encode(entry) + b"\n")
