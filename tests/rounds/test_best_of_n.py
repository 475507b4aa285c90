import json

import pytest

from tests.rounds.stand_in import skill

pytestmark = pytest.mark.slow


@pytest.fixture
def game(arena):
    arena.config["play"] |= {"rounds": 1, "workflows": ["direct", "best-of-n"]}
    arena.config |= {"infer": {"samples": 2}, "verifier": {"questions": 2, "samples": 1}}
    return arena


def test_the_verifier_is_tuned_from_the_base_on_the_best_rounds_traces(game):
    game.play()
    folder = game.run / "round1" / "verifier"
    assert game.names("train") == ["round1", "verifier"]
    assert skill(folder / "train" / "model") == 2
    sampled = json.loads((folder / "run.json").read_text())["stages"]["samples"]
    assert sampled["model"]["name"].startswith("round1")
    served = [name.partition("-")[0] for name in game.names("serve")]
    assert served == ["round0", "round1", "round1", "verifier", "round1", "verifier"]
    pools = (game.run / "test-best-of-n.candidates.jsonl").read_text().splitlines()
    assert all(
        len(scores) == 2 and all(scores) for scores in (json.loads(each)["step_scores"] for each in pools)
    )
    assert not game.survivors()


def test_majority_vote_tunes_nothing(game):
    game.config["infer"]["rule"] = "majority"
    game.play("--rounds", 0)
    assert not game.events("train") and (game.run / "test-best-of-n.json").exists()


def test_the_users_own_servers_cannot_take_a_tuned_verifier(game):
    game.config["serve"]["manage"] = False
    assert "serve.manage" in game.play(status=1).stderr and not game.events()
