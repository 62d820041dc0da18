from hypothesis import strategies as st

from tests.fuzz import carried
from tests.unit.generated import OWN_HEADERS, USER_HEADERS, VALUES, for_all
from tests.unit.rig import NAMES

ANY_RECORD = (VALUES, VALUES, USER_HEADERS, OWN_HEADERS, st.sampled_from([NAMES.source, NAMES.due]))


@for_all(*ANY_RECORD)
def test_any_record_makes_one_request_from_which_its_bytes_can_be_recovered(key, value, users, own, topic):
    carried.is_posted(key, value, users, own, topic)


@for_all(*ANY_RECORD)
def test_the_same_holds_in_a_batch(key, value, users, own, topic):
    carried.is_posted_in_a_batch(key, value, users, own, topic)
