import pytest
from hypothesis import strategies as st

from siding.core import headers
from siding.core.call import Cause, Failure
from siding.core.record import History
from siding.core.retry.failure_router import take_failure
from tests.fuzz import carried
from tests.unit.generated import OWN_HEADERS, USER_HEADERS, for_all
from tests.unit.rig import NAMES, WALL_MS, record_at

ORIGIN = [("siding-topic", b"orders"), ("siding-partition", b"2"), ("siding-offset", b"9")]


@for_all(OWN_HEADERS, USER_HEADERS, st.sampled_from(Cause), st.text() | st.just("😀\udc80" * 2000))
def test_whatever_a_record_carried_its_copy_has_each_header_once_within_a_kibibyte(own, users, cause, error):
    carried.is_copied(own, users, cause, error)


@for_all(OWN_HEADERS, USER_HEADERS)
def test_any_record_on_failed_is_sorted(own, users):
    carried.is_sorted(own, users)


@for_all(OWN_HEADERS)
def test_any_record_in_a_tier_leaves_it_in_time_and_unchanged(own):
    carried.leaves_its_tier(own)


@pytest.mark.parametrize("timestamp", [-1, 0, WALL_MS * 1000, WALL_MS * 1_000_000, (1 << 63) - 1])
def test_the_origin_keeps_any_timestamp(timestamp):
    history = History("orders", 2, 9, timestamp)
    assert headers.read(dict(headers.write(history, "billing")), record_at()) == history


def test_a_long_cause_is_cut_between_characters():
    written = dict(headers.write(History("orders", 0, 0, 0, cause="€" * 10), "billing"))
    assert written["siding-cause"].decode() == "€" * 6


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
