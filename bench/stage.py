"""Sets up what surrounds a system in one run: its topics, and the application that it delivers to."""

import json
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from time import monotonic

import trustme
from confluent_kafka import Producer

from bench.processes import BenchError, running
from bench.systems import Job
from bench.topics import numbers_by_partition, record_maker


@contextmanager
def staged(row, topics, directory, environment):
    group = f"run-{uuid.uuid4().hex[:8]}"
    job = Job(row, topics.bootstrap, group, directory, [f"siding-bench-{group}"])
    with ExitStack() as stack:
        stack.callback(lambda: topics.delete([name for name in topics.names() if group in name]))
        if row.pace:
            topics.create(job.topics, row.source.partitions)
        elif row.beside:
            [job.failed_topic] = topics.filled(row.source)
            due = f"{job.topics[0]}.{group}.due"
            topics.create([*job.topics, due], row.source.partitions)
            reader = [
                sys.executable,
                "-m",
                "bench.due_reader",
                job.bootstrap,
                due,
                str(row.source.partitions),
            ]
            stack.enter_context(running(reader, environment))
        else:
            job.topics = topics.filled(row.source)
        if not (row.beside or row.function):
            job.port = stack.enter_context(_application(job, environment))
        yield job


@contextmanager
def _application(job, environment):
    settings = {"batches": job.row.batch > 1, "certificate": None}
    if job.row.https:
        authority = trustme.CA()
        settings["certificate"] = str(job.directory / "server.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            settings["certificate"]
        )
        environment["SSL_CERT_FILE"] = str(job.directory / "authority.pem")
        authority.cert_pem.write_to_path(environment["SSL_CERT_FILE"])
    command = [sys.executable, "-m", f"bench.{job.row.application}", json.dumps(settings)]
    with running(command, environment, stdout=subprocess.PIPE) as process:
        if not (port := process.stdout.readline()):
            raise BenchError("The application did not start.")
        yield int(port)


@contextmanager
def producing(job):
    """Produces at the row's pace, if it has one. Yields when each record was sent, by its number."""
    sent_at, stop = {}, threading.Event()

    def produce():
        producer = Producer({"bootstrap.servers": job.bootstrap, "linger.ms": 0})
        make, start = record_maker(job.row.source), monotonic()
        for turn in zip(*numbers_by_partition(job.row.source), strict=True):
            for number in turn:
                if stop.wait(start + len(sent_at) / job.row.pace - monotonic()):
                    producer.flush()
                    return
                sent_at[number] = monotonic()
                producer.produce(job.topics[0], **make(number))
                producer.poll(0)

    with ThreadPoolExecutor() as pool:
        produced = pool.submit(produce) if job.row.pace else None
        try:
            yield sent_at
        finally:
            stop.set()
    if produced:
        produced.result()
