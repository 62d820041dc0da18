import pytest
from hypothesis import strategies as st

from siding.core import headers
from siding.core.names import Names
from siding.core.outcomes import Cause, Failure
from siding.core.policy import Policy
from siding.core.record import History
from siding.core.reported import take_failure
from siding.core.stubs import stub
from siding.core.timetable import Timetable
from tests.unit.generated import OWN_HEADERS, USER_HEADERS, for_all
from tests.unit.rig import NAMES, WALL_MS, record_at

LONG_NAMES = Names.of("t" * 100, "g" * 130)
ORIGIN = [("siding-topic", b"orders"), ("siding-partition", b"2"), ("siding-offset", b"9")]


def check_copy(move, users):
    assert move.headers[: len(users)] == users
    own = move.headers[len(users) :]
    assert len(own) == len(dict(own).keys() & headers.OWN)
    assert sum(len(name) + len(value.decode().encode()) for name, value in own) < 1024


@for_all(OWN_HEADERS, USER_HEADERS, st.sampled_from(Cause), st.text() | st.just("😀\udc80" * 2000))
def test_whatever_a_record_carried_its_copy_has_each_header_once_within_a_kibibyte(own, users, cause, error):
    record = record_at(topic=LONG_NAMES.due, carried=[*own, *users, *own])
    headers.recall([record], LONG_NAMES.source, LONG_NAMES.group)
    policy = Policy(LONG_NAMES, [5], 0.2, 1800, lambda: 1)
    for move in (policy.charge, policy.park):
        check_copy(copy := move(record, Failure(cause, error), WALL_MS), users)
        check_copy(stub(copy, LONG_NAMES), [])


@for_all(OWN_HEADERS, USER_HEADERS)
def test_any_record_on_failed_is_sorted(own, users):
    record = record_at(topic=NAMES.failed, carried=own + users)
    move = Policy(NAMES, [5], 0, 1800, lambda: 0).charge(
        record, take_failure(record, NAMES, WALL_MS), WALL_MS
    )
    check_copy(move, users)
    assert move.dead or 5000 < int(dict(move.headers)["siding-due-at"]) - WALL_MS <= 1_800_001


@for_all(OWN_HEADERS)
def test_any_record_in_a_tier_leaves_it_in_time_and_unchanged(own):
    timetable = Timetable(NAMES, [5], 0.2)
    timetable.add([record_at(topic=NAMES.retry(5), carried=own)])
    assert [move.headers for move in timetable.take_due(WALL_MS + 7000)] == [own]


@pytest.mark.parametrize(("group", "attempts"), [(b"billing", 3), (b"shipping", 0)])
def test_on_the_source_the_headers_count_only_if_they_name_this_route(group, attempts):
    record = record_at(carried=[*ORIGIN, ("siding-group", group), ("siding-attempts", b"3"), ("mine", None)])
    headers.recall([record], "orders", "billing")
    assert (record.origin().attempts, headers.unpack(record.headers)) == (attempts, [("mine", None)])


def test_a_record_on_failed_needs_no_headers():
    record = record_at(4, topic=NAMES.failed)
    assert take_failure(record, NAMES, WALL_MS) == Failure(Cause.ERROR)
    assert record.history == History(NAMES.failed, 0, 4, WALL_MS)


def test_a_record_on_failed_may_say_where_it_came_from_and_what_went_wrong():
    said = [("siding-cause", b"throttled"), ("siding-error", b"later"), ("siding-retry-after", b"90")]
    record = record_at(topic=NAMES.failed, carried=[*ORIGIN, *said, ("siding-attempts", b"2")])
    assert take_failure(record, NAMES, WALL_MS) == Failure(Cause.THROTTLED, "later", 90)
    assert (record.history.partition, record.history.offset, record.history.attempts) == (2, 9, 2)
