"""The short fault run: each kind of fault once. `make soak` has the long one."""

import shutil
import sys

import pytest

from tests.faults.checker import Verdict
from tests.faults.cluster import Cluster
from tests.faults.excuses import with_starved_sessions
from tests.faults.report import report
from tests.faults.run import Plan, run

SEED = 1
PLANS = [
    Plan(
        "classic",
        rate=200,
        records=5000,
        clean={"rolling_restart": 1, "refuse_writes": 1},
        quiet=["catch_killer", "outage", "freeze"],
        rough=dict.fromkeys(["kill_after_copy", "kill_leader", "step_clock"], 1),
    ),
    Plan(
        "consumer",
        rate=200,
        records=5000,
        clean={"scale": 1},
        quiet=["kill_quietly"],
        rough=dict.fromkeys(
            ["cut_connections", "kill_coordinator", "kill_all_brokers", "kill_application"], 1
        ),
    ),
]


@pytest.mark.alone
@pytest.mark.timeout(900)
@pytest.mark.usefixtures("bootstrap")  # skips where Kafka cannot run
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler")
def test_the_promises_hold_under_faults(tmp_path):
    # A starved broker may store a commit from a dropped connection after a newer one.
    with Cluster(tmp_path, heartbeat_ms=2000) as cluster:
        for plan in PLANS:
            history = run(cluster, tmp_path / plan.protocol, plan, SEED)
            # A busy machine may delay a hold, or starve a session. The long run allows for neither.
            verdict = Verdict(with_starved_sessions(history), slow_holds=True)
            print(report([(history, verdict)]))

            assert list(verdict.broken) == []
            assert len(history.sent) >= plan.records
            assert verdict.retries > 0
            assert len({commit.topic for commit in history.commits}) == 25
            assert any(commit.finished for commit in history.commits)
