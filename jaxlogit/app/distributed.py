"""A run as one of several processes, each of which reads its own files."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from jaxlogit import hosts
from jaxlogit.app.folder import drafting
from jaxlogit.app.job import Process, write_run
from jaxlogit.errors import InputError
from jaxlogit.runtime import claim_jax
from jaxlogit.settings import Settings
from jaxlogit.validation.study import Study


def run_together(settings: Settings, folder: Path, overwrite: bool) -> tuple[Path, Study, bool]:
    """Return the run folder, the study, and whether this process is the first, which writes it."""
    claim_jax()
    with hosts.together():
        process = Process(hosts.index(), hosts.count())
        with drafting(folder, overwrite) if process.is_first else nullcontext(folder) as own:
            paths_of_first = hosts.gathered((str(folder), str(own)))[0]
            folder, draft = map(Path, paths_of_first)
            if not draft.is_dir():
                raise InputError(
                    f"process {process.number} cannot see {folder.parent}. Give an --out on a file "
                    "system that all the machines share."
                )
            study = write_run(settings, draft, process)
    without_rows = replace(study.result, training=None)  # it had only this process's
    return folder, replace(study, result=without_rows), process.is_first
