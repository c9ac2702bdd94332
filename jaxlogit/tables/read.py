"""Tables from files."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from jaxlogit.errors import InputError
from jaxlogit.settings import DataSettings
from jaxlogit.tables.frames import table_from_frame
from jaxlogit.tables.table import Needs, Table


def source_files(data: DataSettings) -> list[Path]:
    """Return the files that `data.path` names, in the order in which they are read."""
    path = Path(data.path or "")
    if not path.is_file():
        raise InputError(f"there is no file {str(path)!r}. Check the path.", "data.path")
    return [path]


def read_tables(
    data: DataSettings, needs: Needs, batch_bytes: int | None = None
) -> Iterator[Table]:
    """Yield the rows of `data.path`: whole, or in batches of about `batch_bytes` in memory."""
    (path,) = source_files(data)
    if path.suffix == ".parquet":
        frame = pd.read_parquet(path)
    else:
        options = {"dtype": str, "keep_default_na": False, "encoding": data.encoding}
        widths = {
            mark: pd.read_csv(path, sep=mark, nrows=0, **options).shape[1]
            for mark in ([data.separator] if data.separator else [",", ";", "\t", r"\s+"])
        }
        frame = pd.read_csv(
            path, sep=max(widths, key=widths.__getitem__), names=data.names, **options
        )
    yield table_from_frame(frame, needs, data.missing, path.name)
