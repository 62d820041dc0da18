"""A process's event loop. It steps actors as the runtime does, and can be frozen or killed."""

from siding.core.actions import Actions

_TIMER_SLACK = 0.001  # a real timer is never exact


class Process:
    def __init__(self, clock):
        self.alive = True
        self.frozen = False
        self._clock = clock
        self._carry_out = {}  # for each actor, what takes its actions
        self._stepping_soon = set()
        self._timers = {}  # at most one for each actor
        self._postponed = []

    def add(self, actor, carry_out):
        self._carry_out[actor] = carry_out

    def remove(self, actor):
        del self._carry_out[actor]

    def after(self, seconds, action, *arguments):
        self._clock.after(seconds, self._run, action, arguments)

    def step_soon(self, actor):
        if actor not in self._stepping_soon:
            self._stepping_soon.add(actor)
            self.after(0, self._step, actor)

    def thaw(self):
        self.frozen = False
        postponed, self._postponed = self._postponed, []
        for action, arguments in postponed:
            self._run(action, arguments)

    def assert_nothing_is_forgotten(self):
        if self.alive and not self.frozen and not self._stepping_soon:
            for actor in self._carry_out:
                self._assert_is_idle_or_has_a_timer(actor)

    def _run(self, action, arguments):
        if self.alive and self.frozen:
            self._postponed.append((action, arguments))
        elif self.alive:
            action(*arguments)

    def _step(self, actor):
        self._stepping_soon.remove(actor)
        self._timers.pop(actor, None)
        if actor not in self._carry_out:
            return
        actions = actor.step(self._clock.now())
        if actions.wait is not None:
            self._timers[actor] = timer = object()
            self.after(actions.wait + _TIMER_SLACK, self._timer_fired, actor, timer)
        for other in actions.wake:
            self.step_soon(other)
        self._carry_out[actor](actions)
        self._assert_is_idle_or_has_a_timer(actor)

    def _timer_fired(self, actor, timer):
        if self._timers.get(actor) is timer:
            self.step_soon(actor)

    def _assert_is_idle_or_has_a_timer(self, actor):
        """Other traffic would hide such a stall, so an extra step looks for it."""
        if actor not in self._timers and actor not in self._stepping_soon:
            actions = actor.step(self._clock.now())
            fields = set(actions.__struct_fields__) - set(Actions.__struct_fields__)
            work = [field for field in fields if getattr(actions, field)] + ["wake"] * bool(actions.wake)
            assert not work, f"{type(actor).__name__} had {work} to do, with no wake and no timer"
