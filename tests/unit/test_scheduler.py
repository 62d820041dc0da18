"""A tier that two routes share."""

import gc
import weakref

from siding.core import headers
from siding.core.names import Names
from siding.core.record import History
from siding.core.retry.scheduler import Scheduler
from siding.core.settings import RetrySettings
from siding.core.stats import RouteStats
from tests.unit.rig import DRAIN_TIMEOUT, WALL_MS, Member, record_at

TIER = "billing.retry.5s"
ORDERS, REFUNDS = (
    Names.of(topic, "billing", {"retry": "{group}.retry.{delay}"}) for topic in ("orders", "refunds")
)


class SharedTier:
    def __init__(self):
        self.member = Member()
        self.driver = self.member.driver
        self.scheduler = Scheduler(self.member.group)
        self._writing = []
        self.driver.carry_out[self.scheduler] = lambda actions: self._writing.extend(actions.write)
        self.start(ORDERS)
        self.start(REFUNDS)
        self.member.assign(TIER, 0)

    def start(self, names):
        self.scheduler.add_route(RetrySettings(names, (5,), 0, 1800), [TIER], RouteStats())
        self.driver.step_soon(self.scheduler)

    def stop(self, names):
        self.driver.step_soon(self.scheduler)
        return self.scheduler.remove_route(names, [TIER], DRAIN_TIMEOUT)

    def add(self, *routes):
        """A record of each, due in five seconds."""
        partition, now, records = self.scheduler.partitions[TIER, 0], self.driver.now, []
        for offset, names in enumerate(routes, partition.offsets.next):
            history = History(names.source, 0, offset, WALL_MS, attempts=1, due_at=now.wall_ms + 5000)
            carried = headers.write(history, names.group)
            records.append(record_at(offset, partition=partition, carried=carried, timestamp=now.wall_ms))
        self.scheduler.records_read(partition, records, records[-1].offset + 1, now)
        self.driver.step_soon(self.scheduler)

    def copies(self, after):
        """Confirms and commits them. Returns the offset and the destination of each."""
        self.driver.run(after)
        forwards, self._writing = self._writing, []
        self.scheduler.writes_ended(forwards, [], self.driver.now)
        self.member.commit(after=1)
        return [(forward.record.offset, forward.topic) for forward in forwards]


def test_each_record_goes_to_the_due_of_its_own_route_when_its_wait_is_over():
    tier = SharedTier()
    tier.add(ORDERS, REFUNDS, ORDERS)
    assert tier.copies(after=3.9) == []
    assert tier.copies(after=0.2) == [(0, ORDERS.due), (1, REFUNDS.due), (2, ORDERS.due)]
    assert tier.member.checkpoint(TIER).offset == 3


def test_the_records_of_a_stopped_route_stay_uncommitted_until_it_runs_again():
    tier = SharedTier()
    assert tier.stop(REFUNDS) == []
    tier.add(REFUNDS, ORDERS)
    assert tier.copies(after=6) == [(1, ORDERS.due)]
    committed = tier.member.checkpoint(TIER)
    assert (committed.offset, committed.finished) == (0, [range(1, 2)])

    tier.start(REFUNDS)
    assert (tier.copies(after=0), tier.member.checkpoint(TIER).offset) == ([(0, REFUNDS.due)], 2)


def test_a_tier_is_given_up_with_its_last_route():
    tier = SharedTier()
    tier.add(ORDERS)
    assert (tier.stop(REFUNDS), tier.stop(ORDERS)) == ([], [TIER])
    tier.member.commit()
    assert (tier.copies(after=6), tier.member.subscription, tier.scheduler.partitions) == ([], [], {})


def test_the_records_of_a_stopped_route_leave_memory_with_their_partition():
    tier = SharedTier()
    tier.stop(REFUNDS)
    tier.add(REFUNDS)
    partition = weakref.ref(tier.scheduler.partitions[TIER, 0])
    tier.member.revoke(TIER, 0)
    tier.member.commit(after=1)
    gc.collect()
    assert partition() is None
