"""Logins and ACLs, on one Apache Kafka broker that has a listener for each kind of login."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import trustme

from tests.support.commands import create_topics
from tests.support.fates import fate
from tests.support.process import free_port
from tests.support.secure import PASSWORD, TOKEN_SECONDS
from tests.support.secure_commands import MARKER, Commands
from tests.support.secure_proxy import FlakyDoor
from tests.support.waiting import wait_until

# Keeps the tests on one worker, and so on one broker.
pytestmark = pytest.mark.xdist_group("secure")

REFUSED = "the login to Kafka is refused"


@pytest.fixture
def kafka(secure):
    return secure.kafka()


@pytest.fixture
def admit(secure, kafka, tmp_path):
    """The properties of a new user who has exactly the ACLs that `siding topics` prints for a holder."""

    def admit(listener, route, holder="run", edit=list):
        user = kafka.name(holder)
        printed = Commands(tmp_path, kafka.settings, route)("topics --offline --json").lines("acl")
        secure.grant(user, edit(acl for acl in printed if acl["holder"] == holder))
        return secure.login(listener, user)

    return admit


@pytest.fixture(autouse=True)
def no_secret_is_logged(siding):
    yield
    assert not [instance.log for instance in siding.instances if MARKER in instance.log]


def origins(records):
    return [record.origin for record in records]


def at_once(work, items):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, items))


def test_tls_alone(secure, new_route, siding):
    route = new_route()
    origin = route.source.produce(fate("error"))
    without_tls = siding.launch(route, kafka={"bootstrap.servers": secure.addresses["TLS"]})
    siding(route, kafka=secure.login("TLS", None))

    assert origins(route.dlq.read(1)) == [origin]
    wait_until(lambda: "security.protocol" in without_tls.log)


def test_the_printed_acls_are_enough_with_a_handler(admit, new_route, siding, tmp_path):
    route = new_route(start="latest")
    runner = admit("MTLS", route)
    operate = Commands(tmp_path, admit("SCRAM", route, "operator"), route)
    Commands(tmp_path, runner, route)("check")
    instance = siding(route, kafka=runner)
    route.wait_for_owners(1)
    route.source.produce_many([fate("error")] * 2)
    route.dlq.read(2)

    operate("pause")
    wait_until(lambda: instance.metric("siding_route_state", state="paused"))
    _, offset = route.source.produce()
    operate(f"skip --partition 0 --offset {offset} --yes")
    route.dlq.read(3)
    at_once(operate, ["resume", "status", "topics", "dlq list --payloads", "dlq show 0:0", "dlq stats"])
    wait_until(lambda: instance.metric("siding_dlq_pending") == 3)
    route.app.override("ok")
    at_once(
        operate,
        ["dlq replay --id 0:0 --yes", "dlq replay --id 0:1 --to-source --yes", "dlq discard --id 0:2 --yes"],
    )
    wait_until(lambda: len([call for call in route.app.calls() if call.outcome == "done"]) == 2)

    assert operate("dlq purge --before 2999-01-01 --yes --json").lines()[0]["deleted"] == 3
    instance.stop()
    assert "AUTHORIZATION" not in instance.log.upper()


def test_the_printed_acls_are_enough_beside_a_consumer(admit, new_route, siding, tmp_path):
    route = new_route(topics={"create": False})
    route.app = None
    operate = Commands(tmp_path, admit("MTLS", route, "operator"), route)
    operate("topics --create")
    runner = admit("SCRAM", route)
    instance = siding(route, kafka=runner)
    route.source.produce_many([b"one", b"two"])
    route.topic("failed").produce(b"one")

    assert [copy.value for copy in route.due.read(1)] == [b"one"]
    wait_until(lambda: instance.metric("siding_partition_lag") == 2)
    operate("skip --partition 0 --offset 0 --yes")
    assert route.committed() == {0: 1}
    at_once(operate, ["status", "dlq replay --yes"])
    # No application runs here, which is all that there is to say.
    [finding] = Commands(tmp_path, runner, route)("check --json").lines("finding")
    assert (finding["level"], "has no commit" in finding["message"]) == ("warning", True)
    instance.stop()
    assert "AUTHORIZATION" not in instance.log.upper()


def test_each_missing_permission_is_named(secure, kafka, admit, new_route, tmp_path):
    route = new_route()
    route.due.create()
    route.dlq.create()
    withheld = {route.due.name: "Write", route.topic("state").name: "Create", route.group: "Read"}

    def edit(acls):
        for acl in acls:
            if acl["name"] != route.dlq.name:
                yield acl | {"operations": [o for o in acl["operations"] if o != withheld.get(acl["name"])]}

    check = Commands(tmp_path, admit("SCRAM", route, edit=edit), route).attempt("check --json")
    stranger = Commands(tmp_path, secure.login("SCRAM", kafka.name("stranger")), route)
    run, topics = at_once(stranger.attempt, ["run", "topics --json"])

    assert check.code == 2
    assert check.findings("problem") == [
        f"no permission to Write on the topic {route.due.name}",
        f"no permission to Read, Write, DescribeConfigs on the topic {route.dlq.name}",
        f"no permission to Read on the group {route.group}",
        f"{route.topic('state').name} does not exist, and there is no permission to Create it",
    ]
    assert (run.code, "no permission" in run.err) == (2, True)
    assert (topics.code, "no permission" in topics.err, bool(topics.lines("acl"))) == (0, True, True)


def test_whoever_may_write_nothing_is_told_so(admit, new_route, tmp_path):
    route = new_route()
    create_topics(route)
    route.waiting.create(config={"retention.ms": -1})

    def read_only(acls):
        return [acl | {"operations": [o for o in acl["operations"] if o != "Write"]} for acl in acls]

    commands = Commands(tmp_path, admit("SCRAM", route, edit=read_only), route)
    status, *refused = at_once(commands.attempt, ["status", "pause", "run"])
    assert status.code == 0
    assert [(one.code, "no permission to write" in one.err.lower()) for one in refused] == [(2, True)] * 2


@pytest.mark.parametrize("exists", [False, True])
def test_the_acls_of_a_route_that_did_not_keep_order_are_not_enough(admit, new_route, tmp_path, exists):
    route = new_route(overtaking=True)
    login = admit("SCRAM", route)
    route.settings["overtaking"] = False
    if exists:
        route.waiting.create(config={"retention.ms": -1})
    for outcome in at_once(Commands(tmp_path, login, route).attempt, ["check", "run"]):
        said = " ".join((outcome.out + outcome.err).split())
        assert (outcome.code, route.waiting.name in said, "overtaking: true" in said) == (2, True, True)


def test_a_refused_login_ends_the_start(secure, kafka, tmp_path):
    other = trustme.CA()
    other.cert_pem.write_to_path(stranger := str(tmp_path / "other.pem"))
    tls, scram, oauth = (secure.login(listener, kafka.name("user")) for listener in ("TLS", "SCRAM", "OAUTH"))
    cases = [
        (scram | {"sasl.password": f"wrong-{MARKER}"}, "invalid credentials"),
        (scram | {"sasl.mechanism": "PLAIN"}, "supported mechanisms: SCRAM-SHA-512"),
        (tls | {"ssl.ca.location": stranger}, "certificate verify failed"),
        (secure.login("MTLS", "ann") | secure.client_certificate("bob", other), "alert"),
        (oauth | {"sasl.oauthbearer.client.secret": f"wrong-{MARKER}"}, "invalid_client"),
        # The broker is not Amazon's, so it gets the signer's token and refuses it.
        (
            tls
            | {
                "bootstrap.servers": oauth["bootstrap.servers"],
                "security.protocol": "SASL_SSL",
                "sasl.mechanism": "AWS_MSK_IAM",
            },
            "invalid_token",
        ),
    ]
    env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    env |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], str(tmp_path / "none"))
    env |= {"AWS_ACCESS_KEY_ID": "MADEUP", "AWS_SECRET_ACCESS_KEY": MARKER, "AWS_REGION": "eu-north-1"}
    env |= {"AWS_EC2_METADATA_DISABLED": "true"}

    def start(case):
        outcome = Commands(tmp_path, case[0], {"topic": "orders", "group": "billing"}, env=env).attempt("run")
        assert outcome.code == 2, outcome.err
        assert case[1] in outcome.err.partition("siding: Kafka: cannot log in: ")[2], outcome.err

    at_once(start, cases)


def test_an_outage_at_start_is_not_a_refused_login(secure, admit, new_route, siding):
    route, waiting = new_route(), new_route()
    scram, oauth = admit("SCRAM", route), admit("OAUTH", waiting)
    nowhere = {"sasl.oauthbearer.token.endpoint.url": f"https://ann:{MARKER}@127.0.0.1:{free_port()}/token"}
    origin = route.source.produce()
    with closing(FlakyDoor(scram["bootstrap.servers"])) as door:
        door.cut_after = 1
        tokenless = siding.launch(waiting, kafka=oauth | nowhere)
        instance = siding.launch(
            route, kafka=scram | {"bootstrap.servers": door.address, "reconnect.backoff.max.ms": 100}
        )
        # From the first message of TLS to the last of SCRAM.
        for writes in range(1, 7):
            door.cut_after, door.cuts = writes, 0
            wait_until(lambda: door.cuts >= 15)
        wait_until(lambda: tokenless.events(event="waiting for Kafka"))
        door.cut_after = None
        route.app.wait_until_done([origin])

    assert "Could not connect" in tokenless.events(event="waiting for Kafka")[0]["error"]
    assert instance.events(event=REFUSED) == tokenless.events(event=REFUSED) == []


def test_tokens_are_renewed_in_idle_clients(admit, new_route, siding, tmp_path):
    route = new_route()
    login = admit("OAUTH", route)
    siding(route, kafka=login)
    # So large a record is copied by a client of its own, which is idle from then on.
    route.source.produce(fate("reject", 1_000_000))
    route.dlq.read(1)
    idle_until = time.monotonic() + 2.2 * TOKEN_SECONDS
    operate = Commands(tmp_path, admit("OAUTH", route, "operator"), route)
    wait_until(lambda: time.monotonic() > idle_until)
    failing = [route.source.produce(fate("error", size)) for size in (0, 1_000_000)]

    assert sorted(origins(route.tier("300ms").read(2))) == failing
    route.dlq.read(3)
    assert operate("dlq replay --yes --json").lines()[0]["replayed"] == 3
    operate("status")


def test_a_login_that_starts_failing_is_loud_and_loses_nothing(secure, admit, new_route, siding):
    routes = new_route(), new_route()
    scram, oauth = admit("SCRAM", routes[0]), admit("OAUTH", routes[1])
    refused, tokenless = siding(routes[0], kafka=scram), siding(routes[1], kafka=oauth)
    for route in routes:
        route.source.produce(fate("hang,error ok"))
        route.app.wait_for_calls(1)

    secure.set_password(scram["sasl.username"], "changed")
    secure.tokens.statuses[oauth["sasl.oauthbearer.client.id"]] = 404
    wait_until(lambda: refused.events(event=REFUSED, level="error") and tokenless.events(facility="OIDC"))
    for route in routes:
        route.app.release()
        route.source.produce(fate("error ok"))
    wait_until(lambda: "partitions lost" in refused.log and "partitions lost" in tokenless.log)
    secure.set_password(scram["sasl.username"], PASSWORD)
    secure.tokens.statuses.clear()

    for route in routes:
        route.app.wait_until_done([(0, 0), (0, 1)])
        assert route.dlq.count() == 0
