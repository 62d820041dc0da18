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
# How often each fault strikes under each protocol. A rolling restart is three faults, and a scaling four.
CLEAN = {"rolling_restart": 4, "scale": 3, "refuse_writes": 4}
ROUGH = {
    "rolling_restart": 1,
    "scale": 1,
    "kill": 7,
    "kill_after_copy": 5,
    "freeze": 3,
    "kill_leader": 2,
    "kill_coordinator": 2,
    "kill_all_brokers": 1,
    "cut_connections": 14,
    "refuse_writes": 6,
    "kill_application": 8,
    "outage": 2,
    "step_clock": 8,
    "send_killer": 8,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--seed", type=int, default=lambda: random.randrange(10**6), help="Default: a new one.")
@click.option("--protocol", "protocols", multiple=True, type=click.Choice(PROTOCOLS), default=PROTOCOLS)
def main(parts, seed, protocols):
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
        shutil.rmtree(directory)


def faults(directory, seed, protocols):
    runs = []
    with Cluster(directory) as cluster:
        for protocol in protocols:
            print(f"-- seed {seed}, group.protocol {protocol}", flush=True)
            history = run(cluster, directory / protocol, Plan(protocol, 1000, 500_000, CLEAN, ROUGH), seed)
            runs.append((history, Verdict(history)))
            print(report(runs[-1:]), flush=True)
    print(f"-- seed {seed}, in all\n{report(runs)}")
    if any(verdict.broken for _, verdict in runs):
        raise click.ClickException(f"a promise was broken; the logs and histories are in {directory}")


main()
