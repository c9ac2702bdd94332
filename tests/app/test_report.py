"""report.html, for every kind of model and for text that tries to be markup."""

import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import expit

from jaxlogit.plots import fit_charts
from jaxlogit.plots.chart import Axis, Chart, Series
from jaxlogit.plots.svg import chart_svg
from tests.conftest import command

CURVES = ["Logistic curve", "ROC curve", "Precision-recall curve", "Calibration", "Lift"]
MARKUP = ["<script>alert(1)</script>", '"><img src=x>', "</style>$x^2$", "{{ 7*7 }}&amp;\x1b[2J"]
LONG = "A VERY LONG LEVEL IN CAPITALS, WHICH NO CHART HAS ROOM FOR"
OWN_LIKELIHOOD = """
import jax.numpy as jnp
from jaxlogit.likelihoods import Likelihood

poisson = Likelihood(lambda eta, y: y * eta[0] - jnp.exp(eta[0]), "poisson", outcomes=None)
"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.elements, self.pieces = html, [], []
        self.feed(html)
        self.text = " ".join(" ".join(self.pieces).split())
        self.tags = {tag for tag, _ in self.elements}
        self.charts = [values["aria-label"] for tag, values in self.elements if tag == "svg"]

    def handle_starttag(self, tag, values):
        self.elements.append((tag, dict(values)))

    def handle_data(self, text):
        if not self.elements or self.elements[-1][0] != "style":
            self.pieces.append(text)


def people(n=400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(list("abcd"), n)})
    latent = frame["x"] + (frame["g"] == "b") + rng.logistic(size=n)
    return frame.assign(
        y=(latent > 0).astype(int),
        grade=np.digitize(latent, [-1, 1]),
        twice=2 * frame["x"],
        n=5,
        events=rng.binomial(5, expit(frame["x"])),
        stratum=np.arange(n) // 4,
    )


def reported(folder, frame, formula, sections=None, **model):
    frame.to_csv(folder / "rows.csv", index=False)
    config = {
        "data": {"path": "rows.csv"},
        "model": {"formula": formula, **model},
        **(sections or {}),
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config), "utf-8")
    done = command("run", folder / "config.yaml", "--out", folder / "run")
    assert done.returncode == 0, done.stderr
    page = Page((folder / "run/report.html").read_text("utf-8"))
    page.stdout = done.stdout
    return page


def assert_whole(page):
    assert "The report lacks" not in page.text
    assert not re.search(r"\b(nan|None)\b", page.html)
    assert not re.search(r' d="[^"]*inf', page.html)
    assert len(page.html.encode()) < 2_000_000


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("hostile"), people()
    frame["g"] = frame["g"].map(dict(zip("abcd", MARKUP, strict=True)))
    frame.loc[:49, "g"] = LONG
    frame["y"] = frame["y"].map({0: "=1+1", 1: "<b>bad</b>"})
    frame = frame.rename(columns={"x": "<i>$x$", "y": "</title><u>"})
    sections = {"split": {"kind": "holdout"}, "inference": {"effects": True, "term_tests": True}}
    return folder, reported(
        folder, frame, "`</title><u>` ~ `<i>$x$` + g", sections, event="<b>bad</b>"
    )


def test_the_page_has_every_part_in_order(tmp_path):
    frame = people()
    frame.loc[:39, "x"] = np.nan
    page = reported(tmp_path, frame, "y ~ x + g", {"split": {"kind": "kfold", "folds": 3}})
    assert_whole(page)
    assert page.charts == ["Odds ratios", *CURVES, "x", "g", "Convergence"]
    parts = [
        *(
            "The fit converged",
            "40 of 400 rows (10%) were dropped",
            "dropped as missing (x 40) 40 10.0%",
        ),
        *("std error", "Probability P(y = 1) =", "Odds P(y = 1) / P(y = 0)", "Log-odds log("),
        *("sd of folds", "Confusion matrix, cross-validation", "Each fold"),
    ]
    places = [page.text.index(part) for part in parts]
    assert places == sorted(places)
    for row in pd.read_csv(tmp_path / "run/coefficients.csv").itertuples():
        assert f" {row.estimate:.5g} {row.std_error:.5g}" in page.text
    for level, y in frame.dropna().groupby("g").y:
        assert f" {level} {len(y)} {y.sum()} ({100 * y.mean():.1f}) " in page.text
    assert str(tmp_path) not in page.html


@pytest.mark.parametrize(
    ("formula", "model", "charts", "words"),
    [
        ("y ~ x", {}, ["Odds ratios", *CURVES, "x"], "P(1)"),
        ("y ~ 1", {}, CURVES, "1 coefficient on"),
        ("y ~ x + g", {"likelihood": "probit"}, ["Slopes", *CURVES, "x", "g"], "Phi("),
        ("grade ~ x + g", {}, ["Odds ratios", *CURVES, "x", "g"], "Each class against the rest"),
        ("grade ~ x + g", {"likelihood": "ordinal"}, ["Odds ratios", *CURVES], "P(grade <= 1)"),
        ("events ~ x + g", {"trials": "n"}, ["Odds ratios", *CURVES], "Trials n"),
        ("y ~ x + twice + g", {}, ["Odds ratios"], "'twice' is aliased"),
        ("y ~ x + I(y * x > 1) + g", {}, ["Odds ratios", *CURVES], "The data are separated"),
        ("y ~ I(y + x / 100)", {}, CURVES, "The data are separated"),
        (
            "y ~ x + g",
            {"likelihood": "conditional", "group": "stratum"},
            ["Odds ratios"],
            "one outcome",
        ),
        ("events ~ x + g", {"likelihood": "own.py:poisson"}, ["Slopes"], "poisson(eta, events)"),
        (
            "y ~ x + g",
            {"penalty": {"kind": "lasso", "strength": "cv", "folds": 3, "steps": 10}},
            ["Odds ratios", *CURVES, "x", "Penalty path", "Slopes along the path"],
            "Standard errors not computed",
        ),
    ],
)
def test_each_kind_of_model_gets_its_charts(tmp_path, formula, model, charts, words):
    (tmp_path / "own.py").write_text(OWN_LIKELIHOOD)
    page = reported(tmp_path, people(), formula, **model)
    assert_whole(page)
    assert set(charts) <= set(page.charts)
    assert words in page.text


def test_900_terms_show_the_strongest_and_fold_the_rest_away(tmp_path):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {"g": [f"level {i % 900}" for i in range(9000)], "x": rng.normal(size=9000)}
    )
    frame["y"] = rng.binomial(1, expit(frame["x"]))
    frame.loc[:899, "y"], frame.loc[900:1799, "y"] = 0, 1
    page = reported(tmp_path, frame, "y ~ g + x")
    assert_whole(page)
    first = page.html[: page.html.index("<details>")]
    assert first.count('"label">level ') <= 40
    assert '<th class="label">x</th>' in first
    assert "40 strongest of 902 rows" in page.text
    assert '"label">level 899<' in page.html
    assert "more terms)" in page.text


def test_an_aliased_variable_has_no_effect_curve(tmp_path):
    charts = reported(tmp_path, people(), "y ~ x + twice + g").charts
    assert ("g" in charts, "twice" in charts) == (True, False)


def test_tables_that_were_asked_for_are_printed_and_in_the_page(tmp_path):
    asked = dict.fromkeys(["effects", "term_tests", "diagnostics"], True)
    inference = asked | {"contrasts": ["g[T.b] - g[T.c]"]}
    page = reported(tmp_path, people(), "y ~ x + g", {"inference": inference})
    assert_whole(page)
    for words in ("Average marginal", "Tests of terms", "Variance inflation", "g[T.b] - g[T.c]"):
        assert words in page.text
        assert words in page.stdout


def test_26_classes(tmp_path):
    frame = people(2600)
    frame["letter"] = np.random.default_rng(2).choice(
        list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"), len(frame)
    )
    page = reported(tmp_path, frame, "letter ~ x + g")
    assert_whole(page)
    assert {"Odds ratios", *CURVES, "x", "g"} <= set(page.charts)
    assert page.html.count('<td style="background') == 26 * 26


def test_the_size_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for n in (5000, 100_000):
        (folder := tmp_path / str(n)).mkdir()
        page = reported(folder, people(n), "y ~ x + g")
        sizes.append(len(page.html))
    assert sizes[1] < 1.2 * sizes[0]
    assert "a sample of 2,000 fitted rows" in page.text


def test_a_chart_that_fails_is_named_and_costs_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(fit_charts, "forest_chart", lambda model: 1 / 0)
    page = reported(tmp_path, people(), "y ~ x + g")
    assert "The report lacks a chart (ZeroDivisionError" in page.text
    assert set(CURVES) <= set(page.charts)


def test_users_text_stays_text(hostile):
    _, page = hostile
    assert_whole(page)
    assert page.tags.isdisjoint({"script", "img", "u"})
    assert "<b>bad" not in page.html
    assert "<i>$" not in page.html
    assert "\x1b" not in page.html + page.stdout
    for text in [*MARKUP[:3], r"{{ 7*7 }}&amp;\x1b[2J", "<i>$x$", "Logit model of </title><u>"]:
        assert text in page.text


def test_the_page_refers_to_nothing_outside_itself(hostile):
    _, page = hostile
    links = [v for _, values in page.elements for k, v in values.items() if k in ("href", "src")]
    anchors = {f"#{values['id']}" for _, values in page.elements if "id" in values}
    assert set(links) == anchors | {"data:,"}
    assert not re.search(r"https?:|url\(|@import", page.html)


def test_marks_lie_where_their_ticks_are():
    points = Series("points", np.array([0.5, 2.0]), np.array([0.0, 1.0]))
    chart = Chart("", Axis("", (0.1, 10), log=True), Axis("", names=["top", "bottom"]), [points])
    svg = ElementTree.fromstring(chart_svg(chart))
    ticks = {text.text: text.attrib for text in svg.iter("text")}
    drawn = re.findall(r"M([\d.]+),([\d.]+)", svg.find("path[@class='points']").get("d"))
    expected = [[ticks["0.5"]["x"], ticks["top"]["y"]], [ticks["2"]["x"], ticks["bottom"]["y"]]]
    np.testing.assert_array_equal(np.array(drawn, float), np.array(expected, float))
    low, middle, high = (float(ticks[text]["x"]) for text in ("0.1", "1", "10"))
    assert middle == pytest.approx((low + high) / 2, abs=0.1)
    assert float(ticks["top"]["y"]) < float(ticks["bottom"]["y"])


# The page allows no script, so a frame around it takes the measurements.
PROBE = """<iframe src="run/report.html" width="{width}" height="800" onload="
  const page = this.contentDocument, charts = [...page.querySelectorAll('svg')];
  const inside = (a, b) => a.left >= b.left - 1 && a.right <= b.right + 1 && a.bottom <= b.bottom + 1;
  const clipped = charts.flatMap(chart => [...chart.querySelectorAll('text')].filter(
    text => !inside(text.getBoundingClientRect(), chart.getBoundingClientRect())));
  document.body.append(JSON.stringify({{
    title: page.title,
    drawn: charts.filter(chart => chart.getBoundingClientRect().height > 50).length,
    clipped: clipped.map(text => text.textContent),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    requests: this.contentWindow.performance.getEntriesByType('resource').length,
    foreign: page.querySelectorAll('script, img, u').length,
  }}) + '\\n')"></iframe>"""
BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)


def browse(folder, page, *options):
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    arguments = [BROWSER, "--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        arguments.append("--no-sandbox")
    arguments += [f"--user-data-dir={folder / 'profile'}", *options, page.as_uri()]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=120, check=True).stdout


@pytest.mark.skipif(BROWSER is None, reason="no Chromium on PATH")
def test_a_browser_lays_the_page_out_wide_narrow_and_in_print(hostile):
    folder, page = hostile
    (folder / "probe.html").write_text("".join(PROBE.format(width=width) for width in (1200, 400)))
    shown = browse(folder, folder / "probe.html", "--allow-file-access-from-files", "--dump-dom")
    expected = {
        "drawn": len(page.charts),
        "clipped": [],
        "overflow": 0,
        "requests": 0,
        "foreign": 0,
    }
    measured = list(map(json.loads, re.findall(r'\{"title".*\}', "".join(Page(shown).pieces))))
    assert measured == [{"title": "Logit model of </title><u>", **expected}] * 2

    browse(folder, folder / "run/report.html", f"--print-to-pdf={folder / 'report.pdf'}")
    assert 2 <= len(re.findall(rb"/Type /Page\b", (folder / "report.pdf").read_bytes())) <= 6
