"""How fast a handler is called, and how its answers steer a record's wait and cause."""

import random
import time
from email.utils import formatdate

from tests.support.app import every_kind
from tests.support.fates import fate
from tests.support.responder import Responder
from tests.support.route import DEFAULT_TIERS
from tests.support.waiting import wait_until


def most_at_once(calls):
    ended = [call for call in calls if call.ended]
    return max((sum(o.started <= call.started < o.ended for o in ended) for call in ended), default=0)


def test_retries_keep_to_their_budget_when_half_of_all_records_fail_once(kafka, new_route, new_app, siding):
    source = kafka.topic()
    routes = [new_route(source=source, app=new_app(kind), tiers=DEFAULT_TIERS) for kind in ("http", "python")]
    values = [fate("sleep=0.1"), fate("sleep=0.1,error sleep=0.1")] * 2500
    random.Random(1).shuffle(values)
    origins = source.produce_many(values)
    instance = siding(*routes)

    for route in routes:
        route.app.wait_until_done(origins)
        attempts = "".join(str(call.attempt) for call in route.app.calls())
        contested = attempts[attempts.index("2") : attempts.rindex("1")]
        assert len(contested) > 1000
        assert 0.1 < contested.count("2") / len(contested) < 0.22
    assert "the route holds" not in instance.log


@every_kind
def test_the_rate_bounds_first_attempts_and_retries_together(new_route, siding):
    rate, burst = 100, 50
    route = new_route(handler={"rate": rate}, outage=False)
    siding(route)
    route.app.wait_until_done([route.source.produce()])
    before = time.time()
    route.app.wait_until_done(route.source.produce_many([b"ok", fate("error ok")] * 100))

    starts = sorted(call.started for call in route.app.calls()[1:])
    assert len(starts) == 300
    assert all(count <= burst + rate * (started - before) for count, started in enumerate(starts, start=1))


def test_concurrency_falls_under_429s_and_climbs_back(new_route, siding):
    route = new_route(tiers=["15m"], outage=False, handler={"concurrency": 16})
    route.app.override("sleep=0.05,status=429")
    route.source.produce_many([b"ok"] * 5000)
    siding(route)
    throttled = route.app.wait_for_calls(60)
    assert most_at_once(throttled[45:]) == 1

    route.app.override("sleep=0.05")
    wait_until(lambda: most_at_once(route.app.calls()[len(throttled) :][-100:]) == 16)


@every_kind
def test_retry_after_lengthens_a_wait_without_holding_up_the_tier(new_route, siding):
    route = new_route(deadline="1h")
    senseless = ["after=soon", "after=-5", "after=nan", "after=0"]
    far_off = route.source.produce(fate("unavailable,after=999999999"))
    siding(route)
    route.app.wait_for_calls(1)  # one at a time, since a batch has one Retry-After for all its records
    patient = route.source.produce(fate("unavailable,after=4 ok"))
    route.app.wait_for_calls(2)
    prompt = route.source.produce_many([fate(f"unavailable,{after} ok") for after in senseless])
    route.app.wait_until_done([patient, *prompt])

    failed, retried = route.app.calls(patient)
    assert retried.started >= failed.ended + 4
    assert retried.attempt == 2
    assert len(route.app.calls(far_off)) == 1
    copies = route.tier("300ms").read()
    assert {copy.siding["attempts"] for copy in copies} == {"1"}
    assert all(copy.due_at < copy.timestamp / 1000 + 1 for copy in copies if copy.origin in prompt)
    first, *hops = [copy for copy in copies if copy.origin == far_off]
    assert round(first.due_at - first.timestamp / 1000, -1) == 3600
    assert {hop.due_at for hop in hops} == {first.due_at}
    wait_until(lambda: route.tier("300ms").committed(route.scheduler_group)[0] > copies[-1].offset)


def test_retry_after_may_be_a_date(new_route, siding):
    date = int(time.time()) + 600
    with Responder(lambda _: (429, {"Retry-After": formatdate(date, usegmt=True)}, b"")) as app:
        route = new_route(app=app, tiers=["1m"])
        route.source.produce()
        siding(route)
        [copy] = route.tier("1m").read(1)

    assert copy.siding["cause"] == "throttled"
    assert date <= copy.due_at < date + 5


def test_statuses_can_be_given_other_meanings_and_a_rejection_can_name_its_cause(new_route, siding):
    statuses = {409: "done", 404: "rejected", 500: "unavailable", 400: "error", 202: "throttled"}
    route = new_route(tiers=["15m"], handler={"statuses": statuses})
    dead = {
        "status=404": "rejected",
        "status=404,cause=validation": "validation",
        "status=422,cause=validation": "validation",
        "status=415,cause=deserialization": "deserialization",
        "status=422,cause=unavailable": "rejected",
        "status=422,cause=nonsense": "rejected",
    }
    retried = {
        "status=500": "unavailable",
        "status=400": "error",
        "status=202": "throttled",
        "status=503,cause=validation": "unavailable",
    }
    scripts = {route.source.produce(fate(script)): script for script in ["status=409", *dead, *retried]}
    instance = siding(route)
    route.wait_until_committed()

    assert {scripts[copy.origin]: copy.siding["cause"] for copy in route.dlq.read()} == dead
    assert {scripts[copy.origin]: copy.siding["cause"] for copy in route.tier("15m").read()} == retried
    assert instance.metric("siding_deliveries_total", outcome="done") == 1
