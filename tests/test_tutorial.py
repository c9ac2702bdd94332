"""Follows docs/tutorial.md: saves its files, runs its commands, and finds the output it shows."""

import re
import shlex
from pathlib import Path

from tests.conftest import ROOT, command

BLOCK = re.compile(r"(?:as `(\S+)`[^`]*\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def follow(line, shown):
    program, *arguments = shlex.split(line)
    assert program == "jaxlogit"
    redirected = arguments[-2] == ">"
    done = command(*arguments[: -2 if redirected else None])
    assert done.returncode == 0, done.stderr
    if redirected:
        Path(arguments[-1]).write_text(done.stdout, "utf-8")
    pieces = (re.escape(" ".join(piece.split())) for piece in shown.split("..."))
    assert re.search(".*".join(pieces), " ".join((done.stdout + done.stderr).split())), done.stdout


def test_the_tutorial_runs_as_written(tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    commands = []
    for name, language, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text("utf-8")):
        if language != "console":
            Path(name).write_text(text, "utf-8")
        for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", text, re.MULTILINE):
            follow(line, shown)
            commands.append(line.split()[1])
    assert commands == ["init", "run", "run", "compare", "predict"]
    assert (tmp_path / "runs/small/report.html").is_file()
