"""Expressions and formulas: their values, their names, and that they run no code."""

import itertools
import random

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

from jaxlogit.api.fitting import prepare_frame, settings_from_keywords
from jaxlogit.design.formula import parse_formula, split_sides
from jaxlogit.errors import InputError
from jaxlogit.reading.frames import table_from_frame
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.expressions import parse_derived, parse_expression
from jaxlogit.tables.table import Needs
from jaxlogit.training.training import learn_training
from tests.reading.test_read import cells

COLUMNS = {
    "x": [4.0, None, 0.0],
    "odd name": [1, 2, 3],
    "g": ["a", None, "b"],
    "code": ["01", "1", None],
    "flag": ["TRUE", "NA", "FALSE"],
    "start": ["2020-01-31", None, "2021-12-01"],
    "end": ["2020-02-02", "2020-01-01", "2021-12-01"],
    "empty": [None, None, None],
}


def value(text, columns=COLUMNS, **derived):
    expression = parse_expression(text, "data.filter", parse_derived(derived))
    labels, dates = frozenset(expression.text_sources), frozenset(expression.date_sources)
    table = table_from_frame(columns, Needs(expression.sources, labels=labels, dates=dates))
    Scope(table).missing(expression)
    return cells(Scope(table).column(expression))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x / 8 + `odd name` ** 2", [0.5, None, 9]),
        ("x ** 0", [1, None, 1]),
        ("7 // 2 + 7 % 2", [4, 4, 4]),
        ("0 < x <= 4", [1, None, 0]),
        ("not x", [0, None, 1]),
        ("x in [4, -1]", [1, None, 0]),
        ("g not in ['a']", [0, None, 1]),
        ("g > 'a'", [0, None, 1]),
        ("code == '01'", [1, 0, None]),
        ("where(`odd name` < 3, code, 'other')", ["01", "1", "other"]),
        ("where(x > 0, log2(x), -1)", [2, None, -1]),
        ("where(x > 0, 'high', None)", ["high", None, None]),
        ("isnull(x) + isnull(g)", [0, 2, 0]),
        ("clip(sqrt(x), 1, None)", [2, None, 1]),
        ("row_number()", [1, 2, 3]),
        ("flag", ["TRUE", None, "FALSE"]),
        ("not flag", [0, None, 1]),
        ("flag == True", [1, None, 0]),
        ("year(start) * 100 + month(start)", [202001, None, 202112]),
        ("end - start", [2, None, 0]),
        ("end - '2020-01-01'", [32, 0, 700]),
        ("start >= '2021-01-01'", [0, None, 1]),
        ("end - empty", [None] * 3),
        ("g == empty", [None] * 3),
    ],
)
def test_values(text, expected):
    assert value(text) == expected


def test_three_valued_logic():
    """With false < unknown < true, `and` is the least of its sides and `or` the greatest."""
    order = [0, None, 1]
    pairs = list(itertools.product(order, repeat=2))
    columns = dict(zip("ab", map(list, zip(*pairs, strict=True)), strict=True))
    assert value("a and b", columns) == [min(pair, key=order.index) for pair in pairs]
    assert value("a or b", columns) == [max(pair, key=order.index) for pair in pairs]


def test_a_derived_column_uses_earlier_ones_and_may_replace_its_source():
    assert value("z", x="x + 1", z="x * 2") == [10, None, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x ^ 2", r"\*\*"),
        ("(x > 1) & (x < 3)", "`and`"),
        ("lg(x)", "Did you mean 'log'"),
        ("np.log(x)", "nothing in front"),
        ("x == None", "isnull"),
        ("log(x)", "row 3.*-inf where x = 0"),
        ("x / x", "row 3.*undefined"),
        ("9 ** 9 ** 9", "inf"),
        ("log(g)", "'a' in the table, row 1"),
        ("g == 1", "text is compared with a number"),
        ("start + 1", "holds dates"),
        pytest.param("-" * 300 + "x", "nests", id="deep"),
        pytest.param("x + " * 30_000 + "x", "longer", id="long"),
        ("__import__('os').getcwd()", "not allowed"),
        ("open('file')", "no function"),
        ("x.real", "not allowed"),
        ("(lambda: 1)()", "not allowed"),
        ("[a for a in x]", "not allowed"),
        ("f'{x}'", "not allowed"),
        ("'a' * 10 ** 9", "holds text"),
    ],
)
def test_faults(text, message):
    with pytest.raises(InputError, match=message):
        value(text)


def random_expression(draw, depth):
    if not depth or draw.random() < 0.2:
        constants = ["0", "2.5", "'a'", "None", "True", "'2020-01-01'", "row_number()"]
        return draw.choice([*(f"`{name}`" for name in COLUMNS), *constants])
    forms = [f"({{}} {sign} {{}})" for sign in ("+", "-", "/", "**", "%", "<", "==", "and", "or")]
    forms += [f"{name}({{}})" for name in ("-", "log", "abs", "isnull", "year", "I")]
    forms += ["(not {})", "where({}, {}, {})", "clip({}, {}, {})", "({} in ['a', 1])", "({} in [])"]
    return draw.choice(forms).format(*(random_expression(draw, depth - 1) for _ in range(3)))


def test_random_expressions_give_a_value_a_row_or_our_error():
    draw, n_values = random.Random(0), 0
    for _ in range(2000):
        text = random_expression(draw, 2)
        try:
            assert len(value(text)) == 3, text
            n_values += 1
        except InputError:
            pass
    assert 300 < n_values < 1900


def test_random_formulas_parse_or_give_our_error():
    draw, n_parsed = random.Random(0), 0
    tokens = [*"ab01+-:*/().~|^`'{}[],% ", "**", "2", "C(a)", "I(", "log(b)", "`a b`", "%in%"]
    for _ in range(2000):
        text = "y ~ " + "".join(draw.choices(tokens, k=draw.randint(1, 6)))
        try:
            formula = parse_formula(split_sides(text, "f")[1], "f", {}, ["a", "b"])
        except InputError:
            continue
        assert {name for term in formula.terms for name in term} == formula.factors.keys(), text
        n_parsed += 1
    assert n_parsed > 50


RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        name: RANDOM.choice(list(levels), 60).astype(object)
        for name, levels in (("a", "pq"), ("b", "rst"), ("c", "uv"))
    }
    | {"x": RANDOM.uniform(1, 2, 60), "z": RANDOM.normal(size=60), "k": RANDOM.integers(3, size=60)}
    | {"y": RANDOM.integers(2, size=60)}
)


def formulas():
    yield from (
        "a * b * c",
        "(a + b + x)**2",
        "a / b",
        "a * x - a",
        "C(k) * x",
        "log(x) + I(z ** 2)",
    )
    draw = random.Random(0)
    for _ in range(60):
        terms = [
            ":".join(draw.sample("abcxz", draw.randint(1, 3))) for _ in range(draw.randint(1, 4))
        ]
        yield " + ".join([draw.choice("01"), *terms])


@pytest.mark.parametrize("right", list(formulas()))
def test_the_design_is_formulaics(right):
    expected = model_matrix(right, FRAME)
    prepared = prepare_frame(settings_from_keywords(f"y ~ {right}", {}), FRAME)
    encoder = learn_training(prepared).encoder
    design = encoder.design(Scope(prepared.batches[0])).times(np.eye(len(encoder.names)))
    first = 0 if encoder.intercepts[""] else 1
    assert encoder.names[first:] == list(expected.columns)
    np.testing.assert_allclose(design[:, first:], expected.to_numpy(float))


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x + open('file')", "no function"),
        ("{__import__('os')}", "no function"),
        ("x**2", r"I\(x\*\*2\)"),
        ("x + 2", "not a term|cannot be read"),
        ("C(a, Treatment('p'))", "encodings"),
        ("(" + "+".join("abcdefghijklmnopqrst") + ")**20", "over 20,000 terms"),
        ("*".join("abcdefghijklmnopqrstuvw"), "over 20,000 terms"),
    ],
)
def test_formula_faults(right, message):
    with pytest.raises(InputError, match=message):
        parse_formula(right, "model.formula", {}, [])
