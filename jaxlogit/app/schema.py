"""The config's JSON Schema, for editors, and the reference page that is made from it."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from jaxlogit.settings import Settings

Schema = dict[str, Any]

_TYPE_NAMES = {"string": "text", "integer": "whole number", "boolean": "`true` or `false`"}
_LIMITS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_OPENING = """\
# Config reference

<!-- Made from the schema by `python -m jaxlogit schema --write docs`. Edit jaxlogit/settings/. -->

A config is a YAML file. Only `data.path` and `model.formula` are required, and paths are relative to
the file. The schema decides types: `event: yes` and a level `010` stay that text, and `1e-8` is a
number. An unknown or repeated key is an error. Any key can be overridden on the
[command line](command-line.md).

For completion and checks in an editor that uses the YAML language server, save
[the schema](config.schema.json) beside the config with `jaxlogit schema > config.schema.json`, and
start the config with:

```yaml
# yaml-language-server: $schema=config.schema.json
```
"""


class _ForYaml(GenerateJsonSchema):
    """An editor reads `event: 1` as a number, where the config's own reader keeps the text."""

    def str_schema(self, schema: Any) -> Schema:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def config_schema() -> Schema:
    """Return the JSON Schema of a config file."""
    schema = Settings.model_json_schema(schema_generator=_ForYaml)
    sections = schema["$defs"]
    # Python's keywords share these settings, and need no file.
    schema["required"] = ["data", *schema["required"]]
    sections["DataSettings"]["required"] = ["path"]
    penalty = sections["ModelSettings"]["properties"]["penalty"]
    penalty["anyOf"].append({"enum": sections["Penalty"]["properties"]["kind"]["enum"]})
    for key in schema["properties"].values():
        if "$ref" in key:  # its own keys give their defaults
            key.pop("default", None)
    return {"$schema": _ForYaml.schema_dialect, **schema, "title": "jaxlogit config"}


def schema_text() -> str:
    return json.dumps(config_schema(), indent=2, ensure_ascii=False) + "\n"


def _kind(key: Schema) -> str:
    """Return the values that a key takes, in words."""
    if "anyOf" in key:
        options = [_kind(option) for option in key["anyOf"] if option.get("type") != "null"]
        return " or ".join(dict.fromkeys(options))
    if "enum" in key or "const" in key:
        return ", ".join(f"`{value}`" for value in key.get("enum") or [key["const"]])
    if "$ref" in key:
        return "keys (below)"
    kind = key.get("type", "string")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "array":
        return f"list of {_kind(key.get('items', {}))}"
    if kind == "object":
        inner = key.get("additionalProperties")
        return f"name: {_kind(inner) if isinstance(inner, dict) else 'value'}"
    limits = [
        f"{sign} {key[name]:g}" for name, sign in _LIMITS.items() if key.get(name, 1e18) < 1e18
    ]
    return f"{_TYPE_NAMES.get(kind, kind)} {', '.join(limits)}".rstrip()


def _default(key: Schema) -> str:
    value = key.get("default")
    if value in (None, [], {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _inner_sections(path: str, key: Schema) -> Iterator[tuple[str, str]]:
    """Yield the path and the definition's name of each section that a key holds."""
    if "$ref" in key:
        yield path, key["$ref"].rpartition("/")[2]
    for option in key.get("anyOf", ()):
        yield from _inner_sections(path, option)
    if isinstance(inner := key.get("additionalProperties"), dict):
        yield from _inner_sections(f"{path}.NAME", inner)


def _pages(path: str, section: Schema, sections: dict[str, Schema]) -> Iterator[str]:
    title = f"## `{path}`\n\n{' '.join(section.get('description', '').split())}"
    lines = [title if path else "## Top level", ""]
    lines += ["| key | value | default | meaning |", "|---|---|---|---|"]
    inner: list[tuple[str, str]] = []
    for name, key in section["properties"].items():
        own = list(_inner_sections(f"{path}.{name}".lstrip("."), key))
        default = "required" if name in section.get("required", ()) else _default(key)
        meaning = key.get("description") or "".join(sections[d]["description"] for _, d in own[:1])
        cells = (f"`{name}`", _kind(key), default, " ".join(meaning.split()))
        lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
        inner += own
    yield "\n".join(lines) + "\n"
    for inner_path, name in inner:
        yield from _pages(inner_path, sections[name], sections)


def reference_text() -> str:
    """Return `docs/config.md`."""
    schema = config_schema()
    return "\n".join([_OPENING, *_pages("", schema, schema["$defs"])])


def documents() -> dict[str, str]:
    """Return the files under `docs/` that follow from the settings, by name."""
    return {"config.schema.json": schema_text(), "config.md": reference_text()}
