"""A whole run: from a config to a run folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxlogit.app.config import load_config
from jaxlogit.app.folder import drafting, new_folder_name
from jaxlogit.settings.conflicts import check_conflicts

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
    """Fit and evaluate the model in a config, and write a run folder, as `jaxlogit run` does.

    Parameters
    ----------
    config : the path of a YAML file
    *overrides : changes to it, each as "KEY=VALUE"
    out : the run folder. By default a new one under `runs/`
    overwrite : whether `out` may replace an earlier run

    >>> done = jl.run("configs/loans.yaml", "report=false")
    >>> done.folder, done.model, done.metrics
    """
    flat = [item for o in overrides for item in ([o] if isinstance(o, str) else o)]
    loaded = load_config(Path(config), flat)
    folder = new_folder_name(loaded.path) if out is None else Path(out)
    with loaded.explaining():
        check_conflicts(loaded.settings)
        # These imports come late, so that a fault in the config need not wait for JAX.
        if loaded.settings.solver.distributed:
            from jaxlogit.app.distributed import run_together

            folder, study, written_here = run_together(loaded.settings, folder, overwrite)
        else:
            with drafting(folder, overwrite) as draft:
                from jaxlogit.app.job import write_run

                study, written_here = write_run(loaded.settings, draft), True
    from jaxlogit.model.model import Model

    return Run(folder, Model(study.result), study.metrics, written_here)
