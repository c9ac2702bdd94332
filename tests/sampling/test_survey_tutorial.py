"""Follows docs/survey-tutorial.md, from the file of a survey to its table."""

import re
from pathlib import Path

import pandas as pd

from tests.conftest import ROOT
from tests.reference.inference import close
from tests.reference.sampling import R, check_columns
from tests.test_tutorial import BLOCK, follow


def test_the_tutorial_runs_as_written(tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/survey-tutorial.md").read_text("utf-8")
    for name, language, text in BLOCK.findall(page):
        if language != "console":
            Path(name).write_text(text, "utf-8")
        for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", text, re.MULTILINE):
            follow(line, shown)
    check_columns(pd.read_csv("runs/pressure/coefficients.csv"), R["tutorial"])
    risks = pd.read_csv("runs/pressure/risks.csv")
    close([*risks.risk[:2].round(2), risks.ratio[1].round(2)], [0.36, 0.61, 1.68])
    assert "2.73 (2.18, 3.42)" in Path("table.tex").read_text("utf-8")
