"""Follows the scorecard's tutorial, and runs the example in its manual."""

import re
import sqlite3

import pandas as pd
import yaml

import jaxlogit as jl
from tests.conftest import ROOT, command
from tests.test_tutorial import BLOCK, follow


def test_the_tutorial_runs_as_written(tmp_path, monkeypatch):
    for folder in ("data", "configs"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    commands, page = [], (ROOT / "docs/scorecard-tutorial.md").read_text("utf-8")
    for _, language, text in BLOCK.findall(page):
        if language == "yaml":
            assert yaml.safe_load(text) == yaml.safe_load(
                (ROOT / "configs/scorecard.yaml").read_text()
            )
        for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", text, re.MULTILINE):
            follow(line, shown)
            commands.append(line.split()[1])
    assert commands == ["screen", "run", "predict", "export", "evaluate"]
    loans, database = pd.read_csv("data/lending_club.csv"), sqlite3.connect(":memory:")
    loans.to_sql("loans", database)
    select = command("export", "runs/card", "--dialect", "sqlite", "--table", "loans").stdout
    scores = pd.read_sql(select, database)["score"]
    database.close()
    assert scores.tolist() == jl.load("runs/card").score(loans)["score"].tolist()


def test_the_example_in_the_manual_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    page, names = (ROOT / "docs/scorecards.md").read_text("utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert len(names["scores"]) == len(names["loans"])
