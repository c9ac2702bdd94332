"""A request for a wide file, whose columns are known only once its header is."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from jaxlogit.reading.files.layout import ChosenColumns, Request, RowCells
from jaxlogit.reading.wide.header import WideHeader, match_header


@dataclass(frozen=True)
class WideRequest(Request):
    """Its `needs` name the variables of the long table."""

    headers: list[WideHeader] = field(default_factory=list)
    """Receives what the first file's header shows, which then holds for all the files."""

    @classmethod
    def of(cls, request: Request) -> "WideRequest":
        assert request.needs.wide is not None
        needs = replace(request.needs, outcome=request.needs.wide.outcome)
        return replace(cls(**_fields_of(request)), needs=needs)

    def choose(self, header: RowCells, path: Path) -> ChosenColumns:
        if not self.headers:
            self.headers.append(match_header([*header, *self.folder_values], self.needs, path.name))
        return self.of_source().choose(header, path)

    @property
    def names(self) -> list[str]:
        """Of the names in a header, only the outcome's and the kept ones are known beforehand."""
        return [name for name in super().names if name in (self.needs.outcome, *self.kept)]

    def of_source(self) -> Request:
        """Return the request in terms of the file's own columns."""
        header, formats = self.headers[0], dict(self.data.formats)
        for variable, sources in header.attributes.items():
            if form := formats.pop(variable, None):
                formats = {name: form for name in sources if isinstance(name, str)} | formats
        cases = header.source_needs(replace(self.needs, letter_case=self.data.letter_case))
        data = self.data.model_copy(update={"formats": formats, "letter_case": cases.letter_case})
        return replace(
            Request(**_fields_of(self)), data=data, needs=header.source_needs(self.needs)
        )


def _fields_of(request: Request) -> dict[str, Any]:
    return {item.name: getattr(request, item.name) for item in fields(Request)}
