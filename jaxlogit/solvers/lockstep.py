"""Runs several searches of one objective side by side, so that they share its passes over the rows."""

from collections.abc import Callable, Generator, Iterable
from typing import Any

from jaxlogit.arrays import Array
from jaxlogit.core.objective import Point
from jaxlogit.solvers.loop import Search, T

Walk = Generator[Array, Point, T]
"""A search that names no order of derivatives, since one pass computes the same for all its points."""


def points_of(search: Search[T]) -> Walk[T]:
    """Make a walk of a search whose policy for Hessians always asks for the passes' own order."""
    point: Any = None
    while True:
        try:
            theta, _ = search.send(point)
        except StopIteration as finished:
            return finished.value
        point = yield theta


def in_lockstep(
    walks: Iterable[Walk[T]], evaluate: Callable[[list[Array]], list[Point]], at_once: int
) -> list[T]:
    """Return what each walk finds, in order. `evaluate` is given at most `at_once` points."""
    found: dict[int, T] = {}
    asking: list[tuple[int, Walk[T], Array]] = []

    def resume(number: int, walk: Walk[T], answer: Any) -> None:
        try:
            asking.append((number, walk, walk.send(answer)))
        except StopIteration as finished:
            found[number] = finished.value

    def make_one_pass() -> None:
        asked = asking.copy()
        asking.clear()
        points = evaluate([theta for _, _, theta in asked])
        for (number, walk, _), point in zip(asked, points, strict=True):
            resume(number, walk, point)

    for number, walk in enumerate(walks):
        resume(number, walk, None)
        while len(asking) == at_once:
            make_one_pass()
    while asking:
        make_one_pass()
    return [found[number] for number in sorted(found)]
