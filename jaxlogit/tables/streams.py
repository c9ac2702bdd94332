"""Sequences of batches that are made when they are read, so that one is in memory at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Mapped(Sequence[T], Generic[T]):
    """`function` of each item, computed on each reading."""

    function: Callable[[Any], T]
    items: Sequence[Any]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, number: Any) -> Any:
        return self.function(self.items[number])

    def __iter__(self) -> Any:
        return map(self.function, self.items)
