"""The long runs behind `make soak`. See docs/guarantees.md."""

import random
import shutil
import tempfile
from pathlib import Path

import click

from tests.faults import footprint
from tests.faults.checker import Verdict
from tests.faults.cluster import Cluster
from tests.faults.report import report
from tests.faults.run import Plan, run

PROTOCOLS = ["classic", "consumer"]
PARTS = ["faults", *footprint.CASES]
RATE, RECORDS = 1250, 500_000
# Under each protocol. A rolling restart is 3 faults, a scaling 4, a step of the clock 2, and a killer none.
CLEAN = {"rolling_restart": 3, "scale": 2, "refuse_writes": 3}
QUIET = [*["kill_quietly"] * 4, "catch_killer", "outage", "outage", "freeze"]
ROUGH = {
    "rolling_restart": 1,
    "scale": 1,
    "kill": 4,
    "kill_after_copy": 4,
    "freeze": 2,
    "kill_leader": 2,
    "kill_coordinator": 2,
    "kill_all_brokers": 1,
    "cut_connections": 17,
    "refuse_writes": 5,
    "kill_application": 10,
    "step_clock": 10,
    "send_killer": 7,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--seed", type=int, default=lambda: random.randrange(10**6), help="Default: a new one.")
@click.option("--protocol", "protocols", multiple=True, type=click.Choice(PROTOCOLS), default=PROTOCOLS)
@click.option("--keep", is_flag=True, help="Keep the logs and histories of a part that passes, too.")
def main(parts, seed, protocols, keep):
    """Runs the parts named, or all of them. One that fails leaves its logs behind."""
    for part in parts or PARTS:
        directory = Path(tempfile.mkdtemp(prefix=f"siding-{part}-"))
        print(f"== {part}, in {directory}", flush=True)
        if part == "faults":
            faults(directory, seed, protocols)
        else:
            print(footprint.CASES[part].__doc__)
            with footprint.bench_in(directory) as bench:
                footprint.CASES[part](bench)
        if not keep:
            shutil.rmtree(directory)


def faults(directory, seed, protocols):
    runs = []
    with Cluster(directory) as cluster:
        for protocol in protocols:
            print(f"-- seed {seed}, group.protocol {protocol}", flush=True)
            plan = Plan(protocol, RATE, RECORDS, CLEAN, QUIET, ROUGH)
            history = run(cluster, directory / protocol, plan, seed)
            runs.append((history, Verdict(history)))
            print(report(runs[-1:]), flush=True)
    print(f"-- seed {seed}, in all\n{report(runs)}")
    if any(verdict.broken for _, verdict in runs):
        raise click.ClickException(f"a promise was broken; the logs and histories are in {directory}")


main()
