"""The publication table that users hold."""

from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

import pandas as pd

from jaxlogit.display.publication.latex import as_latex
from jaxlogit.display.publication.markup import as_html, as_html_page, as_markdown, as_text
from jaxlogit.display.publication.sheet import Sheet
from jaxlogit.errors import InputError, listing
from jaxlogit.files import replacing

WRITERS = {
    "text": lambda s: as_text(s) + "\n",
    "markdown": as_markdown,
    "latex": as_latex,
    "html": as_html_page,
}
_SUFFIXES = {".md": "markdown", ".tex": "latex", ".html": "html", ".docx": "docx", ".txt": "text"}


def chosen_format(to: str | None, path: Path | None) -> str:
    """Return the format that is named, or else that of the file's suffix, if it can be written."""
    implied = _SUFFIXES.get(path.suffix.lower()) if path else "markdown"
    if to is None and implied is None:
        raise InputError(
            f"{path} does not say which format is meant. End it in one of {listing(_SUFFIXES)}."
        )
    if to is not None and to not in _SUFFIXES.values():
        raise InputError(
            f"there is no format {to!r}. The choices are {listing(_SUFFIXES.values())}."
        )
    if path and to and implied not in (None, "text", to):
        raise InputError(
            f"{path} is named as a {implied} file, and would hold {to}. Change one of the two."
        )
    chosen = str(to or implied)
    if chosen == "docx" and path is None:
        raise InputError("a Word document needs a file. Add `--out table.docx`.")
    if chosen == "docx" and find_spec("docx") is None:
        raise InputError("a Word document needs python-docx. Install jaxlogit's `docx` extra.")
    return chosen


@dataclass(frozen=True, eq=False, repr=False)
class PublicationTable:
    """A table for a paper, from `Model.table`. It prints as text, and shows in a notebook.

    >>> print(model.table(crude=True))
    """

    _sheet: Sheet

    def to_markdown(self) -> str:
        """Return a pipe table, followed by its notes.

        >>> print(model.table().to_markdown())
        """
        return as_markdown(self._sheet)

    def to_latex(self) -> str:
        """Return a table to `\\input`. Its first line names the packages that it needs.

        >>> print(model.table().to_latex())
        """
        return as_latex(self._sheet)

    def to_html(self) -> str:
        """Return a `<table>` and its style, to put into a page.

        >>> page = model.table().to_html()
        """
        return as_html(self._sheet)

    def to_frame(self) -> pd.DataFrame:
        """Return the cells as text, indexed by variable and level, and by any sections.

        >>> model.table().to_frame().loc["g"]
        """
        rows = self._sheet.rows
        index = pd.MultiIndex.from_tuples(
            [r[:3] for r in rows], names=["section", "variable", "level"]
        )
        if not any(row.section for row in rows):
            index = index.droplevel("section")
        return pd.DataFrame([row.cells for row in rows], index, self._sheet.flat_titles)

    def save(self, path: str | PathLike[str], to: str | None = None) -> None:
        """Write the table to a file.

        Parameters
        ----------
        path : a name that ends in .md, .tex, .html, .docx or .txt, which chooses the format
        to : "markdown", "latex", "html", "docx" or "text", for a name that ends otherwise

        >>> model.table().save("table.docx")
        """
        chosen = chosen_format(to, Path(path))
        with replacing(Path(path)) as draft:
            if chosen == "docx":
                from jaxlogit.display.publication.word import write_docx  # it needs the extra

                write_docx(self._sheet, draft)
            else:
                draft.write_text(WRITERS[chosen](self._sheet), "utf-8")

    def _repr_html_(self) -> str:
        return self.to_html()

    def __repr__(self) -> str:
        return as_text(self._sheet)
