"""Topics and ACLs as resources of the Terraform provider Mongey/kafka."""

import hashlib
import json
import re
from collections.abc import Mapping

from siding.kafka.acls import Acl
from siding.operate.topics import Wanted

_PROVIDER = """\
terraform {
  required_providers {
    kafka = {
      source = "Mongey/kafka"
    }
  }
}
"""
_VARIABLES = {
    "run_principal": ("string", "The user of `siding run`, as in User:siding"),
    "operator_principal": ("string", "The user of the operator commands"),
    "application_principal": ("string", "The user of the application's own consumer"),
    "partitions": ("number", "As many as the source has"),
    "replication_factor": ("number", "The same as the source's"),
}


def render(topics: list[Wanted], acls: list[Acl]) -> str:
    used = {f"{acl.holder}_principal" for acl in acls}
    used |= {"partitions" for topic in topics if not topic.partitions}
    used |= {"replication_factor" for topic in topics if not topic.replication}
    variables = [
        _block(f'variable "{name}"', {"type": kind, "description": _text(description)})
        for name, (kind, description) in _VARIABLES.items()
        if name in used
    ]
    return "\n".join([_PROVIDER, *variables, *map(_topic, topics), *map(_acl, acls)])


def _topic(topic: Wanted) -> str:
    configs = _lines({_text(key): _text(value) for key, value in topic.configs.items()}, "    ")
    fields = {
        "name": _text(topic.name),
        "partitions": str(topic.partitions or "var.partitions"),
        "replication_factor": str(topic.replication or "var.replication_factor"),
    }
    return _block(
        f'resource "kafka_topic" "topic_{_label(topic.name)}"', fields, f"\n  config = {{\n{configs}  }}\n"
    )


def _acl(acl: Acl) -> str:
    fields = {
        "for_each": f"toset({json.dumps(acl.operations)})",
        "resource_type": _text(acl.resource.title()),
        "resource_name": _text(acl.name),
        "resource_pattern_type_filter": _text(acl.pattern.title()),
        "acl_principal": f"var.{acl.holder}_principal",
        "acl_host": _text("*"),
        "acl_operation": "each.value",
        "acl_permission_type": _text("Allow"),
    }
    label = f"{acl.holder}_{acl.resource}_{acl.pattern}_{_label(acl.name)}"
    return _block(f'resource "kafka_acl" "{label}"', fields)


def _block(head: str, fields: Mapping[str, str], rest: str = "") -> str:
    return f"{head} {{\n{_lines(fields, '  ')}{rest}}}\n"


def _lines(fields: Mapping[str, str], indent: str) -> str:
    width = max(map(len, fields))
    return "".join(f"{indent}{key:{width}} = {value}\n" for key, value in fields.items())


def _text(text: str) -> str:
    """A string that Terraform does not read as a template."""
    return re.sub(r"([$%])\{", r"\1\1{", json.dumps(text, ensure_ascii=False))


def _label(name: str) -> str:
    """Depends on this name alone: were a label to change, Terraform would destroy the topic."""
    plain = re.sub(r"[^A-Za-z0-9-]", "_", name)
    if re.fullmatch(r"[A-Za-z0-9.-]+", name):
        return plain
    return f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
