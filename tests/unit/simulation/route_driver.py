"""Joins one `Route` to its application and to its state in Kafka."""

from functools import partial

from siding.core.order.route import OrderedRoute
from siding.core.state import Report, encode
from siding.core.stats import RouteStats
from tests.unit.simulation.clients import ReaderClient
from tests.unit.simulation.layout import DRAIN_TIMEOUT

_REPORT_SECONDS, _RENEW_REPORT_SECONDS = 30, 10


class RouteDriver:
    def __init__(self, world, process, plan, group, endpoint, application, lock_memory):
        self.plan = plan
        self.stats = RouteStats()
        self.route = OrderedRoute(
            plan.retries, plan.delivery, group, endpoint, self.stats, world.random.random, lock_memory
        )
        self._world, self._process, self._application = world, process, application
        self._clock, self._kafka = world.clock, world.kafka
        self._client = ReaderClient(world, process, self.route)
        self._ended = []
        self._report_key = b"report/%d" % world.random.getrandbits(64)
        self._reporting = False
        process.add(self.route, self._carry_out)

    def start(self):
        names = self.plan.names
        self.route.topics_described(self._kafka.topic(names.source), self._kafka.topic(names.due))
        if self.plan.delivery.keeps_order:
            self.route.waiting_described(self._kafka.topic(names.waiting))
        self._kafka.watchers[names][self] = partial(self._process.after, 0.01, self._read_state)
        self._read_state()
        self.route.start({})

    def stop(self):
        self.route.stop(DRAIN_TIMEOUT)
        self._process.step_soon(self.route)

    def close(self):
        self.route.close()
        self._client.closed = True
        self._process.remove(self.route)
        del self._kafka.watchers[self.plan.names][self]
        self._kafka.set_state(self.plan.names, self._report_key, None)

    def _carry_out(self, actions):
        self._client.carry_out(actions)
        self._client.carry_out_for_waiting(actions)
        for line in actions.logs:
            self._world.checks.logged(self.plan, line.event)
        for call in actions.abort:
            self._application.abort(call)
        for call in actions.send:
            self._world.checks.call_started(self.plan, self.route, call)
            self._application.call(self.plan, call, partial(self._call_ended, call))
        if self.route.commits_hold and not self._reporting:
            self._reporting = True
            self._process.after(self._world.random.random(), self._report, 0)

    def _call_ended(self, call, result):
        self._world.checks.call_ended(self.plan, self.route, call)
        self._ended.append((call, result))
        self._process.after(0, self._pass_on_results)

    def _pass_on_results(self):
        ended, self._ended = self._ended, []
        if ended and not self._client.closed:
            done = [call for call, result in ended if result is None]
            others = [(call, result) for call, result in ended if result is not None]
            self.route.calls_ended(done, others, self._clock.now())
            self._process.step_soon(self.route)

    def _read_state(self):
        if not self._client.closed:
            state = self._kafka.states[self.plan.names].copy()
            self.route.state_changed(state, self._report_key, self._clock.now())
            self._process.step_soon(self.route)

    def _report(self, seconds_held):
        self._reporting = self.route.commits_hold and not self._client.closed
        if not self._reporting:
            self._kafka.set_state(self.plan.names, self._report_key, None)
            return
        if seconds_held % _RENEW_REPORT_SECONDS == 0:
            wall_ms = self._clock.now().wall_ms
            report = Report(wall_ms + _REPORT_SECONDS * 1000, "held", by="simulation", at=wall_ms)
            self._kafka.set_state(self.plan.names, self._report_key, encode(report))
        self._process.after(1, self._report, seconds_held + 1)
