"""The keys under `encodings`."""

from typing import Literal

from pydantic import Field

from jaxlogit.settings.base import Label, Section


class EncodingSettings(Section):
    """How one column enters the model."""

    kind: Literal["dummy", "onehot"] | None = Field(
        None, description="`dummy` is the default for text, and makes a number a category."
    )
    reference: Label | None = Field(None, description="The level that others are compared with.")
    unseen: Literal["error", "reference", "average"] | None = Field(
        None, description="How to score a level that training did not see."
    )

    @property
    def categorical(self) -> bool:
        return self.kind in ("dummy", "onehot") or self.reference is not None
