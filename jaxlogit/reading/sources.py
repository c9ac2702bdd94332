"""The files that `data.path` names, and the columns that their folders stand for."""

import glob
from pathlib import Path
from urllib.parse import unquote

from jaxlogit.errors import InputError, suggest
from jaxlogit.settings import DataSettings

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
_BOOKKEEPING_FILES = ("_SUCCESS", "_metadata", "_common_metadata")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def source_files(data: DataSettings) -> list[Path]:
    """Return the files that `data.path` names, in the order in which they are read."""
    path = Path(data.path or "")
    try:
        if path.is_dir():
            return _parquet_dataset(path)
        if path.exists():
            return [path]
        root = root_folder(data)
        names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        files = [root / name for name in sorted(names)]
        if files := [f for f in files if f.name not in _BOOKKEEPING_FILES and f.is_file()]:
            return files
        near = ""
        if root == path.parent:
            near = suggest(path.name, sorted(other.name for other in root.iterdir()))
    except OSError as error:
        raise unreadable(path, error) from None
    advice = near if near.startswith("Did") else "Check the path."
    raise InputError(f"there is no file {str(path)!r}. {advice}", "data.path")


def root_folder(data: DataSettings) -> Path:
    """Return the folder that holds all the files. Brackets in a folder that exists are no pattern."""
    path = Path(data.path or "")
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def _parquet_dataset(folder: Path) -> list[Path]:
    """Return the parts of one table, as Spark, Arrow, DuckDB and polars write it to a folder."""
    if (folder / "_delta_log").exists():
        message = f"{folder} is a Delta table, whose files hold deleted rows too. Export it first."
        raise InputError(message, "data.path")
    files = [
        path
        for path in sorted(folder.rglob("*"), key=str)
        if not any(map(_is_hidden, path.relative_to(folder).parts)) and path.is_file()
    ]
    if not files or any(path.suffix.lower() not in PARQUET_SUFFIXES for path in files):
        pattern = "**/*.csv" if any(path.parent != folder for path in files) else "*.csv"
        message = f"{folder} is a folder. Name its files, as in {str(folder / pattern)!r}."
        raise InputError(message, "data.path")
    return files


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def folder_values(path: Path) -> dict[str, str | None]:
    """Return the value in each folder of a path that is named as `year=2020` is."""
    pairs = (folder.partition("=") for folder in path.parent.parts)
    return {
        unquote(name): None if value == _NULL_PARTITION else unquote(value)
        for name, sign, value in pairs
        if name and sign
    }


def unreadable(path: Path, error: OSError) -> InputError:
    message = f"{path} cannot be read ({error.strerror or error}). Check the file and its path."
    return InputError(message, "data.path")
