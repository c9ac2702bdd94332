"""The commented config that `jaxlogit init` prints."""

import json
import keyword
import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from jaxlogit.app.column_scan import BATCH_BYTES, Survey, survey_columns
from jaxlogit.app.config import apply_override
from jaxlogit.design.encodings import LevelCounts
from jaxlogit.errors import InputError, counted, listing, printable
from jaxlogit.reading.read import read_tables
from jaxlogit.settings import DataSettings, Settings, validated
from jaxlogit.tables.table import Needs, is_missing

_MOST_CLASSES = 50
_FOLDS = 5
_MOST_ROWS_FOR_FOLDS = 200_000
_EVENT_WORDS = ("1", "1.0", "true", "yes")
_FURTHER = """\
inference:
  covariance: model  # or HC3, bootstrap, or cluster with `cluster: COLUMN`
  effects: false     # true: average marginal effects
  term_tests: false  # true: a test of each term"""


def _yaml(value: Any) -> str:
    """Return a value as it is written on one line of a config."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, allow_unicode=True, width=math.inf, sort_keys=False
    )
    if (
        printable(text.strip()) != text.strip()
    ):  # a line break, or a character that steers a terminal
        text = yaml.safe_dump([value], default_flow_style=True, default_style='"', width=math.inf)
    return text.strip()[1:-1]


def _comment(text: str, indent: str = "  ") -> list[str]:
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return textwrap.wrap(line, 100, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}#   ")


def _in_formula(name: str) -> str:
    return (
        name
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        else f"`{name}`"
    )


def _data_settings(path: Path, overrides: Sequence[str]) -> DataSettings:
    values: dict[str, Any] = {"data": {"path": str(path.expanduser().absolute())}}
    for override in overrides:
        key = override.partition("=")[0]
        if not key.startswith("data.") or key.split(".")[1] in ("path", "derive", "filter"):
            raise InputError(
                f"{override!r} does not say how to read the file, as data.encoding=cp1252 does. Put "
                "other settings in the config."
            )
        apply_override(values, override, {})
    return validated(Settings, values | {"model": {"formula": ""}}).data


def _class_rows(data: DataSettings, target: str) -> Counter[str]:
    counts = LevelCounts()
    needs = Needs({target: "--target"}, labels=frozenset([target]))
    for table in read_tables(data, needs, BATCH_BYTES):
        counts.add(table[target][~is_missing(table[target])])
        if len(counts.rows) > _MOST_CLASSES:
            raise InputError(
                f"{target!r} has over {_MOST_CLASSES} values ({listing(counts.rows, 3)}). Name a "
                "column of classes.",
                "--target",
            )
    if len(counts.rows) < 2:
        message = (
            f"{target!r} has {counted(len(counts.rows), 'value')}. Name a column of two or more."
        )
        raise InputError(message, "--target")
    return counts.rows


def _model_lines(target: str, classes: Counter[str], survey: Survey) -> list[str]:
    terms = [
        f"C({_in_formula(name)})" if name in survey.padded else _in_formula(name)
        for name in survey.terms
    ]
    parts = [f"{_in_formula(target)} ~ {terms[0] if terms else 1}"]
    for term in terms[1:]:
        if len(parts[-1]) + len(term) > 90:
            parts.append(f"+ {term}")
        else:
            parts[-1] += f" + {term}"
    if all(part.isprintable() for part in parts):
        lines = ["model:", "  formula: >", *(f"    {part}" for part in parts)]
    else:
        lines = ["model:", f"  formula: {_yaml(' '.join(parts))}"]
    for name, reason in survey.left_out.items():
        lines += _comment(f"Left out {name!r}: {reason}.")
    counts = ", ".join(f"{label!r} ({n:,})" for label, n in classes.most_common())
    lines += _comment(f"The classes, with their rows, are {counts}.")
    if len(classes) == 2:
        event = min(
            classes, key=lambda label: (label.casefold() not in _EVENT_WORDS, classes[label])
        )
        lines.append(f"  event: {_yaml(event)}  # the class whose probability is modelled")
    else:
        commonest = _yaml(classes.most_common(1)[0][0])
        lines.append(f"  baseline: {commonest}  # the class that the others are compared with")
        lines += _comment(
            "For classes in order, use `likelihood: ordinal` and `order` in its place."
        )
    return [*lines, "  # penalty: firth  # or {kind: lasso, strength: cv}"]


def _encoding_lines(survey: Survey) -> list[str]:
    lines = [f"{'' if survey.encodings else '# '}encodings:"]
    for name, (settings, reason) in survey.encodings.items():
        lines.append(f"  {_yaml(name)}: {_yaml(settings)}  # {reason}")
    return [
        *lines,
        *_comment("COLUMN: {kind: spline}, or bins, woe, target, standardize, onehot, dummy"),
    ]


def _scorecard_lines(survey: Survey) -> list[str]:
    """Return, as comments, what turns the config into that of a scorecard."""
    optimal = {"kind": "woe", "bins": "optimal"}
    encodings: dict[str, dict[str, Any]] = {"*": optimal}
    for name, codes in survey.codes.items():
        encodings[name] = optimal | {"special": list(map(json.loads, codes))}

    taken_out = (
        " Take the special codes out of `data.missing`." if survey.codes_read_as_missing else ""
    )
    return [
        *_comment(f"For a scorecard, use these lines in place of `encodings`.{taken_out}", ""),
        "# scorecard: {points: 600, odds: 50, pdo: 20}",
        "# encodings:",
        *(f"#   {_yaml(name)}: {_yaml(settings)}" for name, settings in encodings.items()),
    ]


def _code_notes(survey: Survey) -> list[str]:
    notes = []
    for name, codes in survey.codes.items():
        what = "a code" if len(codes) == 1 else "codes"
        notes.append(f"Took {', '.join(codes)} in {name!r} for {what}, far from its amounts.")
    if survey.codes_read_as_missing:
        notes.append("To give a code a bin of its own, move it from `missing` to `special`.")
    return notes


def _split_lines(classes: Counter[str]) -> list[str]:
    folds = f"split: {{kind: kfold, folds: {_FOLDS}}}"
    if min(classes.values()) < _FOLDS:
        return [
            *_comment("A class has too few rows for folds, so metrics are in-sample.", ""),
            f"# {folds}",
        ]
    if classes.total() > _MOST_ROWS_FOR_FOLDS:
        return ["split: {kind: holdout, test: 0.3}  # or kfold, rule, time"]
    return [f"{folds}  # or holdout, rule, time"]


def starter_config(path: Path, target: str, overrides: Sequence[str]) -> tuple[str, list[str]]:
    """Return a config that models `target` on the other columns, and notes on those it leaves out."""
    data = _data_settings(path, overrides)
    classes = _class_rows(data, target)
    survey = survey_columns(data, target, classes)
    given = data.model_dump(exclude_defaults=True)
    if survey.missing:
        given["missing"] = [*data.missing, *survey.missing]
    lines = ["# Run this with `jaxlogit run THIS_FILE`. docs/config.md lists every key."]
    if survey.n_rows < classes.total():
        lines.append(f"# The columns were judged by the first {survey.n_rows:,} rows.")
    lines += ["data:", *(f"  {key}: {_yaml(value)}" for key, value in given.items())]
    lines += [line for note in _code_notes(survey) for line in _comment(note)]
    lines += [
        "  # derive: {ratio: a / b}  # new columns",
        "  # filter: year >= 2020    # the rows to use",
    ]
    lines += [
        *_model_lines(target, classes, survey),
        *_encoding_lines(survey),
        *(_scorecard_lines(survey) if len(classes) == 2 else []),
        *_split_lines(classes),
    ]
    notes = [f"Left out {name!r}: {reason}." for name, reason in survey.left_out.items()]
    notes += [f"Read {listing(survey.missing)} as missing."] if survey.missing else []
    notes += _code_notes(survey)
    return "\n".join([*lines, _FURTHER, ""]), notes
