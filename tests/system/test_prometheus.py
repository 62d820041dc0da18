"""The alerts and the dashboard, against a real Prometheus that scrapes a running Siding."""

import json
import math
import re

from confluent_kafka import TopicPartition

from tests.support.fates import fate
from tests.support.process import ROOT
from tests.support.tools import DEPLOY, Prometheus, output, program, read_yaml
from tests.support.waiting import wait_for, wait_until

ALERTS = DEPLOY / "prometheus/alerts.yml"
RULES = read_yaml(ALERTS)["groups"][0]["rules"]
DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
SELECTOR = re.compile(r"\b(?:siding[_:]|process_)\w+(?:\{[^}]*\})?")


def dashboard_queries():
    """As Grafana sends them with every variable at All."""
    values = {f"${v['name']}": v["allValue"] for v in DASHBOARD["templating"]["list"] if "allValue" in v}
    values["$__rate_interval"] = "5m"
    return [
        re.sub(r"\$\w+", lambda name: values[name[0]], target["expr"])
        for panel in DASHBOARD["panels"]
        for target in panel["targets"]
    ]


def test_the_alerts_fire_when_they_should():
    cases = ALERTS.with_name("alerts.test.yml")

    assert "SUCCESS" in output(program("promtool"), "test", "rules", cases)
    assert not [rule["alert"] for rule in RULES if rule.get("alert", "") not in cases.read_text()]


def test_each_alert_links_to_its_section_of_the_runbook():
    sections = re.findall(r"^### (Siding\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    links = {rule["alert"]: rule["annotations"]["runbook_url"] for rule in RULES if "alert" in rule}

    assert links == {name: f"docs/runbook.md#{name.lower()}" for name in sections}


def test_every_query_finds_its_series_and_first_events_fire(new_route, kafka, siding, tmp_path):
    program("prometheus")
    busy = new_route(partitions=2, owner="payments")
    down = new_route(owner="logistics")
    down.app.kill()
    down.source.produce()
    # These three meet their trouble at the start, before Prometheus has seen anything.
    lossy = new_route(owner="ledger")
    lossy.source.produce_many([b"ok"] * 10)
    with kafka.consumer(lossy.group) as consumer:
        consumer.commit(offsets=[TopicPartition(lossy.source.name, 0, 2)], asynchronous=False)
    lossy.source.delete_before(5)
    refused = new_route(owner="archive")
    refused.dlq.create(config={"max.message.bytes": 2000})
    refused.source.produce(fate("reject", 50_000))
    crashing = new_route(owner="images", tiers=["1h"])
    crashing.source.produce(fate("die"))
    instance = siding(busy, down, lossy, refused, crashing)
    other = siding(down)

    def crashed():
        if not crashing.app.running:
            crashing.app.start()
        return instance.metric("siding_crashes_total")

    wait_until(crashed)
    wait_until(lambda: instance.metric("siding_lost_records_total"))
    wait_until(lambda: instance.metric("siding_forward_errors_total"))
    targets = [f"127.0.0.1:{each.port}" for each in (instance, other)]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "siding", "static_configs": [{"targets": targets}]}],
    }
    file = tmp_path / "prometheus.yml"
    file.write_text(json.dumps(config))
    traffic = [b"ok"] * 20 + [fate("error ok"), fate("reject")]

    with Prometheus(file) as prometheus, busy.source.traffic(traffic, every=0.3):

        def without_data(queries):
            return {q for q in queries if all(math.isnan(value) for _, value in prometheus.query(q))}

        def alerts():
            return {(labels["alertname"], labels.get("owner")) for labels, _ in prometheus.query("ALERTS")}

        # An alert's own query is empty while all is well, so each series that it reads is asked for.
        selectors = {found for rule in RULES for found in SELECTOR.findall(rule["expr"])}
        wait_for(lambda: without_data([*selectors, *dashboard_queries()]), set())
        expected = {
            ("SidingRouteUnreachable", "logistics"),
            ("SidingRecordsLost", "ledger"),
            ("SidingForwardErrors", "archive"),
            ("SidingHandlerCrashes", "images"),
            ("SidingDeadLettersArriving", "payments"),
        }
        wait_for(lambda: expected - alerts(), set())
        assert [rule["health"] for rule in prometheus.rules()] == ["ok"] * len(RULES)

        # Both instances export the lag of the route that is down, and the first panel shows it once.
        wait_for(lambda: len(prometheus.query(f'siding_partition_lag{{group="{down.group}"}}')), 2)
        lags = prometheus.query(dashboard_queries()[0])
        assert [value for labels, value in lags if labels["group"] == down.group] == [1]
