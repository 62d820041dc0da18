"""One fault run under one group protocol: a clean, a quiet and a rough stretch, healing, and its history."""

import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

import msgspec

from tests.faults.fleet import DELAYS, HOSTS, Fleet, handlers
from tests.faults.history import Copy, History, Stop, digest
from tests.faults.journal import Journal
from tests.faults.load import PARTITIONS, Load
from tests.faults.nemesis import Nemesis
from tests.support.route import Route
from tests.support.topics import Topic

_DRAIN_SECONDS, _STANDSTILL_SECONDS = 480, 90


class Plan(NamedTuple):
    protocol: str
    rate: int  # records a second
    records: int  # at least
    clean: dict[str, int]  # these come first, so that nothing can excuse a repeat that they cause
    quiet: list[str]  # one at a time, with all caught up between them
    rough: dict[str, int]


def run(cluster, directory, plan, seed):
    kafka, history = cluster.kafka, History(DELAYS)
    epoch = time.time() - time.monotonic()
    routes = {
        way: Route(Topic(kafka, kafka.name(way)).create(PARTITIONS), kafka.name("group"), None, {})
        for way in handlers(0)
    }
    # An outage strikes only the handlers: beside a consumer, it would be the application's to ride out.
    journals = []
    for name in ("handlers", "beside"):
        (directory / name).mkdir(parents=True)
        journals.append(Journal(directory / name))

    with closing(Fleet(directory, cluster, plan.protocol, routes, history)) as fleet:
        fleet.open()
        sources = {way: route.source.name for way, route in routes.items()}
        ordered = [name for way, name in sources.items() if way != "beside"]
        load = Load(cluster.direct, list(sources.values()), seed, plan.rate, ordered)
        nemesis = Nemesis(cluster, fleet, load, journals[0], routes, history, seed)
        try:
            nemesis.run(plan.clean)
            # Whatever a fault left to repeat shows now, before the next one can excuse it.
            cluster.wait_for_progress(_readers(routes))
            for name in plan.quiet:
                getattr(nemesis, name)()
                cluster.wait_for_progress(_readers(routes))
            nemesis.run(plan.rough)
            load.finish(plan.records)
            _heal(cluster, fleet, routes)
        except Exception:
            # What was recorded until now may still say why.
            history.mishaps.append(traceback.format_exc())
            load.finish()

    history.sent, history.stalls = load.sent, load.stalls
    history.mishaps += load.errors
    history.source_records = sum(route.source.count() for route in routes.values())
    history.calls = [call for journal in journals for call in journal.calls()]
    history.deaths |= {call.process: call.ended for call in history.calls if call.outcome == "died"}
    history.copies = [copy for route in routes.values() for copy in _copies(route, epoch)]
    groups = tuple(f"{route.group}." for route in routes.values())
    history.commits = [commit for commit in cluster.commits(epoch) if f"{commit.group}.".startswith(groups)]
    (directory / "history.msgpack").write_bytes(msgspec.msgpack.encode(history))
    for journal in journals:
        journal.close()
    return history


def _heal(cluster, fleet, routes):
    fleet.stop_replaying()
    cluster.wait_until_whole()
    _drain(cluster, routes)
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(fleet.replay, routes.values())), "a replay failed on a healthy cluster"
        _drain(cluster, routes)
        list(pool.map(fleet.stop, HOSTS))


def _drain(cluster, routes):
    readers = _readers(routes)
    behind, moved_at = {}, time.monotonic()

    def drained_or_stuck():
        nonlocal behind, moved_at
        time.sleep(0.5)
        # Commits first: a record that hops on meanwhile then shows in the next topic's end offsets.
        committed = [(topic, topic.committed(group)) for topic, group in readers]
        now = {t.name: (at, ends) for t, at in committed if at != (ends := t.end_offsets())}
        now |= {r.waiting.name: locked for r in routes.values() if (locked := r.locked_partitions())}
        if now != behind:
            behind, moved_at = now, time.monotonic()
        return not behind or time.monotonic() - moved_at > _STANDSTILL_SECONDS

    cluster.patiently(drained_or_stuck, _DRAIN_SECONDS)
    assert not behind, f"not drained (commits, ends): {behind}"


def _readers(routes):
    """Each topic, with the group that reads it."""
    readers = [(routes["beside"].topic("failed"), f"{routes['beside'].group}.siding.router")]
    for route in routes.values():
        readers += [(route.source, route.group), (route.due, route.group)]
        readers += [(tier, route.scheduler_group) for tier in route.tiers()]
    return readers


def _copies(route, epoch):
    topics = [(tier, Stop.TIER) for tier in route.tiers()]
    topics += [(route.topic(stop), stop) for stop in (Stop.DUE, Stop.FAILED, Stop.DLQ)]
    for topic, stop in topics:
        for record in topic.read() if topic.partitions() else ():
            ours = record.siding
            yield Copy(
                (ours["topic"], *record.origin),
                digest(record.key, record.value, record.user_headers),
                record.timestamp / 1000 - epoch,
                (topic.name, record.partition, record.offset),
                stop,
                *(int(ours.get(count, 0)) for count in ("attempts", "replays", "crashes")),
                ours.get("cause") == "crash",
                "ordered" in ours,
            )
