"""Each operator command, on a small DLQ and on large ones."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic, sleep
from urllib.request import Request, urlopen

from confluent_kafka import Producer
from rich import box
from rich.table import Table

from bench.processes import BenchError, running, usage
from siding.core import headers
from siding.core.record import History

NAME = "dlq"
SIZES = (100, 100_000, 1_000_000)
PARTITIONS = 8
SOURCE_RECORDS = 10_000
GROUP = "billing"
SIDING = Path(sys.executable).with_name("siding")
# They take turns, so a selection by cause leaves the most ragged marks that there can be.
PROBLEMS = [
    ("rejected", "permanent", '{{"error": "order {number} names an unknown product", "trace": "{trace}"}}'),
    ("unavailable", "deadline", "ledger-{number}.internal:5432 refused the connection after 3 tries"),
    ("error", "attempts", "KeyError: 'currency'"),
]


def measure(topics):
    """By command and by size. A command is timed from its start to its exit, and its answer is checked."""
    results = {}
    for size in SIZES:
        with _staged(topics, size) as operator:
            for command, figures in _commands(operator, size):
                results.setdefault(command, {})[size] = figures
    return results


def table(results):
    title = f"Seconds, by the number of dead letters ({NAME})"
    grid = Table("Command", title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for column in (*(f"{size:,}" for size in SIZES), "Peak MB"):
        grid.add_column(column, justify="right")
    for command, by_size in results.items():
        peak = max(figures["resident_mb"] for figures in by_size.values())
        grid.add_row(command, *(f"{by_size[size]['seconds']:.2f}" for size in SIZES), f"{peak:,.0f}")
    return grid


def _commands(operator, size):
    third = size // 3  # have the cause `error`

    def timed(words, is_right, note="", file=operator.handled):
        return words + note, operator.command(words, is_right, file)

    def depth(pending):
        return lambda lines: json.loads(lines[-1])["depth"] == pending

    def says(**fields):
        return lambda lines: json.loads(lines[0]).items() >= fields.items()

    def lists(count):
        return lambda lines: len(lines) == count

    def counts_all(problems):
        return len(problems) == len(PROBLEMS) and sum(problem["count"] for problem in problems) == size

    yield "run, until started", operator.start()
    yield timed("status", depth(size))
    yield timed("check", lambda lines: lines and not any(b'"problem"' in line for line in lines))
    yield timed("topics", says(type="topic", exists=True))
    yield timed("dlq list --limit 20", lists(20))
    yield timed("dlq list --key key-77", lists(1))
    yield timed("dlq list --error 'order 75 names'", lists(1))
    yield timed("dlq list", lists(size))
    yield timed("dlq show 5:9", says(id="5:9", key="key-77"))
    yield timed("dlq stats", lambda lines: counts_all([json.loads(line) for line in lines]))
    with operator.console() as ask:
        yield "console: status", ask("status", lambda found: found["queues"][-1]["depth"] == size)
        yield (
            "console: list and stats",
            ask("search", lambda found: len(found["letters"]) == 100 and counts_all(found["problems"])),
        )
    yield timed("dlq discard --cause error --yes", says(discarded=third))
    yield timed("status", depth(size - third), ", after that")
    yield timed("dlq list --limit 20", lists(20), ", after that")
    yield timed("dlq list --all --cause error", lists(third), ", after that")
    yield timed("dlq replay --again --yes", says(replayed=size))
    yield timed("status", depth(0), ", after both")
    yield "run, until started, after both", operator.start()
    yield timed("pause", says(paused=True))
    yield timed("resume", says(was_paused=True))
    yield timed("dlq purge --before now --yes", says(deleted=size, pending=0))
    skip, skipped = f"skip -p 0 -o 0..{SOURCE_RECORDS - 1} --yes", says(unfinished=SOURCE_RECORDS)
    yield timed(skip, skipped)
    yield timed(skip, skipped, ", without a handler", operator.beside)
    operator.command("status", depth(SOURCE_RECORDS), operator.beside)


class _Operator:
    """Has the route in two files. Only the one without a handler is run, so that nothing is consumed."""

    def __init__(self, directory, bootstrap, source):
        self._route = f"{source}:{GROUP}"
        self._answer = directory / "answer"
        self.beside, self.handled = directory / "beside.json", directory / "handled.json"
        config = {"kafka": {"bootstrap.servers": bootstrap}, "metrics": {"listen": "127.0.0.1:0"}}
        for file, handler in ((self.beside, None), (self.handled, {"python": "builtins:id"})):
            route = {"topic": source, "group": GROUP, "handler": handler}
            file.write_text(json.dumps(config | {"routes": [route]}))

    def command(self, words, is_right, file):
        command = [SIDING, *shlex.split(words), "-c", file, "--json"]
        started, resident = monotonic(), 0
        with (
            self._answer.open("wb") as output,
            running(command, {}, stdout=output, stderr=subprocess.PIPE) as process,
        ):
            while process.poll() is None:
                resident = max(resident, usage(process)[1])
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.02)
            seconds, notes = monotonic() - started, process.stderr.read().decode()
        lines = self._answer.read_bytes().splitlines()
        if process.returncode or not is_right(lines):
            raise BenchError(f"siding {words} gave a wrong answer: {lines[:5]}\n{notes}")
        return _figures(seconds, resident)

    def start(self):
        started, log = monotonic(), b""
        with running([SIDING, "run", "-c", self.beside], {}, stderr=subprocess.PIPE) as process:
            for line in process.stderr:
                if b'"event":"started"' in line:
                    return _figures(monotonic() - started, usage(process)[1])
                log += line
        raise BenchError(f"siding run did not start:\n{log.decode()}")

    @contextmanager
    def console(self):
        """Yields a function that times one of the page's requests."""
        command = [SIDING, "console", "-c", self.handled]
        with running(command, {}, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            address, _, token = process.stdout.readline().decode().strip().partition("#token=")
            if not token:
                raise BenchError("siding console did not start.")

            def ask(name, is_right):
                body = json.dumps({"route": self._route}).encode()
                request = Request(f"{address}api/{name}", body, {"Authorization": f"Bearer {token}"})
                started = monotonic()
                with urlopen(request) as got:
                    answer = json.load(got)
                figures = _figures(monotonic() - started, usage(process)[1])
                if not is_right(answer):
                    raise BenchError(f"The console gave a wrong answer to {name}: {str(answer)[:1000]}")
                return figures

            yield ask


def _figures(seconds, resident):
    return {"seconds": seconds, "resident_mb": resident / 1e6}


@contextmanager
def _staged(topics, size):
    source = f"siding-bench-dlq-{uuid.uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory(prefix="siding-bench-") as directory:
        operator = _Operator(Path(directory), topics.bootstrap, source)
        topics.create([source], PARTITIONS)
        try:
            while source not in topics.names():
                sleep(0.05)
            operator.start()  # creates the route's topics
            _fill(topics.bootstrap, source, size)
            yield operator
        finally:
            topics.delete([name for name in topics.names() if name.startswith(source)])


def _fill(bootstrap, source, size):
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, "linger.ms": 20})
    value, now = b"x" * 200, 1_790_000_000_000
    for _ in range(SOURCE_RECORDS):
        producer.produce(source, value, partition=0)
    for number in range(size):
        offset, partition = divmod(number, PARTITIONS)
        cause, reason, error = PROBLEMS[number % len(PROBLEMS)]
        error = error.format(number=number, trace=os.urandom(16).hex())
        history = History(source, partition, offset, now, 1, 0, 0, now, 0, cause, reason, error)
        own = headers.write(history, GROUP)
        producer.produce(f"{source}.{GROUP}.dlq", value, b"key-%d" % number, partition, headers=own)
        while number % 500 == 0 and len(producer) > 20_000:
            producer.poll(0.005)
    producer.flush()
    os.sync()
