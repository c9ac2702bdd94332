"""A whole run: from a config to a run folder."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxlogit.app.config import load_config
from jaxlogit.app.folder import drafting, new_folder_name
from jaxlogit.errors import InputError
from jaxlogit.settings import Settings

if TYPE_CHECKING:
    from jaxlogit.model.model import Model


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    model: "Model"
    metrics: dict[str, Any]
    """As in `metrics.json`."""
    written_here: bool = True
    """False in all but the first process of a distributed run."""


def run(
    config: str | PathLike[str],
    *overrides: str | Sequence[str],
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
) -> Run:
    """Fit and evaluate the model in a config, and write a run folder. Overrides are "KEY=VALUE"."""
    flat = [item for o in overrides for item in ([o] if isinstance(o, str) else o)]
    loaded = load_config(Path(config), flat)
    folder = new_folder_name(loaded.path) if out is None else Path(out)
    with loaded.explaining():
        if loaded.settings.solver.distributed:
            return _run_together(loaded.settings, folder, overwrite)
        with drafting(folder, overwrite) as draft:
            from jaxlogit.app.job import write_run  # a fault in the config need not wait for JAX

            study = write_run(loaded.settings, draft)
    return Run(folder, study.model, study.metrics)


def _run_together(settings: Settings, folder: Path, overwrite: bool) -> Run:
    """Run as one of several processes. The first owns the run folder."""
    from jaxlogit import hosts
    from jaxlogit.app.job import write_run
    from jaxlogit.reading.partition import check_distributable

    check_distributable(settings)
    with hosts.together():
        first = not hosts.index()
        with drafting(folder, overwrite) if first else nullcontext(folder) as own:
            folder, draft = hosts.gathered((folder, own))[0]
            if not draft.is_dir():
                raise InputError(
                    f"process {hosts.index()} cannot see {folder.parent}. Give an --out on a file "
                    "system that all the machines share."
                )
            study = write_run(settings, draft)
    study.model.training = None  # which holds only this process's rows
    return Run(folder, study.model, study.metrics, written_here=first)
