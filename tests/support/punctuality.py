"""Whether retries are on time, told by the order of calls, so that a busy machine fails no test."""

from tests.support.waiting import wait_until

# A busy machine delays the marker too. This covers what it does to one process and not to the other.
MARKER_LATER_MS = 1500


def lateness(route, tier):
    """For each record's first retry so far, the seconds from its due time to its call."""
    due = {copy.origin: copy.due_at for copy in tier.read()}
    return [call.started - due[call.origin] for call in route.app.calls() if call.attempt == 2]


def waiting_record(route, partition, offset, due_ms):
    """A record of a tier, as the client's arguments."""
    fields = {"topic": route.source.name, "group": route.group, "partition": partition, "offset": offset}
    fields |= {"timestamp": 1, "attempts": 1, "cause": "error", "first-failed-at": 1, "due-at": due_ms}
    headers = [(f"siding-{name}", str(value).encode()) for name, value in fields.items()]
    return {"value": b"ok", "partition": partition, "headers": headers}


class Marker:
    """A retry through another, idle instance, so that nothing which holds up the tested one holds it up."""

    def __init__(self, new_route, siding):
        self._route = new_route(tiers=["1m"])
        self._instance = siding.launch(self._route)

    def wait_until_ready(self):
        self._instance.wait_until_ready()
        self._route.source.wait_for_owners(self._route.group, 1)
        self._route.tier("1m").wait_for_owners(self._route.scheduler_group, 1)

    def check_on_time(self, route, copies):
        """No copy's retry comes before it is due, or after a marker that is due later than all of them."""
        due = {copy.origin: copy.due_at for copy in copies}
        marker = waiting_record(self._route, 0, 0, int(max(due.values()) * 1000) + MARKER_LATER_MS)
        self._route.tier("1m").write([marker])
        [marked] = wait_until(self._route.app.calls)

        retried = {call.origin: call.started for call in route.app.calls() if call.attempt == 2}
        late = [origin for origin in due if retried.get(origin, marked.started) >= marked.started]
        assert late == []
        assert [origin for origin in due if retried[origin] < due[origin]] == []
