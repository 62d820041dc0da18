"""The ACLs of a file, and its topics as Strimzi and Terraform take them."""

import re

import hcl2
import pytest
from ruamel.yaml import YAML

from siding.config.load import parse
from siding.kafka.acls import acls
from siding.operate import topics, topics_strimzi, topics_terraform

KUBERNETES_NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
NAMES = {kind: f"{{topic}}.{kind}" for kind in ("due", "dlq", "failed", "state")} | {
    "retry": "{topic}.{delay}"
}


def routes(*entries):
    return parse({"kafka": {"bootstrap.servers": "127.0.0.1:1"}, "routes": list(entries)}).routes


def strimzi(listed):
    text = topics_strimzi.render(topics.offline(listed), acls(listed), "main", listed[0].group, {})
    kubernetes = YAML(typ="safe", pure=True)
    kubernetes.version = (1, 1)
    return list(kubernetes.load_all(text))


def test_run_may_neither_write_the_source_nor_use_the_applications_group():
    granted = {
        (a.resource, a.name): a.operations
        for a in acls(routes({"topic": "t", "group": "g"}))
        if a.holder == "run"
    }

    assert granted["topic", "t"] == ("Read", "DescribeConfigs")
    assert granted["group", "g"] == ("Describe",)


@pytest.mark.parametrize("template", ["retry.{delay}.{topic}.{group}", "{topic}{delay}", "r{delay}"])
def test_no_prefix_reaches_other_peoples_topics(template):
    listed = routes({"topic": "orders", "group": "billing", "topics": {"names": {"retry": template}}})

    assert {acl.pattern for acl in acls(listed) if acl.resource == "topic"} == {"literal"}


def test_strimzi_names_are_legal_and_distinct():
    sources = ["orders", "Orders", "or_ders", "or-ders", "_a..b-", "X" * 230]
    listed = routes(*({"topic": source, "group": "G_"} for source in sources))
    resources = strimzi(listed)

    names = [resource["metadata"]["name"] for resource in resources]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(KUBERNETES_NAME, name) and len(name) <= 253 for name in names)
    assert [r["spec"]["topicName"] for r in resources[:-2]] == [t.name for t in topics.offline(listed)]


@pytest.mark.parametrize("group", ["no", "1:30", "a: b #c", '"\\ ${var.x} %{if} $${y}', "é😀"])
def test_a_group_stays_text_in_yaml(group):
    *_, user, _ = strimzi(routes({"topic": "t", "group": group, "topics": {"names": NAMES}}))

    rules = [rule["resource"] for rule in user["spec"]["authorization"]["acls"]]
    assert {"type": "group", "name": group, "patternType": "literal"} in rules
    assert {"type": "group", "name": f"{group}.siding.", "patternType": "prefix"} in rules


def test_terraform_has_one_resource_for_each_and_no_template():
    same = {"group": 'a"\\ ${var.x} %{if}', "topics": {"names": NAMES}}
    listed = routes({"topic": "1.a"} | same, {"topic": "1_a"} | same)
    text = topics_terraform.render(topics.offline(listed), acls(listed))

    labels = [
        label for block in hcl2.loads(text)["resource"] for of_kind in block.values() for label in of_kind
    ]
    assert len(set(labels)) == len(topics.offline(listed)) + len(acls(listed))
    assert all(re.fullmatch(r"[a-z][\w-]*", label.strip('"')) for label in labels)
    assert r'= "a\"\\ $${var.x} %%{if}"' in text
    assert set(re.findall(r"= var\.(\w+)", text)) == set(re.findall(r'variable "(\w+)"', text))
