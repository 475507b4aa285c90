"""What each format's first version stored, which every later version must open.

The folders were made from the bundled stories with simulated models. Never make one again or edit it: a new
format gets a new folder.
"""

import json
import shutil
from pathlib import Path

import pytest

from explore import open_run
from explore.config.loading import load_settings
from explore.models.chat import Style
from explore.models.identity import read_provenance
from explore.models.wrappers import _key
from explore.prompts.render import QWEN_SYSTEM_PROMPT, GenerationRequest, Prompt, StepQuery
from explore.rounds import play
from explore.runs.manifest import FORMAT, describe_changes
from explore.runs.run import Run
from explore.search import stage as search_stage
from explore.settings.schema import Settings
from explore.stories.corpus import EXAMPLES
from explore.verifier.stage import Store
from explore.worlds import stage as worlds_stage
from tests.chat_templates import ChatServer
from tests.cli.support import config, explore
from tests.simulated import SimulatedTarget
from tests.verifier.conftest import Knowing

STORED = Path(__file__).with_name("stored")


@pytest.fixture(autouse=True, params=range(1, FORMAT + 1))
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / f"format{request.param}", tmp_path / "stored"))


def items():
    return open_run("search").items()


def readings():
    """What the stored files hold, as this version reads them."""
    search, game = open_run("search").report(), open_run("game").report()
    curve = explore("verifier", "curve", "best-of-n/candidates.jsonl", "--json")
    return {
        "items": {name: open_run(name).items() for name in ("search", "worlds", "game")},
        "tables": {name: search["tables"][name] for name in ("gate", "costs")},
        "game": {name: game[name] for name in ("rounds", "outcome")},
        "curve": json.loads(curve.stdout),
    }


def assert_holds(found, expected):
    """A later version may add fields."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_holds(found[name], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == (pytest.approx(expected) if isinstance(expected, float) else expected)


def test_everything_reads_as_it_did():
    # The game was played in /runs. A moved game names its models where they are now.
    expected = Path("expected.json").read_text().replace('"/runs/game/', f'"{Path.cwd()}/game/')
    assert_holds(readings(), json.loads(expected))
    assert list(read_provenance("game/round1/train/model").stories.values()) == [
        open_run("game").items()[0]["story"]
    ]
    assert "Verdict: verified" in explore("show", "search", "trial9001", items()[0]["id"]).stdout


def test_a_search_of_the_first_method_is_never_continued(server, judge_server):
    before, flags = items(), ("search", "--target", server.url, "--budget", 20, "--run", "search")
    refusal = explore(*flags, "--limit", 3, status=1).stderr
    assert "began with search method 1" in refusal and "another --run" in refusal
    assert not server.requests
    explore(*flags, "--limit", 2)
    assert "method 1" in explore(*flags, "--limit", 3, status=1).stderr
    done = explore("judge", "search", "--judge", judge_server.url, "--target", server.url)
    assert "2 stories are already judged" in done.stderr and items() == before
    later = explore("search", "--target", server.url, "--limit", 1, "--after", "search", "--run", "later")
    assert "searched by another method" in later.stderr


def test_a_half_finished_search_of_the_first_method_is_refused_and_still_judged(server, judge_server):
    for file in Path("search").glob("*/stories/trial9002.json"):
        file.unlink()
    flags = ("--target", server.url, "--budget", 20, "--limit", 2, "--run", "search")
    assert "method 1" in explore("search", *flags, status=1).stderr
    Path("search/judge/stories/trial9001.json").unlink()
    explore("judge", "search", "--judge", judge_server.url, "--target", server.url)
    assert {each["story"] for each in items()} == {"trial9001"}


def test_a_story_that_the_first_method_skipped_stays_skipped(server):
    Path("search/search/stories/trial9002.json").unlink()
    status, skip = Path("search/search/status.json"), {"file": "trial9002", "field": "sketch", "cause": "few"}
    status.write_text(json.dumps(json.loads(status.read_text()) | {"skipped": [skip]}))
    for name in ("trial9001", "trial9002"):
        shutil.copytree(EXAMPLES / "train" / name, Path("two", name))
    explore("search", "two", "--target", server.url, "--budget", 20, "--limit", 2, "--run", "search")
    assert not server.about_stories and json.loads(status.read_text())["skipped"] == [skip]


def test_built_stories_traces_and_chats_are_used_again(server, tmp_path):
    search = ("worlds", "search", "--target", server.url, "--budget", 24, "--run", "worlds", "--stories")
    items = list(open_run("worlds").items())
    assert "Searched 1 story" in explore(*search, 1).stdout
    assert "began with search method 1" in explore(*search, 2, status=1).stderr
    assert items and list(open_run("worlds").items()) == items
    conversations = Path("verifier/conversations/train.jsonl").read_text()
    flags = config(tmp_path, "verifier: {questions: 1}")
    explore("verifier", "data", "--out", "verifier", "--stories", 3, *flags)
    assert Path("verifier/conversations/train.jsonl").read_text() == conversations
    assert (
        "4 turns had states already"
        in explore("annotate", "chats/annotations.jsonl", "--out", "chats").stdout
    )
    scores = json.loads(explore("score", "replies.jsonl", "--embedder", "none", "--json").stdout)
    assert scores["turns"] == 2


def test_best_of_n_replays_its_traces_and_scores():
    before = Path("best-of-n/candidates.jsonl").read_text()
    with Knowing(Store(Run(Path("verifier")))) as model:
        model.write = lambda text, body: "Asked again."
        flags = ("--model", model.url, "--verifier", model.url, "--samples", 4, "--run", "best-of-n")
        explore("infer", "verifier/questions", "--workflow", "best-of-n", *flags)
    assert Path("test.candidates.jsonl").read_text() == before


def test_a_stored_run_is_prompted_as_it_began(stories):
    with ChatServer(SimulatedTarget().learn(*stories), "plain") as server:
        server.capitals = 0.5
        Path("worlds/search/stories/world1.json").unlink()  # With no story, it may take today's method.
        explore("worlds", "search", "--target", server.url, "--stories", 2, "--budget", 24, "--run", "worlds")
    assert all(text.startswith(f"<system>{QWEN_SYSTEM_PROMPT}\n") for text in server.prompts)
    assert min(token for body in server.requests for token in body["logprob_token_ids"]) == ord("a")
    assert Run.open(Path("worlds")).model_of("search").style == Style()


def test_a_game_accepts_its_own_settings():
    stage = Run.open(Path("game")).manifest().stages["play"]
    settings = Settings.model_validate(
        {name: each for name, each in stage.settings.items() if name != "stories"}
    )
    assert not list(describe_changes(stage.fixed, play.fixed_settings(settings)))


def test_a_setting_that_is_added_later_counts_as_its_default():
    assert not list(describe_changes({}, {"train.mix.hard": 1}))
    assert list(describe_changes({}, {"train.mix.hard": 2})) == ["train.mix.hard was 1.0 and is now 2"]


def test_replies_and_default_runs_are_found_under_the_same_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs/play-1034324b").mkdir(parents=True)
    asked = (Prompt("a", "b", ("c", "d")), GenerationRequest("a", "b", 1), StepQuery("a", ("b",)))
    assert [_key(each)[:8] for each in asked] == ["cf92326f", "107f3f67", "2d8dbcdd"]
    settings, stories = load_settings("laptop", {"play.worlds": True}), Path("/stories")
    runs = (
        search_stage.default_run(search_stage.SearchJob(stories), settings),
        worlds_stage.default_run(settings),
        play.default_game(stories, settings),
    )
    assert [each.name for each in runs] == ["astar-72f9e7c7", "worlds-c714db80", "play-1034324b"]


@pytest.mark.parametrize(
    ("command", "hint"),
    [("judge game", "round1"), ("report chats", "annotations"), ("export verifier --out x", "verifier's")],
)
def test_a_run_of_another_kind_is_named(command, hint):
    assert hint in explore(*command.split(), status=1).stderr


def test_a_game_with_the_first_default_mix_is_found_under_the_same_name():
    named = (load_settings("qwen2-8gpu", flags) for flags in ({}, {"train.mix": {"published": 1}}))
    assert len({play.default_game(Path("/stories"), each) for each in named}) == 1
