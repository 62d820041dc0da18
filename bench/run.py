"""One run of one system on one row."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import NamedTuple

from bench.processes import BenchError, running, usage
from bench.rows import JVM_PEERS, RETRY_DELAY
from bench.stage import producing, staged
from bench.systems import SYSTEMS
from bench.tally import FRESH, TIMED, Tally
from bench.topics import numbers_by_partition

SAMPLE_EVERY = 0.25
LOOK_EVERY = 0.02
PATIENCE = 60


class Sample(NamedTuple):
    at: float
    done: int
    cpu: float
    resident: int


def duration(row, system, scale):
    """Seconds from the first delivery to the end. On two cores a JVM compiles for 10 s."""
    seconds = scale * (20 if system in JVM_PEERS else 8)
    # The later half must have retries coming back throughout, and nothing that piled up during start-up.
    return max(seconds, 2 * RETRY_DELAY + 1) if row.failing or row.pace else seconds


def run(row, system, topics, scale):
    with tempfile.TemporaryDirectory(prefix="siding-bench-") as name:
        directory = Path(name)
        tally = Tally.create(directory / "tally", row.source.records, row.failing)
        environment = {"BENCH_TALLY": str(directory / "tally"), "BENCH_WAIT": str(row.wait)}
        log = directory / "log"
        with staged(row, topics, directory, environment) as job, log.open("wb") as output:
            command = SYSTEMS[system](job)
            watch = Watch(row, tally)
            with (
                producing(job) as sent_at,
                running(command, environment, stdout=output, stderr=subprocess.STDOUT) as process,
            ):
                try:
                    watch.follow(process, duration(row, system, scale))
                except BenchError as error:
                    tail = log.read_text(errors="replace")[-3000:]
                    raise BenchError(f"{system} on {row.name}: {error}\n{tail}") from None
            return watch.figures(sent_at)


class Watch:
    def __init__(self, row, tally):
        self.row = row
        self.tally = tally
        self.partitions = numbers_by_partition(row.source)
        self.samples = []
        for number in range(row.source.records) if row.pace else (p.start for p in self.partitions):
            if tally.states[number] == FRESH:
                tally.states[number] = TIMED

    def follow(self, process, seconds):
        self.process = process
        self.started = monotonic()
        self._until(self._first_delivery, lambda: "nothing was delivered")
        self.first = self._first_delivery()
        if self.row.drained:
            self._drain()
        else:
            self._run_for(seconds)

    def _drain(self):
        while (now := self._sample()).done < self.row.source.records:
            self._until(partial(self._has_moved_on, now), lambda: "no more records were handled")
        self.window, self.reached = (self.samples[0], now), self.partitions

    def _has_moved_on(self, last):
        done = self.tally.done()
        return done == self.row.source.records or (done > last.done and monotonic() > last.at + SAMPLE_EVERY)

    def _run_for(self, seconds):
        # The end of a source is no steady state: partitions run dry, and only retries are left.
        enough = 0.9 * self.row.source.records * (1 - self.row.failing)
        while (now := self._sample()).at < self.first + seconds and now.done < enough:
            sleep(SAMPLE_EVERY)
        self.window = self.samples[len(self.samples) // 2], now
        if self.window[0].done == now.done:
            raise BenchError("nothing was handled in the later half of the run")
        if self.row.failing and self.window[0].at < self.first + RETRY_DELAY:
            raise BenchError("the source ran out before retries were steady: give the row more records")
        self.reached = self.tally.reached(self.partitions)
        self._until(
            lambda: not self.tally.missing(self.reached),
            lambda: f"{self.tally.missing(self.reached):,} records were passed over and NOT HANDLED",
        )

    def _first_delivery(self):
        times = (at[p.start] for p in self.partitions for at in (self.tally.done_at, self.tally.failed_at))
        return min(filter(None, times), default=None)

    def _until(self, condition, complaint):
        deadline = monotonic() + PATIENCE
        while not condition():
            self._check_alive()
            if monotonic() > deadline:
                raise BenchError(f"{complaint()} within {PATIENCE} s")
            sleep(LOOK_EVERY)

    def _check_alive(self):
        if self.process.poll() is not None:
            raise BenchError(f"it exited with status {self.process.returncode}")

    def _sample(self):
        self._check_alive()
        self.samples.append(Sample(monotonic(), self.tally.done(), *usage(self.process)))
        return self.samples[-1]

    def figures(self, sent_at):
        start, end = self.window
        done_at, failed_at = self.tally.done_at, self.tally.failed_at
        due_at = {}
        if self.row.failing:
            due_at = {n: failed_at[n] + RETRY_DELAY for r in self.reached for n in r if failed_at[n]}
        # Systems count in whole milliseconds.
        if early := [n for n, at in due_at.items() if 0 < done_at[n] < at - 0.002]:
            raise BenchError(f"{len(early):,} retries came before they were due")

        def p99_ms(since):
            waits = sorted(
                done_at[n] - at for n, at in since.items() if start.at <= at <= end.at and done_at[n]
            )
            return 1000 * waits[int(0.99 * len(waits))] if waits else None

        handled = end.done - start.done
        return {
            "records_a_second": handled / (end.at - start.at),
            "cpu_us_a_record": 1e6 * (end.cpu - start.cpu) / handled,
            "resident_mb": max(sample.resident for sample in self.samples) / 1e6,
            "retry_lateness_p99_ms": p99_ms(due_at),
            "latency_p99_ms": p99_ms(sent_at),
            "first_delivery_s": None if self.row.beside else self.first - self.started,
            "records_checked": sum(map(len, self.reached)),
        }
