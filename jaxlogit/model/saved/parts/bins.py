"""What format 2 adds to the encodings of categories: special codes, and groups of levels."""

from typing import Annotated

from pydantic import Field

from jaxlogit.model.saved import format_1


class Category(format_1.Category):
    special: list[float] = Field(default_factory=list)


class Supervised(format_1.Supervised):
    special: list[float] = Field(default_factory=list)
    groups: list[int] | None = None


Encoding = Annotated[
    format_1.Numeric | format_1.Standardized | format_1.Spline | Category | Supervised,
    Field(discriminator="kind"),
]
