"""One game of two rounds and a control, which these tests only read. Models are SIMULATED."""

import json

import pytest

from explore.config.loading import load_settings
from explore.core.stats import ClusteredMean
from explore.rounds.preflight import read_inputs
from explore.stories.corpus import EXAMPLES
from tests.cli.support import explore
from tests.rounds.conftest import open_arena

pytestmark = pytest.mark.slow

FORGETTING_QUESTIONS = 60


@pytest.fixture(scope="module")
def game(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    rows = (f"Which is {n}?,{n},{n + 1},{n + 2},A\n" for n in range(FORGETTING_QUESTIONS))
    (folder / "mmlu.csv").write_text("".join(rows))
    with pytest.MonkeyPatch.context() as patched:
        arena = open_arena(folder, EXAMPLES / "train", patched)
        patched.setenv("GAINS", '{"round1": 3}')
        arena.add_judge()
        arena.config["target"]["model"] += f",{arena.url()}"
        arena.config["play"]["workflows"] = ["rotate", "direct"]
        arena.done = arena.play("--rounds", 2, "--control", "--forgetting", folder / "mmlu.csv")
    return arena


@pytest.fixture(scope="module")
def report(game):
    return game.report()


def read(game, name):
    return json.loads((game.run / name).read_text())


def test_each_round_is_validated(game, report):
    first, second, third = (record["valid_accuracy"] for record in report["rounds"])
    assert 0 < first < second < third < 1
    assert report["rounds"][2]["gain"]["mean"] == pytest.approx(third - first)
    assert report["rounds"][1]["solved"]["accuracy"]["count"] == 4
    # Round 2's gate fits its thresholds on a story of made-up words, and then distrusts two types.
    assert report["caveats"] == ["No trusted judge verified 2 of the rounds' hardest items."]
    assert "Round 2 minus its control" in game.done.stdout and "round2 is answering" in game.done.stderr
    assert game.names("train") == ["round1", "round2", "control2"] and not game.survivors()


def test_the_control_trains_on_as_many_tokens_as_its_round(game, report):
    own, control = (read(game, f"{name}/train/data.json") for name in ("round2", "control2"))
    assert control["tokens"] == pytest.approx(own["tokens"], rel=0.01)
    assert (report["rounds"][2]["tokens"], report["control"]["tokens"]) == (own["tokens"], control["tokens"])
    assert (report["rounds"][2]["rows"], report["control"]["rows"]) == (own["rows"], control["rows"])


def test_the_forgetting_change_is_paired_with_round_0(game, report):
    settings = load_settings(None, {"play.forgetting": str(game.folder / "mmlu.csv")})
    sample = read_inputs(game.workspace, settings).tests["forgetting"].stories

    def read_marks(number):
        answers = read(game, f"round{number}/forgetting-direct.json")
        return {story.id: answers[story.id][asked.id] == "abc"[asked.answer] for story, [asked] in sample}

    marks = [read_marks(number) for number in range(3)]
    assert marks[0] != marks[1] != marks[2] and report["rounds"][0]["forgetting_change"] is None
    for now, record in zip(marks[1:], report["rounds"][1:], strict=True):
        assert record["forgetting"]["accuracy"]["count"] == len(now) == FORGETTING_QUESTIONS
        paired = ClusteredMean((story, now[story] - marks[0][story]) for story in now).difference()
        assert record["forgetting_change"]["mean"] == pytest.approx(paired.mean)
        assert record["forgetting_change"]["interval"] == pytest.approx(paired.interval)


def test_rounds_take_new_stories_and_the_control_takes_its_rounds_unsearched(game):
    searched = [
        {file.stem for file in (game.run / name / "search" / "stories").iterdir()}
        for name in ("round1", "round2", "control2")
    ]
    assert sorted(name[:5] for name in searched[0] | searched[1]) == ["trial"] * 3 + ["writt"]
    assert searched[2] == searched[1]
    composed = read(game, "round1/train/data.json")["examples"]["composed"]
    assert read(game, "round2/train/data.json")["examples"]["earlier"] == composed
    assert not any(
        '"purpose": "probe"' in file.read_text() for file in game.run.glob("control2/search/stories/*")
    )


def test_an_export_has_the_last_rounds_rows(game, tmp_path):
    explore("export", game.run, "--format", "training", "--out", tmp_path / "data")
    trained = game.run / "round2" / "train" / "data" / "training_data.jsonl"
    assert (tmp_path / "data" / trained.name).read_bytes() == trained.read_bytes()


def test_the_best_round_and_workflow_are_submitted(game, report):
    assert (report["outcome"]["best_round"], report["outcome"]["best_workflow"]) == (2, "rotate")
    assert (game.run / "test.json").read_bytes() == (game.run / "test-rotate.json").read_bytes()
    scored = explore("score", game.run / "test-direct.json", "--answers", game.workspace)
    assert "Missing" not in scored.stdout
