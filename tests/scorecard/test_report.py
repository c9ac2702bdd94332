"""What a validation committee looks for in the report, and the codes that `init` notices."""

import hashlib
import re
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import yaml

import jaxlogit as jl
from jaxlogit.reading.sentinels import likely_codes
from tests.conftest import command
from tests.scorecard.applicants import applicants
from tests.scorecard.test_card import run


def test_the_page_leads_with_ranking_and_holds_the_data_the_bins_and_the_card(tmp_path):
    rows = applicants().replace({"region": {"a": "<script>x</script>"}})
    done = run(tmp_path, rows, {"event_rate": 0.01, "select": "aic"}, report=True)
    page = (done.folder / "report.html").read_text("utf-8")
    opening = page[page.index("<header>") : page.index("</header>")]
    tiles = re.findall(r"<b>(.*?)</b><span>(.*?),", opening)
    metrics = done.metrics["test"]
    assert tiles[:2] == [(f"{metrics['gini']:.3f}", "Gini"), (f"{metrics['ks']:.3f}", "KS")]
    assert "calibration slope" in opening and "accuracy" not in opening
    digest = hashlib.sha256((tmp_path / "rows.csv").read_bytes()).hexdigest()
    for fact in ("rows.csv", digest, "where w == 1", f"{datetime.now(UTC):%Y-%m}"):
        assert fact in opening
    assert str(tmp_path) not in page and "<script>" not in page and "lacks" not in page
    assert "so the accuracy is only the share" in page
    for line in (
        pd.read_csv(done.folder / "scorecard.csv").query("variable != 'region'").itertuples()
    ):
        assert f'<th class="label">{line.bin}</th><td>{line.points}</td>' in page
    for value in pd.read_csv(done.folder / "bins.csv").query("count > 0")["woe"]:
        assert f"<td>{value:z.3f}</td>" in page


AMOUNTS = np.arange(18.0, 60)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([*AMOUNTS, -9999, -9998], [-9999, -9998]),
        ([*AMOUNTS, 999.9], [999.9]),
        ([*AMOUNTS, *[-1] * 30], [-1]),
        ([*AMOUNTS, -9, -8, -7], [-9, -8, -7]),
        (np.arange(100), []),
        (np.arange(-1, 50), []),
        ([499, 799, 999, 1299], []),
        ([0, 99], []),
    ],
)
def test_codes_are_told_from_amounts(values, codes):
    assert likely_codes(np.array(values, float)) == codes


@pytest.mark.parametrize("balances", [False, True])
def test_init_keeps_a_code_out_of_the_amounts_and_loses_no_real_value(tmp_path, balances):
    rows = applicants()[["bad", "bureau"]]
    if balances:  # here -9999 is an amount
        rows["balance"] = np.arange(len(rows)) % 200 * 101.0 - 10_100
    rows.to_csv(tmp_path / "rows.csv", index=False)
    done = command("init", tmp_path / "rows.csv", "--target", "bad")
    assert "-9999 in 'bureau'" in done.stderr
    config = yaml.safe_load(done.stdout)
    assert config["data"].get("missing") == (None if balances else ["-9999"])
    assert config["encodings"]["bureau"].get("special") == ([-9999] if balances else None)
    (tmp_path / "config.yaml").write_text(done.stdout)
    model = jl.run(
        tmp_path / "config.yaml", "report=false", "split=null", out=tmp_path / "run"
    ).model
    assert model.statistics.n_rows == len(rows)
    coded = rows[rows["bureau"] < 0]
    assert model.predict_proba(coded)[:, 1].mean() == pytest.approx(coded["bad"].mean())
