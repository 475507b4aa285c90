"""Follows the page on extending, in a copy of the source. Each example edits one file."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "how-to" / "extend.md").read_text()


def section(title):
    return PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]


def block(text, language):
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def follow(title, copy, last_row):
    """Puts the code above the table, and the new row after `last_row`."""
    text = section(title)
    file, table = re.search(r"In\s+`(\S+\.py)`, put .*? above `(\w+)`", text).groups()
    row = re.search(r"Then add `(.*?),?`", text)[1]
    path = copy / "explore" / file.removeprefix("explore/")
    before, after = re.split(rf"(?m)^(?={table}\b)", path.read_text())
    assert last_row in after
    path.write_text(f"{before}{block(text, 'python')}\n\n{after.replace(last_row, f'{last_row}, {row}', 1)}")


def test_a_type_a_strategy_and_a_format_take_one_file_each(server, tmp_path):
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "explore", copy / "explore", ignore=shutil.ignore_patterns("__pycache__"))

    def explore(*words):
        target = ("--target", server.url) if words[0] == "search" else ()
        done = subprocess.run(
            [sys.executable, "-m", "explore", *words, *target],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(copy)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run_commands(title):
        return [explore(*shlex.split(line)[1:]) for line in block(section(title), "sh").splitlines()]

    follow("A question type", copy, "SequenceQuestion()")
    follow("A strategy", copy, '"random": random_search')
    follow("An export format", copy, "export_hf)")
    (tmp_path / "last.yaml").write_text(block(section("A question type"), "yaml"))

    assert "type_last" in run_commands("A question type")[1]
    explore("judge", "runs/last", "--judge", "none")
    explore("export", "runs/last", "--out", "last.jsonl")
    items = [json.loads(line) for line in (tmp_path / "last.jsonl").read_text().splitlines()]
    assert len(items) == 6 and all(item["question"].endswith("at the end?") for item in items)
    assert "letter scoring, once, budget 30" in run_commands("A strategy")[0]
    assert "random, once" in " ".join(explore("search", "--help").split())
    run_commands("An export format")
    lines = (tmp_path / "questions.txt").read_text().splitlines()
    assert len(lines) == 6 and lines[0].startswith("trial9001: ")
