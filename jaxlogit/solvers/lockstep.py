"""Runs several searches of one objective side by side, so that they share its passes over the rows."""

from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import Any, TypeVar

from jaxlogit.arrays import Array
from jaxlogit.core.objective import Point

T = TypeVar("T")
Walk = Generator[Array, Point, T]
"""Yields each place where it needs the objective, at least one, and returns what it found."""


def in_lockstep(
    walks: Iterable[Walk[T]], evaluate: Callable[[list[Array]], list[Point]], at_once: int
) -> list[T]:
    """Return what each walk finds. `evaluate` is given at most `at_once` places."""
    waiting, found = enumerate(walks), dict[int, T]()
    active: list[tuple[int, Walk[T], Any]] = []
    while active := active + [(n, w, next(w)) for n, w in islice(waiting, at_once - len(active))]:
        answered, active = zip(active, evaluate([asked for *_, asked in active]), strict=True), []
        for (number, walk, _), point in answered:
            try:
                active.append((number, walk, walk.send(point)))
            except StopIteration as finished:
                found[number] = finished.value
    return [found[number] for number in sorted(found)]
