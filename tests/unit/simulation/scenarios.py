"""Each scenario starts one episode. To add one, write a function of the world and list it at the end."""

from functools import partial

from tests.unit.simulation.application import OUTAGES
from tests.unit.simulation.fates import FATES
from tests.unit.simulation.kafka import COMMIT_FAULTS, WRITE_FAULTS
from tests.unit.simulation.layout import DRAIN_TIMEOUT, SESSION_TIMEOUT

_SICK = [fate for fate in FATES if fate not in ("healthy", "killer")]


def burst(world, killers=0, seconds=0.0):
    """Records of mixed fates on every source, too few of them sick to look like an outage."""
    random = world.random
    for topic in world.sources:
        fates = ["healthy"] * 100 + random.choices(_SICK, k=random.randrange(15)) + ["killer"] * killers
        for fate in random.sample(fates, len(fates)):
            world.later(random.uniform(0, seconds), world.produce, topic, fate)


def now_and_then(world, times, trouble):
    """Each time to a random pod, mostly while the burst is being delivered."""
    for _ in range(times):
        world.later(world.random.expovariate(0.2), trouble, world.random.choice(world.pods))


def killers(world):
    world.episode.only_killers = True
    burst(world, killers=world.random.randint(1, 2))


def killers_of_the_pod(world):
    world.episode.dies_with_handler = world.episode.may_repeat = True
    killers(world)


def outage(world):
    random = world.random
    endpoint = random.choice(world.layout.routes).endpoint

    def switch_to(kind):
        for pod in world.pods:
            pod.applications[endpoint].outage = kind
            if kind == "down":
                pod.applications[endpoint].drop_calls()

    def enough_records_to_notice():
        for topic in world.sources:
            for number in range(30 * world.layout.partitions):
                world.produce(topic, "healthy", number % world.layout.partitions)

    burst(world)
    world.later(start := random.uniform(0, 0.5), switch_to, random.choice(OUTAGES))
    # Twice, since a slow call from before the outage may still succeed, and end the first hold.
    for seconds in (0, 1.5):
        world.later(start + seconds, enough_records_to_notice)
    world.later(random.uniform(1, world.layout.patience + 30), switch_to, None)


def one_application_down(world):
    """For longer than `release_after`, at times, so that the other instances take over."""
    application = world.random.choice(list(world.random.choice(world.pods).applications.values()))
    burst(world, seconds=60)
    world.later(world.random.uniform(0, 5), setattr, application, "outage", "down")
    world.later(world.random.uniform(10, 90), setattr, application, "outage", None)


def poison_run(world):
    burst(world)
    topic = world.random.choice(world.sources)
    for fate in ["poison"] * 60 + ["healthy"] * 10:
        world.later(0, world.produce, topic, fate)


def clean_restarts(world):
    burst(world, killers=world.random.randrange(2), seconds=world.random.choice([0, 15]))
    now_and_then(world, 5, lambda pod: pod.restart())


def route_restarts(world):
    def restart_a_route(pod):
        instance, plan = pod.instance, world.random.choice(world.layout.routes)
        if instance.is_whole:
            pause = world.random.choice([0, 1, 20])
            instance.stop_route(plan, then=partial(instance.process.after, pause, instance.start_route, plan))

    burst(world, killers=world.random.randrange(2), seconds=world.random.choice([0, 15]))
    now_and_then(world, 5, restart_a_route)


def kills(world):
    world.episode.may_repeat = True
    burst(world, killers=world.random.randrange(3), seconds=world.random.choice([0, 15]))
    now_and_then(world, 1, lambda pod: pod.kill())
    now_and_then(world, 2, lambda pod: pod.restart())


def freezes(world):
    def freeze(pod):
        if pod.instance.is_whole:
            pod.instance.freeze(world.random.uniform(0.5, 2.5) * SESSION_TIMEOUT)

    world.episode.may_repeat = True
    burst(world, seconds=world.random.choice([0, 30]))
    now_and_then(world, 3, freeze)
    now_and_then(world, 1, lambda pod: pod.restart())


def failing_writes(world):
    _kafka_fails(world, "write_faults", WRITE_FAULTS)


def failing_commits(world):
    _kafka_fails(world, "commit_faults", COMMIT_FAULTS)


def _kafka_fails(world, requests, faults):
    random = world.random
    setattr(world.kafka, requests, random.sample([None, *faults], random.randint(1, 3)))
    world.later(random.uniform(3, 3 * SESSION_TIMEOUT), setattr, world.kafka, requests, [None])
    world.episode.may_repeat = True
    burst(world, killers=random.randrange(2), seconds=random.choice([0, 15]))
    now_and_then(world, random.randrange(2), lambda pod: pod.kill())
    now_and_then(world, random.randrange(3), lambda pod: pod.restart())


def double_writes(world):
    world.kafka.write_faults = [None, "stored but failed", "stored late"]
    world.later(world.random.uniform(3, 60), setattr, world.kafka, "write_faults", [None])
    world.episode.may_repeat = world.episode.only_writes_fail = True
    burst(world, seconds=world.random.choice([0, 15]))


def stuck_key(world, trouble=True):
    """More records behind one than the read-ahead holds. Returns the stuck one of each source."""
    random, stuck = world.random, []
    for topic in world.sources:
        stuck.append(world.produce(topic, random.choice(["hang", "poison"]), key=1))
        for fate in random.choices(["healthy", "flaky", "rejected"], [96, 2, 2], k=250):
            world.produce(topic, fate, key=random.choice([1, 1, 1, 1, random.randrange(1, 30)]))
    if trouble:
        world.episode.may_repeat = True
        now_and_then(world, random.randrange(3), lambda pod: pod.kill())
        now_and_then(world, random.randrange(3), lambda pod: pod.restart())
    return stuck


def replays(world):
    """Of a key that is locked, and whose retries take a while to fail."""
    stuck_key(world, trouble=world.random.random() < 0.3)
    for topic in world.sources:
        for fate in world.random.choices(["healthy", "slow", "flaky"], k=30):
            world.later(world.random.uniform(0, 20), world.replay, topic, fate, 1)


def skips(world):
    """Of a stuck record, and of some that wait behind it."""

    def skip(tp, first):
        offsets = range(first, first + world.random.choice([1, 20]))
        for plan in world.layout.routes:
            if plan.names.source == tp.topic and plan.names.due != tp.topic:
                world.skip(plan, tp, offsets)

    for tp, offset, _ in stuck_key(world, trouble=world.random.random() < 0.5):
        world.later(world.random.choice([0.5, 1.5, 5, 30]), skip, tp, offset)


def moved_commits(world):
    """Deleted, or reset to either end, while records wait behind their keys."""
    kafka, random = world.kafka, world.random
    plans = [plan for plan in world.layout.routes if plan.delivery.keeps_order]
    topics = [(plan, name) for plan in plans for name in (plan.names.source, plan.names.due)]
    starts = {tp: len(kafka.logs[tp]) for _, name in topics for tp in kafka.topic(name).tps()}

    def move():
        for tp, start in starts.items():  # earlier episodes have expired
            kafka.trim(tp, start)
        for plan, name in [*topics, *((plan, plan.names.waiting) for plan in plans)]:
            for tp in kafka.topic(name).tps() if random.random() < 0.7 else ():
                # To pass over records of the source would be the operator's own wish.
                ends = [] if name == plan.names.source else [len(kafka.logs[tp])]
                kafka.move_commit(plan.names.group, tp, random.choice([None, kafka.starts[tp], *ends]))

    world.episode.commits_move = True
    stuck_key(world, trouble=False)
    _while_all_are_down(world, move)


def recreated_source(world):
    def recreate():
        for topic in world.sources:
            plans = [plan for plan in world.layout.routes if plan.names.source == topic]
            places = [(plan.names.group, tp) for plan in plans for tp in world.kafka.topic(topic).tps()]
            # What was not read is gone with the topic.
            if all(
                world.kafka.committed(*place).offset == len(world.kafka.logs[place[1]]) for place in places
            ):
                world.kafka.recreate(topic)
        stuck_key(world, trouble=False)

    stuck_key(world, trouble=False)
    _while_all_are_down(world, recreate)


def _while_all_are_down(world, change):
    def stop_all():
        for pod in world.pods:
            pod.stays_down = True
            world.random.choice([pod.kill, pod.restart])()
        world.later(DRAIN_TIMEOUT + SESSION_TIMEOUT, change_and_start)

    def change_and_start():
        for pod in world.pods:
            pod.kill()
        change()
        for pod in world.pods:
            pod.stays_down = False

    world.episode.may_repeat = True
    world.later(world.random.choice([0.3, 3, 20]), stop_all)


SCENARIOS = [
    killers,
    killers_of_the_pod,
    outage,
    one_application_down,
    poison_run,
    clean_restarts,
    route_restarts,
    kills,
    freezes,
    failing_writes,
    failing_commits,
    double_writes,
    stuck_key,
    replays,
    skips,
    moved_commits,
    recreated_source,
]
