"""The process behind a handler. Each instance has its own, as a sidecar does."""

from siding.core.call import Cause, Failure, NoResponse
from tests.unit.simulation.fates import cause_for, fate_of
from tests.unit.simulation.layout import CALL_TIMEOUT

OUTAGES = ["error", "unavailable", "hang", "down", "reset"]


class Application:
    def __init__(self, world, on_death):
        self.outage = None
        self._clock, self._random, self._checks = world.clock, world.random, world.checks
        self._on_death = on_death
        self._dead_until = 0.0
        self._replies = {}  # for each call under way

    def is_reachable(self):
        return self.outage != "down" and self._clock.steady >= self._dead_until

    def call(self, plan, call, reply):
        """`reply` gets the call's result, which is None for a success."""
        self._replies[call] = reply
        after, seconds = self._clock.after, self._random.uniform(0.002, 0.05)
        causes = [cause_for(record) for record in call.records]
        if not self.is_reachable():
            after(0.001, self._end, call, NoResponse.UNSENT)
        elif self.outage == "reset":
            after(0.001, self._drop, call)
        elif self.outage in ("error", "unavailable"):
            after(seconds, self._end, call, Failure(Cause(self.outage)))
        elif Cause.CRASH in causes and not self.outage:
            after(seconds, self._die, plan, call, call.records[causes.index(Cause.CRASH)])
        elif Cause.TIMEOUT in causes or self.outage == "hang":
            after(CALL_TIMEOUT, self._end, call, Failure(Cause.TIMEOUT))
        else:
            seconds += max(fate_of(record.value).seconds for record in call.records)
            after(seconds, self._handle, plan, call, causes)

    def abort(self, call):
        self._end(call, NoResponse.ABORTED)

    def drop_calls(self):
        for call in list(self._replies):
            self._drop(call)

    def _die(self, plan, call, killer):
        if call in self._replies:
            self._checks.handler_died(plan, killer)
            self._dead_until = self._clock.steady + self._random.uniform(0.5, 3)
            self.drop_calls()
            self._on_death()

    def _handle(self, plan, call, causes):
        if call not in self._replies:
            return
        failures = {index: self._failure(cause) for index, cause in enumerate(causes) if cause}
        # Some handlers fail a whole batch, and others name the records that failed.
        if failures and (len(causes) == 1 or self._random.random() < 0.5):
            self._end(call, next(iter(failures.values())))
            return
        # With the partition as its key, a batch ends at its first failure.
        stops = failures and plan.delivery.keeps_order and plan.delivery.ordering == "partition"
        for index, record in enumerate(call.records[: min(failures)] if stops else call.records):
            if index not in failures:
                self._checks.handled(plan, record)
        self._end(call, failures or None)

    def _failure(self, cause):
        return Failure(cause, retry_after=self._random.choice([0, 40]) if cause is Cause.THROTTLED else 0)

    def _drop(self, call):
        self._end(call, NoResponse.DROPPED if call.needs_new_connection else NoResponse.DROPPED_REUSED)

    def _end(self, call, result):
        if reply := self._replies.pop(call, None):
            reply(result)
