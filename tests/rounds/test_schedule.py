"""The shape of a game. Models are SIMULATED."""

import json
from dataclasses import replace

import pytest

from explore.config.loading import load_settings
from explore.models.identity import Provenance, read_provenance
from explore.rounds.arm import SFT, Arm
from explore.rounds.estimate import Estimator
from explore.rounds.preflight import read_inputs
from explore.rounds.record import PlayRun
from explore.rounds.schedule import Schedule, size_round
from explore.runs.run import Run
from explore.stories.corpus import EXAMPLES
from tests.cli.support import explore
from tests.rounds.conftest import save_base
from tests.rounds.stand_in import skill


@pytest.fixture
def schedule_of(tmp_path):
    def schedule_of(**flags):
        settings = load_settings(None, {"target.model": base, **flags})
        return Schedule(PlayRun(Run(tmp_path / "game")), settings, read_inputs(EXAMPLES, settings))

    base = save_base(tmp_path / "base")
    return schedule_of


def names(schedule):
    return [arm.name for arm in schedule.arms_left()]


def test_plain_sft_comes_first_and_only_a_round_with_searched_items_has_a_control(schedule_of):
    flags = {"play.rounds": 2, "play.control": True, "play.plain_sft": True}
    assert names(schedule_of(**flags)) == [
        "round0",
        "sft",
        "round1",
        "plain1",
        "round2",
        "plain2",
        "control2",
    ]
    assert "control" in names(schedule_of(**flags, **{"train.mix.learned": True}))
    assert names(schedule_of(**{"play.rounds": 0})) == ["round0"]


@pytest.mark.parametrize("arm", [Arm(0), SFT, Arm(1, "control"), Arm(12, "control"), Arm(2, "final")])
def test_an_arm_is_found_by_its_label(arm):
    assert Arm.of(arm.label) == arm


@pytest.mark.parametrize(
    ("whole", "sizes"),
    [(801, [401, 200, 200]), (801, [801]), (6, [3, 2, 1]), (2, [1, 1, 1]), (9, [5, 2, 1, 1])],
)
def test_the_rounds_divide_the_stories(whole, sizes):
    for at, size in enumerate(sizes):
        assert size_round(at + 1, len(sizes), whole - sum(sizes[:at]), whole) == size


def test_a_tuned_model_plays_on_the_stories_that_it_has_not_seen(schedule_of, stories, tmp_path):
    seen = {story.text_hash(): story.id for story in stories[:2]}
    Provenance("any", "any", "letter", "", seen).save(tmp_path / "base")
    schedule = schedule_of(**{"play.rounds": 2, "play.control": True})
    assert schedule.list_stories(SFT) == stories[2:] and schedule.count_stories(Arm(1)) == 2
    assert "control" in names(schedule)


def test_rounds_that_forget_need_a_final_training(schedule_of):
    assert names(schedule_of(**{"play.train_from": "base"}))[-1] == "round3"
    assert (
        names(schedule_of(**{"play.train_from": "base", "train.mix.shares": {"earlier": 0}}))[-1] == "final3"
    )


@pytest.fixture
def game(arena):
    """It has three training stories, and the default shape."""
    del arena.config["limit"], arena.config["play"]["sft_first"]
    return arena


def trained_on(game, name):
    """The stories of each source."""
    found = {}
    for row in map(json.loads, (game.run / name / "train/data/training_data.jsonl").read_text().splitlines()):
        found.setdefault(row["sources"][0], set()).add(row["story"])
    return found


def model(game, name):
    return game.run / name / "train" / "model"


@pytest.mark.slow
def test_a_whole_game(game, monkeypatch):
    gains = {"sft": 3, "round1": 1, "plain1": 0.5, "round2": 1, "plain2": 0.25, "control2": 0.5}
    monkeypatch.setenv("GAINS", json.dumps(gains))
    game.add_judge()
    game.play("--rounds", 2, "--control", "--plain-sft")
    assert game.names("train") == list(gains)
    first, second, control = (set(Run(game.run / name).results) for name in ("round1", "round2", "control2"))
    assert (len(first), len(second)) == (2, 1) and not first & second and control == second

    everything = first | second
    assert trained_on(game, "sft") == trained_on(game, "plain2") == {"published": everything}
    assert trained_on(game, "round1").keys() == {"published", "composed", "rationale"}
    wanted = {"published": everything, "earlier": first, "edge": second, "hard": second}
    for name in ("round2", "control2"):
        assert trained_on(game, name).items() >= wanted.items()
    assert [skill(model(game, name)) for name in ("round2", "plain2", "control2")] == [2.5, 1.75, 2]

    report = game.report()
    last, sft = report["rounds"][2], report["sft"]
    assert report["control"]["tokens"] == pytest.approx(last["tokens"], rel=0.01)
    assert last["seen_stories"] == 0 and not report["finals"]
    assert last["over_sft"]["valid"]["mean"] == pytest.approx(last["valid_accuracy"] - sft["valid_accuracy"])
    assert report["submitted"]["round"] == "sft" and "sft answers the test set" in str(report["findings"])
    assert (game.run / "test.json").read_bytes() == (game.run / "sft" / "test-direct.json").read_bytes()

    moved = PlayRun(Run(game.run.rename(game.folder / "moved")))
    assert {arm.name: record.model for arm, record in moved.finished().items() if arm.name in gains} == {
        name: str(moved.run.path / name / "train" / "model") for name in gains
    }


@pytest.mark.slow
def test_after_an_early_stop_the_best_round_gets_the_other_stories(game, monkeypatch):
    monkeypatch.setenv("GAINS", '{"sft": 1, "round1": 3, "round2": -2, "final2": 2}')
    game.config["limit"] = 1
    assert "stopped rising" in game.play("--rounds", 3, "--strategy", "greedy", "--prune").stdout
    assert game.names("train") == ["sft", "round1", "round2", "final2"]
    assert (
        skill(model(game, "final2")) == 5.5 and len(read_provenance(str(model(game, "final2"))).stories) == 3
    )
    assert len(trained_on(game, "final2")["published"]) == 3 and len(trained_on(game, "final2")["edge"]) == 1
    report = game.report()
    assert report["submitted"]["round"] == "final2" and report["finished"]
    assert Run(game.run / "round2").search_settings()["search"]["strategy"] == "greedy"
    assert "Nothing is left" in game.play("--rounds", 3, "--strategy", "greedy", "--dry-run").stdout
    assert "final2 train" in " ".join(explore("report", game.run).stdout.split())


@pytest.mark.slow
def test_at_a_deadline_the_final_training_takes_the_place_of_a_round(game, monkeypatch):
    def slow(estimator, *given):
        """As if searching one story took 10 hours, once round 1 has shown it."""
        speeds, searching = real(estimator, *given), next(estimator.round(Arm(1), 1))
        return replace(speeds, rates=speeds.rates | {"search": searching.tokens / 36_000})

    real = Estimator.measure_speeds
    monkeypatch.setattr(Estimator, "measure_speeds", slow)
    assert "time limit" in game.play("--rounds", 2, "--time-limit", "5h").stdout
    assert game.names("train") == ["sft", "round1", "final1"] and not (game.run / "round2").exists()
    assert len(read_provenance(str(model(game, "final1"))).stories) == 3
    game.play("--rounds", 2)
    assert game.names("train")[3:] == ["round2"] and game.report()["outcome"]["rounds"] == 2


@pytest.mark.slow
def test_a_report_says_where_plain_sft_had_less_than_the_rounds(game):
    game.config["limit"] = 1
    game.play("--rounds", 1)
    game.config["train"]["arguments"] = {"learning_rate": 3e-4}
    game.play("--rounds", 2)
    report = game.report()
    first, second = report["rounds"][1:]
    assert (second["all_stories"], second["all_tokens"]) == (2, first["tokens"] + second["tokens"])
    ratio = second["all_tokens"] / report["sft"]["tokens"]
    assert f"{ratio:.1f} times the tokens of plain SFT on 1 story" in report["findings"]["rounds"][0]
    assert (
        "Plain SFT has trained on only 1 of the 2" in report["caveats"][1]
        and "learning_rate" in report["caveats"][2]
    )


@pytest.mark.slow
def test_pruning_spares_the_model_that_a_control_has_yet_to_search(arena, monkeypatch):
    monkeypatch.setenv("GAINS", '{"round2": 4}')
    arena.config["play"]["train_from"] = "base"
    arena.play("--rounds", 2, "--control", "--prune")
    assert arena.names("train") == ["round1", "round2", "control2"]
    assert [path.parts[-3] for path in arena.run.glob("*/train/model")] == ["round2"]
