"""The keys under `split` and `evaluation`."""

from contextlib import suppress
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from jaxlogit.settings.base import Label, Section, Seed, Share

# The keys of each kind of split, with their defaults.
_SPLIT_KEYS: dict[str, dict[str, Any]] = {
    "holdout": {"test": 0.3, "seed": 0, "stratify": None, "group": None},
    "rule": {"test": None},
    "kfold": {"folds": 10, "repeats": 1, "seed": 0, "stratify": None, "group": None},
    "time": {"column": None, "folds": 5},
}


class SplitSettings(Section):
    """Which rows are held back to evaluate the model."""

    kind: Literal["holdout", "rule", "kfold", "time"] = Field(
        description="How rows are assigned: `holdout`, `rule`, `kfold` or `time`."
    )
    test: float | str | None = Field(
        None, description="The proportion of test rows (holdout; 0.3), or an expression (rule)."
    )
    folds: int | None = Field(
        None, ge=2, le=10_000, description="The number of folds (kfold: 10, time: 5)."
    )
    repeats: int | None = Field(
        None, ge=1, le=1000, description="How often the folds are drawn anew (kfold; 1)."
    )
    seed: Seed | None = Field(None, description="Fixes the random assignment (holdout, kfold; 0).")
    stratify: bool | None = Field(
        None,
        description="Give every part the same mix of classes (holdout, kfold). On by default where "
        "each row has a class.",
    )
    group: Label | None = Field(
        None,
        description="Rows with one value of this column stay together (holdout, kfold). Default: "
        "a survey's PSUs, `model.group`, or `inference.cluster`.",
    )
    column: Label | None = Field(None, description="The dates or numbers that order rows (time).")

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        defaults = _SPLIT_KEYS.get(str(given.get("kind")), {})
        return given | {k: v for k, v in defaults.items() if v is not None and given.get(k) is None}

    @field_validator("test", "folds", "repeats", "seed", "stratify", "group", "column")
    @classmethod
    def _suits_kind(cls, value: Any, info: ValidationInfo) -> Any:
        kind = info.data.get("kind")
        if value is None or kind is None:
            return value
        if info.field_name not in _SPLIT_KEYS[kind]:
            keys = ", ".join(f"`{key}`" for key in _SPLIT_KEYS[kind])
            raise ValueError(f"this key does not apply to a {kind} split, which takes {keys}")
        if info.field_name != "test":
            return value
        if kind == "holdout":
            with suppress(ValueError):
                if 0 < float(value) < 1:
                    return float(value)
            raise ValueError(
                f"a holdout takes a share between 0 and 1, not {value!r}. For a condition on the "
                "rows, use `kind: rule`"
            )
        with suppress(ValueError):
            value = float(value)
        if isinstance(value, float):
            raise ValueError(
                "a rule is a condition, as `year >= 2020`. For a proportion, use `holdout`"
            )
        return value

    @model_validator(mode="after")
    def _complete(self) -> "SplitSettings":
        if self.kind == "rule" and self.test is None:
            raise ValueError("a rule needs `test`, a condition such as `year >= 2020`")
        if self.kind == "time" and self.column is None:
            raise ValueError(
                "a time split needs `column`, the dates or numbers that order the rows"
            )
        return self


class CostRatio(Section):
    """The threshold at which wrong predictions cost least."""

    cost_ratio: float = Field(
        gt=0, description="The cost of a missed event, where a false alarm costs 1."
    )


class EvaluationSettings(Section):
    """How probabilities become predictions."""

    threshold: Share | Literal["f1", "youden"] | CostRatio = Field(
        0.5,
        description="Above this probability, the event is predicted. `f1`, `youden` and "
        "`{cost_ratio: 5}` choose it on inner folds of the training rows.",
    )

    @field_validator("threshold", mode="wrap")
    @classmethod
    def _one_message(cls, value: Any, validate: Any) -> Any:
        try:
            return validate(value)
        except ValueError:
            raise ValueError(
                "give a probability between 0 and 1, `f1`, `youden`, or a positive "
                f"`{{cost_ratio: 5}}`, not {value!r}"
            ) from None
