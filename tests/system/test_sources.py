"""Where reading starts, and sources that are not a plain run of records."""

from confluent_kafka import Producer, TopicPartition

from tests.support.fates import fate
from tests.support.waiting import TIMEOUT, wait_for, wait_until


def test_a_group_goes_on_from_its_earlier_commit(kafka, new_route, siding):
    route = new_route()
    origins = route.source.produce_many([b"ok"] * 10)
    with kafka.consumer(route.group) as consumer:
        commit = TopicPartition(route.source.name, 0, 4, "another client's metadata")
        consumer.commit(offsets=[commit], asynchronous=False)
    siding(route)
    route.wait_until_drained()

    assert sorted(call.origin for call in route.app.calls()) == origins[4:]


def test_latest_means_the_end_at_the_first_start(new_route, siding):
    route = new_route(partitions=2, start="latest")
    route.source.produce_many([b"old"] * 10)
    instance = siding(route)
    while_running = route.source.produce(fate("error ok"), partition=0)
    route.app.wait_until_done([while_running])
    instance.stop()

    while_stopped = route.source.produce(partition=1)
    siding(route)
    route.wait_until_drained()

    assert {call.origin for call in route.app.calls()} == {while_running, while_stopped}


def test_a_partition_added_later_is_read_from_its_first_record(new_route, siding):
    route = new_route(start="latest")
    siding(route, kafka={"topic.metadata.refresh.interval.ms": 1000})
    route.wait_for_owners(1)

    route.source.grow(2)

    route.app.wait_until_done(route.source.produce_many([b"ok", fate("error ok")], partition=1))


def test_commits_reach_the_end_of_a_compacted_source(kafka, new_route, siding):
    source = kafka.topic(
        config={"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}
    )
    source.produce(key=b"first")
    source.produce_many([b"ok"] * 100, key=b"overwritten")
    # Kafka compacts a segment only once later records have closed it.
    with source.traffic([b"ok"]):
        wait_until(lambda: sum(record.key == b"overwritten" for record in source.read()) == 1)
    route = new_route(source=source)
    siding(route)
    route.wait_until_drained()

    assert route.app.done() == {(0, record.offset) for record in source.read()}


def test_aborted_records_are_never_delivered_and_leave_no_lag(kafka, new_route, siding):
    route = new_route()
    producer = Producer(kafka.settings | {"transactional.id": kafka.name("writer")})
    producer.init_transactions(TIMEOUT)
    for value in (b"aborted", b"kept", b"aborted", b"kept", b"aborted"):
        producer.begin_transaction()
        producer.produce(route.source.name, value)
        producer.flush(TIMEOUT)
        (producer.commit_transaction if value == b"kept" else producer.abort_transaction)(TIMEOUT)
    instance = siding(route)

    # Each transaction's marker takes an offset too.
    wait_for(route.committed, {0: 10})
    wait_for(lambda: instance.metric("siding_partition_lag"), 0)
    assert [call.value for call in route.app.calls()] == [b"kept", b"kept"]


def test_memory_levels_off_far_below_the_size_of_the_backlog(new_route, siding):
    route = new_route(partitions=2, handler={"timeout": "5m"})
    route.source.produce(fate("hang"), key=b"stuck")
    route.source.produce_many([fate("sleep=0.05", size=25_000)] * 24_000)  # 600 MB
    instance = siding(route)

    def peak_after(handled):
        wait_until(lambda: (instance.metric("siding_deliveries_total") or 0) >= handled)
        return instance.peak_megabytes()

    early = peak_after(2000)
    late = peak_after(8000)  # another 150 MB have passed the stuck record
    assert late - early < 40
    assert late < 400
    assert route.committed()[0] == 0
