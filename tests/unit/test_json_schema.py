"""The JSON Schema that editors check the file with."""

import json

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from siding.config.schema import json_schema
from tests.support.process import ROOT

FILE = ROOT / "config" / "siding.schema.json"


def accepts(text):
    return Draft202012Validator(json.loads(FILE.read_text())).is_valid(YAML(typ="safe").load(text))


def test_the_schema_is_current():
    Draft202012Validator.check_schema(json_schema())

    assert json.loads(FILE.read_text()) == json_schema(), f"run: python -m siding.config.schema > {FILE}"


@pytest.mark.parametrize("name", ["minimal.yaml", "full.yaml"])
def test_the_examples_fit(name):
    assert accepts(FILE.with_name(name).read_text())


@pytest.mark.parametrize(
    ("keys", "fits"),
    [
        ("group: 7, tiers: [5 s, {delay: 1m30s, attempts: 2}], outage: false, max_record_bytes: 10MB", True),
        ("group: g, handler: {url: '${URL}', concurrency: '${N}', timeout: '${T}'}", True),
        ("group: g, topics: {partitions: source, retention: forever}", True),
        ("group: g, tires: [5s]", False),
        ("group: g, tiers: [5]", False),
        ("group: g, ordering: keys", False),
        ("group: g, handler: {statuses: {409: fine}}", False),
        ("owner: no-group", False),
    ],
)
def test_a_route_as_people_type_it(keys, fits):
    assert accepts(f"routes: [{{topic: t, {keys}}}]") == fits


def test_defaults_may_complete_a_route():
    assert accepts("{x-anchors: 1, defaults: {group: g}, routes: [{topic: t}]}")
