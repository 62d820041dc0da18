"""Python handlers: what their workers survive, and what the function sees."""

import os
import signal
import subprocess
import sys
from textwrap import dedent

import psutil
import pytest

from tests.support.fates import fate
from tests.support.instance import SIDING
from tests.support.waiting import wait_until

both_kinds = pytest.mark.parametrize("kind", ["python", "python-async"])

# Runs the value of a record that starts with "!" as Python, and treats the others as scripted.
MISBEHAVING = """
import asyncio, ctypes, os, signal, sys, time, siding

def plain(record):
    if record.value.startswith(b"!"):
        exec(record.value[1:])
    functions.plain(record)

async def coroutine(record):
    if record.value.startswith(b"!"):
        exec(record.value[1:])
    await functions.coroutine(record)
"""
ENDLESS = b"!while True: pass"
HOLDS_THE_GIL = b"!ctypes.PyDLL(None).sleep(600)"


@pytest.fixture
def kind():
    return "python"


@pytest.fixture
def route_with(new_route):
    """Makes a route, and adds code to its handler's module."""

    def route_with(code=MISBEHAVING, **settings):
        route = new_route(**{"tiers": ["15m"], "outage": False} | settings)
        with module_of(route).open("a") as module:
            module.write(dedent(code))
        return route

    return route_with


def module_of(route):
    return route.app.directory.with_name(route.app.handler["python"].partition(":")[0] + ".py")


def stepped_aside(route):
    return {copy.origin: copy.siding["cause"] for copy in route.tier("15m").read()}


def workers(instance):
    return [p for p in psutil.Process(instance.process.pid).children() if "-P" in p.cmdline()]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def among_neighbours(route, values):
    """Produces each value between healthy records. Returns the origins of both."""
    bad, healthy = [], []
    for value in values:
        healthy += route.source.produce_many([b"ok", fate("sleep=0.1")] * 2)
        bad.append(route.source.produce(value))
    return bad, healthy + route.source.produce_many([b"ok"] * 3)


def assert_spent_no_attempt(route, healthy):
    assert route.app.done() == set(healthy)
    assert {call.attempt for call in route.app.calls()} == {1}


@both_kinds
def test_a_record_that_kills_its_worker_costs_only_itself(route_with, siding):
    route = route_with(tiers=["300ms"])
    killers = [b"!os._exit(0)", b"!ctypes.string_at(0)", b"!os.kill(os.getpid(), signal.SIGKILL)"]
    bad, healthy = among_neighbours(route, killers)
    instance = siding(route)
    route.wait_until_drained()

    dead = {copy.origin: (copy.siding["cause"], copy.siding["crashes"]) for copy in route.dlq.read()}
    assert dead == dict.fromkeys(bad, ("crash", "2"))
    assert {copy.origin for copy in route.tier("300ms").read()} == set(bad)
    assert_spent_no_attempt(route, healthy)
    endings = {event["ending"].partition(" (")[0] for event in instance.events(event="a worker died")}
    assert endings == {"exit code 0", "signal 11", "signal 9"}


@pytest.mark.parametrize("kind", ["python-async"])
def test_calls_that_succeeded_before_a_death_are_not_repeated(route_with, siding):
    route = route_with()
    healthy = route.source.produce_many([b"ok"] * 20)
    route.source.produce(b"!os._exit(1)")
    siding(route)
    route.wait_until_committed()

    assert [call.origin for call in route.app.calls()] == healthy


@both_kinds
def test_a_call_that_never_yields_costs_only_itself(route_with, siding):
    route = route_with(handler={"timeout": "2s"})
    bad, healthy = among_neighbours(route, [ENDLESS, HOLDS_THE_GIL])
    instance = siding(route)
    route.wait_until_committed()

    assert stepped_aside(route) == dict.fromkeys(bad, "timeout")
    assert_spent_no_attempt(route, healthy)
    wait_until(lambda: len(workers(instance)) == 1)


@pytest.mark.parametrize("kind", ["python-async"])
def test_calls_that_a_blocked_loop_made_late_are_not_timed_out(route_with, siding):
    route = route_with(handler={"timeout": "1s"})
    healthy = route.source.produce_many([b"ok"] * 5)
    route.source.produce(b"!time.sleep(1.5); raise siding.Reject")
    healthy += route.source.produce_many([b"ok"] * 5)
    siding(route)
    route.wait_until_committed()

    assert not stepped_aside(route).keys() & set(healthy)
    assert route.app.done() == set(healthy)


@both_kinds
def test_slots_come_back_when_more_records_hang_than_there_are_slots(route_with, siding, kind):
    route = route_with(handler={"concurrency": 3, "timeout": "1s"})
    hanging = route.source.produce_many([fate("hang")] * 5)
    healthy = route.source.produce_many([b"ok"] * 20)
    siding(route)
    route.wait_until_committed()

    assert stepped_aside(route) == dict.fromkeys(hanging, "timeout")
    assert_spent_no_attempt(route, healthy)
    if kind == "python-async":  # cancelled, with no need for another worker
        assert len({call.id.partition("-")[0] for call in route.app.calls()}) == 1


@pytest.mark.parametrize("kind", ["python-async"])
def test_a_coroutine_that_swallows_its_cancellation_is_killed(route_with, siding):
    code = """
        import asyncio, contextlib

        async def coroutine(record):
            while record.value == b"stubborn":
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(600)
            await functions.coroutine(record)
    """
    route = route_with(code, handler={"timeout": "3s"})
    [worker] = workers(siding(route))
    stubborn = route.source.produce(b"stubborn")
    with route.source.traffic([fate("sleep=0.5")]) as healthy:
        wait_until(lambda: is_gone(worker))
    route.wait_until_committed()

    assert stepped_aside(route) == {stubborn: "timeout"}
    assert_spent_no_attempt(route, healthy)


def test_calls_that_block_get_the_whole_concurrency_across_workers(route_with, siding):
    route = route_with(handler={"concurrency": 40, "workers": 2, "timeout": "5m"})
    origins = route.source.produce_many([fate("hang")] * 100)
    siding(route)
    calls = route.app.wait_for_calls(40)

    processes = [call.id.partition("-")[0] for call in calls]
    assert [processes.count(process) for process in set(processes)] == [20, 20]
    route.app.release()
    route.app.wait_until_done(origins)


@both_kinds
def test_each_exception_leads_to_its_cause(route_with, siding):
    route = route_with(deadline="3h")
    raised = {
        b"!print('noise'); {}['price']": ("error", "KeyError: 'price'"),
        b"!sys.exit(3)": ("error", "SystemExit: 3"),
        b"!raise asyncio.CancelledError": ("error", "asyncio.exceptions.CancelledError"),
        rb"!raise ValueError('\udc80')": ("error", r"ValueError: \udc80"),
        b"!raise siding.Retry('busy: later', after=3600)": ("unavailable", "busy: later"),
        b"!raise siding.Retry(after=float('nan'))": ("unavailable", None),
        b"!raise siding.Retry(after=float('inf'))": ("unavailable", None),
        b"!raise siding.Retry(after='soon')": ("unavailable", None),
    }
    expected = {route.source.produce(value): outcome for value, outcome in raised.items()}
    rejected = route.source.produce(b"!raise siding.Reject('no such customer')")
    instance = siding(route)
    instance.expected_tracebacks.append("the handler raised an exception")
    route.wait_until_committed()

    copies = {copy.origin: copy for copy in route.tier("15m").read()}
    assert {origin: (c.siding["cause"], c.siding.get("error")) for origin, c in copies.items()} == expected
    assert copies[0, 4].due_at - copies[0, 4].timestamp / 1000 > 3500
    [dead] = route.dlq.read()
    assert dead.origin == rejected
    assert (dead.siding["cause"], dead.siding["error"]) == ("rejected", "no such customer")
    [logged] = instance.events(event="the handler raised an exception", offset=0)
    assert str(module_of(route)) in logged["exception"]
    assert logged["exception"].endswith("\nKeyError: 'price'")
    assert "noise" in instance.log
    assert not instance.events(event="a worker died")


def test_what_a_wrapper_returns_is_run_to_its_end(route_with, siding):
    code = """
        import asyncio, contextvars, sys

        seen = contextvars.ContextVar("seen", default=None)

        async def leave():
            sys.exit(1)

        async def inner(record):
            assert seen.get() == record.offset
            async with asyncio.timeout(60), asyncio.TaskGroup() as group:
                group.create_task(leave() if record.value == b"exit" else asyncio.sleep(0))
            await functions.coroutine(record)

        def plain(record):
            assert seen.get() is None
            seen.set(record.offset)
            return (_ for _ in ()) if record.value == b"generator" else inner(record)
    """
    route = route_with(code)
    bad, healthy = among_neighbours(route, [fate("error"), b"generator", b"exit"])
    siding(route).expected_tracebacks += ["returned a generator", "SystemExit"]
    route.wait_until_committed()

    assert stepped_aside(route) == dict.fromkeys(bad, "error")
    assert_spent_no_attempt(route, healthy)


@both_kinds
def test_a_returned_exception_or_future_counts_and_a_model_is_done(route_with, siding):
    code = """
        import concurrent.futures, siding, time

        pool = concurrent.futures.ThreadPoolExecutor(8)

        class Model:
            def __await__(self):
                yield from ()
                return self

        def plain(record): return eval(record.value)
        async def coroutine(record): return eval(record.value)
    """
    route = route_with(code, handler={"timeout": "2s"})
    [worker] = workers(instance := siding(route))
    instance.expected_tracebacks.append("the handler raised an exception")
    route.source.produce_many([b"Model()", b"pool.submit(time.sleep, 0.01)"])
    returned = {
        b"siding.Retry('busy')": "unavailable",
        b"siding.Retry": "unavailable",
        b"KeyError('price')": "error",
        b"pool.submit(divmod, 1, 0)": "error",
        b"pool.submit(time.sleep, 600)": "timeout",
    }
    expected = {route.source.produce(value): cause for value, cause in returned.items()}
    rejected = route.source.produce(b"siding.Reject('no')")
    route.wait_until_committed()

    assert stepped_aside(route) == expected
    assert [dead.origin for dead in route.dlq.read()] == [rejected]
    assert is_gone(worker)  # nothing else stops the future that timed out


def test_a_worker_with_a_hung_call_serves_on_while_its_successor_imports(route_with, siding, tmp_path):
    code = "import os, time\nwhile os.path.exists('slow'): time.sleep(0.05)"
    route = route_with(code, handler={"timeout": "1s"})
    [worker] = workers(instance := siding(route))
    (tmp_path / "slow").touch()
    hung = route.source.produce(fate("hang"))
    wait_until(lambda: instance.events(event="a worker is still importing the handler"))
    route.app.wait_until_done(route.source.produce_many([b"ok"] * 5))
    assert stepped_aside(route) == {}
    (tmp_path / "slow").unlink()
    route.wait_until_committed()

    assert stepped_aside(route) == {hung: "timeout"}
    assert is_gone(worker)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import no_such_library", "No module named 'no_such_library'"),
        ("del plain", "has no attribute 'plain'"),
        ("plain = 3", "cannot be called"),
        ("def plain(record): yield", "generator function"),
        ("def plain(): pass", "must take one argument"),
        ("import os; os._exit(7)", "exit code 7"),
    ],
)
def test_a_function_that_cannot_be_used_is_refused(route_with, siding, code, reason):
    route = route_with(code)
    said = siding.refusal(route)

    assert route.app.handler["python"] in said
    assert reason in said


def test_no_worker_outlives_a_killed_siding(route_with, siding, tmp_path):
    route = route_with(handler={"workers": 2})
    stuck = HOLDS_THE_GIL if sys.platform == "linux" else ENDLESS
    route.source.produce(b"!open('stuck', 'w').close()\n" + stuck[1:])
    instance = siding(route)
    wait_until((tmp_path / "stuck").exists)
    first, second = workers(instance)
    instance.kill()

    wait_until(lambda: is_gone(first) and is_gone(second))


@both_kinds
def test_a_stop_that_signals_every_process_still_drains(route_with, siding, tmp_path):
    route = route_with("import atexit, os; atexit.register(os.mkdir, 'hook ran')")
    origin = route.source.produce(fate("hang"))
    instance = siding(route)
    route.app.wait_for_calls(1)
    [worker] = workers(instance)
    for number in (signal.SIGINT, signal.SIGTERM):
        os.kill(worker.pid, number)
    instance.process.signal(signal.SIGTERM)
    route.app.release()

    assert instance.exit_code() == 0
    assert [call.outcome for call in route.app.calls(origin)] == ["done"]
    assert route.committed() == {0: 1}
    assert (tmp_path / "hook ran").exists()


@both_kinds
def test_a_call_that_outlasts_the_drain_spends_no_attempt(route_with, siding):
    route = route_with()
    route.source.produce(fate("hang"))
    instance = siding(route, drain_timeout="1s")
    route.app.wait_for_calls(1)
    [worker] = workers(instance)
    instance.stop()

    assert is_gone(worker)
    assert not any(route.committed().values())
    assert stepped_aside(route) == {}


@both_kinds
def test_skip_stops_a_call_in_flight(route_with, siding):
    route = route_with(handler={"timeout": "5m"})
    skipped, neighbour = route.source.produce_many([fate("hang")] * 2)
    instance = siding(route)
    route.app.wait_for_calls(2)
    skip = ["skip", "-c", instance.file, "--partition", "0", "--offset", "0", "--yes"]
    subprocess.run([SIDING, *skip], check=True)

    assert [(dead.origin, dead.siding["cause"]) for dead in route.dlq.read(1)] == [(skipped, "skipped")]
    route.app.release()
    route.wait_until_committed()
    assert_spent_no_attempt(route, [neighbour])


def test_data_is_the_decoded_value(route_with, siding, tmp_path):
    schema = tmp_path / "order.avsc"
    schema.write_text('{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]}')
    code = "import siding\ndef plain(record): raise siding.Reject(repr(record.data))"
    route = route_with(code, schema={"avro": str(schema)})
    route.source.produce_many([b"\x02", b"\x04", None])
    siding(route)

    assert sorted(dead.siding["error"] for dead in route.dlq.read(3)) == ["None", "{'id': 1}", "{'id': 2}"]


def test_importing_siding_is_light():
    code = "import sys; from siding import Record, Reject, Retry; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert {name for name in loaded if name.startswith("siding")} == {"siding", "siding.api"}
    assert not loaded & {"asyncio", "confluent_kafka", "fastavro", "pydantic", "structlog"}
