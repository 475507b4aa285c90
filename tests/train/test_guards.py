"""The control's round, and the stories and weights that training refuses."""

import pytest

from explore.core.errors import ExploreError
from explore.models.identity import NO_MODEL, Identity, Provenance, hash_model_files
from explore.rounds.record import matched_round
from explore.runner.stage import StageSpec, record_start
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.train.base_model import check_is_searched
from tests.cli.support import config, explore
from tests.fake_vllm import refusal


def test_a_control_that_is_linked_to_another_disk_is_still_matched(tmp_path):
    game = Run(tmp_path / "game")
    record_start(game, StageSpec("play", {}), NO_MODEL, Settings())
    (tmp_path / "scratch").mkdir()
    (game.path / "control").symlink_to(tmp_path / "scratch")
    assert matched_round(Run(game.path / "control")).path == game.path / "round1"
    assert matched_round(Run(game.path / "round2")) is None


def test_an_unfinished_search_for_stories_is_not_trained_on(search, server, run, tmp_path):
    search("--limit", 1)
    explore("judge", run, "--judge", "none")
    flags = ("worlds", "search", "--target", server.url, "--run", tmp_path / "w", "--budget", 24, "--stories")
    explore(*flags, 1)
    server.fault = lambda body: "entered" in body["prompt"][0] and refusal(400, "No.")
    explore(*flags, 5, status=1)
    export = ("export", run, "--format", "training", "--out", tmp_path / "data")
    mixed = (*export, *config(tmp_path, f"train: {{worlds: [{tmp_path / 'w'}]}}"))
    for command in (("train", tmp_path / "w"), ("judge", tmp_path / "w"), mixed):
        assert "a lower --stories" in explore(*command, status=1).stderr


def test_a_folder_that_changed_since_it_was_searched_is_refused(tmp_path):
    (tmp_path / "model.safetensors").write_text("first")
    searched = Identity(str(tmp_path), f"{hash_model_files(tmp_path)}:float32")
    check_is_searched(str(tmp_path), searched)
    (tmp_path / "model.safetensors").write_text("second")
    with pytest.raises(ExploreError, match="no longer holds"):
        check_is_searched(str(tmp_path), searched)


@pytest.mark.slow
def test_a_served_fine_tune_that_was_trained_again_is_refused(search, server, run, tmp_path):
    folder = tmp_path / "model"
    Provenance("base", "first", "letter", "Hello.", {}).save(folder)
    server.models = [{"id": "mine", "root": str(folder)}]
    search("--limit", 1)
    explore("judge", run, "--judge", "none")
    assert "Cannot read the config" in explore("train", run, status=1).stderr
    Provenance("base", "second", "letter", "Hello.", {}).save(folder)
    assert "no longer holds" in explore("train", run, status=1).stderr
