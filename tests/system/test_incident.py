"""A whole incident, handled through the command line alone."""

from tests.support.commands import Operator
from tests.support.fates import fate
from tests.support.waiting import stays, wait_for, wait_until


def test_an_incident_ends_with_every_record_handled_or_discarded(new_route, siding, tmp_path):
    route = new_route(partitions=2, ordering="partition", handler={"timeout": "10m"})
    operator, app, source = Operator(tmp_path, route), route.app, route.source
    siding(route)

    # A record hangs the handler, and its partition's lag rises.
    origins = source.produce_many([b"ok"] * 3, partition=1)
    stuck = source.produce(fate("hang"), partition=1)
    garbage = source.produce(fate("reject"), key="garbage", partition=1)
    origins += [stuck, garbage, *source.produce_many([b"ok"] * 40)]
    wait_for(lambda: [(p["lag"], p["oldest_offset"]) for p in operator.partitions()], [(0, None), (22, 3)])
    assert operator.partitions()[1]["oldest_seconds"] > 0

    operator("pause --partition 1")
    assert [p["state"] for p in operator.partitions()] == ["running", "paused"]
    assert operator("skip --partition 1 --offset 3")[0]["preview"]
    assert operator.ids() == []
    operator("skip --partition 1 --offset 3 --yes")
    [skipped] = wait_until(lambda: operator("dlq list"))
    assert (skipped["partition"], skipped["offset"], skipped["cause"]) == (*stuck, "skipped")
    wait_for(lambda: operator.partitions()[1]["oldest_offset"], 4)
    stays(lambda: app.calls(garbage), [], seconds=1)

    # The handler is fixed.
    app.release()
    operator("resume --partition 1")
    wait_for(lambda: [(p["state"], p["lag"]) for p in operator.partitions()], [("running", 0)] * 2)
    assert {p["cause"]: p["count"] for p in operator("dlq stats")} == {"skipped": 1, "rejected": 1}

    assert operator("dlq discard --key garbage --yes")[0]["discarded"] == 1
    [account] = operator("dlq replay --yes")
    assert (account["selected"], account["replayed"], account["already_settled"]) == (2, 1, 1)
    wait_for(operator.depths, {"300ms": 0, "due": 0, "waiting": 0, "dlq": 0})

    [shown] = operator("dlq show", skipped["id"])
    assert [decision["action"] for decision in shown["decisions"]] == ["skipped", "replayed"]
    discarded = {
        (d["partition"], d["offset"]) for d in operator("dlq list --all") if d["state"] == "discarded"
    }
    assert discarded == {garbage}
    assert app.done() == set(origins) - discarded
    assert len(app.calls(stuck)) == 2
