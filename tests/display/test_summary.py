"""The summary, the equations and the notebook's display."""

import re

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy.special import ndtr

import jaxlogit as jl
from jaxlogit.display.text import Grid, number, ratio
from tests.app.test_report import MARKUP, Page, people


def test_the_summary_has_the_figures_that_statsmodels_gives():
    frame = people()
    text = " ".join(jl.fit("y ~ x + g", frame).summary().split())
    other = smf.logit("y ~ x + g", frame).fit(disp=0)
    for term, (low, high) in other.conf_int().iterrows():
        figures = f"{other.params[term]:.5g} {other.bse[term]:.5g} {other.tvalues[term]:.2f}"
        assert f"{term} {figures} {other.pvalues[term]:.3g} {low:.5g} {high:.5g}" in text
    for phrase in (
        f"Event 1 ({frame['y'].mean():.1%}), against 0",
        "Reference levels g = a",
        f"Log-likelihood {other.llf:.3f} Null log-likelihood {other.llnull:.3f}",
        f"Residual deviance {-2 * other.llf:.3f} on 395 degrees of freedom",
        f"AIC {other.aic:.3f} BIC {other.bic:.3f}",
        f"(McFadden) {other.prsquared:.4f}",
        f"{other.llr:.3f} on 4 degrees of freedom, p = {other.llr_pvalue:.3g}",
    ):
        assert phrase in text


def test_many_notes_of_one_kind_are_cut_short():
    frame = people()
    copies = {f"x{i}": frame["x"] for i in range(11)}
    text = jl.fit(f"y ~ x + {' + '.join(copies)}", frame.assign(**copies)).summary()
    assert text.count("is aliased") == 8
    assert "3 more notes" in text


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("y ~ x + g", {}),
        ("y ~ x + g", {"offset": "twice"}),
        ("y ~ x + g", {"penalty": "firth", "inference": {"intervals": "wald"}}),
        ("y ~ x + g", {"likelihood": "probit"}),
        ("y ~ x + g", {"likelihood": "cloglog"}),
        ("grade ~ x + g", {"baseline": 1}),
        ("grade ~ x + g", {"likelihood": "ordinal"}),
        ("grade ~ x + g", {"penalty": {"kind": "ridge", "strength": 0.01}}),
    ],
)
def test_every_equation_holds_for_the_predictions(formula, keywords):
    frame = people()
    model, row = jl.fit(formula, frame, **keywords), frame[frame["g"] == "b"][:1]
    chances = model.predict_proba(row)[0]
    lines = [line.strip() for line in model.equations(digits=15).splitlines() if line[:1] == " "]

    def as_python(line):
        line = re.sub(r"P\(\w+ = (\d)\)", lambda found: f"chances[{found[1]}]", line)
        line = re.sub(r"P\(\w+ <= (\d)\)", lambda found: f"chances[:{found[1]}+1].sum()", line)
        return re.sub(r"g\[T\.(\w)\]", lambda found: str(int(found[1] == "b")), line).split(" = ")

    names = {"chances": chances, "exp": np.exp, "log": np.log, "Phi": ndtr, **row.iloc[0]}
    sides = [as_python(line) for line in lines]
    for first, *others in reversed(sides):  # a name is defined below its use
        if first.isidentifier():
            names[first] = eval(others[0], names)
    assert len(sides) >= 3
    for first, *others in sides:
        assert [eval(side, names) for side in others] == pytest.approx(
            [eval(first, names)] * len(others)
        )


def test_a_column_named_by_a_number_is_not_read_as_one():
    model = jl.fit("y ~ `2`", people().rename(columns={"x": "2"}))
    assert " * `2`" in model.equations()


def test_a_notebook_shows_a_table_in_which_labels_stay_text():
    frame = people()
    frame["g"] = frame["g"].map(dict(zip("abcd", MARKUP, strict=True)))
    model = jl.fit("y ~ x + g", frame)
    page = Page(model._repr_html_())
    assert page.tags.isdisjoint({"script", "img"})
    assert "mathjax_ignore" in page.elements[0][1]["class"]
    assert [tag for tag, _ in page.elements].count("tr") == 6
    assert f"x {model.coefficients['estimate'][1]:.5g}" in page.text
    assert all(text in page.text for text in MARKUP[:3])


def test_numbers_keep_the_digits_that_matter():
    assert [ratio(value) for value in (1.0000122, 0.99952, 2.34567, 1.0)] == [
        "1.000012",
        "0.99952",
        "2.346",
        "1",
    ]
    assert [number(value) for value in (99999.7, 1234567.8, np.nan, -np.inf)] == [
        "100000",
        "1234568",
        "",
        "-inf",
    ]


def test_columns_line_up_under_wide_letters():
    assert Grid(["term", "n"], [["年", "1"]]).lines() == ["term  n", "年    1"]
