"""The operator commands on a DLQ of a million dead letters."""

import json
import os
import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep

import psutil
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import OffsetSpec
from rich import box
from rich.table import Table

from bench.processes import BenchError, running
from siding.core import headers
from siding.core.record import History

NAME = "dlq"
LETTERS = 1_000_000
PARTITIONS = 8
SIDING = Path(sys.executable).with_name("siding")
PROBLEMS = [
    ("rejected", "permanent", '{{"error": "order {number} names an unknown product", "trace": "{trace}"}}'),
    ("unavailable", "deadline", "ledger-{number}.internal:5432 refused the connection after 3 tries"),
    ("error", "attempts", "KeyError: 'currency'"),
]


def measure(topics):
    """Each command is timed from its start to its exit, and its answer is checked."""
    source, group = f"siding-bench-dlq-{uuid.uuid4().hex[:8]}", "billing"
    with tempfile.TemporaryDirectory(prefix="siding-bench-") as directory:
        file = Path(directory, "siding.json")
        config = {"kafka": {"bootstrap.servers": topics.bootstrap}, "metrics": {"listen": "127.0.0.1:0"}}
        file.write_text(json.dumps(config | {"routes": [{"topic": source, "group": group}]}))
        topics.create([source], PARTITIONS)
        try:
            while source not in topics.names():
                sleep(0.05)
            _start(file)
            _fill(topics.bootstrap, source, group)
            results = dict(_commands(file))
            state = {TopicPartition(f"{source}.{group}.state", 0): OffsetSpec.latest()}
            [end] = topics.admin.list_offsets(state).values()
            results["dlq replay"]["state_records"] = end.result().offset
            return results
        finally:
            topics.delete([name for name in topics.names() if name.startswith(source)])


def table(results):
    grid = Table(
        "Command", title=f"{LETTERS:,} dead letters ({NAME})", title_justify="left", box=box.SIMPLE_HEAD
    )
    for title in ("Seconds", "Peak MB", "Records/s", "Records in state"):
        grid.add_column(title, justify="right")
    forms = {"seconds": ".2f", "resident_mb": ",.0f", "records_a_second": ",.0f", "state_records": ","}
    for command, figures in results.items():
        grid.add_row(command, *(f"{figures[n]:{form}}" if n in figures else "" for n, form in forms.items()))
    return grid


def _commands(file):
    def timed(words, is_right, reads_all=False):
        started = monotonic()
        command = [SIDING, *words.split(), "-c", file, "--json"]
        answer, resident = file.with_name("answer"), 0
        with answer.open("wb") as output, running(command, {}, stdout=output) as process:
            with suppress(psutil.NoSuchProcess):
                watched = psutil.Process(process.pid)
                while process.poll() is None:
                    resident = max(resident, watched.memory_info().rss)
                    sleep(0.02)
            status = process.wait()
        seconds = monotonic() - started
        lines = [json.loads(line) for line in answer.read_text().splitlines()]
        if status or not is_right(lines):
            raise BenchError(f"siding {words} gave a wrong answer: {lines[:5]}")
        rate = {"records_a_second": LETTERS / seconds} if reads_all else {}
        return {"seconds": seconds, "resident_mb": resident / 1e6, **rate}

    yield "run, until started", _start(file)
    yield "status", timed("status", lambda lines: lines[-1]["depth"] == LETTERS)
    yield "dlq list --limit 20", timed("dlq list --limit 20", lambda lines: len(lines) == 20)
    yield "dlq list --key", timed("dlq list --key key-7777", lambda lines: len(lines) == 1, True)
    yield "dlq stats", timed("dlq stats", lambda lines: len(lines) == len(PROBLEMS), True)
    yield "dlq replay", timed("dlq replay --yes", lambda lines: lines[0]["replayed"] == LETTERS, True)
    yield "status, after the replay", timed("status", lambda lines: lines[-1]["depth"] == 0)
    yield "run, until started, after the replay", _start(file)


def _start(file):
    started = monotonic()
    with running([SIDING, "run", "-c", file], {}, stderr=subprocess.PIPE) as process:
        log = b""
        for line in process.stderr:
            if b'"event":"started"' in line:
                return {"seconds": monotonic() - started}
            log += line
    raise BenchError(f"siding run did not start:\n{log.decode()}")


def _fill(bootstrap, source, group):
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, "linger.ms": 20})
    value, now = b"x" * 200, 1_790_000_000_000
    for number in range(LETTERS):
        offset, partition = divmod(number, PARTITIONS)
        cause, reason, error = PROBLEMS[number % len(PROBLEMS)]
        error = error.format(number=number, trace=os.urandom(16).hex())
        history = History(source, partition, offset, now, 1, 0, 0, now, 0, cause, reason, error)
        own = headers.write(history, group)
        producer.produce(f"{source}.{group}.dlq", value, b"key-%d" % number, partition, headers=own)
        while number % 500 == 0 and len(producer) > 20_000:
            producer.poll(0.005)
    producer.flush()
    os.sync()
