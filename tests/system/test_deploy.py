"""The compose file and the Kubernetes manifests. No container runs: their files run as plain processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from siding.config.load import load
from siding.core.progress.group import LAST_COMMIT_SECONDS
from tests.support.broker import KAFKA_VERSION, Broker
from tests.support.instance import SIDING
from tests.support.process import ROOT, Child, free_port
from tests.support.tools import DEPLOY, Prometheus, output, program
from tests.support.waiting import wait_for, wait_until

IMAGE_ENV = dict(re.findall(r"(SIDING_\w+)=(\S+)", (DEPLOY / "Dockerfile").read_text()))


@pytest.fixture
def services(tmp_path):
    """As Docker Compose reads them, which needs no engine."""
    env = os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/no-engine"}
    printed = output(program("docker-compose"), "config", "--format", "json", cwd=ROOT, env=env)
    return json.loads(printed)["services"]


def mounted(service, target):
    [source] = [volume["source"] for volume in service["volumes"] if volume["target"] == target]
    return Path(source)


def test_compose_publishes_on_loopback_only_and_mounts_files_that_exist(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    volumes = [volume for service in services.values() for volume in service.get("volumes", [])]

    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert {(Path(volume["source"]).is_file(), volume["read_only"]) for volume in volumes} == {(True, True)}
    assert services["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"


@pytest.mark.usefixtures("bootstrap")
def test_the_compose_services_work_together_as_plain_processes(services, tmp_path):
    program("prometheus")
    ports = {port: free_port() for port in ("19092", "9092", "9093", "8080", "9464")}

    def local(text):
        address = r"(?:kafka|shop|siding|0\.0\.0\.0|127\.0\.0\.1|^):(\d+)"
        return re.sub(address, lambda found: f"127.0.0.1:{ports[found[1]]}", text)

    def local_copy(service, target):
        copy = tmp_path / Path(target).name
        copy.write_text(local(mounted(services[service], target).read_text()))
        return copy

    broker = Broker(tmp_path / "kafka")
    broker.settings = {"log.dirs": broker.settings["log.dirs"]} | {
        name.removeprefix("KAFKA_").lower().replace("_", "."): local(value)
        for name, value in services["kafka"]["environment"].items()
    }
    shop = services["shop"]
    _, script, *arguments = shop["entrypoint"]
    shop_command = [sys.executable, mounted(shop, script), *map(local, arguments)]
    *_, health = shop["healthcheck"]["test"]
    env = {name: local(value) for name, value in IMAGE_ENV.items()}
    env["SIDING_CONFIG"] = str(local_copy("siding", env["SIDING_CONFIG"]))
    shutil.copy(mounted(services["prometheus"], "/etc/prometheus/alerts.yml"), tmp_path)

    def healthy():
        return subprocess.run([sys.executable, "-c", local(health)], capture_output=True).returncode == 0

    with ExitStack() as stack:
        # As under Compose, the shop does not wait for the broker.
        stack.enter_context(closing(Child(shop_command, tmp_path / "shop.log")))
        stack.enter_context(broker)
        prometheus = stack.enter_context(
            Prometheus(local_copy("prometheus", "/etc/prometheus/prometheus.yml"))
        )
        wait_until(healthy)
        stack.enter_context(closing(Child([SIDING, "run"], tmp_path / "siding.log", env)))

        def outcomes():
            found = prometheus.query("siding_deliveries_total > 0")
            return {(labels["kind"], labels["outcome"]) for labels, _ in found}

        expected = {("first", "done"), ("first", "rejected"), ("retry", "done"), ("retry", "error")}
        wait_for(lambda: expected - outcomes(), set())
        wait_until(lambda: prometheus.query("siding_dlq_pending > 0"))
        wait_until(lambda: prometheus.query('siding:route_owner{owner="team-payments"}'))


@pytest.mark.parametrize("name", ["billing", "warehouse-siding"])
def test_the_kubernetes_manifests_fit_together(name, tmp_path):
    printed = output(program("kubectl"), "kustomize", DEPLOY / "kubernetes")
    objects = {(o["kind"], o["metadata"]["name"]): o for o in YAML(typ="safe").load_all(printed)}
    template, monitor = (
        objects["Deployment", name]["spec"]["template"],
        objects["PodMonitor", "siding"]["spec"],
    )
    pod = template["spec"]
    [container] = pod.get("initContainers", pod["containers"])
    file = Path(IMAGE_ENV["SIDING_CONFIG"])
    [mount] = [mount for mount in container["volumeMounts"] if mount["mountPath"] == str(file.parent)]
    [volume] = [volume for volume in pod["volumes"] if volume["name"] == mount["name"]]
    (tmp_path / file.name).write_text(objects["ConfigMap", volume["configMap"]["name"]]["data"][file.name])
    settings = load(tmp_path / file.name)
    [port] = container["ports"]

    is_sidecar = container.get("restartPolicy") == "Always"
    assert is_sidecar == ("initContainers" in pod) == bool(settings.routes[0].handler)
    assert pod["terminationGracePeriodSeconds"] > settings.drain_timeout + LAST_COMMIT_SECONDS
    assert f":{port['containerPort']}" == IMAGE_ENV["SIDING_METRICS__LISTEN"]
    assert {container[probe]["httpGet"]["port"] for probe in ("startupProbe", "livenessProbe")} == {
        port["name"]
    }
    assert [endpoint["port"] for endpoint in monitor["podMetricsEndpoints"]] == [port["name"]]
    assert monitor["selector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
