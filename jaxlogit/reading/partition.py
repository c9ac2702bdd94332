"""Each process of a distributed run reads its own share of the files."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxlogit import hosts
from jaxlogit.errors import InputError, counted, listing
from jaxlogit.plain_data import plain_data
from jaxlogit.reading.levels import Speller
from jaxlogit.reading.memory import Source
from jaxlogit.reading.read import source_name
from jaxlogit.tables.batches import Batches
from jaxlogit.tables.table import Labels, Needs, Table, is_boolean, is_missing, is_text


def own_share(files: list[Path]) -> list[Path]:
    """Return this process's files: consecutive ones, of about the same size as the others'."""
    n_processes = hosts.count()
    if n_processes == 1:
        return files
    sizes = [path.stat().st_size for path in files]
    if any(other != sizes for other in hosts.gathered(sizes)):
        raise InputError("the processes see different files. Give all the same ones.", "data.path")
    if len(files) < n_processes:
        raise InputError(
            f"there are {n_processes} processes and only {counted(len(files), 'file')}. Split the "
            "data into more files, or start fewer processes.",
            "data.path",
        )
    ends, cuts = np.cumsum(sizes), [0]
    for process in range(1, n_processes):
        even = np.abs(ends - ends[-1] * process / n_processes).argmin() + 1
        cuts.append(int(np.clip(even, cuts[-1] + 1, len(files) - n_processes + process)))
    return files[cuts[hosts.index()] : [*cuts, len(files)][hosts.index() + 1]]


@plain_data
@dataclass
class _Share:
    """What one process found in its files."""

    n_rows: int
    kinds: dict[str, str | None]
    levels: dict[str, dict[str, None]]
    formats: dict[str, str]


def _kind(column: Any) -> str | None:
    if is_missing(column).all():
        return None
    if is_text(column) or is_boolean(column):
        return "text"
    return "dates" if not isinstance(column, Labels) and column.dtype.kind == "M" else "numbers"


def as_one_source(source: Source, needs: Needs, formats: dict[str, str]) -> Source:
    """Number the rows on from the processes before, and check that all read their files alike."""
    if hosts.count() == 1:
        return source
    tables, kinds, levels = (
        Batches([], source.streamed).new_store(),
        dict[str, str | None](),
        dict[str, dict[str, None]](),
    )
    n_rows = 0
    for table in source.tables:
        tables.append(table)
        n_rows += len(table)
        for name, column in table.columns.items():
            kinds[name] = kinds.get(name) or _kind(column)
            if isinstance(column, Labels) and not column.categorical:
                levels.setdefault(name, {}).update(dict.fromkeys(column.levels))
    shares = hosts.gathered(_Share(n_rows, kinds, levels, formats))
    _check_alike(shares, needs)
    for share in shares:
        formats.update(share.formats)
    before = sum(share.n_rows for share in shares[: hosts.index()])

    def numbered(table: Table) -> Table:
        named = re.fullmatch(r"(.*?)(?: \(which starts at row (\d+)\))?", table.source, re.DOTALL)
        assert named
        name = source_name(named[1], before + int(named[2] or 1) - 1)
        return replace(table, source=name, rows_before=table.rows_before + before)

    return Source(map(numbered, tables), source.streamed, distributed=True)


def _check_alike(shares: list[_Share], needs: Needs) -> None:
    if any(list(share.kinds) != list(shares[0].kinds) for share in shares):
        raise InputError(
            "the files differ in their columns or their order. Save them alike.", "data.path"
        )
    for name in shares[0].kinds:
        for found in ({s.kinds[name] for s in shares}, {s.formats.get(name) for s in shares}):
            if len(found := found - {None}) > 1:
                raise InputError(
                    f"the files differ in how column {name!r} is written "
                    f"({listing(sorted(map(str, found)))}). Save them alike.",
                    "data.path",
                )
        texts = list({level: None for share in shares for level in share.levels.get(name, ())})
        try:
            spelt = Speller(name, needs).spell(texts, np.zeros(len(texts), bool), None)
        except Speller.ClashError as clash:
            raise InputError(
                f"some rows of {name!r} hold {clash.text!r}, {clash.message}"
            ) from None
        for text, level in zip(texts, spelt, strict=True):
            if text != level:
                raise InputError(
                    f"{name!r} is {level!r} in some files and {text!r} in others. Spell it alike."
                )
