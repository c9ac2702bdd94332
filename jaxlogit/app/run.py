"""A whole run: from a config to a run folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxlogit.app.config import load_config
from jaxlogit.app.folder import drafting, new_folder_name

if TYPE_CHECKING:
    from jaxlogit.model.fitted import Model


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    model: "Model"
    metrics: dict[str, Any]
    """As in `metrics.json`."""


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
    with loaded.explaining(), drafting(folder, overwrite) as draft:
        from jaxlogit.app.job import write_run  # a fault in the config need not wait for JAX

        study = write_run(loaded.settings, draft)
    return Run(folder, study.model, study.metrics)
