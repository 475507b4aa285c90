"""What release 0a38639 stored, which every later version must open.

The folder was made in /runs, from the bundled stories with simulated models and model-written decisions.
Weights and the larger files of replies were left out. Never make it again or edit it.
"""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from explore import open_run
from explore.rounds.arm import Arm
from explore.rounds.record import PlayRun
from explore.runs.run import Run
from explore.search.stage import METHOD
from explore.stories.corpus import find_trials, load_story
from explore.verifier.stage import VerifierDirectory
from tests.cli.support import config, explore
from tests.dialogue.conftest import Annotator, lines
from tests.rounds.conftest import save_base
from tests.test_stored import STORED, assert_holds
from tests.verifier.conftest import Knowing

SEARCHES = ("search", "table", "worlds", "game")
ARM = ("round", "valid_accuracy", "valid", "rows", "questions", "unverified", "tokens")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "format1-0a38639", tmp_path / "stored"))


def printed(*command):
    return json.loads(explore(*command, "--json").stdout)


def verdicts(name):
    run = Run.open(Path(name))
    judgements = map(run.judged.get, list(run.results))
    return {
        judgement.story: [[v.item.id, v.status, v.cause, v.confidence] for v in judgement.verdicts]
        for judgement in judgements
    }


def arms():
    game = open_run("game").report()
    played = (*game["rounds"], game["control"], *game["plain_sft"])
    return {
        "arms": [{name: arm[name] for name in ARM} for arm in played],
        "outcome": game["outcome"],
        "submitted": {name: game["submitted"][name] for name in ("round", "workflow", "questions", "sha256")},
    }


def transcript():
    [story] = map(load_story, find_trials(Path("transcript")))
    return {
        "turns": [[turn.speaker, turn.line] for scenario in story.scenarios for turn in scenario.dialogue],
        "states": {state: list(track.long) for state, track in story.sketch.tracks.items()},
    }


def decisions():
    run = Run.open(Path("search"))
    return [
        [story, name, review.ruling, review.answer, review.blind and asdict(review.blind)]
        for story in list(run.results)
        for name, review in run.reviews.of(story).items()
    ]


READINGS = {
    "items": lambda: {name: open_run(name).items() for name in (*SEARCHES, "game/control")},
    "verdicts": lambda: {name: verdicts(name) for name in ("search", "table", "worlds", "game/round1")},
    "decisions": decisions,
    "review": lambda: {name: open_run("search").report()["tables"][name] for name in ("review", "blind")},
    "prose": lambda: list(Run.open(Path("worlds")).prose.get("world1").retold),
    "game": arms,
    "curve": lambda: printed("verifier", "curve", "best-of-n.candidates.jsonl"),
    "predictions": lambda: printed("score", "predictions.json", "--answers", "questions.csv")["groups"],
    "best-of-n": lambda: printed("score", "best-of-n.json", "--answers", "verifier/questions")["groups"],
    "replies": lambda: printed("score", "replies.jsonl", "--embedder", "none"),
    "transcript": transcript,
}


def expected(name):
    found = json.loads(Path("expected.json").read_text())
    # A missing emotion is now always wrong, so that figure has the plain name.
    metrics = found["replies"]["metrics"]
    metrics["emotion macro-F1"] = metrics.pop("emotion macro-F1, missing as wrong")
    return found[name]


@pytest.mark.parametrize("name", READINGS)
def test_it_reads_as_it_did(name):
    assert_holds(READINGS[name](), expected(name))


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_reports_and_exports(name):
    items = expected("items")[name]
    assert explore("report", name, "--html", "page.html", "--tables", "tables").stdout
    assert list(Path("tables").glob("*.csv")) and Path("page.html").stat().st_size
    explore("export", name, "--format", "items", "--out", "items.jsonl")
    assert_holds(lines("items.jsonl"), items)
    explore("export", name, "--format", "hf", "--out", "hub")
    rows = [row for file in Path("hub").rglob("*.jsonl") for row in lines(file)]
    assert {item["question"] for item in items} <= {row["question"] for row in rows}


def test_the_audit_stays_in_the_report():
    stored = printed("report", "search")
    shutil.rmtree("search/audit")
    assert stored != printed("report", "search")


def training_rows(name, tmp_path):
    flags = config(tmp_path, f"train: {{model: {save_base(tmp_path / 'base')}}}")
    explore("export", name, "--format", "training", "--out", "data", *flags)
    return json.dumps(lines("data/training_data.jsonl"))


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_gives_training_data(name, tmp_path):
    rows = training_rows(name, tmp_path)
    assert any(item["question"] in rows for item in expected("items")[name])


def test_a_search_is_judged_again_and_its_decisions_stand(server, judge_server):
    explore("judge", "search", "--judge", judge_server.url, "--target", server.url, "--afresh")
    fields = ("story", "id", "options", "answer", "status")
    before = [{name: item[name] for name in fields} for item in expected("items")["search"]]
    assert_holds(open_run("search").items(), before)
    assert '"composed": true' not in Path("search/run.json").read_text()


def test_a_finished_search_is_left_as_it_is_and_never_called_composed(server):
    stories = {file: file.read_bytes() for file in Path("search").glob("*/stories/*")}
    done = explore(
        "search", "--target", server.url, "--budget", 20, "--limit", 2, "--run", "search", status=1
    )
    assert "by another method" in done.stderr
    assert not server.about_stories
    assert stories == {file: file.read_bytes() for file in Path("search").glob("*/stories/*")}
    assert '"composed": true' not in Path("search/run.json").read_text()
    explore("export", "search", "--format", "hf", "--out", "hub")
    card = Path("hub/README.md").read_text()
    assert "search.budget" in card and "search.composed" not in card and "are **composed**" not in card


def test_a_control_of_another_method_is_told_apart():
    game, file = PlayRun(Run(Path("game"))), Path("game/control/run.json")
    assert not list(game.describe_differences(Arm.of("control")))
    file.write_text(file.read_text().replace('"method": 2', f'"method": {METHOD}'))
    assert list(game.describe_differences(Arm.of("control"))) == [
        "another version of explore made its questions"
    ]


def test_a_table_is_judged_again():
    assert Run.open(Path("table")).kind.name == "table"
    explore("judge", "table", "--judge", "none", "--afresh")
    assert {item["status"] for item in open_run("table").items()} == {"unverified"}


def test_imports_are_taken_back_one_at_a_time():
    assert "2 decisions from search-decisions.csv" in explore("review", "search", "--undo").stdout
    assert [ruling for _, _, ruling, *_ in decisions()] == ["accept", "reject", "accept"]


def test_traces_and_scores_of_best_of_n_are_used_again():
    with Knowing(VerifierDirectory(Run(Path("verifier")))) as model:
        model.write = lambda text, body: "Asked again."
        flags = ("--model", model.url, "--verifier", model.url, "--samples", 4, "--run", "best-of-n")
        explore("infer", "verifier/questions", "--workflow", "best-of-n", *flags)
    assert_holds(lines("test.candidates.jsonl"), lines("best-of-n.candidates.jsonl"))


def test_annotations_are_used_again(server):
    with Annotator() as annotator:
        explore("annotate", "talk.txt", "--judge", annotator.url, "--out", "transcript")
        assert not annotator.asked
    assert "4 turns had states" in explore("annotate", "chats/annotations.jsonl", "--out", "chats").stdout
    explore("search", "transcript", "--target", server.url, "--budget", 30, "--run", "talk")
    assert open_run("talk").items()


def test_its_judging_goes_on_only_afresh_and_with_its_share_of_rationales(server, judge_server):
    file = Path("search/run.json")
    file.write_text(file.read_text().replace('"rationale": 1.0', '"rationale": 0.15'))
    flags = ("judge", "search", "--judge", judge_server.url, "--target", server.url)
    assert "by another method" in explore(*flags, status=1).stderr and not judge_server.requests
    explore(*flags, "--afresh")
    assert Run.open(Path("search")).stage("judge").fixed["judge.rationales"] == 0.15
