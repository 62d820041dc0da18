"""A route as a test sees it: its settings, its application and its topics."""

from dataclasses import dataclass

from siding.core.progress import checkpoint
from tests.support.app import App
from tests.support.topics import Topic
from tests.support.waiting import wait_for

DEFAULT_TIERS = ["5s", "1m", "15m"]


@dataclass
class Route:
    source: Topic
    group: str
    app: App | None
    settings: dict

    def config(self):
        """The route's entry in the configuration file."""
        handler = {"handler": self.app.handler | self.settings.get("handler", {})} if self.app else {}
        return {"topic": self.source.name, "group": self.group} | self.settings | handler

    @property
    def scheduler_group(self):
        return f"{self.group}.siding.scheduler"

    def topic(self, suffix):
        return Topic(self.source.kafka, f"{self.source.name}.{self.group}.{suffix}")

    def tier(self, delay):
        return self.topic(f"retry.{delay}")

    def tiers(self):
        """The retry topics that exist."""
        kafka, prefix = self.source.kafka, self.tier("").name
        return [Topic(kafka, name) for name in sorted(kafka.topic_names()) if name.startswith(prefix)]

    @property
    def due(self):
        return self.topic("due")

    @property
    def waiting(self):
        return self.topic("waiting")

    @property
    def dlq(self):
        return self.topic("dlq")

    def committed(self):
        return self.source.committed(self.group)

    def wait_for_owners(self, count):
        """Wait until the source's partitions are shared among this many instances."""
        __tracebackhide__ = True
        return self.source.wait_for_owners(self.group, count)

    def wait_until_committed(self):
        """Wait until every source record is handled or has stepped aside."""
        __tracebackhide__ = True
        wait_for(self.committed, self.source.end_offsets())

    def wait_until_drained(self):
        """Wait until every record is handled or dead-lettered, and committed at every hop."""
        __tracebackhide__ = True
        wait_for(lambda: self._backlog() or self.locked_partitions(), {})

    def locked_partitions(self):
        """By the commits of `waiting`. Its end says nothing: a write that does not count may lie there."""
        commits = self.waiting.commits(self.group)
        return {
            number: offset
            for number, (offset, metadata) in commits.items()
            if metadata
            if checkpoint.decode(metadata, offset, checkpoint.topic_id_in(metadata, offset)).first_to_read
            == offset
        }

    def _backlog(self):
        readers = {self.source: self.group, self.due: self.group}
        readers |= dict.fromkeys(self.tiers(), self.scheduler_group)
        # Commits first: a record that hops on meanwhile then shows in the next topic's end offsets.
        committed = {topic: topic.committed(group) for topic, group in readers.items()}
        return {
            (topic.name, partition): behind
            for topic in readers
            for partition, end in topic.end_offsets().items()
            if (behind := end - committed[topic].get(partition, 0))
        }
