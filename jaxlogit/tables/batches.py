"""Rows in batches. This is the one place that knows about threads, the disk and other processes.

Code that summarises rows says what one batch gives and how two results merge. It then works on
batches in memory, on batches that are streamed from disk, and on those of a distributed run.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import accumulate
from typing import Any, Generic, TypeVar

from jaxlogit import hosts
from jaxlogit.tables.spool import Spool
from jaxlogit.threads import n_cores, parallel_map

T = TypeVar("T")
R = TypeVar("R")


def added(first: Any, second: Any) -> Any:
    """Add numbers or arrays, or each of those in two tuples or dicts."""
    if isinstance(first, tuple):
        return tuple(map(added, first, second))
    if isinstance(first, dict):
        return {key: added(value, second[key]) for key, value in first.items()}
    return first + second


def merged(first: Any, second: Any) -> Any:
    """Merge two tallies by the first one's own method."""
    first.merge(second)
    return first


@dataclass(frozen=True, eq=False)
class _Mapped(Sequence[T], Generic[T]):
    function: Callable[[Any], T]
    items: Sequence[Any]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, number: Any) -> Any:
        return self.function(self.items[number])


@dataclass(frozen=True, eq=False)
class Batches(Sequence[T], Generic[T]):
    """This process's batches. Indexing and iteration are local, and reductions cover all rows."""

    items: Sequence[T]
    streamed: bool = False
    """Batches are kept on disk, and only a few are in memory at a time."""
    distributed: bool = False
    """Other processes hold further batches. All must then reduce in step, on their main thread."""
    known_sizes: Sequence[int] | None = field(default=None, repr=False)
    """The rows of each batch, where a batch would have to be made in order to count them."""

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, number: Any) -> Any:
        return self.items[number]

    def __iter__(self) -> Iterator[T]:
        return (self.items[number] for number in range(len(self.items)))

    @cached_property
    def sizes(self) -> Sequence[int]:
        return self.known_sizes or [len(batch) for batch in self]  # type: ignore[arg-type]

    @cached_property
    def first_rows(self) -> list[int]:
        """The number of this process's rows before each batch."""
        return list(accumulate(self.sizes, initial=0))[:-1]

    @cached_property
    def n_rows(self) -> int:
        """The rows of all processes."""
        return self.holding([sum(self.sizes)]).sum(int)

    @cached_property
    def first_number(self) -> int:
        """The place of this process's first batch in what `collect` returns."""
        return sum(self._of_each_process(len(self))[: hosts.index()]) if self.distributed else 0

    @property
    def is_local_in_memory(self) -> bool:
        """Whether any thread may read and reduce these at any time, at little cost."""
        return not (self.streamed or self.distributed)

    def local(self) -> "Batches[T]":
        """Return this process's batches as if there were no others."""
        return replace(self, distributed=False)

    def holding(self, items: Sequence[R]) -> "Batches[R]":
        """Return a few things in memory, of which every process has its own."""
        return Batches(items, distributed=self.distributed)

    def new_store(self) -> Any:
        """Return an empty list that keeps its items where these batches are kept."""
        return Spool() if self.streamed else []

    def storing(self, items: Iterable[R]) -> "Batches[R]":
        """Return other batches, kept where these are."""
        store = self.new_store()
        store.extend(items)
        return Batches(store, self.streamed, self.distributed)

    def map(self, function: Callable[[T], R], sizes: Sequence[int] | None = None) -> "Batches[R]":
        """Return `function` of each batch, computed whenever it is read."""
        return Batches(_Mapped(function, self.items), self.streamed, self.distributed, sizes)

    def kept(self) -> "Batches[T]":
        """Return mapped batches that are computed once, if there is memory to keep them in."""
        return self if self.streamed else replace(self, items=list(self))

    def numbers(self) -> "Batches[int]":
        """Return each batch's number, for work that needs to know which batch it has."""
        return Batches(range(len(self)), self.streamed, self.distributed)

    def filter(self, keep: Callable[[T], Any]) -> "Batches[T]":
        """Return the batches for which `keep` is true."""
        numbers = [number for number, batch in enumerate(self) if keep(batch)]
        return replace(self.numbers(), items=numbers).map(self.items.__getitem__).kept()

    def each(self, of_batch: Callable[[T], R]) -> Iterator[R]:
        """Yield the result of each of this process's batches in order, working on all cores."""
        at_once = 2 if self.streamed else 2 * n_cores()
        return parallel_map(lambda n: of_batch(self.items[n]), range(len(self)), at_once)

    def reduce(self, of_batch: Callable[[T], R], merge: Callable[[R, R], R]) -> R:
        """Return the merged results of all batches. Some process must have a batch."""
        own = [reduce(merge, self.each(of_batch))] if len(self) else []
        return reduce(merge, reduce(operator.add, self._of_each_process(own)))

    def sum(self, of_batch: Callable[[T], R]) -> R:
        return self.reduce(of_batch, added)

    def collect(self, of_batch: Callable[[T], R]) -> list[R]:
        """Return the result of every batch, in the order of the rows."""
        return reduce(operator.add, self._of_each_process(list(self.each(of_batch))))

    def reduce_by_process(
        self, of_process: Callable[["Batches[T]"], R], merge: Callable[[R, R], R]
    ) -> R:
        """As `reduce`, for work that goes through a process's batches in its own way."""
        return reduce(merge, self._of_each_process(of_process(self.local())))

    def _of_each_process(self, own: R) -> list[R]:
        return hosts.gathered(own) if self.distributed else [own]
