"""The command that starts each system on a job."""

import json
import socket
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import builds
from bench.rows import CEILING, JVM_PEERS, OVERTAKING, RELEASED, RETRY_DELAY, Row
from bench.topics import SCHEMA

SIDING = Path(sys.executable).with_name("siding")
HEAPS = {"spring": "512m", "parallel-consumer": "1g"}


@dataclass
class Job:
    row: Row
    bootstrap: str
    group: str  # New in each run, and part of the name of every topic that the run creates.
    directory: Path
    topics: list[str]
    failed_topic: str | None = None
    port: int | None = None


def siding(job, program=SIDING, **settings):
    row = job.row
    route = {"group": job.group, "tiers": [f"{RETRY_DELAY}s"], "jitter": 0, **settings}
    if row.beside:
        route["topics"] = {"names": {"failed": job.failed_topic}}
    elif row.function:
        route["handler"] = {"python": f"bench.functions:{row.function}", "concurrency": row.concurrency}
    else:
        url = f"{'https' if row.https else 'http'}://127.0.0.1:{job.port}/"
        route["handler"] = {"url": url, "concurrency": row.concurrency, "batch": row.batch}
    if row.source.avro:
        route["schema"] = {"avro": str(SCHEMA)}
    config = {
        "kafka": {"bootstrap.servers": job.bootstrap},
        "metrics": {"listen": f"127.0.0.1:{_free_port()}"},
        "routes": [{"topic": topic, **route} for topic in job.topics],
    }
    file = job.directory / "siding.yaml"
    file.write_text(json.dumps(config, indent=2))
    return [program, "run", "-c", file]


def released(job):
    return siding(job, builds.released())


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _peer_settings(job):
    return {
        "bootstrap": job.bootstrap,
        "topic": job.topics[0],
        "group": job.group,
        "partitions": job.row.source.partitions,
        "slow": bool(job.row.wait),
    }


def java(name, job):
    settings = _peer_settings(job)
    settings |= {"port": job.port, "concurrency": job.row.concurrency, "delay": RETRY_DELAY * 1000}
    return [
        builds.jdk()[1] / "bin/java",
        *(f"-Xmx{HEAPS[name]}", "-XX:+UseParallelGC", "-cp", builds.java_peer(name)),
        *(f"-D{key}={value}" for key, value in settings.items()),
        "bench.Main",
    ]


def faststream(job, lists=False):
    settings = _peer_settings(job) | {"function": job.row.function, "lists": lists}
    return [builds.faststream(), "-m", "bench.peers.faststream.main", json.dumps(settings)]


def bare(job):
    return [sys.executable, "-m", "bench.bare", str(job.port), str(job.row.concurrency)]


SYSTEMS = {
    "siding": siding,
    OVERTAKING: partial(siding, overtaking=True),
    RELEASED: released,
    **{name: partial(java, name) for name in JVM_PEERS},
    "faststream": faststream,
    "faststream-lists": partial(faststream, lists=True),
    CEILING: bare,
}
