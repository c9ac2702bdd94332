"""Numbers, text, arrays and containers of them as bytes, for the processes of a distributed run.

Unlike a pickle, such bytes name no code, so reading those of another process runs none.
"""

import io
import json
from collections import Counter
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T", bound=type)

_SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple}
_MAPPINGS: dict[str, type] = {"dict": dict, "Counter": Counter}
_RECORDS: dict[str, type] = {}


def plain_data(record: T) -> T:
    """Let a class be exchanged. It must be wholly described by its attributes."""
    _RECORDS[record.__name__] = record
    return record


def to_bytes(value: Any) -> bytes:
    """Return a line of JSON that outlines `value`, followed by its arrays in NumPy's format."""
    arrays = io.BytesIO()

    def outline(item: Any) -> Any:
        kind = type(item).__name__
        if isinstance(item, np.ndarray | np.generic):
            np.save(arrays, item, allow_pickle=False)
            return ["array" if isinstance(item, np.ndarray) else "scalar", None]
        if item is None or isinstance(item, str | int | float):
            return item
        if isinstance(item, range):
            return [kind, [item.start, item.stop, item.step]]
        if kind in _SEQUENCES:
            return [kind, list(map(outline, item))]
        if kind in _MAPPINGS:
            return [kind, [[outline(key), outline(entry)] for key, entry in item.items()]]
        if _RECORDS.get(kind) is type(item):
            return [kind, outline(vars(item))]
        raise TypeError(f"{kind} is not plain data")

    return json.dumps(outline(value)).encode() + b"\n" + arrays.getvalue()


def from_bytes(data: bytes) -> Any:
    """Return the value that `to_bytes` wrote."""
    stream = io.BytesIO(data)

    def restored(outline: Any) -> Any:
        if not isinstance(outline, list):
            return outline
        kind, content = outline
        if kind in ("array", "scalar"):
            array = np.lib.format.read_array(stream, allow_pickle=False)
            return array if kind == "array" else array[()]
        if kind == "range":
            return range(*content)
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](map(restored, content))
        if kind in _MAPPINGS:
            return _MAPPINGS[kind]({restored(key): restored(entry) for key, entry in content})
        record: Any = object.__new__(_RECORDS[kind])
        vars(record).update(restored(content))
        return record

    return restored(json.loads(stream.readline()))
