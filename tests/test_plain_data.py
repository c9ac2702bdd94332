"""What processes exchange comes back as it was, and is never anything but data."""

import io
import pickle
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from jaxlogit.plain_data import from_bytes, plain_data, to_bytes


@plain_data
@dataclass(frozen=True)
class Exchanged:
    name: str
    counts: tuple[int, ...]


@pytest.mark.parametrize(
    "value",
    [
        None,
        [True, 1, 1.0, -0.0, 0.1 + 0.2, 2**80, float("inf"), float("nan")],
        ("array", None),
        "two\nlines, é, \udc80",
        {(1, "a"): [()], 2: {}, None: range(1, 9, 2)},
        Counter(a=2, b=-1),
        [np.float64(0.1), np.float32(0.1), np.uint64(2**63 + 1), np.bool_(True), np.str_("a")],
        Exchanged("a", (1, 2)),
    ],
    ids=ascii,
)
def test_values_keep_their_types(value):
    assert repr(from_bytes(to_bytes(value))) == repr(value)


def test_arrays_keep_their_shapes_types_and_places():
    matrix = np.arange(12.0).reshape(3, 4)
    arrays = [matrix.T, matrix[::2, 1], np.zeros((0, 3), np.int8), np.array(7), np.array(["é\n"])]
    restored = from_bytes(to_bytes({"arrays": arrays}))["arrays"]
    for found, array in zip(restored, arrays, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)
        assert found.flags.writeable


@pytest.mark.parametrize("value", [print, Path("a"), {1}, [b"a"], type("Exchanged", (), {})()])
def test_other_objects_are_not_written(value):
    with pytest.raises(TypeError, match="not plain data"):
        to_bytes(value)


def test_objects_are_neither_written_nor_read_inside_arrays():
    objects, pickled = np.array([Path("a")]), io.BytesIO()
    np.save(pickled, objects, allow_pickle=True)
    with pytest.raises(ValueError, match="allow_pickle"):
        to_bytes(objects)
    with pytest.raises(ValueError, match="allow_pickle"):
        from_bytes(b'["array", null]\n' + pickled.getvalue())


def test_a_pickle_or_an_unknown_class_is_not_read():
    with pytest.raises(ValueError, match="decode"):
        from_bytes(pickle.dumps([1]))
    with pytest.raises(KeyError, match="Path"):
        from_bytes(b'["Path", ["dict", []]]\n')
