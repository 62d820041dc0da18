"""What an HTTP handler sends back."""

from siding.core.call import Call, Cause, Failure, NoResponse
from siding.core.delivery.statuses import Statuses
from siding.core.retry.policy import Policy
from siding.core.settings import RetrySettings
from siding.handlers.http.answer import Answer
from siding.handlers.http.batch import BatchForm
from siding.handlers.http.connection import Connection, Pool
from siding.handlers.http.single import SingleForm
from tests.unit.rig import NAMES, WALL_MS, record_at

STATUSES = Statuses({409: "done", 404: "rejected"})
SINGLE, BATCH = SingleForm(STATUSES, []), BatchForm(STATUSES, [])
CALL = Call([record_at(n) for n in range(3)])
FAILURES = b'{"failures": [{"index": 2, "status": 503, "error": "later"}, {"index": 0, "status": 409}]}'
_POLICY = Policy(RetrySettings(NAMES, (5,), 0, 1800), lambda: 0)


def answer(status, body=b"", line=b"Content-Type: application/json"):
    return b"HTTP/1.1 %d X\r\n%b\r\nContent-Length: %d\r\n\r\n%b" % (status, line, len(body), body)


BODIES = [FAILURES, b'{"failures": null, "more": [1.5, true, "\\ud83d\\ude00"]}', b'["ok"]']
ANSWERS = [
    answer(200, FAILURES),
    answer(204) * 2,
    answer(422, b"no", b"Siding-Cause: validation\r\nConnection: close"),
    answer(429, b"\xff slow down", b"Retry-After: Fri, 15 Jan 2027 08:01:00 GMT"),
    b"HTTP/1.0 503 X\r\nRetry-After: 1.5\r\n\r\nends with the connection",
    b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 500 X\r\nTransfer-Encoding: chunked\r\n\r\n"
    b"2\r\nno\r\n0\r\nA: b\r\n\r\n",
    b"HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
]


class Wire:
    """Stands on both sides of a connection: as its transport, and as what it reports to."""

    def __init__(self, form):
        self.pool, self.outcomes = Pool(lambda call: self.end(call, NoResponse.ABORTED)), []
        self.connection = Connection(self.pool, form, self)
        self.connection.connection_made(self)

    def call(self, pieces):
        self.pool.idle.clear()
        self.connection.call = CALL
        for piece in pieces:
            if self.pool.open:
                self.connection.data_received(piece)

    def end(self, call, result):
        self.outcomes.append(result)

    def write(self, data): ...

    def abort(self): ...

    def get_extra_info(self, name): ...


def http_answers(data):
    """However it is cut up, an answer ends its call once, and has no say in the next call."""
    for form in (SINGLE, BATCH):
        causes = []
        for size in (len(data) or 1, len(data) % 23 + 1):
            wire = Wire(form)
            wire.call(data[at : at + size] for at in range(0, len(data), size))
            if wire.pool.idle:
                wire.call([answer(404, b"next")])
                assert wire.outcomes.pop() == Failure(Cause.REJECTED, "next", 0, 404)
            wire.connection.eof_received()
            wire.connection.connection_lost(None)
            [outcome] = wire.outcomes
            assert (wire.pool.open, wire.pool.idle) == (set(), [])
            _check_outcome(outcome, Answer(data))
            causes.append(outcome.cause if isinstance(outcome, Failure) else type(outcome))
        assert causes[0] == causes[1]
        # The parser would swallow an exception that is raised while it runs.
        _check_outcome(form.judge(CALL, read := Answer(data)), read)


def batch_answers(data):
    _check_outcome(BATCH.judge(CALL, read := Answer(answer(200, data))), read)


def _check_outcome(outcome, read):
    """Only a good status means done, and any failure can be charged."""
    failures = [outcome] if isinstance(outcome, Failure) else []
    if outcome is None or isinstance(outcome, dict):
        assert read.status in STATUSES.done
        assert set(outcome or ()) <= {0, 1, 2}
        failures += (outcome or {}).values()
    for failure in failures:
        said = dict(_POLICY.charge(CALL.records[0], failure, WALL_MS).headers)
        assert said["siding-error"].decode()
        assert int(said.get("siding-due-at", 0)) <= WALL_MS + 1_800_001
