"""The work that is measured, as data."""

from dataclasses import dataclass, replace

RETRY_DELAY = 5

JVM_PEERS = ("spring", "parallel-consumer")
CEILING = "bare"  # Runs like a peer, but is none.
RELEASED = "released"  # Siding's last release: no peer either, and run only when it is named.
OVERTAKING = "overtaking"  # The same holds for this checkout with `overtaking: true`.


@dataclass(frozen=True)
class Source:
    """Where a run ends by the clock, `records` only has to outlast the fastest system."""

    records: int = 4_000_000
    topics: int = 1
    partitions: int = 8
    value_bytes: int = 200
    headers: int = 0
    keys: str = "even"  # One of topics.KEY_PATTERNS.
    avro: bool = False


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    peers: tuple[str, ...] = ()
    against: str | None = None  # The row whose fastest peer gives the ratio, where this one has none.
    rounds: int = 3
    source: Source = Source()
    concurrency: int = 64
    wait: float = 0  # Seconds that the handler takes.
    failing: float = 0  # The share of records that fail once.
    batch: int = 1
    https: bool = False
    application: str = "application"  # The module that serves HTTP.
    function: str | None = None  # A name in functions.py, called in place of the HTTP application.
    beside: bool = False
    pace: int | None = None  # Records a second, produced during the run in place of a backlog.
    drained: bool = False  # The whole backlog is timed, from its first delivery to its last.


def python(name, title, function, peer="faststream", **more):
    return Row(name, f"Python {title}", (peer,), function=function, **more)


def wide(name, title, records=100_000, how=None, **shape):
    """The row with its usual number of records, and with ten times as many."""
    usual = Row(name, title, rounds=1, drained=True, **(how or {}))
    return [
        replace(usual, name=name + suffix, title=f"{title}, {size:,} records", source=Source(size, **shape))
        for suffix, size in (("", records), ("-x10", 10 * records))
    ]


def failing(name, title, source):
    return Row(f"{name}-failing", f"{title}, 10% fail once", rounds=1, source=source, failing=0.1)


SLOW = {"wait": 0.01, "concurrency": 1024}

MAIN = [
    Row("instant", "Instant handler", (*JVM_PEERS, CEILING)),
    Row("10ms", "10 ms handler, 1,024 in flight", JVM_PEERS, **SLOW),
    Row("fail-1", "1% fail once", JVM_PEERS, failing=0.01),
    Row("fail-10", "10% fail once", JVM_PEERS, failing=0.1),
    Row("batch", "Batches of 100", against="instant", batch=100),
    python("coroutine", "coroutine, instant", "coroutine"),
    python("coroutine-10ms", "coroutine, 10 ms", "coroutine", **SLOW),
    python("function", "function, instant", "plain"),
    python("function-10ms", "function, 10 ms", "plain", **SLOW),
    python("lists", "coroutine, instant; FastStream handed lists", "coroutine", "faststream-lists"),
    python(
        "lists-10ms", "coroutine, 10 ms; FastStream handed lists", "coroutine", "faststream-lists", **SLOW
    ),
    Row("beside", "Beside a consumer: from failed through a tier to due", beside=True),
    Row("latency", "Produce to handler, 1,000 a second", JVM_PEERS, pace=1000, source=Source(200_000)),
]

WIDE = [
    *wide("plain", "200-byte values"),
    *wide("10kB", "10 kB values", 20_000, value_bytes=10_000),
    *wide("1MB", "1 MB values", 240, value_bytes=1_000_000),
    *wide("headers", "Ten headers", headers=10),
    *wide("null-keys", "Null keys", keys="null"),
    *wide("one-key", "One key on one partition", 20_000, keys="one", partitions=1),
    *wide("hot-key", "One key has half of a partition", keys="hot"),
    *wide("skewed-keys", "Skewed keys", keys="skewed"),
    *wide("1-partition", "1 partition", partitions=1),
    *wide("200-partitions", "200 partitions", partitions=200),
    *wide("20-routes", "20 routes", topics=20),
    *wide("https", "https", how={"https": True}),
    *wide("avro", "Avro checking on", avro=True),
    *wide("fastapi", "FastAPI as the application", 10_000, how={"application": "framework"}),
    failing("10kB", "10 kB values", Source(400_000, value_bytes=10_000)),
    failing("headers", "Ten headers", Source(1_000_000, headers=10)),
    failing("20-routes", "20 routes", Source(1_000_000, topics=20)),
]
