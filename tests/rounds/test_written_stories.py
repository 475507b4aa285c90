"""A game whose rounds lack unseen stories. Models are SIMULATED, and the judge is SCRIPTED."""

import json
import os
import signal
from types import SimpleNamespace

import pytest

from explore.config.loading import load_settings
from explore.rounds.record import PlayRun
from explore.rounds.schedule import Schedule
from explore.runs.run import Run
from tests.cli.support import explore, spawn


@pytest.fixture
def arena(arena):
    arena.add_judge()
    arena.config["limit"] = 3
    arena.config["search"]["shortcut_proof"] = False
    arena.config["judge"] |= {"planted": 0, "rationales": 0, "other_characters": False}
    return arena


def trained_on(arena, name):
    note = json.loads((arena.run / name / "train" / "model" / "explore.json").read_text())
    return sorted(story[:5] for story in note["stories"].values())


@pytest.mark.parametrize(
    ("flags", "counts"),
    [
        ({"limit": 2}, [0, 0, 0, 2, 2, 2, 0]),
        ({"limit": 4}, [0, 2, 4, 0, 0, 0, 0]),
        ({"limit": 4, "play.written": 0.25}, [0, 2, 0, 0, 0, 0, 0]),
        ({"limit": 4, "train.mix.shares": {"earlier": 0}}, [0, 2, 2, 2, 2, 2, 2]),
        ({"limit": 4, "play.written": 0}, [0] * 7),
        ({"limit": 4, "judge.model": "none"}, [0] * 7),
    ],
)
def test_real_stories_keep_their_share(stories, tmp_path, flags, counts):
    settings = load_settings(None, {"judge.model": "judge", "target.model": str(tmp_path), **flags})
    schedule = Schedule(PlayRun(Run(tmp_path)), settings, SimpleNamespace(stories=stories))
    assert schedule.count_to_write(7, settings.limit) == counts


@pytest.mark.slow
def test_a_game_writes_searches_and_trains_and_survives_a_kill_while_it_writes(arena):
    before = sorted(arena.workspace.rglob("*"))
    assert "round2 write" in arena.play("--rounds", 2, "--dry-run").stdout
    (arena.folder / "hold").write_text("write 3")
    with spawn(*arena.command("play", "--rounds", 2)) as process:
        arena.wait_for("write 3", process)
        os.kill(process.pid, signal.SIGKILL)
    (arena.folder / "hold").unlink()
    assert not (arena.run / "round2").exists() and not Run(arena.run / "written2").status("writing").finished
    arena.wait_until_gone()
    done = arena.play("--rounds", 2)
    results = Run(arena.run / "round2").results.values()
    assert [(bool(result.story.writer), result.trained_on) for result in results] == [(True, False)] * 3
    assert trained_on(arena, "round2") == ["trial"] * 3 + ["writt"] * 3
    assert Run(arena.run / "round2").training.read_report().written_stories == 3
    assert "Round 2 had 3 model-written stories. It beat" in " ".join(done.stdout.split())
    assert "written2" in explore("report", arena.run).stdout
    assert sorted(arena.workspace.rglob("*")) == before


@pytest.mark.slow
def test_written_stories_go_when_valid_falls(arena, monkeypatch):
    monkeypatch.setenv("GAINS", json.dumps({"round2": -3}))
    arena.play("--rounds", 3, "--patience", 2)
    assert trained_on(arena, "round2").count("writt") == 3
    assert trained_on(arena, "round3") == ["trial"] * 3 and not (arena.run / "written3").exists()
    assert Run(arena.run / "round3").search_settings()["after"] == "../round1"
    assert "so no later round uses them" in " ".join(arena.report()["findings"]["rounds"])
