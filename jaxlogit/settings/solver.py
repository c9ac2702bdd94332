"""The keys under `solver`."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ByteSize,
    Field,
    WithJsonSchema,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic_core import to_jsonable_python

from jaxlogit.settings.base import Section, Seed

_OBJECT = "optax"
_OWN_METHODS = ("auto", "newton", "lbfgs")
_TRUTH_VALUES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _typed(value: Any) -> Any:
    """Return the text of an option as the number or the truth value that it spells."""
    if isinstance(value, dict):
        return {_typed(key): _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if not isinstance(value, str):
        return value
    for number in (int, float):
        with suppress(ValueError):
            return number(value)
    return _TRUTH_VALUES.get(value.lower(), value)


class SolverSettings(Section):
    """How the optimum is found."""

    method: Annotated[Any, WithJsonSchema({"type": "string"})] = Field(
        "auto", description="`auto`, `newton`, `lbfgs`, or an optax optimiser such as `adam`."
    )
    options: dict[str, Any] = Field({}, description="An optax optimiser's own arguments.")
    batch_size: int | None = Field(
        None, ge=1, description="Rows in an optax optimiser's minibatch."
    )
    seed: Seed = Field(0, description="Fixes the minibatches.")
    device: Literal["auto", "cpu", "gpu"] = Field(
        "auto", description="`auto` takes a GPU where there is one and the job is large."
    )
    memory_limit: ByteSize | None = Field(
        None, gt=0, description="The data held at once, as `2GB`; larger data are streamed."
    )
    distributed: bool = Field(False, description="Share the files among several processes.")
    max_iterations: int | None = Field(None, ge=1, description="The most steps to take.")
    tolerance: float | None = Field(
        None,
        gt=0,
        le=1e-3,
        description="The largest last step, in log-odds for a typical value of a column.",
    )

    @field_validator("method")
    @classmethod
    def _name_or_optimiser(cls, method: Any) -> Any:
        if not isinstance(method, str) and not all(hasattr(method, f) for f in ("init", "update")):
            raise ValueError(
                f"this should be a solver's name, or an optax optimiser, not {method!r}"
            )
        return method

    @field_validator("options")
    @classmethod
    def _typed_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        typed = {name: _typed(value) for name, value in options.items()}
        # In a config, an option with no value is empty text. Like any key, it takes its default.
        return {name: v for name, v in typed.items() if not isinstance(v, str) or v}

    @model_validator(mode="after")
    def _keys_suit_the_method(self) -> Self:
        if not self.is_optax and (self.options or self.batch_size):
            key = "options" if self.options else "batch_size"
            raise ValueError(
                f"`{key}` is for an optax optimiser, not `{self.name}`. Remove it, or set "
                "`method: adam`"
            )
        if self.options and not isinstance(self.method, str):
            raise ValueError("an optimiser that is an object has its options already. Remove them")
        if self.seed and not self.batch_size:
            raise ValueError("`seed` applies only with `batch_size`. Add that, or remove it")
        return self

    @field_serializer("method", "options", when_used="json")
    def _without_objects(self, value: Any) -> Any:
        return to_jsonable_python(value, fallback=repr) if isinstance(value, dict) else self.name

    @property
    def name(self) -> str:
        return self.method if isinstance(self.method, str) else _OBJECT

    @property
    def is_optax(self) -> bool:
        return self.name not in _OWN_METHODS
