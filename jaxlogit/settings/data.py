"""The keys under `data`."""

import codecs
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from jaxlogit.settings.base import Label, Section
from jaxlogit.settings.choice import WideSettings

SPACES = " "
"""The separator that stands for any run of spaces and tabs."""
_SEPARATORS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_SEPARATORS |= dict.fromkeys(("space", "spaces", "whitespace", "\\s+"), SPACES)


class DataSettings(Section):
    """Where the rows come from, and which of them to use."""

    path: str | None = Field(None, description="The data file, relative to the config.")
    names: list[Label] | None = Field(
        None, min_length=1, description="Column names, for a file with no header."
    )
    missing: list[Label] = Field([], description="Further spellings of a missing value.")
    separator: str | None = Field(None, description="The character between cells.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    thousands: Literal[",", ".", " ", "'"] | None = Field(
        None, description="The mark between groups of digits."
    )
    dates: Literal["day_first", "month_first"] | None = Field(
        None, description="How to read a date such as 03/04/2020."
    )
    percentages: Literal["fraction", "points"] = Field(
        "fraction", description="Whether the text `12.5%` is 0.125, as in a workbook, or 12.5."
    )
    formats: dict[Label, Literal["1,234.5", "1.234,5", "day_first", "month_first", "text"]] = Field(
        {}, description="How to read a column whose own cells leave that open."
    )
    letter_case: dict[Label, Literal["lower", "upper", "keep"]] = Field(
        {}, description="What to do with a column's labels that differ only in letter case."
    )
    encoding: str = Field("utf-8", description="The text encoding.")
    sheet: Label | None = Field(None, description="The sheet of a workbook.")
    skip: int | None = Field(None, ge=0, lt=10**9, description="The lines above the header.")
    footer: int | None = Field(None, ge=0, le=1000, description="The lines below the data.")
    derive: dict[Label, Label] = Field({}, description="New columns, each an expression.")
    filter: str | None = Field(None, description="An expression; only rows where it holds count.")
    imputation: Label | None = Field(
        None,
        description="The column that numbers stacked imputed copies. 0 is the original, and is left "
        "out.",
    )
    wide: WideSettings | None = Field(
        None, description="How to read a file that has one row for each choice."
    )

    @field_validator("missing", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str | int | float) else value

    @field_validator("separator")
    @classmethod
    def _one_character(cls, text: str | None) -> str | None:
        if text is None:
            return None
        mark = _SEPARATORS.get(text.lower(), text)
        if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0':
            raise ValueError(f"give one sign, such as ';', or `tab` or `spaces`, not {text!r}")
        return mark

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except (LookupError, ValueError):
            raise ValueError(
                f"there is no encoding {name!r}. Usual ones are utf-8, cp1252 and utf-16"
            ) from None
        return codecs.lookup(name).name

    @model_validator(mode="after")
    def _distinct_marks(self) -> Self:
        if self.decimal and self.decimal == self.thousands:
            raise ValueError("`decimal` and `thousands` are the same mark. Change one")
        return self

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark that `decimal` states, or that `thousands` implies."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")
