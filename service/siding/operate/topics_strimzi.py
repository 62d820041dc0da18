"""Topics and ACLs as resources for Strimzi's topic and user operators."""

import hashlib
import io
import re
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from siding.kafka.acls import Acl
from siding.operate.topics import Wanted

_LEGAL = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")
_MAX_TOPIC, _MAX_USER = 253, 50  # a user's name also goes into a label and a certificate


def render(
    topics: list[Wanted], acls: list[Acl], cluster: str, user: str, properties: Mapping[str, str]
) -> str:
    user = _legal(user, _MAX_USER)
    resources = [_resource("KafkaTopic", _legal(t.name, _MAX_TOPIC), cluster, _topic(t)) for t in topics]
    for holder, name in (("run", user), ("operator", f"{user}-operator")):
        rules = [_rule(acl) for acl in acls if acl.holder == holder]
        spec = _authentication(properties) | {"authorization": {"type": "simple", "acls": rules}}
        resources.append(_resource("KafkaUser", name, cluster, spec))
    yaml, text = YAML(), io.StringIO()
    yaml.width = 1000
    yaml.dump_all(_quoted(resources), text)
    return text.getvalue()


def _legal(name: str, limit: int) -> str:
    """A Kubernetes name. One that had to change ends in a digest, so that different names stay different."""
    if _LEGAL.fullmatch(name) and len(name) <= limit:
        return name
    stem = "-".join(re.findall("[a-z0-9]+", name.lower()))[: limit - 9]
    return f"{stem}-{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip("-")


def _resource(kind: str, name: str, cluster: str, spec: dict[str, Any]) -> dict[str, Any]:
    metadata = {"name": name, "labels": {"strimzi.io/cluster": cluster}}
    return {"apiVersion": "kafka.strimzi.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def _topic(topic: Wanted) -> dict[str, Any]:
    sizes = {"partitions": topic.partitions, "replicas": topic.replication}
    return {"topicName": topic.name, **{key: n for key, n in sizes.items() if n}, "config": topic.configs}


def _rule(acl: Acl) -> dict[str, Any]:
    pattern = "prefix" if acl.pattern == "prefixed" else "literal"
    resource = {"type": acl.resource, "name": acl.name, "patternType": pattern}
    return {"resource": resource, "operations": list(acl.operations)}


def _authentication(properties: Mapping[str, str]) -> dict[str, Any]:
    if "SCRAM-SHA-512" in (properties.get("sasl.mechanism"), properties.get("sasl.mechanisms")):
        return {"authentication": {"type": "scram-sha-512"}}
    if any(name.startswith(("ssl.certificate.", "ssl.keystore.")) for name in properties):
        return {"authentication": {"type": "tls"}}
    return {}


def _quoted(value: Any) -> Any:
    """Kubernetes reads YAML 1.1, in which a bare `no` or `1:30` is not text."""
    if isinstance(value, dict):
        return {key: _quoted(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_quoted(inner) for inner in value]
    return DoubleQuotedScalarString(value) if isinstance(value, str) else value
