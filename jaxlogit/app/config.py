"""Reads a YAML config. Every scalar stays text until the schema gives it a type."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml

from jaxlogit.errors import InputError, JaxlogitError
from jaxlogit.settings import Settings, validated

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
_COMMAND_LINE = "command line:"
_NULLS = ("", "~", "null", "Null", "NULL")
# Their values name a level, which may be spelt `null`.
_LABEL_KEYS = ("event", "baseline", "reference")


@dataclass(frozen=True)
class Config:
    """Checked settings with absolute paths, and where each key was written."""

    path: Path
    settings: Settings
    places: dict[str, str]

    def explaining(self) -> Any:
        """Return a context in which an error about a key also gives that key's line."""
        return _explaining(self.path, self.places)


@contextmanager
def _explaining(path: Path, places: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except JaxlogitError as error:
        key = error.key or ""
        while key and key not in places:
            key = key.rpartition(".")[0]
        if error.key and not error.place:
            error.place = places.get(key, str(path))
        raise


class _Reader:
    def __init__(self, name: str, places: dict[str, str]) -> None:
        self.name, self.places, self.n_values = name, places, 0

    def place(self, line: int) -> str:
        return self.name if self.name == _COMMAND_LINE else f"{self.name}:{line + 1}"

    def fail(self, message: str, key: str, line: int) -> InputError:
        error = InputError(message, key or None)
        error.place = self.place(line)
        return error

    def read(self, text: str | bytes, key: str = "") -> Any:
        try:
            node = yaml.compose(text, yaml.BaseLoader)
            return None if node is None else self.value(node, key)
        except yaml.MarkedYAMLError as error:
            raise self.fail(
                f"this is not valid YAML ({error.problem}). Indent with spaces, and put quotes "
                "around a value that starts with a sign or a backtick or contains ': '. Write a "
                "Windows path in single quotes, or with forward slashes.",
                key,
                error.problem_mark.line if error.problem_mark else 0,
            ) from None
        except yaml.YAMLError:
            raise self.fail("the file is not UTF-8 text. Save it as UTF-8.", key, 0) from None
        except RecursionError:
            raise self.fail("the values nest too deeply. Write them out plainly.", key, 0) from None

    def value(self, node: yaml.Node, key: str) -> Any:
        self.n_values += 1
        if self.n_values > MAX_VALUES:
            message = f"with its aliases expanded, the config has over {MAX_VALUES:,} values."
            raise self.fail(message, "", node.start_mark.line)
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, key) for item in node.value]
        return self.mapping(node, key)

    def mapping(self, node: yaml.Node, key: str) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        result: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for name_node, item in node.value:
            line = name_node.start_mark.line
            if not isinstance(name_node, yaml.ScalarNode):
                raise self.fail("a key must be a plain name.", key, line)
            name = name_node.value
            inner = f"{key}.{name}" if key else name
            if name in lines:
                message = f"this key is also at {self.place(lines[name])}. Keep one."
                raise self.fail(message, inner, line)
            lines[name] = line
            if name == "<<" and not name_node.style:
                merged = self.merged(item, key)
                continue
            is_label = name in _LABEL_KEYS and str(item.value).lower() == "null"
            result[name] = None if _is_null(item) and not is_label else self.value(item, inner)
        self.places.update({f"{key}.{n}" if key else n: self.place(at) for n, at in lines.items()})
        return merged | result

    def merged(self, node: yaml.Node, key: str) -> dict[str, Any]:
        """Return the keys that `<<` brings in. Of several sources, the first wins."""
        values: dict[str, Any] = {}
        for source in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if not isinstance(source, yaml.MappingNode):
                message = "`<<` takes an alias of keys with values, as in `<<: *defaults`."
                raise self.fail(message, key, source.start_mark.line)
            values = self.value(source, key) | values
        return values


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in _NULLS


def _section_of(schema: Any) -> Any:
    """Return the section that a type is, may be or maps names to, if there is one."""
    options = (schema, *get_args(schema))
    return next((option for option in options if hasattr(option, "model_fields")), None)


def _is_a_key(names: Sequence[str]) -> bool:
    """Say whether a config could have the key that `names` lead to."""
    schema: Any = Settings
    for name in names:
        if get_origin(schema) is dict or schema is Any:  # the user chooses these names
            schema = get_args(schema)[1] if get_args(schema) else Any
        elif (section := _section_of(schema)) and name in section.model_fields:
            schema = section.model_fields[name].annotation
        else:
            return False
    return True


def _without_empty(values: Any, schema: Any) -> Any:
    """Leave out the known keys that have no value. A misspelt one stays, to be refused."""
    if not isinstance(values, dict):
        return values
    section = _section_of(schema)
    if section is None:
        return {name: "" if value is None else value for name, value in values.items()}
    if get_origin(schema) is dict:
        return {name: _without_empty(value or {}, section) for name, value in values.items()}
    known = section.model_fields
    return {
        name: _without_empty(value, known[name].annotation) if name in known else value
        for name, value in values.items()
        if value is not None or name not in known
    }


def _absolute(text: str, folder: Path, key: str) -> str:
    try:
        path = folder / Path(text).expanduser()
        if "\\" in text and not path.exists():  # a config that was written on Windows
            path = folder / Path(text.replace("\\", "/")).expanduser()
        return str(path.resolve())
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{text!r} is not a path ({error}). Correct it.", key) from None


def _anchor_paths(values: dict[str, Any], folder: Path) -> None:
    """Make the paths among `values` absolute."""
    data, model = values.get("data"), values.get("model")
    if isinstance(data, dict) and isinstance(data.get("path"), str):
        data["path"] = _absolute(data["path"], folder, "data.path")
    if isinstance(model, dict) and isinstance(model.get("likelihood"), str):
        file, _, name = model["likelihood"].rpartition(":")
        if file.endswith(".py"):
            model["likelihood"] = f"{_absolute(file, folder, 'model.likelihood')}:{name}"


def _names_in(key: str, values: Any) -> list[str]:
    """Split a dotted key, but not within a name that `values` has, such as `Sepal.Length`."""
    present = values if isinstance(values, dict) else {}
    matching = [name for name in present if f"{key}.".startswith(f"{name}.")]
    first = max(matching, key=len, default=key.partition(".")[0])
    if first == key:
        return [first]
    return [first, *_names_in(key.removeprefix(f"{first}."), present.get(first))]


def _remove(values: Any, names: Sequence[str]) -> bool:
    """Remove a key, and say whether it was there."""
    for name in names[:-1]:
        values = values.get(name) if isinstance(values, dict) else None
    if not isinstance(values, dict) or names[-1] not in values:
        return False
    del values[names[-1]]
    return True


def apply_override(values: dict[str, Any], override: str, places: dict[str, str]) -> None:
    """Set KEY=VALUE in `values`, or remove KEY=, and note in `places` that the command line did."""
    key, equals, text = override.partition("=")
    if not equals or not key:
        raise InputError(f"{override!r} is not an override. Write KEY=VALUE, as in report=false.")
    places[key] = _COMMAND_LINE
    names = _names_in(key, values)
    value: Any = text  # formulas and expressions are taken as typed, since they are seldom YAML
    if text in ("", "null"):
        if _remove(values, names) or _is_a_key(names):
            return
        value = None  # a misspelt key is set all the same, so that it is refused
    elif text[0] in "[{":
        value = _Reader(_COMMAND_LINE, places).read(text, key)
    for section in names[:-1]:
        inner = values.get(section)
        if not isinstance(inner, dict):
            # A bare word where a section can be, as in `penalty: firth`, is its kind.
            values[section] = {"kind": inner} if inner else {}
        values = values[section]
    values[names[-1]] = value


def load_config(path: Path, overrides: Sequence[str] = ()) -> Config:
    """Read and check a config. Each override is KEY=VALUE, with a dotted key."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror}). Give a config's path."
        ) from None
    places: dict[str, str] = {}
    values = None if len(text) > MAX_BYTES else _Reader(str(path), places).read(text)
    if not isinstance(values, dict):
        raise InputError(
            f"{path} is not a config. That is a YAML file of under {MAX_BYTES:,} bytes, with at "
            "least `data: {path: ...}` and `model: {formula: ...}`."
        )
    with _explaining(path, places):
        _anchor_paths(values, path.parent)
        for override in overrides:
            apply_override(values, override, places)
        _anchor_paths(values, Path.cwd())
        values = _without_empty(values, Settings)
        settings = validated(Settings, {"model": {}} | values)
        if settings.data.path is None:
            raise InputError("this key is required. Give the data file's path.", "data.path")
    return Config(path, settings, places)


def dump_config(settings: Settings) -> str:
    """Return the settings as a config that runs again from any folder."""
    values = settings.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=100)
