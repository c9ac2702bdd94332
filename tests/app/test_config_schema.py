import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from jaxlogit.app.schema import config_schema, documents
from tests.conftest import ROOT, SHARED, command

CONFIGS = [*ROOT.glob("configs/*.yaml"), *SHARED.glob("cases/*/*.yaml")]


class EditorLoader(yaml.SafeLoader):
    """Editors read YAML 1.2, in which 1e-8 is a number."""


EditorLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^\d+e-?\d+$"), None)


@pytest.mark.parametrize("name", ["config.schema.json", "config.md"])
def test_the_published_documents_are_current(name):
    advice = "run `python -m jaxlogit schema --write docs`"
    assert (ROOT / "docs" / name).read_text("utf-8") == documents()[name], advice


def test_the_command_prints_a_valid_schema_and_writes_the_documents(tmp_path):
    Draft202012Validator.check_schema(json.loads(command("schema").stdout))
    assert command("schema", "--write", tmp_path).returncode == 0
    assert {path.name: path.read_text("utf-8") for path in tmp_path.iterdir()} == documents()


def test_every_key_is_described_in_the_reference():
    reference = documents()["config.md"]
    for section in config_schema()["$defs"].values():
        for name, key in section["properties"].items():
            assert f"| `{name}` |" in reference
            assert key["description"]


def test_an_editor_accepts_working_configs():
    validator = Draft202012Validator(config_schema())
    faults = {
        path.name: [
            fault.message
            for fault in validator.iter_errors(yaml.load(path.read_bytes(), EditorLoader))
        ]
        for path in CONFIGS
    }
    assert faults
    assert {name: messages for name, messages in faults.items() if messages} == {}


@pytest.mark.parametrize(
    "text",
    [
        "{model: {formula: y ~ x}}",
        "{data: {path: a.csv}, model: {formula: y ~ x, evnt: 1}}",
        "{data: {path: a.csv}, model: {formula: y ~ x, penalty: frith}}",
        "{data: {path: a.csv}, model: {formula: y ~ x}, inference: {level: 95}}",
    ],
)
def test_an_editor_refuses_faults(text):
    assert not Draft202012Validator(config_schema()).is_valid(yaml.safe_load(text))
