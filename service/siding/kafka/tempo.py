"""How often the clients of a process ask, and how much they hold.

Each route has several clients. With many routes each does less, so that the process as a whole stays light.
"""


class Tempo:
    def __init__(self, routes: int = 1) -> None:
        # How long an idle client waits, and so how soon it heeds a change.
        self.idle_wait = min(max(routes / 20, 0.1), 1.0)
        self.state_interval = max(self.idle_wait, 0.5)
        self.survey_interval = self.idle_wait * 100  # for new partitions, and for a reader that is stuck
        self.heartbeat_ms = 1000 * max(round(3 * self.idle_wait), 1)
        self.reader_properties = {
            "fetch.wait.max.ms": min(max(5 * routes**2, 100), 2000),  # a resumed partition waits this long
            "topic.metadata.refresh.interval.ms": round(self.survey_interval * 1000),
            # The clients' own queues are outside the read-ahead, so they stay short.
            "queued.min.messages": max(10_000 // routes, 1000),
            "queued.max.messages.kbytes": max(4096 // routes, 1024),
            "max.partition.fetch.bytes": max(256 // routes, 64) << 10,
        }
