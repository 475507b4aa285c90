"""What the first version with format 2 stored, which every later version must open.

The folder was made in /runs, from the bundled stories with simulated models. Weights, replies and training
rows were left out. Never make it again or edit it.
"""

import json
import shutil
from pathlib import Path

import pytest

from explore import open_run
from explore.runs.manifest import FORMAT
from explore.runs.run import Run
from tests.cli.support import explore
from tests.test_stored import STORED, assert_holds
from tests.test_stored_release import arms, training_rows


@pytest.fixture
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "format2", tmp_path / "stored"))
    return json.loads(Path("expected.json").read_text())


def test_todays_format_has_samples():
    assert json.loads((STORED / f"format{FORMAT}" / "search" / "run.json").read_text())["format"] == FORMAT


@pytest.mark.parametrize("name", ["search", "table", "worlds", "game"])
def test_a_search_reads_reports_and_gives_training_data(expected, name, tmp_path):
    items = expected["items"][name]
    assert_holds(open_run(name).items(), items)
    assert "kept item" in explore("report", name).stdout
    rows = training_rows(name, tmp_path)
    assert any(item["id"].removesuffix("_composed") in rows for item in items)


def test_a_game_and_the_kinds_read_as_they_did(expected):
    assert_holds(arms(), expected["game"])
    kinds = [Run.open(Path(name)).kind.name for name in ("search", "table", "worlds")]
    assert kinds == ["stories", "table", "worlds"]
