"""From the config that `init` prints to a card."""

import re

import pytest

import jaxlogit as jl
from jaxlogit.app.starter import starter_config
from tests.scorecard.applicants import OPTIMAL, applicants, table

ROWS = applicants()


def test_the_commented_lines_give_a_card_with_codes_apart_and_branches_as_levels(tmp_path):
    branches = {letter: f"{place:03}" for place, letter in enumerate("abcdefgh")}
    rows = ROWS[["bad", "bureau", "debt"]].assign(branch=ROWS["region"].map(branches))
    rows.to_csv(tmp_path / "loans.csv", index=False)
    config, _ = starter_config(tmp_path / "loans.csv", "bad", [])
    assert "bad ~ bureau + debt + C(branch)" in config
    lines = re.search(r"^# scorecard:.*?(?=^split)", config, re.S | re.M)[0]
    head = re.sub(r"^  missing:.*\n", "", config.partition("\nencodings:")[0], flags=re.M)
    uncommented = re.sub(r"^# ", "", lines, flags=re.M)
    (tmp_path / "card.yaml").write_text(f"{head}\n{uncommented}report: false")
    bins = table(jl.run(tmp_path / "card.yaml", out=tmp_path / "run").model, "bins")
    counts = bins.set_index(["variable", "bin"])["count"]
    assert counts["bureau", "-9999"] == (ROWS["bureau"] == -9999).sum()
    assert set(branches.values()) <= set(", ".join(counts["branch"].index).split(", "))


def test_a_column_with_its_own_entry_is_named_as_beyond_the_star():
    encodings = {"*": OPTIMAL, "debt": {"missing": "indicator"}}
    with pytest.raises(jl.InputError, match=r"none of 'debt'.* entry of its own, as 'debt' has"):
        jl.fit("bad ~ bureau + debt", ROWS, encodings=encodings, scorecard={})
