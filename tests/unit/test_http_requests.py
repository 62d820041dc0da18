import base64
import http.client
import io
import json
from urllib.parse import unquote_to_bytes

from hypothesis import strategies as st

from siding.core import headers
from siding.core.statuses import Statuses
from siding.handlers.http.batch import BatchForm
from siding.handlers.http.single import SingleForm
from tests.unit.generated import OWN_HEADERS, USER_HEADERS, VALUES, for_all
from tests.unit.rig import NAMES, record_at

FIELDS = {"host", "content-length", "content-type", "traceparent", "tracestate"} | {
    f"siding-{name}"
    for name in ["topic", "partition", "offset", "timestamp", "attempt", "key", "tombstone", "headers"]
}


def sent(form, key, value, carried, topic):
    """The fields and the body of the request, which must be exactly one."""
    record = record_at(key=key, topic=topic, carried=carried)
    record.value = value
    headers.recall([record], NAMES.source, NAMES.group)
    stream = io.BytesIO(form(Statuses({}), []).request(b"Host: app\r\n", [record]))
    fields, body = http.client.parse_headers(stream), stream.read()
    assert not fields.defects
    assert len(fields) == len({name.lower() for name in fields} & FIELDS)
    assert all(text.isascii() and text.replace("\t", " ").isprintable() for text in fields.values())
    assert int(fields["content-length"]) == len(body)
    return fields, body


ANY_RECORD = (VALUES, VALUES, USER_HEADERS, OWN_HEADERS, st.sampled_from([NAMES.source, NAMES.due]))


@for_all(*ANY_RECORD)
def test_any_record_makes_one_request_from_which_its_bytes_can_be_recovered(key, value, users, own, topic):
    fields, body = sent(SingleForm, key, value, own + users, topic)
    assert (None if fields["siding-tombstone"] == "true" else body) == value
    assert (unquote_to_bytes(fields["siding-key"]) if "siding-key" in fields else None) == key
    query = fields["siding-headers"]
    pairs = [] if query is None else [pair.partition("=") for pair in query.split("&")]
    assert [
        (unquote_to_bytes(n).decode(), unquote_to_bytes(v) if sign else None) for n, sign, v in pairs
    ] == users


def bytes_of(item, field):
    if f"{field}_base64" in item:
        return base64.b64decode(item[f"{field}_base64"])
    return None if item[field] is None else item[field].encode()


@for_all(*ANY_RECORD)
def test_the_same_holds_in_a_batch(key, value, users, own, topic):
    [item] = json.loads(sent(BatchForm, key, value, own + users, topic)[1])["records"]
    assert (bytes_of(item, "key"), bytes_of(item, "value")) == (key, value)
    assert [(pair["key"], bytes_of(pair, "value")) for pair in item["headers"]] == users
