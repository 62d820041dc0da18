"""Questions to the cluster, and changes to its topics."""

import asyncio
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from math import inf
from typing import Any, Literal, NamedTuple, TypeVar

from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType
from confluent_kafka.cimpl import NewTopic

from siding.core.errors import SetupError, SidingError
from siding.core.record import Place
from siding.kafka.clients import Clients
from siding.kafka.commits import Commits, read_commits
from siding.kafka.errors import Denied, KafkaTrouble, NoPermission, translate

Key = TypeVar("Key")

TIMEOUT = 5.0
_CREATE_TIMEOUT = 30.0
_NEVER = 3600.0  # the longest timeout that the client takes
# One broker with a bad certificate does not speak for the cluster.
_OTHER_BROKERS_SECONDS = 2.0


class Topic(NamedTuple):
    name: str
    id: str  # the cluster's and the topic's, with a colon between
    partitions: int
    replication: int

    def places(self) -> list[Place]:
        return [Place(self.name, number) for number in range(self.partitions)]


class NewTopicSpec(NamedTuple):
    name: str
    partitions: int
    replication: int
    configs: dict[str, str]


class Cluster:
    """Each method raises KafkaTrouble for what may pass, and Denied for a permission or a first login."""

    def __init__(self, clients: Clients) -> None:
        self.known: dict[str, Topic] = {}  # as last described
        self._clients = clients
        self._admin = clients.admin()
        self._replaced_at = -inf
        self._admitted = False
        self.answered_at = time.monotonic()
        self._id = ""

    def serve(self) -> None:
        """Lets the client run its callbacks: logs, errors and token refreshes."""
        self._admin.poll(0)

    async def describe(self, names: Collection[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""
        futures = self._admin.describe_topics(TopicCollection(list(names)), request_timeout=TIMEOUT)
        found = await self._results("describe the topic {}", futures, KafkaError.UNKNOWN_TOPIC_OR_PART)
        self._id = self._id or await self._ask_id()
        topics = {
            name: Topic(name, f"{self._id}:{d.topic_id}", len(d.partitions), len(d.partitions[0].replicas))
            for name, d in found.items()
        }
        self.known |= topics
        return topics

    async def topic_names(self) -> list[str]:
        """Every topic that the user may see."""
        try:
            return list((await asyncio.to_thread(self._admin.list_topics, timeout=TIMEOUT)).topics)
        except KafkaException as exception:
            self.serve()
            raise self._error("list the topics", exception.args[0]) from None

    async def configs(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
        futures = self._admin.describe_configs(resources, request_timeout=TIMEOUT)
        found = await self._results("read the settings of {}", {r.name: f for r, f in futures.items()})
        return {name: {key: entry.value for key, entry in entries.items()} for name, entries in found.items()}

    async def create(self, specs: Iterable[NewTopicSpec], rehearse: bool = False) -> None:
        topics = [
            NewTopic(spec.name, spec.partitions, spec.replication, config=spec.configs) for spec in specs
        ]
        futures = self._admin.create_topics(topics, request_timeout=_CREATE_TIMEOUT, validate_only=rehearse)
        await self._results("create the topic {}", futures, KafkaError.TOPIC_ALREADY_EXISTS)

    async def allowed(self, resource: Literal["topic", "group"], name: str) -> set[str] | None:
        """What the user may do with it, as in `DescribeConfigs`. None where the cluster does not say."""
        try:
            if resource == "topic":
                futures = self._admin.describe_topics(
                    TopicCollection([name]), request_timeout=TIMEOUT, include_authorized_operations=True
                )
                found = await self._results(
                    "describe the topic {}", futures, KafkaError.UNKNOWN_TOPIC_OR_PART
                )
            else:
                found = await self._ask_coordinator(
                    "describe the group {}",
                    lambda admin: partial(
                        admin.describe_consumer_groups, [name], include_authorized_operations=True
                    ),
                    KafkaError.GROUP_ID_NOT_FOUND,
                )
        except NoPermission:
            return set()
        operations = found[name].authorized_operations if found else None
        return {operation.name.title().replace("_", "") for operation in operations} if operations else None

    async def held(self, places: Collection[Place]) -> dict[Place, range]:
        """The offsets that each partition holds."""
        firsts, ends = await asyncio.gather(self._edges(places, OffsetSpec.earliest()), self.ends(places))
        return {place: range(firsts[place], ends[place]) for place in places}

    async def held_where_known(self, places: Collection[Place]) -> dict[Place, range]:
        """Leaves out the partitions that have no leader, each of which fails a request as a whole."""
        try:
            return await self.held(places)
        except KafkaTrouble:
            answers = await asyncio.gather(*(self.held([place]) for place in places), return_exceptions=True)
            if held := {place: span for a in answers if isinstance(a, dict) for place, span in a.items()}:
                return held
            raise

    async def ends(self, places: Collection[Place]) -> dict[Place, int]:
        return await self._edges(places, OffsetSpec.latest())

    async def _edges(self, places: Collection[Place], spec: OffsetSpec) -> dict[Place, int]:
        edges = await self.offsets(places, spec)
        for place, offset in edges.items():
            # While a partition's leader changes, the client may answer -1 and no error.
            if offset < 0:
                raise translate(
                    f"read the offsets of {place.topic}", KafkaError(KafkaError.LEADER_NOT_AVAILABLE)
                )
        return edges

    async def offsets(self, places: Collection[Place], spec: OffsetSpec) -> dict[Place, int]:
        if not places:
            return {}
        asked = {TopicPartition(*place): spec for place in places}
        futures = self._admin.list_offsets(asked, request_timeout=TIMEOUT)
        by_place = {Place(item.topic, item.partition): future for item, future in futures.items()}
        found = await self._results("read the offsets of {0.topic}", by_place)
        return {place: result.offset for place, result in found.items()}

    async def committed(self, group: str, places: Collection[Place]) -> Commits:
        """The offset and metadata of each partition that has a commit."""

        def ask() -> Commits:
            with closing(self._clients.reader(group)) as consumer:
                return read_commits(consumer, places)

        try:
            return await asyncio.to_thread(ask) if places else {}
        except KafkaException as exception:
            raise self._error(f"read the offsets of the group {group}", exception.args[0]) from None

    async def _ask_id(self) -> str:
        try:
            return await asyncio.to_thread(self._admin.cluster_id, TIMEOUT)
        except KafkaException as exception:
            raise self._error("learn the cluster's id", exception.args[0]) from None

    async def _ask_coordinator(
        self,
        doing: str,
        request: Callable[[AdminClient], Callable[..., Mapping[str, Future[Any]]]],
        harmless: int | None = None,
    ) -> dict[str, Any]:
        """For every request of the admin client about a group.

        The client aborts the process when it reaches a coordinator for a request that it has timed out.
        So it is given no reason to: the waiting ends here, and the client is replaced.
        """
        deadline = time.monotonic() + TIMEOUT
        while True:
            futures = request(self._admin)(request_timeout=_NEVER)
            try:
                return await self._results(doing, futures, harmless, deadline)
            except KafkaTrouble as trouble:
                # A coordinator that is new, or has just moved, takes a moment to load its groups.
                if "COORDINATOR" not in trouble.code or time.monotonic() > deadline - 1:
                    raise
            await asyncio.sleep(0.1)

    async def _results(
        self,
        doing: str,
        futures: Mapping[Key, Future[Any]],
        harmless: int | None = None,
        deadline: float = inf,
    ) -> dict[Key, Any]:
        """Waits for one request's futures. A key that failed with the `harmless` code is left out."""
        admin, results = self._admin, {}
        for key, future in futures.items():
            if not future.done():
                await self._wait_for(future, deadline)
            try:
                results[key] = future.result(0)
            except (KafkaException, TimeoutError) as exception:
                error = exception.args[0] if exception.args else KafkaError(KafkaError._TIMED_OUT)
                code = error.code()
                if error.name().startswith("_") and admin is self._admin:  # the client's own, not a broker's
                    self._replace_client()
                if code != harmless:
                    raise self._error(doing.format(key), error) from None
        self._admitted, self.answered_at = True, time.monotonic()
        self._clients.last_error = self._clients.refusal = None
        return results

    async def _wait_for(self, future: Future[Any], deadline: float) -> None:
        waiting = [asyncio.wrap_future(future)]
        waiting[0].add_done_callback(asyncio.Future.exception)  # the caller reads it from `future`
        others_heard_at = time.monotonic() + _OTHER_BROKERS_SECONDS
        while not (await asyncio.wait(waiting, timeout=0.1))[0] and time.monotonic() < deadline:
            self.serve()
            # A refused login looks like a cluster that does not answer, until the request times out.
            if self._clients.refusal and not self._admitted and time.monotonic() > others_heard_at:
                raise self._error("log in", KafkaError(KafkaError._TIMED_OUT))

    def _replace_client(self) -> None:
        """After a broker's restart, the client may go on asking a coordinator or leader that it remembers."""
        if time.monotonic() < self._replaced_at + TIMEOUT:
            return
        self._replaced_at = time.monotonic()
        try:
            retired, self._admin = [self._admin], self._clients.admin()
        except SetupError:  # a certificate's file is being replaced
            return
        # Destroying it blocks, and must wait for the requests that it still has.
        timer = threading.Timer(_CREATE_TIMEOUT + 1, retired.clear)
        timer.daemon = True
        timer.start()

    def _error(self, doing: str, error: KafkaError) -> SidingError:
        if error.code() not in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT):
            return translate(doing, error)
        if refusal := self._clients.refusal:
            trouble = KafkaTrouble("log in", KafkaError(KafkaError._AUTHENTICATION, refusal))
            # A login that once worked may work again, and the calls in flight are worth waiting for.
            return trouble if self._admitted else Denied(str(trouble))
        cause = self._clients.last_error
        if cause is None and not self._admitted:
            # A listener that expects TLS or SASL hangs up on a client without, and the client says nothing.
            cause = KafkaError(error.code(), "no answer; does kafka.security.protocol fit this listener?")
        return KafkaTrouble(f"reach {self._clients.servers}", cause) if cause else translate(doing, error)
