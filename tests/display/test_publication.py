"""The publication table: its figures against closed forms, and its formats with awkward text."""

import re
import shutil
import subprocess
from html import unescape

import docx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxlogit as jl
from jaxlogit.display.publication.cells import estimate_text
from jaxlogit.display.publication.lines import Figures
from tests.conftest import ROOT, command
from tests.reference.inference import DATA, FREQUENCY, ORDINAL, REPEATED, SAMPLING

MAIN = "y ~ x + g + s"
RATIO = "Odds ratio (95% CI)"
AWKWARD = ["50% & up_to #1 {a} $b$", "[x] *y* a--b \\z ~^", "<b>bold</b> | `c` é ≥ β"]


def cells(model, *others, **options):
    return model.table(*others, **options).to_frame().sort_index()


def figures(cell):
    return np.array(re.findall(r"-?\d+\.\d+", cell), float)


def assert_shows(cell, expected):
    np.testing.assert_allclose(figures(cell), np.ravel(expected).astype(float), atol=0.0051)


def woolf(counts):
    """Return the odds ratio of a table of two by two, with its limits."""
    (a, b), (c, d) = counts = np.asarray(counts, float)
    half = stats.norm.ppf(0.975) * np.sqrt((1 / counts).sum())
    return a * d / (b * c) * np.exp([0, -half, half])


def ratios(model, term):
    return model.coefficients.set_index("term").loc[term, ["odds_ratio", "or_low", "or_high"]]


@pytest.fixture(scope="module")
def model():
    return jl.fit(MAIN, DATA)


def test_levels_counts_and_crude_ratios_are_those_of_the_rows_that_were_fitted():
    rows = DATA.assign(x=DATA.x.mask(DATA.index < 40))
    model = jl.fit("y ~ x + C(g) + s", rows, encodings={"g": {"reference": "b"}})
    table, fitted = cells(model, crude=True), rows.dropna()
    counts = pd.crosstab(fitted.g, fitted.y)
    for level, (others, events) in counts.iterrows():
        total = others + events
        expected = [str(total), f"{events} ({100 * events / total:.1f})"]
        assert table.loc[("g", level), ["N", "Events (%)"]].tolist() == expected
    assert table.loc[("g", "b"), f"Crude: {RATIO}"] == "Reference"
    assert_shows(table.loc[("g", "c"), f"Crude: {RATIO}"], woolf(counts.loc[["b", "c"]]))
    assert_shows(table.loc[("s", "1"), f"Crude: {RATIO}"], woolf(pd.crosstab(fitted.s, fitted.y)))
    assert_shows(table.loc[("g", "c"), f"Adjusted: {RATIO}"], ratios(model, "C(g)[T.c]"))
    assert table.loc[("Total", ""), "N"] == "200"


def test_labels_steps_and_left_out_columns(model):
    labels = {"g": "Group", "g[a]": "First", "y": "Illness", "y[1]": "ill"}
    table = model.table(labels=labels, per={"x": 0.5}, p_values=False, counts=False)
    frame = table.to_frame()
    assert (frame.columns.tolist(), frame.index[1]) == ([RATIO], ("Group", "First"))
    assert_shows(frame.loc[("x (per 0.5)", ""), RATIO], ratios(model, "x") ** 0.5)
    assert "Logit model of Illness: ill against 0" in str(table)


def test_weights_and_trials():
    def table(formula, rows, **keywords):
        return cells(jl.fit(formula, rows, **keywords), crude=True)

    pd.testing.assert_frame_equal(table(MAIN, DATA, weights=FREQUENCY), table(MAIN, REPEATED))
    rows, design = DATA[DATA.g == "a"], {"covariance": "cluster", "cluster": "site"}
    sampled = table(MAIN, DATA, weights=SAMPLING, inference=design)
    share = 100 * np.average(rows.y, weights=rows.w)
    assert sampled.loc[("g", "a"), "Events (%)"] == f"{rows.y.sum()} ({share:.1f})"
    alone = jl.fit("y ~ g", DATA, weights=SAMPLING, inference=design)
    assert_shows(sampled.loc[("g", "b"), f"Crude: {RATIO}"], ratios(alone, "g[T.b]"))
    assert table("events ~ x + g", DATA, trials="m").loc[("g", "a"), "N"] == str(rows.m.sum())


def test_several_classes_have_sections_and_ordered_ones_columns():
    counts = pd.crosstab(DATA.g, DATA.k)
    table = cells(jl.fit("k ~ g", DATA, baseline="q"))
    row = table.loc["r against q", "g", "c"]
    assert_shows(row[RATIO], woolf(counts.loc[["a", "c"], ["q", "r"]]))
    assert row["Events (%)"].startswith(f"{counts.r['c']} (")
    table = cells(jl.fit("k ~ g", DATA, **ORDINAL), intercepts=True)
    assert [int(cell.split()[0]) for cell in table.loc["", "g", "b"].iloc[1:4]] == list(
        counts.loc["b"]
    )
    assert ("Other parameters", "p|q", "") in table.index


def test_a_spline_is_shown_at_its_knots_and_notes_say_where_main_effects_hold():
    model = jl.fit("y ~ ns(u, 2) * s", DATA)
    table, text = model.table().to_frame(), " ".join(str(model.table()).split())
    low, middle, _ = table.xs("u (spline)").index
    points = pd.DataFrame({"u": [float(low), float(middle)] * 2, "s": [0, 0, 1, 1]})
    eta = model.linear_predictors(points).eta.to_numpy()
    assert table.xs("u (spline)")[RATIO][middle] == "Reference"
    assert figures(table.xs("u (spline)")[RATIO][low])[0] == pytest.approx(
        np.exp(eta[0] - eta[1]), abs=0.006
    )
    interaction = table[RATIO].iloc[-3]
    assert figures(interaction)[0] == pytest.approx(np.exp(eta @ [-1, 1, 1, -1]), abs=0.006)
    assert "the figures are of u where s is 0; s where u is" in text


def test_what_has_no_interval_or_no_estimate_says_so():
    rows = DATA.assign(twice=2 * DATA.x)
    model = jl.fit("apart ~ x + twice + g + site", rows, encodings={"site": {"kind": "woe"}})
    column = cells(model)[RATIO]
    assert (column["twice", ""], column["g", "c"]) == ("not estimable", "separated")
    assert len(figures(column["site (weight of evidence)", ""])) == 1
    assert "Coefficient (95% CI)" in cells(jl.fit(MAIN, DATA, likelihood="probit"))
    assert "No level of g is a reference" in str(jl.fit("y ~ 0 + g", DATA).table())


@pytest.mark.parametrize(
    ("shown", "text"),
    [
        (Figures(3e-4, 1e-4, 1e-4, 5e-4, is_log_ratio=True), "1.0003 (1.0001, 1.0005)"),
        (Figures(-2, 3, -8, 4, is_log_ratio=True), "0.14 (<0.01, 54.60)"),
        (Figures(-0.0123, 0.004, -0.0204, -0.0042), "-0.012 (-0.020, -0.004)"),
        (Figures(0.0, status="bound"), "0.00 (at a bound)"),
    ],
)
def test_figures_keep_the_digits_that_tell(shown, text):
    assert estimate_text(shown, 2) == text


def test_models_share_counts_only_if_they_have_the_same_rows(model):
    smaller = jl.fit("y ~ g", DATA)
    table = cells(smaller, model, names=["Small", "Full"], p_values=False)
    assert table.columns.tolist() == ["N", "Events (%)", f"Small: {RATIO}", f"Full: {RATIO}"]
    assert table.loc[("x", ""), f"Small: {RATIO}"] == ""
    assert table.loc[("AIC", ""), f"Full: {RATIO}"] == f"{model.statistics.aic:.1f}"
    table = cells(smaller, jl.fit(MAIN, DATA[:200]))
    assert table.loc[("Total", ""), ["Model 1: N", "Model 2: N"]].tolist() == ["240", "200"]
    assert "AIC" not in table.index


def test_arrays_imputations_and_random_effects(model):
    of_arrays = cells(jl.fit_arrays(DATA[["x", "s"]], DATA.y), crude=True)
    pd.testing.assert_frame_equal(of_arrays, cells(jl.fit("y ~ x + s", DATA), crude=True))
    copies = [DATA.assign(s=DATA.s.mask(DATA.index < n, 1)) for n in (10, 30)]
    table = cells(jl.fit(MAIN, copies), crude=True)
    assert float(table.loc[("s", "1"), "N"]) == pytest.approx(
        np.mean([c.s.sum() for c in copies]), abs=0.5
    )
    assert_shows(table.loc[("s", "1"), f"Crude: {RATIO}"], ratios(jl.fit("y ~ s", copies), "s"))
    mixed = jl.fit("y ~ x + g + (1 | k)", DATA)
    deviation = mixed.coefficients.iloc[-1]
    cell = cells(mixed).loc[("Other parameters", deviation.term, ""), RATIO]
    assert figures(cell)[0] == pytest.approx(deviation.estimate, abs=0.0051)
    assert "+ u(Intercept | k)" in mixed.equations()
    test, rise = mixed.nested_test(plain := jl.fit("y ~ x + g", DATA)), mixed.log_likelihood
    statistic = 2 * (rise - plain.log_likelihood)
    assert test.p_value == pytest.approx(
        stats.chi2.sf(statistic, 1) / 2 if statistic > 1e-6 else 1, abs=1e-3
    )


def test_a_saved_model_keeps_its_counts_and_one_of_format_1_has_none(model, tmp_path):
    model.save(tmp_path / "model.json")
    loaded = jl.load(tmp_path / "model.json")
    assert str(loaded.table()) == str(model.table())
    with pytest.raises(jl.InputError, match="jaxlogit table RUN --crude"):
        loaded.table(crude=True)
    for name in ("encoded", "ordinal", "conditional", "lasso", "separated", "collinear"):
        old = jl.load(ROOT / f"tests/saved/v1/{name}.json")
        table = old.table().to_frame()
        assert "N" not in table
        assert table.iloc[-1, 0] == f"{old.statistics.n_observations:,.0f}"


@pytest.fixture(scope="module")
def awkward():
    rows = DATA.assign(g=DATA.g.map(dict(zip("abc", AWKWARD, strict=True))))
    return jl.fit(MAIN, rows).table(crude=True, caption=AWKWARD[0], labels={"x": "a\x1b[2J\nb"})


def test_text_stays_text_in_markdown_and_html(awkward):
    lines = [line for line in awkward.to_markdown().splitlines() if line.startswith("|")]
    rows = [re.split(r"(?<!\\)\|", line)[1:-1] for line in lines]
    assert {len(row) for row in rows} == {8}
    assert not any(re.search(r"(?<!\\)([*`$&\[~]|<b)", row[1].replace("\\\\", "")) for row in rows)
    assert set(AWKWARD) <= {re.sub(r"\\(.)", r"\1", row[1]).strip() for row in rows}
    html = awkward.to_html()
    assert "<b>" not in html
    assert set(AWKWARD) <= set(map(unescape, re.findall(r">([^<]+)</th>", html)))
    assert "\x1b" not in html + str(awkward) + awkward.to_markdown() + awkward.to_latex()


def test_word_has_the_same_cells(awkward, tmp_path):
    awkward.save(tmp_path / "table.docx")
    document = docx.Document(tmp_path / "table.docx")
    rows = {row.cells[0].text: [c.text for c in row.cells[1:]] for row in document.tables[0].rows}
    for level in AWKWARD:
        assert rows[level] == awkward.to_frame().xs("g").loc[level].tolist()
    assert document.paragraphs[0].text == AWKWARD[0]


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no LaTeX")
def test_latex_compiles_short_and_long(awkward, tmp_path):
    awkward.save(tmp_path / "short.tex")
    jl.fit("y ~ C(site) + g", DATA).table(caption="Long").save(tmp_path / "long.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}"
        r"\begin{document}\input{short}\input{long}\end{document}"
    )
    for arguments in (["pdflatex", "-halt-on-error", "paper"], ["pdftotext", "-raw", "paper.pdf"]):
        subprocess.run(arguments, cwd=tmp_path, check=True, capture_output=True, input=b"")
    printed = "".join((tmp_path / "paper.txt").read_text("utf-8").split())
    assert all(part in printed for part in ("50%&up", "#1{a}$b$", "[x]*y*a--b\\z", "<b>bold</b>|"))
    assert "site(continued)" in printed
    assert "Overfull" not in (tmp_path / "paper.log").read_text("latin-1")


def test_the_command_refits_a_run_for_crude_estimates_unless_its_data_changed(tmp_path):
    DATA.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "job.yaml").write_text(
        f"data: {{path: rows.csv}}\nmodel: {{formula: {MAIN} + I(m >= 4)}}\nreport: false\n"
        "split: {kind: rule, test: site > 30}\n"
    )
    (tmp_path / "labels.yaml").write_text("s[0]: no\ng: Group\n")
    run = jl.run(tmp_path / "job.yaml", out=tmp_path / "main").folder
    options = ["--labels", tmp_path / "labels.yaml", "--label", "m >= 4=Many", "--per", "x=2"]
    done = command("table", run, "--crude", *options)
    labels = {"s[0]": "no", "g": "Group", "m >= 4": "Many"}
    fitted = jl.fit(f"{MAIN} + I(m >= 4)", DATA[DATA.site <= 30])
    assert done.stdout == fitted.table(crude=True, labels=labels, per={"x": 2}).to_markdown()
    assert command("table", run, "--out", tmp_path / "table.docx").returncode == 0
    assert docx.Document(tmp_path / "table.docx").tables
    shutil.copytree(run, tmp_path / "copy")
    assert (
        r"\multicolumn{2}{c}{copy}"
        in command("table", run, tmp_path / "copy", "--to", "latex").stdout
    )
    DATA[1:].to_csv(tmp_path / "rows.csv", index=False)
    for arguments, reason in (
        (["--crude"], "has changed since the run"),
        (["--to", "docx"], "needs a file"),
        (["--to", "pdf"], "no format 'pdf'"),
        (["--out", tmp_path / "rows.csv"], "which format"),
        (["--label", "g"], "NAME=VALUE"),
    ):
        done = command("table", run, *arguments)
        assert (done.returncode, done.stdout, reason in done.stderr) == (2, "", True)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"labels": {"g[z]": "Z"}}, r"no variable or level 'g\[z\]'"),
        ({"per": {"g": 2}}, "not a number"),
        ({"per": {"x": 0}}, "greater than 0"),
        ({"names": ["a", "b"]}, "a name of its own"),
        ({"digit": 3}, "Did you mean 'digits'"),
    ],
)
def test_bad_options_are_refused(model, options, reason):
    with pytest.raises(jl.InputError, match=reason):
        model.table(**options)
