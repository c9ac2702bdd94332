"""float32 decimals, long integers and long sums mean what they spell."""

import operator

import numpy as np
import pytest

from jaxlogit.design.encodings import LevelCounts, find_level, match_levels
from jaxlogit.errors import InputError
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import parse_expression
from jaxlogit.tables.functions import FUNCTIONS
from jaxlogit.tables.intervals import bin_names, binned
from jaxlogit.tables.precision import as_float64
from jaxlogit.tables.table import Labels, Table, as_labels
from tests.conftest import ROOT


def evaluated(text, **columns):
    table = Table(columns, len(next(iter(columns.values()))))
    return Scope(table).column(parse_expression(text, "data.filter", {}))


def integers(column):
    labels = as_labels(column)
    return [None if code < 0 else int(labels.levels[code]) for code in labels.codes]


def test_a_float32_widens_to_the_decimal_that_it_prints_as():
    random = np.random.default_rng(0)
    any_bits = random.integers(2**32, size=20_000, dtype=np.uint32).view(np.float32)
    special = [0, np.inf, -np.inf, np.nan, *2.0 ** np.arange(-60, 40)]
    values = np.concatenate([any_bits, np.float32(special), np.float32(random.normal(size=20_000))])
    np.testing.assert_array_equal(as_float64(values), values.astype(str).astype(float))


DECIMALS = np.append(np.arange(-20, 120) / 100, np.nan)


@pytest.mark.parametrize(
    "text",
    [
        *(f"x {sign} {limit}" for sign in ("<", "<=", "==", ">") for limit in (0.1, 0.7, -0.2)),
        *("x > 0.100000001", "x < 0.699999999", "x < 1e300", "0.1 <= x <= 0.3", "x == exact"),
        *("x in [0.1, 0.7]", "floor(x * 10)", "ceil(100 * x)", "x // 0.1", "x % 0.05"),
        *("round(x, 1)", "x + 0.1 > 0.3", "clip(x, 0.1, 0.7) == 0.7", "where(x > 0, x, 0) == 0.3"),
    ],
)
def test_float32_acts_as_its_decimals(text):
    np.testing.assert_array_equal(
        evaluated(text, x=np.float32(DECIMALS), exact=DECIMALS),
        evaluated(text, x=DECIMALS, exact=DECIMALS),
    )


def test_a_plain_float32_column_is_not_copied():
    column = np.float32(DECIMALS)
    assert evaluated("x", x=column) is column


def test_float32_bins_hold_their_upper_edges_whether_typed_or_learned():
    values = np.float32([0.1, 0.11, 0.7, 0.71])
    for edges in ([0.1, 0.7], values[[0, 2]].tolist()):
        assert binned(values, edges, bin_names(edges)).codes.tolist() == [0, 1, 1, 2]


def test_float32_levels_match_by_their_decimals():
    values, counts = np.float32([0.7, 0.1]), LevelCounts()
    assert match_levels(values, {"0.10": 0, "0.70": 1}, [0.1, 0.7]).tolist() == [1, 0]
    counts.add(values)
    assert find_level("0.70", *counts.sorted(), "key") == 1


def stored(numbers, storage):
    if storage != "digits":
        return np.array(numbers, storage)
    return Labels(np.arange(len(numbers)), list(map(str, numbers)), np.array(numbers, float))


STORAGES = [("int64", 10**17), ("int64", -(10**17)), ("uint64", 2**63 + 8), ("digits", 10**25)]


@pytest.mark.parametrize(("storage", "base"), STORAGES)
def test_long_integers_are_exact(storage, base):
    ids = [base + step for step in range(4)]
    column, one = stored(ids, storage), base + 1
    signs = {"==": operator.eq, "<": operator.lt, "+": operator.add, "-": operator.sub}
    signs |= {"//": operator.floordiv, "%": operator.mod, "*": operator.mul}
    for sign, operation in signs.items():
        for other in (3,) if sign == "*" else (3, one):
            expected = [int(operation(number, other)) for number in ids]
            assert integers(evaluated(f"id {sign} {other}", id=column)) == expected, sign
    assert integers(evaluated(f"id in [{one}, 0.5]", id=column)) == [0, 1, 0, 0]
    assert integers(evaluated("abs(-id)", id=column)) == list(map(abs, ids))
    chosen = evaluated(f"where(id > {one}, id, None)", id=column)
    assert integers(chosen) == [None, None, *ids[2:]]
    assert integers(evaluated("id % 2", id=chosen)) == [None, None, 0, 1]


def test_a_key_that_is_built_past_2_to_the_53_is_exact():
    key = evaluated("a * 10**17 + b", a=np.array([1, 1]), b=np.array([1.0, 2.0]))
    assert integers(key) == [10**17 + 1, 10**17 + 2]


@pytest.mark.parametrize(("storage", "base"), STORAGES)
def test_long_levels_stay_apart(storage, base):
    counts = LevelCounts()
    counts.add(stored([base + 1, base - 1], storage))
    levels, numbers = counts.sorted()
    assert levels == [str(base - 1), str(base + 1)]
    new = stored([base + 1, base + 2], storage)
    assert match_levels(new, {levels[1]: 0}, numbers[1:]).tolist() == [0, 1]
    with pytest.raises(InputError, match="have no"):
        find_level(str(base + 2), levels[1:], numbers[1:], "key")


@pytest.mark.parametrize("n_terms", [250, 6000])
def test_a_flat_sum_is_not_nested(n_terms):
    x = np.array([1.0, -2.0])
    text = " + ".join(["x * -2 - -x"] * (n_terms // 2))
    np.testing.assert_array_equal(evaluated(text, x=x), -x * (n_terms // 2))
    assert evaluated(f"where({text} > 0 and x < 0, 1, 2)", x=x).tolist() == [2, 1]


def test_the_manual_lists_each_function_as_the_table_has_it():
    manual = (ROOT / "docs" / "expressions.md").read_text(encoding="utf-8")
    for function in FUNCTIONS.values():
        assert f"| `{function.usage}` | {function.meaning} |" in manual
