"""Writes a saved model as SQL."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxlogit.errors import InputError, printable
from jaxlogit.export.dialects import dialect_named
from jaxlogit.export.sql import select_statement
from jaxlogit.export.supported import own_likelihood_refusal
from jaxlogit.files import replacing
from jaxlogit.model.model import load, result_of
from jaxlogit.model.saved.store import MODEL_FILE
from jaxlogit.scoring.scorer import Scorer


def _own_likelihood(path: Path) -> str | None:
    """Return the name of a saved model's likelihood, if that is the user's code."""
    try:
        saved = json.loads((path / MODEL_FILE if path.is_dir() else path).read_bytes())[
            "likelihood"
        ]
        return None if saved["fingerprint"] is None else str(saved["name"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def _scorer(path: Path) -> Scorer:
    try:
        return result_of(load(path)).scorer
    except InputError:
        if name := _own_likelihood(path):  # trusting its code, as `load` advises, would not help
            raise own_likelihood_refusal(name) from None
        raise


def export_model(
    model: Path, to: str, dialect: str, table: str, keep: Sequence[str], out: Path | None
) -> None:
    """Write the query that scores `table`, to `out` or to standard output."""
    if to.lower() != "sql":
        raise InputError(f"a model is exported as `sql`, not as {to!r}.", "--to")
    dialect_named(dialect)
    if out and out.exists() and out.suffix.lower() != ".sql" and (out.is_dir() or out.is_file()):
        raise InputError(f"{out} exists, and is not a .sql file. Choose another name.", "--out")
    query = select_statement(_scorer(model), table, dialect, keep)
    if out:
        with replacing(out) as draft:
            draft.write_text(f"{query}\n", "utf-8", newline="")
    elif sys.stdout.isatty():  # a column's name may hold characters that would steer a terminal
        print(*map(printable, query.split("\n")), sep="\n")
    else:
        print(query)
