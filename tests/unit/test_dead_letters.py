"""How dead letters are selected, grouped, shown, and read from other tools' headers."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from siding.core import display
from siding.core.dlq import foreign
from siding.core.dlq.dead_letter import DeadLetter
from siding.core.dlq.problems import Problems
from siding.core.dlq.selection import Selection
from siding.core.dlq.settlements import Settlements
from siding.core.offsets import Offsets
from siding.core.progress.partition import Partition
from siding.core.record import TopicPartition
from siding.core.state import Settled, State, encode
from siding.operate.arguments import parse_id, parse_offsets, parse_time
from tests.support.instance import SIDING

DLQ = Partition(TopicPartition("dlq", 0))


def letter(headers, offset=0):
    return DeadLetter(DLQ, offset, 5, b"key", b"value", headers, dict(headers))


def failures(errors):
    return [letter([("siding-cause", b"error"), ("siding-error", error.encode())]) for error in errors]


def grouped(errors):
    problems = Problems()
    problems.add(failures(errors))
    return {problem.error: problem.count for problem in problems.largest_first()}


@pytest.mark.parametrize(
    ("errors", "groups"),
    [
        (["order 1 is void", "order 22 is void"], {"order * is void": 2}),
        (["timeout after 30s"] * 2, {"timeout after 30s": 2}),
        (["customer alice not found", "customer bob not found"], {"customer * not found": 2}),
        (["bad: a@b.test", "bad: c@d.test"], {"bad: *": 2}),
        (["KeyError: 'sku'", "KeyError: 'price'"], {"KeyError: 'sku'": 1, "KeyError: 'price'": 1}),
        (["HTTP 500", "HTTP 404"], {"HTTP 500": 1, "HTTP 404": 1}),
        (["", ""], {"": 2}),
    ],
)
def test_errors_that_differ_only_in_particulars_are_one_problem(errors, groups):
    assert grouped(errors) == groups


def test_long_errors_are_compared_by_their_start():
    assert list(grouped(["at line " * n for n in (30, 40, 50)]).values()) == [3]


def test_the_groups_stay_few_when_no_two_errors_are_alike():
    groups = grouped(f"{n:b}".replace("0", "(").replace("1", ")") for n in range(5000))
    assert (len(groups), sum(groups.values())) == (501, 5000)


@given(st.lists(st.text("ab1 :*\n.é", max_size=8) | st.text("a1 ", min_size=70), max_size=40))
def test_a_groups_error_selects_all_of_its_letters(errors):
    problems = Problems()
    problems.add(letters := failures(errors))
    assert sum(problem.count for problem in problems.largest_first()) == len(errors)
    for problem in problems.largest_first():
        assert len(Selection(error=problem.error).among(letters)) >= problem.count


@given(st.sets(st.integers(0, 40)), st.sets(st.integers(0, 40)), st.integers(0, 5))
def test_offsets_act_as_a_set(members, asked, gap):
    offsets = Offsets(range(offset, offset + 1) for offset in sorted(members))
    letters = [letter([], offset) for offset in sorted(asked)]
    assert len(offsets) == len(members)
    assert {found.offset for found in offsets.among(letters)} == members & asked
    assert members <= {offset for stretch in offsets.ranges(gap) for offset in stretch}


@given(
    st.lists(st.lists(st.integers(0, 700), max_size=8), max_size=5),
    st.integers(0, 3000),
    st.integers(0, 3000),
)
def test_a_letter_is_pending_unless_a_mark_covers_it(all_steps, start, stop):
    state = State()
    marks = [Settled("replayed", "id", 0, steps, by="ops", at=at) for at, steps in enumerate(all_steps)]
    for mark in marks:
        state.apply(b"%d" % mark.at, encode(mark))
    spans = [(mark, span) for mark in marks for span in mark.offsets().ranges()]
    covering = {offset: [mark for mark, span in spans if offset in span] for offset in range(start, stop)}
    settlements = Settlements(marks)
    assert {offset: settlements.of(offset) for offset in covering} == covering
    pending = [offset for span in state.pending("id", 0, range(start, stop)) for offset in span]
    assert pending == [offset for offset in covering if not covering[offset]]


def test_a_time_is_an_age_or_iso_8601():
    now = 10_000_000
    assert [parse_time(text, now) for text in ("2h", "now", "1970-01-01T01:00:01+01:00")] == [
        2_800_000,
        now,
        1000,
    ]


@pytest.mark.parametrize("text", ["", "12", "-1", "yesterday", "5..3", "1:", "1:2:3"])
def test_senseless_arguments_are_refused(text):
    for parse in (parse_id, lambda text: parse_time(text, 0), *([] if text == "12" else [parse_offsets])):
        with pytest.raises(ValueError, match="expected"):
            parse(text)


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        (None, ("null", "")),
        (b"", ("text", "")),
        (b"{no", ("text", "{no")),
        (b'{"a":1.10}', ("json", '{\n  "a": 1.10\n}')),
        (b"\xff", ("hex", "0xff")),
        (b"\x00\x01", ("hex", "0x0001")),
        (b"[" * 50_000, ("text", "[" * 50_000)),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bytes_are_shown_in_the_best_form_that_fits(raw, shown):
    assert display.show(raw) == shown


def texts(prefix, **fields):
    fields = {"topic": "orders", "partition": "3", "offset": "7"} | fields
    return [(prefix + name, text and text.encode()) for name, text in fields.items()]


@pytest.mark.parametrize(
    ("headers", "cause", "error", "attempts"),
    [
        (
            texts(
                "__connect.errors.",
                stage="VALUE_CONVERTER",
                **{"exception.class.name": "a.Bad", "exception.message": None},
            ),
            "deserialization",
            "Bad",
            0,
        ),
        (texts("__streams.errors.", exception="a.b.Oops", message="no"), "error", "Oops: no", 0),
        (texts("__dlq.errors.", message="rejected", **{"delivery.count": "5"}), "error", "rejected", 5),
        (texts("dead-letter-", reason="no", **{"exception-class-name": "a.Oops"}), "error", "Oops: no", 0),
        (
            texts("dead-letter-", topic="tier") + texts("delayed-retry-", reason="no", count="3"),
            "error",
            "no",
            3,
        ),
    ],
)
def test_other_tools_headers_give_origin_and_failure(headers, cause, error, attempts):
    foreign.adopt(dead := letter(headers))
    history = dead.history()
    assert (history.topic, history.partition, history.offset) == ("orders", 3, 7)
    assert (history.cause, history.error, history.attempts) == (cause, error, attempts)
    assert all(foreign.is_bookkeeping(dead.tool, name) for name, _ in headers)


@pytest.mark.parametrize("partition", [None, b"", b"\xff\xff\xff\xff", b"\x01" * 5000])
def test_a_letter_with_a_senseless_origin_is_its_own(partition):
    origin = {"topic": b"orders", "partition": partition, "offset": bytes(8)}
    foreign.adopt(dead := letter([(f"kafka_dlt-original-{name}", raw) for name, raw in origin.items()], 9))
    assert (dead.history().topic, dead.history().offset) == ("dlq", 9)


def test_the_shell_completes_commands_and_causes():
    def completed(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" ")), "_SIDING_COMPLETE": "bash_complete"}
        return subprocess.check_output([SIDING], env=words, text=True).split()

    assert completed("siding dlq rep") == ["plain,replay"]
    assert completed("siding dlq list --cause ti") == ["plain,timeout"]


def test_deeply_nested_json_is_not_indented():
    nested = "[" * 200 + "1," * 20_000 + "1" + "]" * 200
    assert display.show(nested.encode()) == ("json", nested)
