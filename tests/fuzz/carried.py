"""Headers: Siding's own on each topic of a route, and other tools' on a dead letter."""

import base64
import http.client
import io
import json
from urllib.parse import unquote_to_bytes

import msgspec

from siding.core import display, headers
from siding.core.call import Call, Cause, Failure
from siding.core.delivery.statuses import Statuses
from siding.core.dlq import foreign
from siding.core.dlq.dead_letter import DeadLetter
from siding.core.dlq.problems import Problems
from siding.core.dlq.selection import Selection
from siding.core.names import Names
from siding.core.progress.partition import Partition
from siding.core.record import TopicPartition
from siding.core.retry.delay_queue import DelayQueue, Tier
from siding.core.retry.failure_router import take_failure
from siding.core.retry.policy import Policy
from siding.core.settings import RetrySettings
from siding.handlers.http.batch import BatchForm
from siding.handlers.http.single import SingleForm
from tests.fuzz.stored import FIXTURES
from tests.unit.rig import NAMES, WALL_MS, record_at

LONG_NAMES = Names.of("t" * 100, "g" * 130)
_FIELDS = {"host", "content-length", "content-type", "traceparent", "tracestate"} | {
    f"siding-{name}"
    for name in ["topic", "partition", "offset", "timestamp", "attempt", "key", "tombstone", "headers"]
}


def _joined(prefix, fields):
    return b"|".join(f"{prefix}{name}={value}".encode() for name, value in fields.items())


def _split(data):
    """`name=value|name`, the second with a null value."""
    pairs = [pair.partition(b"=") for pair in data.split(b"|")]
    return [(name.decode(errors="replace"), value if sign else None) for name, sign, value in pairs]


_USERS = {"Content-Type": "text/plain", "key": "é", "value": '{"a": [1, "b"]}'}
OWN = [
    *(_joined("", own | _USERS) for own in json.loads((FIXTURES / "headers.json").read_bytes()).values()),
    _joined("siding-", {"cause": "throttled", "retry-after": "Fri, 15 Jan 2027 08:01:00 GMT"}),
]
_ORIGIN = {"topic": "orders", "partition": "3", "offset": "7"}
_SPRING = {f"original-{name}": "\0\0\0\3" for name in ("topic", "partition", "offset", "timestamp")} | {
    "exception-fqcn": "a.DeserializationException",
    "exception-message": "order 1 is void",
}
FOREIGN = [
    *(_joined(prefix, _SPRING) + b"|retry_topic-attempts=\0\0\0\2" for prefix in ("kafka_", "kafka_dlt-")),
    _joined("__connect.errors.", _ORIGIN | {"stage": "KEY_CONVERTER", "exception.message": "HTTP 500: a@b"}),
    _joined("__streams.errors.", _ORIGIN | {"exception": "a.Oops", "message": "no"}),
    _joined("__dlq.errors.", _ORIGIN | {"delivery.count": "5", "group": "billing"}),
    _joined("delayed-retry-", _ORIGIN | {"count": "3"}) + b"|" + _joined("dead-letter-", _ORIGIN),
    *OWN,
]


def own_headers(data):
    carried = _split(data)
    own = [header for header in carried if header[0] in headers.OWN]
    users = [header for header in carried if header[0] not in headers.OWN]
    named = dict(users)
    is_copied(own, users, list(Cause)[len(data) % len(Cause)], headers.text(named.get("value")))
    is_sorted(own, users)
    leaves_its_tier(own)
    for check in (is_posted, is_posted_in_a_batch):
        check(named.get("key"), named.get("value"), users, own, (NAMES.source, NAMES.due)[len(data) % 2])


def is_copied(own, users, cause, error):
    record = record_at(topic=LONG_NAMES.due, carried=[*own, *users, *own])
    headers.recall([record], LONG_NAMES.source, LONG_NAMES.group)
    policy = Policy(RetrySettings(LONG_NAMES, (5,), 0.2, 1800), lambda: 1)
    for move in (policy.charge, policy.park):
        _check_copy(copy := move(record, Failure(cause, error), WALL_MS), users)
        _check_copy(copy.stub(), [])


def is_sorted(own, users):
    record = record_at(topic=NAMES.failed, carried=own + users)
    failure = take_failure(record, NAMES, WALL_MS)
    move = Policy(RetrySettings(NAMES, (5,), 0, 1800), lambda: 0).charge(record, failure, WALL_MS)
    _check_copy(move, users)
    assert move.history.reason or 5000 < int(dict(move.headers)["siding-due-at"]) - WALL_MS <= 1_800_001


def leaves_its_tier(own):
    queue, tier = DelayQueue(), Tier(NAMES.retry(5))
    tier.add_route(RetrySettings(NAMES, (5,), 0.2, 1800))
    queue.add(tier, [record_at(topic=NAMES.retry(5), carried=own)])
    [move] = queue.take_due(WALL_MS + 7000)
    assert move.headers == own
    _check_copy(move.stub(), [])


def _check_copy(move, users):
    carried = move.headers
    assert carried[: len(users)] == users
    own = carried[len(users) :]
    assert len(own) == len(dict(own).keys() & headers.OWN)
    assert sum(len(name) + len(value.decode().encode()) for name, value in own) < 1024


def is_posted(key, value, users, own, topic):
    fields, body = _sent(SingleForm, key, value, own + users, topic)
    assert (None if fields["siding-tombstone"] == "true" else body) == value
    assert (unquote_to_bytes(fields["siding-key"]) if "siding-key" in fields else None) == key
    query = fields["siding-headers"]
    pairs = [] if query is None else [pair.partition("=") for pair in query.split("&")]
    assert [
        (unquote_to_bytes(n).decode(), unquote_to_bytes(v) if sign else None) for n, sign, v in pairs
    ] == users


def is_posted_in_a_batch(key, value, users, own, topic):
    [item] = json.loads(_sent(BatchForm, key, value, own + users, topic)[1])["records"]
    assert (_bytes_of(item, "key"), _bytes_of(item, "value")) == (key, value)
    assert [(pair["key"], _bytes_of(pair, "value")) for pair in item["headers"]] == users


def _sent(form, key, value, carried, topic):
    """The fields and the body of the request, which must be exactly one."""
    record = record_at(key=key, topic=topic, carried=carried)
    record.value = value
    headers.recall([record], NAMES.source, NAMES.group)
    [request] = form(Statuses({}), []).requests(b"Host: app\r\n", [Call([record])])
    stream = io.BytesIO(request)
    fields, body = http.client.parse_headers(stream), stream.read()
    assert not fields.defects
    assert len(fields) == len({name.lower() for name in fields} & _FIELDS)
    assert all(text.isascii() and text.replace("\t", " ").isprintable() for text in fields.values())
    assert int(fields["content-length"]) == len(body)
    return fields, body


def _bytes_of(item, field):
    if f"{field}_base64" in item:
        return base64.b64decode(item[f"{field}_base64"])
    return None if item[field] is None else item[field].encode()


def dead_letters(data):
    """A letter a line. Each has an origin, can be shown, and is found again by its problem's error."""
    letters = []
    for offset, line in enumerate(data.split(b"\n")):
        named = dict(carried := _split(line))
        letter = DeadLetter(
            Partition(TopicPartition("dlq", 0)), offset, 5, None, named.get("value"), carried, named
        )
        foreign.adopt(letter)
        letters.append(letter)
        history = letter.history()
        assert min(history.partition, history.offset, history.attempts) >= 0
        assert display.moment(history.timestamp).endswith("Z")
        for text in (msgspec.json.encode(history).decode(), history.error, display.show(letter.value).text):
            assert display.printable(text).isprintable()
        assert _bytes_of(display.exact("value", letter.value), "value") == letter.value
    problems = Problems()
    problems.add(letters)
    assert sum(problem.count for problem in problems.largest_first()) == len(letters)
    for problem in problems.largest_first():
        assert len(Selection(error=problem.error).among(letters)) >= problem.count
