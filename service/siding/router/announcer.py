"""Logs the dispatcher's holds and lone deliveries."""

from structlog.typing import FilteringBoundLogger

from siding.core.delivery.route import Dispatcher
from siding.core.record import Call, Now

_WORTH_SAYING = 0.5


class Announcer:
    def __init__(self, dispatcher: Dispatcher, log: FilteringBoundLogger) -> None:
        self._hold = dispatcher.hold
        self._quarantine = dispatcher.quarantine
        self._log = log
        self._held_since: float | None = None
        self._lone: Call | None = None

    def announce(self, now: Now) -> None:
        hold, lone = self._hold, self._quarantine.lone
        # One that its first probe ends was a run of poison, or quick failures overtaking slow successes.
        lasting = hold.since if hold.since is not None and now.steady - hold.since >= _WORTH_SAYING else None
        if lasting != self._held_since:
            if self._held_since is not None:
                self._log.info("the hold has ended", seconds=round(now.steady - self._held_since, 1))
            if lasting is not None:
                failure = hold.last_failure
                seen = {"cause": failure.cause, "status": failure.status} if failure else {}
                self._log.warning(
                    f"the route holds: {hold.after} records in a row failed, which looks like an outage",
                    seen_by="this instance" if failure and not hold.borrowed else "another instance",
                    **{name: value for name, value in seen.items() if value},
                    until="the handler succeeds with a record; one is tried about every second",
                    to_turn_off="set `outage: false` on the route",
                )
            self._held_since = lasting
        if lone is not self._lone:
            self._lone = lone
            if lone is not None:
                origin = lone[0].origin()
                self._log.warning(
                    "a suspect in a crash of the handler is delivered alone",
                    partition=origin.partition,
                    offset=origin.offset,
                    **({"batch": len(lone)} if len(lone) > 1 else {}),
                )
