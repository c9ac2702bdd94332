"""A list that is kept on disk, so that one item of it is in memory at a time."""

import mmap
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from jaxlogit.errors import InputError

T = TypeVar("T")

# On the CPU, JAX shares a buffer with this alignment, and copies any other.
ALIGNMENT = 64


class Spool(Sequence[T], Generic[T]):
    """A list that keeps its items in a temporary file, and maps one into memory when it is read.

    The file has no name, so no other user can open it, and it goes with the process however that
    ends. Only what this process wrote is ever unpickled.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._items: list[tuple[bytes, int, list[slice]]] = []
        self._end = 0

    def __len__(self) -> int:
        return len(self._items)

    def append(self, item: T) -> None:
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
        start, spans, used = _rounded_up(self._end, mmap.ALLOCATIONGRANULARITY), [], 0
        try:
            for data in (buffer.raw() for buffer in buffers):
                used = _rounded_up(used, ALIGNMENT)
                spans.append(slice(used, used + len(data)))
                self._file.seek(start + used)
                used += self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"streaming needs room for the data in {tempfile.gettempdir()} ({error.strerror}). "
                "Free some, or set TMPDIR to a folder on a larger disk.",
                "solver.memory_limit",
            ) from None
        self._items.append((outline, start, spans))
        self._end = start + used

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.append(item)

    def __getitem__(self, number: Any) -> Any:
        outline, start, spans = self._items[number]
        size = max((span.stop for span in spans if span.stop > span.start), default=0)
        view = memoryview(b"")
        if size:  # the mapping goes when the last array in it does
            view = memoryview(
                mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_COPY, offset=start)
            )
        return pickle.loads(outline, buffers=[view[span] for span in spans])

    def __iter__(self) -> Iterator[T]:
        return (self[number] for number in range(len(self)))


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
