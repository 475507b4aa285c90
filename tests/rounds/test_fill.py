"""What a game tries after its rounds. Models are SIMULATED, and the judge is SCRIPTED."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from explore.config.loading import load_settings
from explore.generation.checks import CannotWriteError
from explore.infer.answer_key import read_predictions
from explore.infer.scoring import ALL, choose_by_type, score
from explore.reports.rounds import present_game
from explore.rounds import submission
from explore.rounds.estimate import Estimator, Speeds
from explore.rounds.record import PlayRun
from explore.runs.run import Run
from explore.stories.story import ChoiceQuestion
from tests.cli.support import explore
from tests.rounds.stand_in import skill


def test_the_flag_for_rounds_switches_it_off():
    flags = ({}, {"play.rounds": 2}, {"play.rounds": 2, "play.fill": True})
    assert [load_settings("qwen2-8gpu", given).play.fill for given in flags] == [True, False, True]


def answers(right):
    return {place: "a" if right(*place) else "b" for place in KEY}


KEY = {
    (story, name): ChoiceQuestion(name, "", ("yes", "no"), 0)
    for story in "1234"
    for name in ("type_a_what_1", "type_d_why_1")
}


def test_each_type_gets_its_best_workflow():
    given = {
        "direct": answers(lambda _, name: "what" in name),
        "reason": answers(lambda _, name: "why" in name),
    }
    chosen, valid = choose_by_type(given, KEY)
    assert (chosen, valid.accuracy.mean) == ({"type_a_what": "direct", "type_d_why": "reason"}, 1)


def test_a_choice_gets_no_credit_from_the_story_that_made_it():
    given = {
        "direct": answers(lambda story, name: story == "1" and "what" in name),
        "reason": answers(lambda story, name: story == "2" and "why" in name),
    }
    chosen, valid = choose_by_type(given, KEY)
    assert chosen["type_d_why"] == "reason"
    assert valid.accuracy.mean == score(given["direct"], KEY).groups[ALL].accuracy.mean


@pytest.mark.slow
def test_stretches_go_on_while_they_win_and_then_the_best_are_averaged(arena, monkeypatch):
    monkeypatch.setenv("GAINS", json.dumps({"round1": 1, "stretch1": 2, "stretch2": -1}))
    done = arena.play("--rounds", 1, "--fill", "--prune")
    assert arena.names("train") == ["round1", "stretch1", "stretch2"]
    report = arena.report()
    assert {row["round"]: row["parents"] for row in report["closing"]} == {
        "stretch1": [1],
        "stretch2": ["stretch1"],
        "average1": ["stretch1", "stretch2"],
        "average2": ["stretch1", "stretch2", 1],
    }
    assert report["outcome"]["best_round"] == "stretch1"
    assert "average1 is the mean of the weights of stretch1 and stretch2" in " ".join(done.stdout.split())
    data = json.loads((arena.run / "stretch1" / "train" / "data.json").read_text())
    assert (list(data["examples"]), data["epochs"]) == (["published"], 1)
    *stretches, _, average = report["closing"]
    assert average["all_tokens"] == sum(row["tokens"] for row in (*report["rounds"], *stretches))
    events = arena.events("train")
    arena.play("--rounds", 1, "--fill")
    assert arena.events("train") == events
    explore("report", arena.run, "--html", arena.folder / "game.html")


@pytest.mark.slow
def test_an_average_can_win_and_a_failed_stretch_resumes(arena, monkeypatch):
    monkeypatch.setenv("GAINS", json.dumps({"round1": 3, "stretch1": -2}))
    monkeypatch.setenv("FAILING", "stretch1")
    arena.play("--rounds", 1, "--fill", status=1)
    assert arena.report()["outcome"]["best_round"] == 1
    monkeypatch.delenv("FAILING")
    arena.play("--rounds", 1, "--fill")
    average = arena.run / "average1" / "train" / "model"
    assert skill(average) == 2.5
    note = json.loads((average / "explore.json").read_text())
    assert len(note["stories"]) == 2
    assert [Path(folder).parents[1].name for folder in note["averaged"]] == ["round1", "stretch1"]

    record = json.loads((file := arena.run / "average1" / "round.json").read_text())
    record["valid"]["accuracy"]["mean"] = 1.0
    file.write_text(json.dumps(record))
    arena.play("--rounds", 1, "--fill")
    assert arena.report()["outcome"]["best_round"] == "average1"


@pytest.mark.slow
def test_a_stretch_of_plain_sft_is_no_lead_on_plain_sft(arena, monkeypatch):
    monkeypatch.setenv("GAINS", json.dumps({"sft": 2, "round1": 1, "stretch1": 2, "stretch2": -1}))
    arena.config["play"]["sft_first"] = True
    arena.play("--rounds", 1, "--fill")
    explore("report", arena.run, "--html", page := arena.folder / "game.html")
    assert "A model of plain SFT did best on valid, so stretch1 answers" in page.read_text()
    [table] = [block for block in present_game(PlayRun(Run(arena.run))) if getattr(block, "key", "") == "sft"]
    assert [row.cells[0] for row in table.rows] == ["1"]


@pytest.mark.slow
def test_a_failed_stretch_does_not_cost_the_average_and_pruning_spares_its_parents(arena, monkeypatch):
    monkeypatch.setenv("GAINS", json.dumps({"sft": 1, "round1": 3}))
    monkeypatch.setenv("FAILING", "stretch1")
    arena.config["play"]["sft_first"] = True
    arena.play("--rounds", 1, "--fill", status=1)
    assert [row["round"] for row in arena.report()["closing"]] == ["average1"]
    shutil.rmtree(arena.run / "average1" / "train" / "model")
    (arena.run / "average1" / "round.json").unlink()
    arena.play("--rounds", 1, "--prune")
    assert skill(arena.run / "sft" / "train" / "model") == 1.5


@pytest.mark.slow
def test_more_rounds_end_with_a_loser_even_if_no_story_was_written(arena, monkeypatch):
    async def write_nothing(*_):
        raise CannotWriteError("No story passed.")

    monkeypatch.setattr("explore.rounds.round.write_stories", write_nothing)
    monkeypatch.setattr("explore.rounds.schedule.CLOSING", ())
    monkeypatch.setenv("GAINS", json.dumps({"round1": 1, "round2": 2, "round3": -2}))
    arena.add_judge()
    arena.config["limit"], arena.config["play"]["sft_first"] = None, True
    arena.play("--rounds", 2, "--fill")
    assert arena.names("train") == ["sft", "round1", "round2", "round3"]
    explore("report", arena.run, "--html", page := arena.folder / "game.html")
    assert "The last model, round2," in page.read_text()


@pytest.mark.slow
def test_the_plan_grows_with_the_time(arena, monkeypatch):
    arena.add_judge()
    arena.config["limit"], arena.config["play"]["fill"] = None, True
    rates = dict.fromkeys(("direct", "judge", "train"), 1e9)
    monkeypatch.setattr(Estimator, "guess_speeds", lambda _: Speeds(rates, "made up", 2880, is_measured=True))

    def planned(limit):  # With its margin, each model takes an hour.
        return re.findall(r"(\w+\d) validate", arena.play("--dry-run", "--time-limit", limit).stdout)[4:]

    assert planned("3.5h") == []
    assert planned("6.5h") == ["stretch1", "average1", "average2"]
    assert planned("7.5h") == ["round4", "stretch1", "average1", "average2"]
    assert planned("47h") == [
        *("round4", "round5"),  # With these, half of the stories are written ones.
        *("stretch1", "stretch2", "stretch3", "stretch4", "average1", "average2"),
    ]


@pytest.mark.slow
def test_a_stretch_that_does_not_fit_leaves_time_for_an_average(arena, monkeypatch):
    arena.play("--rounds", 2, "--patience", 2)
    slow = Speeds({"direct": 1e9, "train": 1e-3}, "made up", is_measured=True)
    monkeypatch.setattr(Estimator, "measure_speeds", lambda *_: slow)
    arena.play("--rounds", 2, "--fill", "--time-limit", "1h")
    assert [row["round"] for row in arena.report()["closing"]] == ["average1"]


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "rounds"), [("4.5h", 2), ("5.5h", 3)])
def test_a_further_round_leaves_time_for_a_stretch_and_the_averages(arena, monkeypatch, limit, rounds):
    monkeypatch.setenv("GAINS", json.dumps({"round1": 1, "round2": 2, "round3": -2}))
    monkeypatch.setattr("explore.rounds.schedule.CLOSING", ())
    arena.add_judge()
    arena.config["limit"] = None
    arena.play("--rounds", 2)
    speeds = Speeds(dict.fromkeys(("direct", "judge", "train"), 1e9), "made up", 3600, is_measured=True)
    monkeypatch.setattr(Estimator, "measure_speeds", lambda *_: speeds)
    arena.play("--rounds", 2, "--fill", "--time-limit", limit)  # With its margin, a model takes 1.25 hours.
    assert len(arena.names("train")) == rounds


@pytest.mark.slow
def test_the_answers_by_type_are_those_of_each_types_workflow(arena, monkeypatch, tmp_path):
    def choose(given, key):
        chosen, valid = choose_by_type(given, key)
        chosen = dict.fromkeys(chosen, "direct") | {"type_a_what": "rotate"}
        return chosen, replace(valid, accuracy=replace(valid.accuracy, mean=1.0))

    monkeypatch.setattr(submission, "choose_by_type", choose)
    arena.config["play"]["workflows"] = ["direct", "rotate"]
    arena.play("--rounds", 0, "--fill", "--out", out := tmp_path / "out" / "test.json")
    direct, rotate = (read_predictions(arena.run / f"test-{name}.json") for name in ("direct", "rotate"))
    mixed = {place: (rotate if "what" in place[1] else direct)[place] for place in direct}
    assert read_predictions(out) == read_predictions(out.with_stem("test-by-type")) == mixed
    assert direct != mixed != rotate
    assert arena.report()["submitted"]["by_type"]["type_a_what"] == "rotate"
