"""The simulated server's reasoned replies name no letter, so `reason` always falls back."""

import json

import pytest

from tests.cli.support import explore

pytestmark = pytest.mark.slow


def test_a_workflow_that_fell_back_is_reported_and_never_the_best(arena):
    arena.config["play"] = {"rounds": 0, "workflows": ["reason"]}
    arena.config["infer"] = {"samples": 1}
    assert "reason failed" in arena.play().stdout
    outcome = arena.report()["outcome"]
    valid = outcome["workflows"]["reason"]
    assert (outcome["best_workflow"], outcome["failed"]) == ("direct", ["reason"])
    assert valid["fallbacks"] == valid["accuracy"]["count"]
    scored = explore("score", arena.run / "test-reason.json", "--answers", arena.workspace, "--json")
    assert json.loads(scored.stdout)["groups"]["all"]["fallbacks"] == outcome["test_fallbacks"]["reason"] > 0

    # As an earlier release could have left it.
    note = arena.run / "test.source.json"
    note.write_text(json.dumps(json.loads(note.read_text()) | {"workflow": "reason"}))
    arena.play()
    assert json.loads(note.read_text())["workflow"] == "direct"


def test_valid_stories_that_were_not_asked_for_are_not_counted_as_wrong(arena):
    assert len(list((arena.workspace / "valid").glob("trial*"))) > 1
    arena.config["play"] = {"rounds": 0, "valid_stories": 1, "workflows": ["direct"]}
    arena.play()
    assert arena.report()["rounds"][0]["valid"]["accuracy"]["stories"] == 1
