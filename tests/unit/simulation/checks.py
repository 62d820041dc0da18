"""The promises, checked as things happen. To add one, write a `Check` and list it in `CHECKS`."""

from collections import Counter, defaultdict
from itertools import count

from siding.core.call import Cause
from siding.core.headers import unpack
from siding.core.retry.policy import CRASH_LIMIT
from tests.unit.simulation.fates import fate_of


class Check:
    """Is told of what can be seen from outside. A `plan` names a route, and `route` is one instance's."""

    def __init__(self, world):
        self.world = world

    def produced(self, tp, key, value): ...

    def logged(self, plan, event): ...

    def call_started(self, plan, route, call): ...

    def call_ended(self, plan, route, call): ...

    def handled(self, plan, record):
        """The application has succeeded with it, though Siding may never learn that."""

    def handler_died(self, plan, killer): ...

    def copied(self, group, forward):
        """Kafka has stored the copy, though Siding may never learn that."""

    def entry_stored(self, group, entry):
        """In `waiting`, where it may or may not count."""

    def committed(self, group, tp, checkpoint): ...

    def commit_moved(self, group, tp, offset):
        """By an operator, or with its topic."""

    def taken_over(self, group, tp, checkpoint):
        """A new owner reads the partition's last commit."""

    def at_rest(self):
        """The episode is over: every instance runs, and every topic is committed to its end."""


def _key_in_order(plan, key):
    """What must stay in order, if anything."""
    return {"key": key, "partition": "all", "none": None}[plan.delivery.ordering]


def _dead_letters(world, plan):
    """The value and the headers of each, for the records of this episode."""
    values = set(world.episode.values[plan.names.source])
    logs = [world.kafka.logs[tp] for tp in world.kafka.topic(plan.names.dlq).tps()]
    return [(value, dict(unpack(packed))) for log in logs for _, _, value, packed in log if value in values]


class CommitsAreSafe(Check):
    def __init__(self, world):
        super().__init__(world)
        self._finished = defaultdict(set)
        self._offsets = Counter()

    def handled(self, plan, record):
        self._finished[plan.names.group, record.partition.tp].add(record.offset)

    def copied(self, group, forward):
        self._finished[group, forward.record.partition.tp].add(forward.record.offset)

    def entry_stored(self, group, entry):
        if entry.forward:
            self.copied(group, entry.forward)

    def commit_moved(self, group, tp, offset):
        self._offsets[group, tp] = offset

    def committed(self, group, tp, checkpoint):
        before, self._offsets[group, tp] = self._offsets[group, tp], checkpoint.offset
        if tp.topic.endswith(".waiting"):
            return  # what its commit passes too soon is lost to the next owner, which other checks see
        assert checkpoint.offset >= before, f"a commit of {tp} fell"
        for span in (range(before, checkpoint.offset), *checkpoint.finished):
            for offset in set(span) - self._finished[group, tp]:
                # A copy that its lock does not name is dropped. `RetriesComeBack` judges that.
                is_marked = (
                    tp.topic.endswith(".due") and b"siding-ordered" in self.world.kafka.logs[tp][offset][3]
                )
                assert is_marked, f"a commit of {tp} passed an unfinished record"


class NothingIsEarly(Check):
    def call_started(self, plan, route, call):
        for record in call.records:
            assert record.origin().due_at <= self.world.clock.now().wall_ms, f"{record.value} came early"


class KeysKeepTheirOrder(Check):
    """Across retries, on a route that keeps order. Calls of a former owner are counted, and not judged."""

    def __init__(self, world):
        super().__init__(world)
        self.late_calls = 0
        self._before = {}  # for each route and value, the value before it in its key
        self._last = {}  # for each route and key
        self._settled = set()  # routes and values
        self._callers = {}  # the route that has each record in a call
        self._succeeded_at = {}  # for each route and value, the turn of its last success
        self._turns = count()

    def produced(self, tp, key, value):
        for plan in self.world.layout.routes:
            in_order = _key_in_order(plan, key)
            if plan.names.source == tp.topic and plan.delivery.keeps_order and in_order is not None:
                self._before[plan, value] = self._last.get((plan, tp, in_order))
                self._last[plan, tp, in_order] = value

    def copied(self, group, forward):
        for plan in self.world.layout.routes:
            if forward.topic == plan.names.dlq:
                self._settled.add((plan, forward.record.value))

    def call_started(self, plan, route, call):
        beside = set()
        for record in call.records:
            self._callers[record] = route
            for earlier in self._earlier(plan, record.value):
                is_ahead = earlier in beside and plan.delivery.ordering == "partition"
                is_over = (plan, earlier) in self._settled or earlier in self.world.episode.skipped
                assert is_ahead or is_over, f"{record.value} overtook {earlier}"
            beside.add(record.value)

    def handled(self, plan, record):
        self._settled.add((plan, record.value))
        if record.partition.owned and self.world.is_owner(
            plan, self._callers[record], record.origin().partition
        ):
            self._succeeded_at[plan, record.value] = next(self._turns)
        else:
            self.late_calls += 1
            self._succeeded_at.pop((plan, record.value), None)

    def at_rest(self):
        """A repeat goes back in its key, and must then go through the later records again."""
        for (plan, value), turn in self._succeeded_at.items():
            for earlier in self._earlier(plan, value):
                assert self._succeeded_at.get((plan, earlier), -1) < turn, (
                    f"{earlier} came last after {value}"
                )
        self._before, self._last, self._succeeded_at, self._callers = {}, {}, {}, {}

    def _earlier(self, plan, value):
        while (value := self._before.get((plan, value))) is not None:
            yield value


class RetriesComeBack(Check):
    """A lock whose copy is gone holds its key for minutes, so only an operator may bring that about."""

    def logged(self, plan, event):
        assert self.world.episode.commits_move or not event.startswith("retries have not come back"), event
        assert "were deleted before" not in event, event


class FirstCallsAreInOrder(Check):
    """With `overtaking`, a record that failed has stepped aside, so later ones may pass it."""

    def __init__(self, world):
        super().__init__(world)
        self._tried = defaultdict(set)  # offsets, by any instance
        self._latest = Counter()  # the offset that last led its key, for each owner of a partition

    def committed(self, group, tp, checkpoint):
        self._tried[group, tp] |= checkpoint.crashed  # the next owner charges these without a call

    def commit_moved(self, group, tp, offset):
        self._tried.pop((group, tp), None)

    def call_started(self, plan, route, call):
        if plan.delivery.keeps_order:
            return
        partition, keys = call.records[0].partition, set()
        tried, log = self._tried[plan.names.group, partition.tp], self.world.kafka.logs[partition.tp]
        for record in call.records:
            if (key := _key_in_order(plan, record.key)) is not None and not self.world.episode.skipped:
                untried = (n for n in range(partition.committed.offset, record.offset) if n not in tried)
                assert all(_key_in_order(plan, log[n][1]) != key for n in untried), f"{record.value} overtook"
                if key not in keys:
                    assert record.offset >= self._latest[partition, key], f"{record.value} was overtaken"
                    self._latest[partition, key] = record.offset
            tried.add(record.offset)
            keys.add(key)


class CallsKeepTheirLimits(Check):
    """On each instance: the concurrency, and one call for a key, be it from the source or from `due`."""

    def __init__(self, world):
        super().__init__(world)
        self._in_flight = defaultdict(dict)  # for each route, the keys of each call

    def call_started(self, plan, route, call):
        calls = self._in_flight[route]
        # With fewer partitions in `due`, a retry is not always beside the partition that it came from.
        beside = plan.due_partitions >= self.world.layout.partitions
        keys = {
            (record.origin().partition if beside else record.partition.number, key)
            for record in call.records
            if (key := _key_in_order(plan, record.key)) is not None
        }
        for other, other_keys in calls.items():
            # A call that outlives its partition's ownership is a former owner's.
            assert not (keys & other_keys and other.records[0].partition.owned), f"{keys} is in two calls"
        calls[call] = keys
        assert len(calls) <= plan.delivery.concurrency, "more calls than the concurrency"

    def call_ended(self, plan, route, call):
        del self._in_flight[route][call]


class RepeatsHaveAnExcuse(Check):
    """So a clean stop, a rebalance and an outage repeat nothing."""

    def __init__(self, world):
        super().__init__(world)
        self._finished, self._handled = set(), set()

    def handled(self, plan, record):
        self._finish(plan.names.group, record)
        # Only a new owner may deliver an ordered record again, however often its copies were written.
        episode, again = self.world.episode, (plan, record.value) in self._handled
        has_order = _key_in_order(plan, record.key) is not None and not record.origin().replays
        if again and plan.delivery.keeps_order and has_order:
            has_new_owner = episode.may_repeat and not episode.only_writes_fail
            assert has_new_owner, f"{record.value} was repeated"
        self._handled.add((plan, record.value))

    def copied(self, group, forward):
        self._finish(group, forward.record)

    def _finish(self, group, record):
        place = group, record.partition.tp, record.offset, record.value
        assert self.world.episode.may_repeat or place not in self._finished, f"{place} was repeated"
        self._finished.add(place)


class EveryRecordMeetsItsFate(Check):
    def __init__(self, world):
        super().__init__(world)
        self._done = defaultdict(set)
        self._blamed = Counter()
        self._unnoticed = defaultdict(set)

    def call_started(self, plan, route, call):
        """An outage that meets too few keys looks like poison, since the rest of their records wait."""
        in_outage = any(pod.applications[plan.endpoint].outage for pod in self.world.pods)
        if in_outage and plan.delivery.keeps_order and route.hold.since is None:
            last_tries = [r for r in call.records if r.origin().attempts or r.origin().ordering]
            self._unnoticed[plan].update(record.value for record in last_tries)

    def taken_over(self, group, tp, checkpoint):
        for offset in checkpoint.crashed if checkpoint.open else ():
            self._blamed[group, self.world.kafka.logs[tp][offset][2]] += 1

    def handled(self, plan, record):
        self._done[plan].add(record.value)

    def at_rest(self):
        for plan in self.world.layout.routes:
            values = set(self.world.episode.values[plan.names.source])
            letters = _dead_letters(self.world, plan)
            # Siding cannot tell why it died, so a record that was alone both times may be dead-lettered.
            unlucky = {value for value, _ in letters if self._blamed[plan.names.group, value] >= CRASH_LIMIT}
            unlucky |= self.world.episode.skipped | self._unnoticed.pop(plan, set())
            # Behind a record that gave up, one that has waited past the deadline gets a single try.
            unlucky |= {
                value
                for value, carried in letters
                if fate_of(value).cause
                and (carried["siding-reason"], carried["siding-attempts"]) == (b"deadline", b"1")
            }
            doomed = {value for value in values if fate_of(value).is_doomed}
            wrong = (doomed ^ {value for value, _ in letters}) - unlucky
            assert not wrong, f"in the DLQ, or missing from it: {wrong}"
            wrong = ((values - doomed) ^ self._done.pop(plan, set())) - unlucky
            assert not wrong, f"lost, or given to another route: {wrong}"
            for value, carried in letters:
                if fate_of(value).cause is Cause.CRASH and value not in self.world.episode.skipped:
                    assert carried["siding-cause"] == b"crash", f"{value} is dead for another cause"


class DeathsAreBounded(Check):
    def __init__(self, world):
        super().__init__(world)
        self._deaths = Counter()
        self._places = {}  # where each killer last struck
        self._allowance = Counter()

    def taken_over(self, group, tp, checkpoint):
        # A clean handover ends a partition's recovery, so the next death with Siding again names nobody.
        if self.world.episode.dies_with_handler and not checkpoint.open:
            self._allowance.update(killer for killer, place in self._places.items() if place == (group, tp))

    def handler_died(self, plan, killer):
        self._deaths[plan, killer.value] += 1
        self._places[plan, killer.value] = plan.names.group, killer.partition.tp

    def at_rest(self):
        for (plan, value), deaths in self._deaths.items() if self.world.episode.only_killers else ():
            letters = sum(dead == value for dead, _ in _dead_letters(self.world, plan))
            # A second killer may strike between a copy and its commit. The twin kills once more.
            assert letters == 1 or len(self._deaths) > 1, f"{value} has {letters} dead letters"
            # One that is parked before its lone call starts anew, in another batch.
            parked = 2 * (plan.delivery.keeps_order and plan.delivery.ordering == "partition")
            assert deaths <= 3 + letters + parked + self._allowance[plan, value], (
                f"{value} killed {deaths} times"
            )
        self._deaths.clear()


class NothingIsLeftOver(Check):
    def at_rest(self):
        for instance in (pod.instance for pod in self.world.pods):
            for driver in instance.drivers.values():
                assert not any(locks.keys for locks in driver.route.locks().values()), "a key is still locked"
            assert instance.lock_memory.cached == 0, "a finished record is still in the cache"
            assert instance.read_ahead.used == 0, "read-ahead is still in use"
            partitions = [p for member in instance.members.values() for p in member.group.readers]
            assert instance.read_ahead.partitions == len(partitions), "a closed partition keeps its share"
            assert not any(p.held_bytes or p.offsets.unfinished for p in partitions), "records are still held"
            for endpoint in instance.endpoints.values():
                assert endpoint.in_flight == 0, "a call is still counted"
                assert not endpoint.crashes.is_isolating(float("inf")), "a suspect is still in line"
            readers = [*instance.schedulers.values(), *(driver.route for driver in instance.drivers.values())]
            assert not any(reader.busy_partitions() for reader in readers), "a partition is still busy"


CHECKS = [
    CommitsAreSafe,
    NothingIsEarly,
    KeysKeepTheirOrder,
    RetriesComeBack,
    FirstCallsAreInOrder,
    CallsKeepTheirLimits,
    RepeatsHaveAnExcuse,
    EveryRecordMeetsItsFate,
    DeathsAreBounded,
    NothingIsLeftOver,
]


class Checks:
    """Passes each of `Check`'s events on to all of them."""

    def __init__(self, world):
        self._checks = [check(world) for check in CHECKS]

    def of_kind(self, kind):
        return next(check for check in self._checks if isinstance(check, kind))

    def __getattr__(self, event):
        def tell_all(*arguments):
            for check in self._checks:
                getattr(check, event)(*arguments)

        return tell_all
