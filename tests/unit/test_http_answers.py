import json
from functools import partial

import pytest
from hypothesis import strategies as st

from siding import clock
from siding.core.call import Cause, Failure
from siding.core.delivery.statuses import seconds_to_wait
from siding.core.record import Now
from siding.handlers.http.answer import Answer
from tests.fuzz.answers import BATCH, CALL, FAILURES, SINGLE, Wire, answer
from tests.unit.generated import damaged, for_all
from tests.unit.rig import WALL_MS

DATES = ["Fri, 15 Jan 2027 08:01:00 GMT", "Friday, 15-Jan-27 08:01:00 GMT", "Fri Jan 15 08:01:00 2027"]


@pytest.mark.parametrize(
    ("statuses", "cause"),
    [
        ((200, 204, 299, 409), None),
        ((400, 413, 415, 422, 431, 404), "rejected"),
        ((429,), "throttled"),
        ((502, 503, 504), "unavailable"),
        ((301, 401, 500, 999), "error"),
    ],
)
def test_the_status_gives_the_cause(statuses, cause):
    for status in statuses:
        failure = SINGLE.judge(CALL, Answer(answer(status)))
        assert (failure and failure.cause) == cause


@pytest.mark.parametrize(
    ("status", "said", "cause"),
    [(422, b"Validation", "validation"), (422, b"crash", "rejected"), (500, b"validation", "error")],
)
def test_the_handler_may_only_refine_a_rejection(status, said, cause):
    assert SINGLE.judge(CALL, Answer(answer(status, line=b"Siding-Cause: " + said))).cause == cause


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("60", 60),
        *((date, 60) for date in DATES),
        ("-5", 0),
        ("nan", 0),
        ("soon", 0),
        ("1 Jan 2000 00:00 GMT", 0),
    ],
)
def test_retry_after_is_seconds_or_a_date(value, seconds):
    assert seconds_to_wait(value, WALL_MS) == seconds


_DATE_WORDS = [
    "Fri,",
    "15",
    "Jan",
    "-",
    "1-Jan-",
    "08:01",
    "8.1.0",
    ":",
    ",",
    "9" * 30,
    "+9999",
    "-0000",
    "GMT",
]


@for_all(
    damaged(st.sampled_from(DATES).map(str.encode)).map(lambda raw: raw.decode("latin-1"))
    | st.lists(st.sampled_from(_DATE_WORDS), min_size=3, max_size=7).map(" ".join)
)
def test_no_retry_after_asks_for_less_than_nothing(value):
    assert seconds_to_wait(value, WALL_MS) >= 0


TEXT = b"Content-Type: text/plain"


@pytest.mark.parametrize(
    "line", [b"Content-Type: application/json", b"Content-Type: application/problem+json", TEXT, b"A: b"]
)
def test_a_batch_answer_names_its_failures_under_any_type(line):
    assert BATCH.judge(CALL, Answer(answer(200, FAILURES, line))) == {
        2: Failure(Cause.UNAVAILABLE, "later", 0, 503)
    }


@pytest.mark.parametrize(
    "body",
    [
        b"OK",
        b"failures: 0",
        b"\xff",
        b"{",
        b'"ok"',
        b'[{"id": 1}]',
        b'{"Failures": null}',
        b'{"failures": []}',
    ],
)
def test_a_batch_answer_that_names_no_failure_means_all_done(body):
    assert BATCH.judge(CALL, Answer(answer(200, body, TEXT))) is None


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (b'[{"index": 1, "status": 500}]', "bare list"),
        (b'{"Failures": [{"Index": 1}]}', "lower case"),
        (json.dumps(FAILURES.decode()).encode(), "encode it once"),
        (FAILURES[:-1], "truncated"),
        (b"{'failures': [{'index': 1}]}", "malformed"),
        (b"\xef\xbb\xbf" + FAILURES, "malformed"),
    ],
)
def test_a_near_miss_fails_the_call_and_says_why(body, why):
    for received in (answer(200, body), answer(200, body, TEXT)):
        assert why in BATCH.judge(CALL, Answer(received)).error


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b'{"failures": [{"index": 3}]}',
        b'{"failures": [{"index": -1}]}',
        b'{"failures": 1}',
        b"[" * 100_000,
    ],
    ids=lambda body: body[:30],
)
def test_a_malformed_batch_answer_fails_the_call(body):
    assert BATCH.judge(CALL, Answer(answer(200, body))).cause == "error"


@pytest.mark.parametrize("surplus", [b"H", b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 100 X\r\n\r\n", answer(200)])
def test_a_connection_that_brought_more_than_its_answer_carries_no_other_call(surplus):
    wire = Wire(SINGLE)
    wire.call([answer(200) + surplus])
    assert (wire.outcomes, wire.pool.idle, wire.pool.open) == ([None], [], set())


def test_a_repeated_answer_means_what_it_first_did():
    wire, answers = Wire(SINGLE), [answer(200), answer(500, b"one"), answer(500, b"two")] * 2
    for whole in answers:
        wire.call([whole])
    assert [outcome and outcome.error for outcome in wire.outcomes] == [None, "one", "two"] * 2


def test_a_known_answer_inside_another_is_only_its_body():
    wire = Wire(SINGLE)
    wire.call([answer(200)])
    wire.call([answer(500, answer(200)).removesuffix(answer(200)), answer(200)])
    assert [outcome and outcome.status for outcome in wire.outcomes] == [None, 500]


def test_a_repeated_retry_after_date_means_less_with_time(monkeypatch):
    wire = Wire(SINGLE)
    for wall_ms in (WALL_MS, WALL_MS + 45_000):
        monkeypatch.setattr(clock, "now", partial(Now, 0.0, wall_ms))
        wire.call([answer(503, line=b"Retry-After: " + DATES[0].encode())])
    assert [outcome.retry_after for outcome in wire.outcomes] == [60, 15]


def test_a_head_that_passes_the_limit_says_so():
    wire = Wire(SINGLE)
    wire.call([b"HTTP/1.1 200 OK\r\n", *[b"Filler: " + b"x" * 1000 + b"\r\n"] * 70])
    assert [outcome.error for outcome in wire.outcomes] == ["the answer's headers are too long"]
