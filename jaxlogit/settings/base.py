"""What all sections share: labels, strictness, and the wording of faults."""

import numbers
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from jaxlogit.errors import InputError, suggest


def label_of(value: Any) -> str:
    """Return the text under which a value is a level or a class: `1`, never `1.0`."""
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        number = float(value)
        if number.is_integer() and abs(number) < 2**63:
            return str(int(number))
    return str(value).strip()


def _scalar_label(value: Any) -> Any:
    return value if isinstance(value, dict | list) else label_of(value)


Label = Annotated[str, BeforeValidator(_scalar_label)]
OneOrSeveral = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
"""Lets a single name stand for a list of one."""
Share = Annotated[float, Field(gt=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Section(BaseModel):
    """A group of settings that refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=False,
        defer_build=True,
    )


SectionT = TypeVar("SectionT", bound=BaseModel)


def validated(schema: type[SectionT], values: Any) -> SectionT:
    """Return `values` as a `schema`, or raise an InputError for the first fault."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, and the misspelling is the cause.
        fault = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        raise _worded(schema, fault) from None


def _worded(schema: type[BaseModel], fault: Any) -> InputError:
    path, section = _follow(schema, fault["loc"])
    text = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        message = f"there is no such key. {suggest(path[-1], section.model_fields)}"
    elif fault["type"] == "missing":
        field = section.model_fields[path[-1]]
        message = f"this key is required. {field.description or 'Add it.'}"
    elif fault["type"] in ("model_type", "dict_type"):
        message = f"expected keys with values (`key: value`), not {fault['input']!r}."
    elif fault["type"] == "value_error":
        message = f"{text.rstrip('.')}."
    else:
        message = f"{text.replace('Input should', 'this should')}, not {fault['input']!r}."
    return InputError(message, ".".join(path) or None)


def _follow(schema: type[BaseModel], location: tuple[Any, ...]) -> tuple[list[str], Any]:
    """Return the keys of a pydantic location, less its union tags, and the last key's section."""
    path: list[str] = []
    holder: Any = schema
    section: Any = schema
    for step in map(str, location):
        options = (holder, *get_args(holder))
        if model := next((o for o in options if hasattr(o, "model_fields")), None):
            if getattr(holder, "__origin__", None) in (dict, list):
                holder = model
            else:
                section, field = model, model.model_fields.get(step)
                holder = field.annotation if field else None
        elif getattr(holder, "__origin__", None) is dict:
            holder = None
        else:
            break
        path.append(step)
    return path, section
