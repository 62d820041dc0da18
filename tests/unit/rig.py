"""The real core, told of events one by one: the test plays the handler, the broker and the clock."""

import math

from siding.config.load import parse
from siding.core import headers
from siding.core.call import Cause, Failure, NoResponse
from siding.core.delivery.endpoint import Endpoint
from siding.core.delivery.route import Route, RouteActions
from siding.core.names import Names
from siding.core.progress import checkpoint
from siding.core.progress.group import Group, Location
from siding.core.progress.partition import Partition
from siding.core.progress.read_ahead import ReadAhead
from siding.core.record import History, Now, Record, Topic, TopicPartition
from siding.core.state import State, encode
from siding.core.stats import RouteStats

NAMES = Names.of("orders", "billing")
WALL_MS = 1_800_000_000_000
ERROR = Failure(Cause.ERROR)
WHO = {"by": "ops", "at": 1}
DRAIN_TIMEOUT = 20
OWN_REPORT = b"report/own"


def record_at(offset=0, key=None, *, topic="orders", partition=None, size=10, carried=(), timestamp=WALL_MS):
    partition = partition or Partition(TopicPartition(topic, 0))
    return Record(
        partition, offset, timestamp, key, b"value", headers.pack(carried) if carried else b"", size
    )


def offsets(calls):
    return [record.offset for call in calls for record in call.records]


def history_of(forward):
    return headers.read(dict(forward.headers), forward.record)


def route_config(**keys):
    """Takes the keys of a route in the configuration file."""
    route = {"topic": "orders", "group": "billing", **keys}
    return parse({"kafka": {"bootstrap.servers": "localhost:9092"}, "routes": [route]}).routes[0]


class Driver:
    """Steps an actor only after an event, a wake or its timer, so a test stalls where Siding would."""

    def __init__(self):
        self.seconds = 1.0
        self.carry_out = {}  # for each actor, what takes its actions
        self.timers = {}
        self.logs = []

    @property
    def now(self):
        return Now(self.seconds, WALL_MS + int(self.seconds * 1000))

    def step_soon(self, actor):
        self.timers[actor] = -math.inf

    def run(self, after=0.0):
        """The time passes in one jump, as in a freeze."""
        self.seconds += after
        while due := [actor for actor, time in self.timers.items() if time <= self.seconds]:
            actor = due[0]
            del self.timers[actor]
            actions = actor.step(self.now)
            if actions.wait is not None:
                self.timers[actor] = self.seconds + max(actions.wait, 1e-6)
            for other in actions.wake:
                self.step_soon(other)
            self.logs += [line.event for line in actions.logs]
            self.carry_out[actor](actions)


class Member:
    """A group and its side of Kafka. A commit stays in flight until the test ends it."""

    def __init__(self, driver=None, session_timeout=math.inf, stored=()):
        self.driver = driver or Driver()
        self.group = Group("billing", ReadAhead(), DRAIN_TIMEOUT, session_timeout)
        self.stored = dict(stored)  # the offset and metadata of each partition
        self.extent = range(1_000_000)  # of every partition
        self.committing = {}
        self.subscription = []
        self.released = False
        self.driver.carry_out[self.group] = self._carry_out

    def assign(self, topic, *numbers):
        self.group.assigned([TopicPartition(topic, number) for number in numbers])
        self.driver.step_soon(self.group)
        self.commit()

    def revoke(self, topic, *numbers):
        self.released = False
        self.group.revoked([TopicPartition(topic, number) for number in numbers])
        self.driver.step_soon(self.group)
        self.driver.run()

    def lose_partitions(self, tps=None):
        self.group.lost(self.driver.now, tps)
        self.driver.step_soon(self.group)
        self.driver.run()

    def commit(self, after=0.0):
        """Stores every commit that is asked for now."""
        self.driver.run(after)
        while self.committing:
            self.end_commit()

    def end_commit(self, error=None, topic=None):
        """An error is for the partitions of one topic, or else for all."""
        sent, self.committing = self.committing, {}
        errors = {p: error for p in sent if error and topic in (None, p.topic)}
        self.stored |= {p.tp: commit for p, commit in sent.items() if p not in errors}
        self.group.commit_ended(errors, self.driver.now)
        self.driver.step_soon(self.group)
        self.driver.run()

    def checkpoint(self, topic="orders", number=0):
        offset, metadata = self.stored[topic, number]
        return checkpoint.decode(metadata, offset, "id")

    def _carry_out(self, actions):
        assert not (self.committing and actions.commit), "two commits are in flight"
        self.committing |= actions.commit
        self.released |= actions.released
        if actions.subscribe is not None:
            self.subscription = actions.subscribe
        if actions.locate:
            found = {tp: Location("id", self.extent, self.stored.get(tp)) for tp in actions.locate}
            self.group.located(found, self.driver.now)
            self.driver.step_soon(self.group)


class Handler:
    """An endpoint, and whether it takes connections."""

    def __init__(self, driver):
        self.endpoint = Endpoint()
        self.up = True
        self._driver = driver
        driver.carry_out[self.endpoint] = self._carry_out

    def _carry_out(self, actions):
        if actions.connect:
            self.endpoint.connected(None if self.up else "connection refused", self._driver.now)
            self._driver.step_soon(self.endpoint)


class Rig:
    """A route that has opened partition 0. Events wait for the next `start`, which steps the actors."""

    def __init__(
        self,
        *,
        concurrency=4,
        batch=1,
        rate=None,
        inherited=None,
        partitions=(1, 1),  # of the source and of `due`
        member=None,
        beside=None,  # another rig, whose handler this one shares
        **keys,
    ):
        handler = {"url": "http://localhost/", "concurrency": concurrency, "batch": batch}
        handler |= {"rate": rate} if rate else {}
        config = route_config(
            **{"handler": handler, "jitter": 0, "outage": False, "overtaking": True, **keys}
        )
        self.names = names = config.names
        self.member = member or Member(beside and beside.driver)
        self.driver = self.member.driver
        self.handler = beside.handler if beside else Handler(self.driver)
        self.stats = RouteStats()
        self.route = Route(
            config.retries,
            config.delivery,
            self.member.group,
            self.handler.endpoint,
            self.stats,
            lambda: 0,
            RouteActions,
        )
        self.hold = self.route.hold
        self.aborted, self.validating, self.fetching_origins, self.writing = [], [], [], []
        self._sent = []
        self.driver.carry_out[self.route] = self._carry_out
        if inherited:
            self.member.stored[names.source, 0] = inherited.offset, checkpoint.encode(inherited, "id")
        self.describe(*partitions)
        self.set_state()
        self.route.start({})
        self.driver.run()
        self.member.assign(names.source, 0)

    @property
    def now(self):
        return self.driver.now

    @property
    def source(self):
        return self.route.partitions[self.names.source, 0]

    @property
    def due(self):
        return self.route.partitions[self.names.due, 0]

    @property
    def wait(self):
        """Seconds until the route's timer."""
        return self.driver.timers[self.route] - self.driver.seconds

    def describe(self, source, due):
        names = self.names
        self.route.topics_described(Topic(names.source, "id", source, 1), Topic(names.due, "id", due, 1))
        self.driver.step_soon(self.route)

    def set_state(self, *entries, own_report=None):
        state = State()
        for number, entry in enumerate(entries):
            state.apply(b"%d" % number, encode(entry))
        state.apply(OWN_REPORT, own_report and encode(own_report))
        self.route.state_changed(state, OWN_REPORT, self.now)
        self.driver.step_soon(self.route)

    def add(self, count, key=None, **history):
        """Given a history, they are due retries."""
        partition = self.due if history else self.source
        first = partition.offsets.next
        records = [record_at(n, key, partition=partition) for n in range(first, first + count)]
        for record in records if history else ():
            origin = History(self.names.source, 0, record.offset, WALL_MS, **history)
            record.headers = headers.pack(headers.write(origin, self.names.group))
            record.size += len(record.headers)
        self.route.records_read(partition, records, first + count, self.now)
        self.driver.step_soon(self.route)

    def start(self, after=0.0):
        """The calls that were sent since the last time."""
        self.driver.run(after)
        sent, self._sent = self._sent, []
        return sent

    def start_after_commit(self, after=0.0):
        assert self.start(after) == []
        assert self.member.committing
        self.member.commit()
        return self.start()

    def end(self, calls, result=None):
        self.driver.seconds += 0.001
        if result is None:
            self.route.calls_ended(calls, [], self.now)
        else:
            self.route.calls_ended([], [(call, result) for call in calls], self.now)
        self.driver.step_soon(self.route)

    def drop(self, calls, how=NoResponse.DROPPED_REUSED, reachable=True):
        """Loses the calls and waits for their verdict. The handler is back afterwards."""
        self.end(calls, how)
        self.handler.up = reachable
        self.driver.run()
        self.driver.run(0.11)
        self.handler.up = True
        self.driver.run(0 if reachable else 0.26)

    def writes(self, after=0.11):
        """The copies that were asked for since the last time, once they have been gathered."""
        self.driver.run()
        self.driver.run(after)
        writing, self.writing = self.writing, []
        return writing

    def end_writes(self, forwards, error=None):
        refused = [(forward, error) for forward in forwards if error]
        self.route.writes_ended([] if error else forwards, refused, self.now)
        self.driver.step_soon(self.route)

    def copies(self):
        """Confirms the copies that were asked for. Returns the topic and the history of each."""
        self.end_writes(forwards := self.writes())
        return [(forward.topic, history_of(forward)) for forward in forwards]

    def stop(self, drain_timeout=DRAIN_TIMEOUT):
        self.route.stop(drain_timeout)
        self.driver.step_soon(self.route)
        self.driver.run()

    def successor(self, **keys):
        """The next owner, were this one to die now."""
        return Rig(member=Member(stored=self.member.stored), **keys)

    def _carry_out(self, actions):
        self._sent += actions.send
        self.aborted += actions.abort
        self.writing += actions.write
        self.validating += actions.validate
        self.fetching_origins += actions.fetch_origin
