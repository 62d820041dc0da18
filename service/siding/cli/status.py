"""`siding status`"""

import asyncio
from pathlib import Path

import click
from msgspec.structs import asdict

from siding.cli import operating, options, output
from siding.config.load import load
from siding.core.display import age, moment
from siding.operate import status as survey
from siding.operate.route_admin import OperatorClients, RouteAdmin
from siding.operate.status import PartitionStatus, RouteStatus


@click.command(epilog="Example: siding status -c siding.yaml --route orders")
@options.config
@options.route
@output.json_option
def status(config: Path, route: str | None, as_json: bool) -> None:
    """Show each partition's lag, and what waits where."""
    settings = load(config)
    routes = settings.select(route)

    async def of_route(admin: RouteAdmin) -> RouteStatus:
        return await survey.status(await admin.refresh())

    async def work(kafka: OperatorClients) -> None:
        for index, found in enumerate(
            await asyncio.gather(*(of_route(RouteAdmin(kafka, r)) for r in routes))
        ):
            if index and not as_json:
                output.say()
            (_print_json if as_json else _print_tables)(found)

    operating.connected(settings, routes, work)


def _print_json(route: RouteStatus) -> None:
    name = {"topic": route.topic, "group": route.group}
    output.json_lines({"type": "partition", **name, **asdict(row)} for row in route.partitions)
    output.json_lines({"type": "queue", **name, **asdict(row)} for row in route.queues)
    output.json_lines({"type": "lock", **name, **asdict(row)} for row in route.locks)
    output.json_lines({"type": "instance", **name, **asdict(row)} for row in route.instances)


def _print_tables(route: RouteStatus) -> None:
    output.say(f"{route.topic}:{route.group}", bold=True, underline=True)
    output.table(
        ("PARTITION", "STATE", "LAG", "OLDEST", "AGE", "OWNER"),
        [
            (
                p.partition,
                p.state,
                p.lag,
                _offset(p),
                _age(p.oldest_seconds),
                p.owner and f"{p.host} {p.owner}",
            )
            for p in route.partitions
        ],
    )
    for by, at in dict.fromkeys((p.paused_by, p.paused_at) for p in route.partitions):
        if at is not None:
            numbers = [str(p.partition) for p in route.partitions if (p.paused_by, p.paused_at) == (by, at)]
            what = "the route" if route.paused else f"partition {', '.join(numbers)}"
            output.say(f"{by} paused {what} at {moment(at)}.", fg="yellow")
    if any(p.state == "held" for p in route.partitions):
        output.say("Held: the handler fails everything. Its next success ends the hold.", fg="yellow")
    for instance in route.instances:
        reason = f": {instance.reason}" if instance.reason else "."
        output.say(f"On {instance.by}, {instance.state} since {moment(instance.at)}{reason}", fg="red")
    output.say()
    output.table(
        ("QUEUE", "DEPTH", "AGE", "TOPIC"),
        [
            (q.queue, q.depth, _age(q.oldest_seconds), q.name + (" (missing)" if q.depth is None else ""))
            for q in route.queues
        ],
    )
    if route.locks:
        _print_locks(route)


def _print_locks(route: RouteStatus) -> None:
    keys, records = sum(p.locked_keys for p in route.partitions), sum(p.waiting for p in route.partitions)
    output.say()
    output.say(
        f"{output.counted(keys, 'locked key')}, with {output.counted(records, 'record')} waiting. "
        "`siding skip` of the offset that blocks a key frees it.",
        fg="yellow",
    )
    output.table(
        ("PARTITION", "WAITING", "BLOCKED BY", "NEXT TRY", "KEY"),
        [
            (
                lock.partition,
                lock.waiting,
                str(lock.offset),
                moment(lock.due_at) if lock.due_at else "now",
                "(the partition)" if lock.key is None else lock.key or "(empty)",
            )
            for lock in route.locks
        ],
    )


def _offset(partition: PartitionStatus) -> str | None:
    """Without separators, so that it can be pasted into `skip`."""
    return None if partition.oldest_offset is None else str(partition.oldest_offset)


def _age(seconds: float | None) -> str | None:
    return None if seconds is None else age(seconds)
