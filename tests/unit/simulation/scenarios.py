"""Each scenario starts one episode. To add one, write a function of the world and list it at the end."""

from functools import partial

from tests.unit.simulation.application import OUTAGES
from tests.unit.simulation.fates import FATES
from tests.unit.simulation.kafka import COMMIT_FAULTS, WRITE_FAULTS
from tests.unit.simulation.layout import SESSION_TIMEOUT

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
]
