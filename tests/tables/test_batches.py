"""Batches reduce alike in memory and on disk."""

import numpy as np
import pytest

from jaxlogit.tables.batches import Batches


@pytest.mark.parametrize("streamed", [False, True])
def test_map_filter_and_reduce(streamed):
    batches = Batches([], streamed).storing(np.split(np.arange(20), [3, 3, 11]))
    assert (batches.sizes, batches.first_rows, batches.n_rows) == ([3, 0, 8, 9], [0, 3, 3, 11], 20)
    assert batches.map(np.square).sum(np.sum) == 19 * 20 * 39 / 6
    assert batches.sum(lambda b: (len(b), {"total": b.sum()})) == (20, {"total": 190})
    assert batches.filter(len).collect(min) == [0, 3, 11]
    assert batches.filter(len).reduce(max, max) == 19
    assert batches.filter(len).streamed == streamed
