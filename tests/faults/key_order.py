"""Judges the promise that a key keeps its order."""

from collections import defaultdict
from itertools import pairwise

from tests.faults.excuses import KILLS, SEVERING

# A key stays locked a little after its last call, until Siding has read its own entry back.
_UNLOCKING = 2.0
# Siding parks the records behind a call that takes this long, if they fill the read-ahead.
_HANGING = 1.0


class KeyOrder:
    """`calls` has each record's, and `dead_at` and `replayed_at` its first dead letter and replay."""

    def __init__(self, history, excuses, calls, dead_at, replayed_at):
        self.violations = []
        self.late_calls = 0  # that came after a later record of their key, from a former owner
        self.may_have_waited = set()  # in `waiting`, which is trimmed too soon to be read afterwards
        self.waited = 0  # records that were sent before the one ahead of them was retried
        self._history, self._excuses = history, excuses
        self._calls = {
            origin: [call for call in its_calls if call.started < replayed_at.get(origin, float("inf"))]
            for origin, its_calls in calls.items()
        }
        keys = defaultdict(list)
        for origin, sent in history.sent.items():
            if sent.key is not None:
                keys[origin[:2], sent.key].append(origin)
        for origins in keys.values():
            origins.sort()
            for earlier, later in pairwise(origins):
                self._check_first_call(earlier, later, dead_at.get(earlier, float("inf")))
                self._note_wait(earlier, later)
            self._check_last_successes(origins)

    def _check_first_call(self, earlier, later, dead_at):
        """A record is not delivered until the one before it has succeeded or been dead-lettered."""
        settled_at = min([dead_at, *(call.ended for call in self._successes(earlier))])
        if (calls := self._calls.get(later)) and calls[0].started < settled_at:
            self.violations.append((calls[0], "overtook", self._calls.get(earlier)))

    def _check_last_successes(self, origins):
        """A repeat goes back in its key, and must then go through the later records again."""
        next_success = None
        for origin in reversed(origins):
            successes = self._successes(origin)
            while next_success and successes and successes[-1].started > next_success.started:
                call = successes.pop()
                if self._excuses.came_from_a_former_owner(call):
                    self.late_calls += 1
                else:
                    self.violations.append((call, "came last after", next_success))
            next_success = successes[-1] if successes else next_success

    def _note_wait(self, earlier, later):
        calls, sent_at = self._calls.get(earlier, []), self._history.sent[later].at
        is_troubled = any(
            c.outcome != "done" or c.attempt > 1 or c.ended - c.started >= _HANGING for c in calls
        )
        if is_troubled or not calls or earlier in self.may_have_waited:
            ended = max((call.ended or call.started for call in calls), default=sent_at)
            if sent_at < ended + _UNLOCKING or self._excuses.between(ended, sent_at, KILLS | SEVERING):
                self.may_have_waited.add(later)
        self.waited += any(call.attempt > 1 and call.started > sent_at for call in calls)

    def _successes(self, origin):
        return [call for call in self._calls.get(origin, ()) if call.outcome == "done"]
