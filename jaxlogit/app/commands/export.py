"""Writes a saved model as SQL."""

import sys
from collections.abc import Sequence
from pathlib import Path

from jaxlogit.errors import InputError, printable
from jaxlogit.export.dialects import dialect_named
from jaxlogit.export.sql import select_statement
from jaxlogit.files import replacing
from jaxlogit.model.model import load, result_of


def export_model(
    model: Path, to: str, dialect: str, table: str, keep: Sequence[str], out: Path | None
) -> None:
    """Write the query that scores `table`, to `out` or to standard output."""
    if to.lower() != "sql":
        raise InputError(f"a model is exported as `sql`, not as {to!r}.", "--to")
    dialect_named(dialect)
    if out and out.exists() and out.suffix.lower() != ".sql" and (out.is_dir() or out.is_file()):
        raise InputError(f"{out} exists, and is not a .sql file. Choose another name.", "--out")
    query = select_statement(result_of(load(model)).scorer, table, dialect, keep)
    if out:
        with replacing(out) as draft:
            draft.write_text(f"{query}\n", "utf-8", newline="")
    elif sys.stdout.isatty():  # a column's name may hold characters that would steer a terminal
        print(*map(printable, query.split("\n")), sep="\n")
    else:
        print(query)
