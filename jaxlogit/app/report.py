"""Writes report.html."""

from pathlib import Path

from jaxlogit.model.notebook import notebook_html
from jaxlogit.model.study import Study


def write_report(study: Study, folder: Path) -> None:
    """`folder` already holds the run's other files, but for summary.json."""
    (folder / "report.html").write_text(notebook_html(study.model), "utf-8")
