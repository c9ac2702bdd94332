"""A dot or a sum of names skips the general parser, and has to mean the same."""

import pytest

from jaxlogit.design.formula import parse_formula


@pytest.mark.parametrize("right", ["a", "b + a + b", " a+b_2 ", ".", "class + a"])
def test_a_plain_formula_means_what_the_general_parser_makes_of_it(right):
    def parsed(text):
        formula = parse_formula(text, "model.formula", {}, ["b", "a", "two words"])
        return formula.intercept, formula.terms, list(formula.factors), formula.has_dot

    assert parsed(right) == parsed(f"1 + {right}")
