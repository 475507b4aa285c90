"""Deadlines, rehearsals, and rounds that are planned from measured speeds."""

import json
import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from explore.config.loading import load_settings
from explore.core.errors import ExploreError
from explore.rounds import rehearsal
from explore.rounds.arm import Arm
from explore.rounds.estimate import Estimator
from explore.rounds.record import PlayRun
from explore.runs.run import Run
from tests.cli.support import config


def test_a_deadline_is_a_clock_time(tmp_path):
    soon = datetime.now(UTC) + timedelta(hours=30)
    for text in (soon.isoformat(), f"{soon.astimezone():%Y-%m-%d %H:%M}"):
        assert load_settings(None, {"play.deadline": text}).play.hours == pytest.approx(30, abs=0.1)
    file = str(config(tmp_path, f"play: {{deadline: {soon:%Y-%m-%d %H:%M:%S}Z, time_limit: 47h}}")[1])
    assert load_settings(file, {}).play.hours == pytest.approx(30, abs=0.1)
    assert load_settings(None, {"play.deadline": "2030-05-30 9:05"}).play.deadline.hour == 9


@pytest.mark.parametrize("text", ["18:00", "2030-05-30", "2030-13-01 18:00", "47h"])
def test_a_deadline_needs_its_date_and_its_time(text):
    with pytest.raises(ExploreError, match="give the date and the time"):
        load_settings(None, {"play.deadline": text})


@pytest.mark.slow
def test_a_rehearsal_runs_every_stage_and_its_speeds_plan_the_game(arena, monkeypatch):
    monkeypatch.setattr("explore.rounds.plan.disk_bytes", lambda *_: 0)
    arena.add_judge()
    arena.config["limit"], arena.config["train"]["mix"] = None, {"learned": True}
    arena.config["play"] |= {"workflows": ["direct", "rotate"], "rehearsal_stories": 1}
    out = arena.folder / "out" / "test.json"
    text = " ".join(arena.play("--rehearse", "--out", out).stdout.split())
    assert "measured in a rehearsal" in text and "round3 train" in text and "next token" in text
    assert text.endswith("Go. The rehearsal found nothing to change.")
    assert {"round0", "judge", "round1"} <= set(arena.names("serve")) and arena.names("train") == ["round1"]
    assert not out.exists() and not arena.run.exists() and not list(arena.folder.glob("game-*/**/model"))
    assert "measured in a rehearsal" in " ".join(arena.play("--dry-run").stdout.split())

    # As if searching one story took 10 hours.
    speeds = rehearsal.read_rehearsed_speeds(PlayRun(Run(arena.run)))
    assert set(speeds.rates) == {"direct", "rotate", "search", "judge", "train"}

    def slow(estimator, *_):
        searching = next(estimator.round(Arm(1), 1))
        return replace(speeds, rates=speeds.rates | {"search": searching.tokens / 36_000})

    monkeypatch.setattr(Estimator, "measure_speeds", slow)
    assert "1 of 3 stories fit" in arena.play("--rounds", 1, "--control", "--time-limit", "30h").stderr
    assert [len(list(Run(arena.run / name).results)) for name in ("round1", "control")] == [1, 1]
    assert arena.names("train")[1:] == ["round1", "control", "final1"]
    assert "time limit" in arena.play("--rounds", 2, "--time-limit", "9h").stdout
    assert not (arena.run / "round2").exists()


@pytest.mark.slow
def test_a_rehearsal_says_what_to_change(arena, monkeypatch):
    monkeypatch.setattr("explore.rounds.plan.disk_bytes", lambda *_: 2**60)
    arena.config["play"]["rehearsal_stories"] = 1
    verdict = " ".join(arena.play("--rehearse", "--time-limit", "1s").stdout.split()).partition(
        "Change these"
    )[2]
    assert "cut short" in verdict and "--prune" in verdict and "Go." not in verdict


@pytest.mark.slow
def test_a_large_job_with_a_time_limit_measures_first(arena, monkeypatch):
    monkeypatch.setattr(rehearsal, "_WORTH_REHEARSING", 1)
    said = arena.play("--rounds", 1, "--time-limit", "5h").stderr
    assert said.index("Rehearsing first") < said.index("2 of 2 stories fit")
    assert arena.names("train") == ["round1", "round1"]


@pytest.mark.slow
def test_a_submission_stands_from_round_0_until_a_better_one_comes(arena, monkeypatch):
    (out := arena.folder / "test.json").write_text("The user's own.")
    monkeypatch.setenv("GAINS", '{"round1": 5}')
    arena.play("--rounds", 1, "--out", out)
    assert (arena.folder / "test.old1").read_text() == "The user's own."
    asked = [
        line.split()[1] for line in arena.events("ask") if line.split()[2] in json.loads(out.read_text())
    ]
    assert list(dict.fromkeys(asked)) == ["round0", "round1"]

    best, moved = out.read_bytes(), shutil.copytree(arena.run, arena.folder / "copy")
    assert (
        Run(moved / "round1").manifest().stages["infer"].settings["target"]["weights"].startswith(str(moved))
    )
    arena.run = arena.folder / "another game"
    assert "from another game" in arena.play("--rounds", 0, "--out", out).stderr
    assert out.read_bytes() == best != (arena.run / "test.json").read_bytes()
