"""Python's keywords as the settings of a config."""

from collections.abc import Mapping
from typing import Any

from jaxlogit.errors import InputError
from jaxlogit.settings import Settings, validated
from jaxlogit.settings.conflicts import check_conflicts
from jaxlogit.training.solution import check_solver

_SECTIONS = ("scorecard", "choice", "encodings", "solver", "inference", "evaluation")
DATA_KEYS = ("wide", "derive", "filter", "missing", "percentages", "letter_case", "imputation")


def settings_from_keywords(formula: str, keywords: Mapping[str, Any], **sections: Any) -> Settings:
    """Return the settings that keywords stand for. Those that name no section are the model's."""
    given = {key: value for key, value in keywords.items() if value is not None}
    sections |= {key: given.pop(key) for key in _SECTIONS if key in given}
    if data := {key: given.pop(key) for key in DATA_KEYS if key in given}:
        sections["data"] = data
    settings = validated(Settings, {"model": {"formula": formula, **given}, **sections})
    if settings.solver.distributed:
        raise InputError("only a run from files can be shared. Use `run`.", "solver.distributed")
    check_conflicts(settings)
    check_solver(settings)
    return settings
