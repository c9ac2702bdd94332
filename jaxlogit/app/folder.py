"""The run folder: it appears whole or not at all, and only ever replaces another run folder."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from jaxlogit.errors import InputError, listing
from jaxlogit.files import scratch_beside, stopping_cleanly

SUMMARY = "summary.json"


def new_folder_name(config: Path) -> Path:
    stem = Path("runs", f"{config.stem}-{datetime.now():%Y%m%d-%H%M%S}")
    names = (Path(f"{stem}-{number}") if number > 1 else stem for number in count(1))
    return next(name for name in names if not name.exists())


def check_destination(folder: Path, overwrite: bool) -> None:
    """Raise unless a run may be written at `folder` with nothing lost that was not asked for."""
    try:
        if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
            return
        written = set(json.loads((folder / SUMMARY).read_bytes())["files"])
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(
            f"{folder} exists and is not a run folder, so it is never replaced. Choose another --out."
        ) from None
    if not overwrite:
        raise InputError(
            f"{folder} holds an earlier run. Add --overwrite, or choose another --out."
        )
    if foreign := sorted({p.name for p in folder.iterdir()} - written - {".DS_Store", "Thumbs.db"}):
        raise InputError(
            f"{folder} also holds {listing(foreign)}, which its run did not write. Move that away, "
            "or choose another --out."
        )


@contextmanager
def drafting(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder, which becomes `folder` if no error is raised."""
    check_destination(folder, overwrite)
    folder = folder.resolve()
    if folder == Path.cwd():
        raise InputError(f"{folder} is the working folder, which stays. Choose another --out.")
    # The draft lies in the nearest folder that exists, so that a failed run makes no new ones.
    top = next(path for path in (folder, *folder.parents) if path.parent.exists())
    with stopping_cleanly(), scratch_beside(top) as scratch:
        draft, earlier = scratch / "new", scratch / "earlier"
        draft.mkdir()
        yield draft
        check_destination(folder, overwrite)
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            if folder.exists():
                folder.rename(earlier)
            draft.rename(folder)
        finally:
            if earlier.exists() and not folder.exists():
                earlier.rename(folder)


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON, in which a number that is not finite is null."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [strict(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    path.write_text(json.dumps(strict(content), indent=2, ensure_ascii=False) + "\n", "utf-8")
