"""The process behind a handler, shared by all routes that call it: whether it is up, and what it has lost."""

from siding.core.actions import Actions, Actor
from siding.core.call import Call, NoResponse
from siding.core.delivery.crash import CrashIsolation, Loss
from siding.core.record import Now

# After one call is lost, the others that die with it are waited for this long.
_LOSS_WINDOW = 0.1
_RECONNECT_INTERVAL = 0.25


class EndpointActions(Actions):
    connect: bool = False  # see whether the handler takes a connection; answer with `connected`


class Endpoint:
    def __init__(self) -> None:
        self.routes: list[Actor] = []
        self.crashes = CrashIsolation()
        self.in_flight = 0  # calls of all its routes
        self.unreachable_since: float | None = 0.0  # it counts as unreachable until it has taken a connection
        self.unavailable_reason: str | None = None
        self._actions = EndpointActions()
        self._lost: dict[Call, NoResponse] = {}
        self._judged: dict[Call, Loss] = {}
        self._connect_at: float | None = 0.0
        self._connecting = False

    @property
    def reachable(self) -> bool:
        return self.unreachable_since is None

    def started(self, calls: int) -> None:
        self.in_flight += calls

    def ended(self, calls: int) -> None:
        self.in_flight -= calls

    def could_not_send(self, now: Now) -> None:
        if self.reachable:
            self.unreachable_since = now.steady
            self._connect_at = self._connect_at or now.steady
            self._actions.wake += self.routes  # each starts to count towards `release_after`

    def call_lost(self, call: Call, how: NoResponse, now: Now) -> None:
        """The call keeps its slot until its route has taken the verdict."""
        if not self._lost:
            self._connect_at = now.steady + _LOSS_WINDOW
        self._lost[call] = how

    def take_verdict(self, call: Call) -> Loss | None:
        return self._judged.pop(call, None)

    def forget(self, call: Call) -> None:
        self._lost.pop(call, None)
        self._judged.pop(call, None)

    def connected(self, unavailable_reason: str | None, now: Now) -> None:
        """With a reason, the handler did not take the connection."""
        self._connecting = False
        if self._connect_at is not None:  # a call was lost meanwhile, so the answer may be out of date
            return
        was_reachable, lost, self._lost = self.reachable, self._lost, {}
        if lost:
            self._judged |= self.crashes.judge(lost, was_reachable and not unavailable_reason)
        if unavailable_reason:
            self.could_not_send(now)
            self._connect_at = now.steady + _RECONNECT_INTERVAL
        else:
            self.unreachable_since = None
        if unavailable_reason != self.unavailable_reason:
            self._announce(unavailable_reason)
        if lost or self.reachable != was_reachable:
            self._actions.wake += self.routes

    def step(self, now: Now) -> EndpointActions:
        actions, self._actions = self._actions, EndpointActions()
        if self._connect_at is not None and self.routes and not self._connecting:
            if now.steady < self._connect_at:
                actions.wait_at_most(self._connect_at - now.steady)
            else:
                self._connect_at, self._connecting, actions.connect = None, True, True
        return actions

    def _announce(self, unavailable_reason: str | None) -> None:
        self.unavailable_reason = unavailable_reason
        if unavailable_reason:
            event = "the handler is unreachable; records wait, uncounted"
            self._actions.log("warning", event, error=unavailable_reason)
        else:
            self._actions.log("info", "the handler is reachable")
