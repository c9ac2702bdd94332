"""The keys under `data`."""

from typing import Literal

from pydantic import Field

from jaxlogit.settings.base import Label, Section


class DataSettings(Section):
    """Where the rows come from, and which of them to use."""

    path: str | None = Field(None, description="The data file, relative to the config.")
    names: list[Label] | None = Field(None, description="Column names, for a file with no header.")
    missing: list[Label] = Field([], description="Further spellings of a missing value.")
    separator: str | None = Field(None, description="The character between cells.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    thousands: str | None = Field(None, description="The mark between groups of digits.")
    encoding: str = Field("utf-8", description="The text encoding.")
    sheet: Label | None = Field(None, description="The sheet of a workbook.")
    skip: int | None = Field(None, ge=0, description="The number of lines above the header.")
    derive: dict[Label, Label] = Field({}, description="New columns, each an expression.")
    filter: str | None = Field(None, description="An expression; only rows where it holds count.")
