"""`jaxlogit screen`: how much each candidate of a config says of the outcome on its own."""

import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from jaxlogit import progress
from jaxlogit.api.screening import screen_training_rows
from jaxlogit.app.config import load_config
from jaxlogit.app.output import write_csv
from jaxlogit.design.recipe import Recipe
from jaxlogit.display.text import Grid, fixed, note_lines, paragraphs
from jaxlogit.errors import InputError, counted
from jaxlogit.files import replacing
from jaxlogit.reading.memory import open_source
from jaxlogit.reading.read import source_files
from jaxlogit.scorecard.screening import screening_settings
from jaxlogit.settings import Settings
from jaxlogit.training.prepared import prepare


def _grid(table: pd.DataFrame) -> Grid:
    rows = [
        [
            row.variable,
            "" if pd.isna(row.twin) else row.twin,
            fixed(row.correlation, 2),
            fixed(row.iv),
            fixed(row.gini),
            "" if pd.isna(row.bins) else str(row.bins),
            "" if pd.isna(row.missing_share) else f"{row.missing_share:.1%}",
        ]
        for row in table.itertuples()
    ]
    header = ["Candidate", "nearest twin", "correlation", "IV", "Gini", "bins", "missing"]
    return Grid(header, rows, n_labels=2)


def _rows_used(settings: Settings, n_rows: int) -> str:
    if settings.split is None:
        return f"These figures are of all {counted(n_rows, 'row')}."
    if not settings.split.folds:
        return f"These figures are of the {counted(n_rows, 'training row')}."
    return (
        f"These figures are of all {counted(n_rows, 'row')}, so terms that are chosen by them will "
        "flatter the folds. `model.select` chooses again in each fold."
    )


@progress.showing()
def screen_config(config: Path, overrides: Sequence[str], out: Path | None) -> None:
    """Print the table, and write it to `out` as CSV if that is given."""
    loaded = load_config(config, overrides)
    with loaded.explaining():
        settings, files = screening_settings(loaded.settings), source_files(loaded.settings.data)
        if out and out.is_file() and any(out.samefile(path) for path in (loaded.path, *files)):
            raise InputError(f"{out} is an input, and would be lost. Choose another file.", "--out")
        recipe = Recipe(settings)
        source = open_source(settings, files, recipe.training_needs(), {})
        prepared = prepare(recipe, source.tables, streamed=source.streamed)
        table, n_rows = screen_training_rows(prepared, loaded.settings)
    if out:
        with replacing(out) as draft:
            write_csv(table, draft)
    remarks = [f"{row.variable}: {row.remark}" for row in table.itertuples() if row.remark]
    print(paragraphs([_grid(table).lines(), note_lines(remarks)]), flush=True)
    print(_rows_used(loaded.settings, n_rows), file=sys.stderr)
