"""The benchmark's command line."""

import json
import os
import platform
import resource
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import click
from confluent_kafka import KafkaException
from rich.console import Console

from bench import builds, dead_letters, report
from bench.processes import BenchError
from bench.rows import JVM_PEERS, MAIN, OVERTAKING, RELEASED, WIDE
from bench.run import run
from bench.systems import SYSTEMS
from bench.topics import Topics
from tests.support.broker import Broker, missing_tools

ROWS = {row.name: row for row in MAIN + WIDE}


def names_option(flag, known):
    def split(context, option, text):
        return (
            [click.Choice(known).convert(name, option, context) for name in text.split(",")] if text else []
        )

    return click.option(flag, metavar="A,B", callback=split, help=f"Only these: {', '.join(known)}.")


@click.command()
@names_option("--rows", [*ROWS, dead_letters.NAME])
@names_option("--systems", list(SYSTEMS))
@click.option("--wide", is_flag=True, help="Run Siding alone on the rows from plain on.")
@click.option("--rounds", type=click.IntRange(1), help="Default: 3, and 1 for the wide rows.")
@click.option("--scale", type=click.FloatRange(0.25, 10), default=1.0, help="Multiplies the length of a run.")
@click.option(
    "--json", "json_file", type=click.File("w", lazy=False), help="Write every round's figures here."
)
@click.option(
    "--kafka", metavar="HOST:PORT", help="Use this broker, and keep its siding-bench-* source topics."
)
def main(rows, systems, wide, rounds, scale, json_file, kafka):
    """Run Siding and its peers in turn, on one broker and one application.

    A run takes a backlog for 8 s (20 s on a JVM, 11 s or more for retries or latency), and its later half is
    measured. It then goes on, unmeasured, until every record up to the furthest one delivered in each
    partition has been handled; if one never is, or a retry is early, it fails.
    A wide row without failures is timed to the end of its backlog.

    A cell has the median of the rounds, above their range. CPU and memory are sums over the system's
    processes. A retry is due 5 s after the application failed it.

    The system `released` is Siding's last release, and `overtaking` is this checkout with that setting. They
    run only when --systems names them, and then on every row but dlq.
    """
    systems = systems or [system for system in SYSTEMS if system not in (OVERTAKING, RELEASED)]
    rows += [ROWS[name].against for name in rows if name in ROWS and ROWS[name].against not in (None, *rows)]
    chosen = [ROWS[name] for name in rows if name in ROWS] if rows else WIDE if wide else MAIN
    with_dlq = (dead_letters.NAME in rows if rows else not wide) and "siding" in systems
    plan = [
        (turn, row, system)
        for turn in range(rounds or max((row.rounds for row in chosen), default=0))
        for row in chosen
        # The system that goes first on a row is a few percent slower, so the order turns with each round.
        for system in ("siding", OVERTAKING, RELEASED, *row.peers)[:: -1 if turn % 2 else 1]
        if turn < (rounds or row.rounds) and system in systems
    ]
    if not (plan or with_dlq):
        raise click.UsageError("None of these systems runs on these rows.")
    results = {}
    machine = {"cores": os.cpu_count(), "system": platform.platform(), "python": platform.python_version()}
    try:
        if any(system in JVM_PEERS for _, _, system in plan):
            machine["jdk"] = builds.jdk()[0]
        click.echo(", ".join(f"{name}: {value}" for name, value in machine.items()))
        measure(plan, with_dlq, kafka, scale, results)
    except (BenchError, KafkaException) as error:
        raise click.ClickException(str(error)) from None
    finally:
        measured = [row for row in chosen if row.name in results]
        for row in measured:
            Console(width=110).print(report.table(row, results), "")
        if dead_letters.NAME in results:
            Console(width=110).print(dead_letters.table(results[dead_letters.NAME]))
        if json_file:
            ratios = {row.name: report.ratios(row, results) for row in measured}
            everything = {"machine": machine, "scale": scale, "rounds": results, "ratios": ratios}
            if RELEASED in systems:
                everything["over_released"] = {
                    row.name: report.over_released(row, results) for row in measured
                }
            json.dump(everything, json_file, indent=2)


def measure(plan, with_dlq, kafka, scale, results):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that every child is ended.
    # 1,024 connections do not fit under the usual limit of open files.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    with broker(kafka) as bootstrap, (topics := Topics(bootstrap)).admin:
        for turn, row, system in plan:
            figures = run(row, system, topics, scale)
            results.setdefault(row.name, {}).setdefault(system, []).append(figures)
            click.echo(f"round {turn + 1}, {row.name}, {system}: {report.summary(figures)}", err=True)
        if with_dlq:
            results[dead_letters.NAME] = dead_letters.measure(topics)


@contextmanager
def broker(address):
    if address:
        yield address
        return
    if missing := missing_tools():
        raise BenchError(f"The broker needs {' and '.join(missing)}.")
    with (
        tempfile.TemporaryDirectory(prefix="siding-bench-") as directory,
        Broker(Path(directory), heap="1g") as own,
    ):
        yield own.bootstrap


main(prog_name="python -m bench")
