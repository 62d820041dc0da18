import os
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from siding.config.load import load, parse
from siding.config.models import Handler, Metrics, Outage, Route, Schema, Settings, Templates, Tier, Topics
from siding.core.errors import SetupError

ROOT = Path(__file__).parents[2]
KAFKA = "kafka:\n  bootstrap.servers: localhost:9092\n"
ROUTES = "routes:\n  - topic: orders\n    group: billing\n"
URL = "url: 'http://127.0.0.1:8080/'"
SECRET = "hunter2"


def route(*lines):
    """A file with one route, whose further keys start on line 6."""
    return KAFKA + ROUTES + "".join(f"    {line}\n" for line in lines)


def routes(*entries, defaults="{}"):
    """A file whose routes start on line 5."""
    return f"{KAFKA}defaults: {defaults}\nroutes:\n" + "".join(f"  - {{{entry}}}\n" for entry in entries)


def kafka(*lines):
    """A file whose further client properties start on line 3."""
    return KAFKA + "".join(f"  {line}\n" for line in lines) + ROUTES


@pytest.fixture(autouse=True)
def _clean_surroundings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("SIDING_")]:
        monkeypatch.delenv(name)


def read(content):
    Path("s.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(Path("s.yaml"))


def refusal(content):
    with pytest.raises(SetupError) as caught:
        read(content)
    return str(caught.value)


def test_the_minimal_example_takes_the_documented_defaults():
    settings = load(ROOT / "config/minimal.yaml")
    (only,) = settings.routes
    assert (settings.metrics.listen, settings.drain_timeout) == (("127.0.0.1", 9464), 20)
    assert [(tier.delay, tier.attempts) for tier in only.tiers] == [(5, 1), (60, 1), (900, 1)]
    assert (only.deadline, only.outage.after, only.topics.dlq_retention) == (1800, 20, None)
    assert only.names.dlq == "orders.billing.dlq"


def test_the_full_example_shows_the_real_defaults():
    examples = {"owner": True, "handler": {"headers", "statuses"}}
    full, minimal = load(ROOT / "config/full.yaml"), load(ROOT / "config/minimal.yaml")
    assert full.model_dump(exclude={"routes"}) == minimal.model_dump(exclude={"routes"})
    assert full.routes[0].model_dump(exclude=examples) == minimal.routes[0].model_dump(exclude=examples)
    assert full.routes[0].handler.statuses == {409: "done", 404: "rejected"}
    assert [r.owner for r in full.routes] == ["team-payments", "team-payments", "team-logistics"]


@pytest.mark.parametrize(
    "model", [Settings, Metrics, Route, Handler, Tier, Outage, Schema, Topics, Templates]
)
def test_every_key_is_in_the_full_example_and_the_reference(model):
    example, reference = (ROOT / "config/full.yaml").read_text(), (ROOT / "docs/configuration.md").read_text()
    for key in (field.alias or name for name, field in model.model_fields.items()):
        assert f"{key}:" in example
        assert re.search(rf"[`.{{ ]{key}[`.:]", reference)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\N{BYTE ORDER MARK}" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "---\n" + text + "...\n",
        lambda text: text.replace("[5s, 1m, 15m]", "[5 s, 60s, 14m60s]").replace("10MiB", "10 Mi"),
        lambda text: text.replace("true", "Yes").replace("rejections: false", "rejections: off"),
    ],
)
def test_the_way_a_file_is_saved_or_typed_changes_nothing(save):
    text = (ROOT / "config/full.yaml").read_text()
    assert read(save(text)) == read(text)


def test_a_map_built_in_code_gives_the_same_and_ignores_the_environment(monkeypatch):
    expected = load(ROOT / "config/full.yaml")
    monkeypatch.setenv("SIDING_DRAIN_TIMEOUT", "1s")
    data = YAML().load(ROOT / "config/full.yaml")
    data["routes"][0]["tiers"] = [5, 60.0, {"delay": 900}]
    data["kafka"] |= {"linger.ms": 5, "enable.idempotence": True}
    settings = parse(data)
    assert (settings.routes, settings.drain_timeout) == (expected.routes, 20)
    assert settings.kafka == expected.kafka | {"linger.ms": "5", "enable.idempotence": "true"}


@pytest.mark.parametrize("text", ["007", "0123", "1e3", "no", "True", "1.10", "0x1F", "2024-01-02", "1_000"])
def test_text_that_looks_like_something_else_stays_as_typed(text):
    settings = read(kafka(f"sasl.password: {text}").replace("orders", text).replace("billing", text))
    assert settings.kafka["sasl.password"] == settings.routes[0].topic == settings.routes[0].group == text


def test_a_list_of_brokers_is_joined():
    assert read("kafka: {bootstrap.servers: [a:1, b:2]}\n" + ROUTES).kafka == {"bootstrap.servers": "a:1,b:2"}


def test_anchors_and_merge_keys_follow_yaml():
    anchors = "x-a: &a {group: a, jitter: 0}\nx-b: &b {group: b, jitter: 1, ordering: none}\n"
    (only,) = read(anchors + routes("group: own, <<: [*a, *b], topic: orders")).routes
    assert (only.group, only.jitter, only.ordering) == ("own", 0, "none")


@pytest.mark.parametrize(
    ("listen", "address"),
    [("':9464'", ("0.0.0.0", 9464)), ("'[::1]:0'", ("::1", 0)), ("localhost:80", ("localhost", 80))],
)
def test_listen(listen, address):
    assert read(route() + f"metrics:\n  listen: {listen}\n").metrics.listen == address


@pytest.mark.parametrize(
    ("lines", "deadline"),
    [
        (["tiers: []"], 1800),
        (["tiers: [{delay: 10m, attempts: 3}, 1h]", "jitter: 0.5"], 8100),
        (["tiers: [1h]", "deadline: 10s"], 10),
        (["tiers: [1h]", "deadline: null"], 4320),
    ],
)
def test_the_deadline_outlasts_the_ladder_unless_it_is_given(lines, deadline):
    assert read(route(*lines)).routes[0].deadline == deadline


@pytest.mark.parametrize(
    ("value", "outage"), [("off", None), ("false", None), ("true", Outage()), ("{after: 3}", Outage(after=3))]
)
def test_outage(value, outage):
    assert read(route(f"outage: {value}")).routes[0].outage == outage


def test_a_url_becomes_ascii():
    handler = read(route("handler: {url: 'HTTPS://me:pä@bücher.example/grüße?a=b c'}")).routes[0].handler
    assert handler.url == "https://me:p%C3%A4@xn--bcher-kva.example/gr%C3%BC%C3%9Fe?a=b%20c"


def test_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/owner").write_text("team\r\n")
    (tmp_path / "etc/s.yaml").write_text(route("schema: {avro: order.avsc}", "owner: ${file:owner}"))
    (only,) = load(Path("etc/s.yaml")).routes
    assert (only.schema_.avro, only.owner) == (tmp_path / "etc/order.avsc", "team")


def test_defaults_merge_maps_and_replace_lists():
    defaults = "{tiers: [1s, 2s], topics: {create: false}, handler: {headers: {A: a, B: b}, timeout: 1s}}"
    entry = f"topic: t, group: g, tiers: [3s], topics: , handler: {{{URL}, headers: {{b: own}}}}"
    (only,) = read(routes(entry, defaults=defaults)).routes
    assert (only.tiers, only.topics.create) == ([Tier(delay=3)], False)
    assert (only.handler.headers, only.handler.timeout) == ({"A": "a", "b": "own"}, 1)


def test_defaults_for_one_kind_of_handler_leave_the_other_kinds_alone():
    defaults = "{handler: {headers: {A: a}, statuses: {409: done}, batch: 9, workers: 3}}"
    entries = [f"topic: a, group: g, handler: {{{URL}}}", "topic: b, group: g, handler: {python: m:f}"]
    http, python, beside = read(routes(*entries, "topic: c, group: g", defaults=defaults)).routes
    assert (http.handler.batch, http.handler.workers) == (9, 1)
    assert (python.handler.batch, python.handler.workers, python.handler.headers) == (1, 3, {})
    assert beside.handler is None


def test_a_route_inherits_replaces_or_declines_the_default_handler_and_schema():
    inherits, replaces, declines = read(
        routes(
            "topic: a, group: g",
            "topic: b, group: g, handler: {python: m:f}, schema: {avro: b.avsc}",
            "topic: c, group: g, handler: null, schema: null",
            defaults=f"{{handler: {{{URL}}}, schema: {{registry: 'http://127.0.0.1:8081'}}}}",
        )
    ).routes
    assert (inherits.handler.url, inherits.schema_.avro) == ("http://127.0.0.1:8080/", None)
    assert (replaces.handler.url, replaces.schema_.registry) == (None, None)
    assert (declines.handler, declines.schema_) == (None, None)


@pytest.mark.parametrize(
    "content",
    [
        route("topics: {names: {due: '{topic}'}}"),
        route("tiers: [5s, 1m, 60s]"),
        route("tiers: [30d]", "topics: {retention: forever}"),
        route("handler: {python: m:f, batch: 1}"),
        routes("topic: a, group: g", "topic: a.g.dlq, group: audit"),
        kafka("acks: -1", "enable.auto.commit: False", "session.timeout.ms: 6000"),
        route() + "metrics:\ndefaults:\n",
    ],
)
def test_unusual_but_sound_files_are_accepted(content):
    assert read(content).routes


def test_select():
    settings = read(routes("topic: a, group: x", "topic: a, group: 'y'", "topic: b, group: x"))
    assert settings.select(None) == settings.routes
    assert settings.select("a:y") + settings.select("b") == settings.routes[1:]
    with pytest.raises(SetupError, match=r"several routes; choose one of a:x, a:y$"):
        settings.select("a")
    with pytest.raises(SetupError, match=r"no route; choose one of a:x, a:y, b:x$"):
        settings.select("c")


NAMES = "topics: {{names: {{{}}}}}".format
BOMB = "x-0: &a0 [x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
MERGE_BOMB = "x-0: &a0 {}\n" + "".join(
    f"x-{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(12)
)
MISTAKES = [
    ("", "s.yaml: the file is empty"),
    ("- a\n", "is not a YAML map"),
    ("#" * 600_000, "larger than 512 KiB"),
    (route().encode("utf-16"), "save it as UTF-8"),
    (route("owner: \0"), "control character"),
    (route() + "\towner: a\n", "indent with spaces"),
    (route() + "---\n" + route(), "s.yaml:6: not YAML: but found another document"),
    ("a: " + "[" * 5000, "levels"),
    ("a: &a [*a]", "aliases expanded"),
    (BOMB + "routes: *a12", "aliases expanded"),
    (MERGE_BOMB + "defaults: *a12", "aliases expanded"),
    (route("group: again"), "s.yaml:6: routes[0].group: is set twice, on lines 5 and 6"),
    (route("topics: {names: {dlq: {topic}.dead}}"), "quote values"),
    (ROUTES, "s.yaml: kafka.bootstrap.servers: is required"),
    (KAFKA, "routes: expected a list of 1 to 1000 routes"),
    (routes(*(f"topic: t{n}, group: g" for n in range(1001))), "1 to 1000 routes"),
    (routes(*(f"topic: t, group: g{n}" for n in range(101))), "have 101 groups, and a file takes 100"),
    (routes("topic: a"), "s.yaml:5: routes[0].group: is required"),
    (routes("topic: a b, group: g"), "routes[0].topic: a topic's name consists of"),
    (route("tires: [5s]"), "s.yaml:6: routes[0].tires: unknown key; did you mean tiers?"),
    (route("Retry-Budget: 1"), "did you mean retry_budget?"),
    (route("timeout: 5s"), "unknown key; it belongs under routes.handler"),
    (route() + "default: {}", "did you mean defaults?"),
    (route("tiers:", "  - 1s", "  - 5"), "s.yaml:8: routes[0].tiers[1]: a duration needs a unit"),
    (route("tiers: [{attempts: 2}]"), "routes[0].tiers[0].delay: is required"),
    (route("tiers: [{delay: 1s, attempts: 1001}]"), "attempts: expected at most 1000 (got '1001')"),
    (route("tiers: [0s]"), "expected at least 1ms"),
    (route("tiers: 5s"), "expected a list such as"),
    (route(f"tiers: [{'1s, ' * 21}]"), "expected at most 20 entries"),
    (route("deadline: 99999d"), "expected at most 3650d"),
    (route("jitter: 20%"), "jitter: expected a number (got '20%')"),
    (route("jitter: nan"), "jitter: expected a number"),
    (route("retry_budget: 0"), "expected more than 0"),
    (route("ordering: keys"), "expected 'key', 'partition' or 'none'"),
    (route("ordering:"), "ordering: has no value"),
    (route("outage:"), "outage: expected false, or a map"),
    (route("max_record_bytes: 1,5MB"), "expected a size"),
    (route("schema: {}"), "needs exactly one of avro"),
    (route("topics: {partitions: 0}"), "partitions: expected source, or a number"),
    (route("topics: {retention: }"), "expected a duration, or forever"),
    (route("topics: {retention: 15m}"), "retention: must be at least the longest wait of a tier, 18m"),
    (route() + "metrics: {listen: 9464}", "metrics.listen: expected HOST:PORT"),
    (route() + "metrics: {listen: 'a:65536'}", "metrics.listen: expected HOST:PORT"),
    (route("handler:", "  # url: http://localhost"), "s.yaml:6: routes[0].handler: needs exactly one of url"),
    (route("schema:"), "s.yaml:6: routes[0].schema: needs exactly one of avro"),
    (route("handler:", "  python:\N{NO-BREAK SPACE}m:f"), "routes[0].handler: holds a no-break space"),
    (route(r'owner: "\U99999999"'), "s.yaml: cannot read the file"),
    (route("deadline: [1h]"), "deadline: expected a duration such as"),
    (route("handler: {timeout: 1s}"), "routes[0].handler: needs exactly one of url and python"),
    (route(f"handler: {{{URL}, python: m:f}}"), "needs exactly one of url and python"),
    (routes("topic: a, group: g", defaults=f"{{handler: {{{URL}, python: m:f}}}}"), "exactly one of url"),
    (route("handler: {url: localhost:8080}"), "starts with http:// or https://"),
    (route("handler: {url: 'http://localhost:99999'}"), "invalid port"),
    (route("handler: {python: app.py}"), "expected module:function"),
    (route(f"handler: {{{URL}, workers: 1}}"), "handler.workers: is for a python handler"),
    (route("handler: {python: m:f, batch: 2}"), "handler.batch: is for a handler with a url"),
    (route("handler: {python: m:f, headers: {A: a}}"), "handler.headers: is for a handler with a url"),
    (route(f"handler: {{{URL}, headers: {{Siding-Key: a}}}}"), "Siding controls this header"),
    (route(f"handler: {{{URL}, headers: {{content-length: 1}}}}"), "Siding controls this header"),
    (route(f"handler: {{{URL}, statuses: {{409: ok}}}}"), "statuses.409: expected 'done', 'rejected'"),
    (route(f"handler: {{{URL}, statuses: {{4xx: done}}}}"), "statuses.4xx: expected a whole number"),
    (route("handler: {url: 'http://a:b@localhost', headers: {Authorization: c}}"), "keep one of them"),
    (route(NAMES("dlq: '{topic}'")), "names.dlq: the DLQ has the same name as the source"),
    (route(NAMES("dlq: orders.billing.retry.5s")), "the DLQ has the same name as a retry topic"),
    (route(NAMES("dlq: orders.billing.retry.7s")), "the DLQ has the same name as a retry topic"),
    (route(NAMES("state: x, due: x")), "the state topic has the same name as the due topic"),
    (route(NAMES("retry: again")), "needs {delay} exactly once"),
    (route(NAMES("dlq: 'a.{delay}'")), "only the retry template"),
    (route(NAMES("dlq: '{topic.__class__}'")), "knows only {topic}, {group} and {delay}"),
    (routes("topic: t7s, group: g, " + NAMES("retry: 't{delay}'")), "also fits the source"),
    (
        routes(f"topic: {'t' * 240}, group: g"),
        "at most 249 characters, this one 251; set topics.names for retry",
    ),
    (routes("topic: t, group: team/a"), "set topics.names for retry, due, dlq, failed, state"),
    (routes("topic: t, group: g", "topic: t, group: g"), "s.yaml:6: routes[1]: has the same topic and group"),
    (
        routes("topic: a, group: g", "topic: b, group: g", defaults=f"{{{NAMES('dlq: dead')}}}"),
        "routes[1]: the DLQ is also the DLQ of routes[0]",
    ),
    (
        routes(
            "topic: a, group: g, tiers: [1s], " + NAMES("retry: 'r{delay}'"),
            "topic: b, group: g, " + NAMES("dlq: r2s"),
        ),
        "routes[0]: would drain a topic of routes[1]",
    ),
    (routes("topic: a, group: g", "topic: a.g.due, group: h"), "topic: is the due topic of routes[0]"),
    (
        routes("topic: a, group: g", "topic: a.g.dlq, group: h, " + NAMES("dlq: a")),
        "cycle for ever: routes[0] -> routes[1] -> routes[0]",
    ),
    (
        routes("topic: a, group: g", "topic: b, group: g", defaults="{tiers: [5]}"),
        ":3: defaults.tiers[0]: a dur",
    ),
    (
        routes("topic: a, group: g", defaults="{handler: {timeot: 1s}}"),
        "defaults.handler.timeot: unknown key",
    ),
    (kafka("enable.auto.commit: true"), "s.yaml:3: kafka.enable.auto.commit: must be false, because"),
    (kafka("acks: 1"), "kafka.acks: must be all, because"),
    (kafka("topic.request.required.acks: 0"), "must be all, because"),
    (kafka("group.id: a"), "use the route's group"),
    (kafka("auto.offset.reset: earliest"), "use the route's start"),
    (kafka("error_cb: print"), "kafka.error_cb: cannot be set"),
    (
        kafka("group.protocol: consumer", "session.timeout.ms: 6000"),
        ":4: kafka.session.timeout.ms: cannot be",
    ),
    (kafka("sasl: {username: a}"), "whole name with dots"),
    (routes("topic: a, group: '${NO_SUCH_NAME}'"), "group: the environment variable NO_SUCH_NAME is not set"),
    (route("tiers: ['${NO_SUCH_NAME}']"), "tiers[0]: the environment variable NO_SUCH_NAME is not set"),
    (route("owner: ${file:absent}"), "cannot read 'absent': No such file"),
    (route("owner: ${NAME:-fallback}"), "expected ${NAME} or ${file:PATH}"),
]


@pytest.mark.parametrize(("content", "expected"), MISTAKES, ids=[expected for _, expected in MISTAKES])
def test_one_mistake_gives_one_line_with_its_cause(content, expected):
    (line,) = refusal(content).splitlines()
    assert expected in line


def test_a_missing_file_is_named():
    with pytest.raises(SetupError, match=r"absent\.yaml: cannot read the file: No such file"):
        load(Path("absent.yaml"))


def test_all_mistakes_come_at_once_in_the_order_of_the_file():
    content = routes("topic: a, group: g, jitter: 2, start: now", "topic: b, group: g, " + NAMES("dlq: b"))
    lines = refusal(content.replace("bootstrap.servers", "acks") + "drain_timeout: 5\n").splitlines()
    assert [line.split(": ")[:2] for line in lines] == [
        ["s.yaml:1", "kafka.bootstrap.servers"],
        ["s.yaml:2", "kafka.acks"],
        ["s.yaml:5", "routes[0].start"],
        ["s.yaml:5", "routes[0].jitter"],
        ["s.yaml:6", "routes[1].topics.names.dlq"],
        ["s.yaml:7", "drain_timeout"],
    ]


@pytest.mark.parametrize(
    "content",
    [
        kafka(f"sasl.password: {SECRET}: x"),
        kafka(f"sasl.password: *{SECRET}"),
        kafka(f"sasl.password: &{SECRET}"),
        kafka(f"sasl.password: !{SECRET}"),
        kafka(f"sasl.password: !{SECRET}!x"),
        kafka(f"sasl.password: '{SECRET}"),
        kafka(f"sasl.password: {SECRET}", f"sasl.password: {SECRET}"),
        f"kafka: {{sasl.password={SECRET}}}\n{ROUTES}",
        f"kafka: sasl.password={SECRET}\n{ROUTES}",
        route(f"password: {SECRET}"),
        route(f"handler: http://localhost/?token={SECRET}"),
        route(f"handler: {{url: 'http://me:{SECRET}/x@localhost'}}"),
        route(f'handler: {{{URL}, headers: {{Token: "{SECRET}\\nB: b"}}}}'),
        route(f"handler: {{{URL}, headers: {{Token {SECRET}}}}}"),
        route(f"schema: {{registry: 'me:{SECRET}@localhost'}}"),
        route("jitter: ${TOKEN}"),
        routes("topic: a, group: '${TOKEN}/'"),
    ],
)
def test_no_refusal_shows_a_secret(content, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    assert SECRET not in refusal(content)


def test_settings_do_not_print_their_secrets():
    handler = f"handler: {{url: 'http://me:{SECRET}@localhost', headers: {{Token: {SECRET}}}}}"
    content = route(handler, f"schema: {{registry: 'http://me:{SECRET}@localhost'}}")
    assert SECRET not in repr(read(content.replace("localhost:9092", SECRET)))


def test_what_a_reference_brings_stays_text(monkeypatch):
    monkeypatch.setenv("TOKEN", "a: [b # ${OTHER}")
    monkeypatch.setenv("WAIT", "7s")
    settings = read(kafka("sasl.password: <${TOKEN}> $${TOKEN} $5") + "drain_timeout: ${WAIT}\n")
    assert (settings.kafka["sasl.password"], settings.drain_timeout) == ("<a: [b # ${OTHER}> ${TOKEN} $5", 7)


def test_the_environment_beats_the_file(monkeypatch):
    variables = {
        "SIDING_KAFKA__BOOTSTRAP_SERVERS": "other:1",
        "SIDING_KAFKA__SASL_PASSWORD": "1e3",
        "SIDING_KAFKA__LOG_LEVEL": "3",
        "SIDING_METRICS__LISTEN": ":1",
        "SIDING_DRAIN_TIMEOUT": "1m",
        "SIDING_DEFAULTS__OUTAGE__AFTER": "5",
        "SIDING_CONFIG": "s.yaml",
        "SIDING_PORT": "tcp://127.0.0.1:9464",
        "SIDING_METRICS_PORT": "tcp://127.0.0.1:9464",
        "SIDING_KAFKA_SERVICE_HOST": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    settings = read(kafka("sasl.password: ${NO_SUCH_NAME}", "client.id: kept") + "drain_timeout: 1s\n")
    assert settings.kafka == {
        "bootstrap.servers": "other:1",
        "sasl.password": "1e3",
        "client.id": "kept",
        "log_level": "3",
    }
    assert (settings.metrics.listen.port, settings.drain_timeout, settings.routes[0].outage.after) == (
        1,
        60,
        5,
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("SIDING_DRAIN_TIMEOUT", "drain_timeout: a duration needs a unit"),
        ("SIDING_METRICS__LISTEN", "metrics.listen: expected HOST:PORT"),
        ("SIDING_METRICS__LISEN", "did you mean listen?"),
        ("SIDING_METRICS", "metrics: expected a map"),
        ("SIDING_KAFKA__ACKS", "kafka.acks: must be all"),
        ("SIDING_DEFAULTS__HANDLER__TIMEOUT", "a duration needs a unit"),
        ("SIDING_ROUTES__0__TOPIC", "write ${NAME} in the file"),
    ],
)
def test_a_mistake_in_a_variable_names_the_variable(name, expected, monkeypatch):
    monkeypatch.setenv(name, "31337")
    (line,) = refusal(route()).splitlines()
    assert line.startswith(f"{name}: ")
    assert expected in line
    assert "31337" not in line
