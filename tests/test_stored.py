"""What the first version stored, which every later version must open.

The folder was made from the bundled stories with simulated models. Never make it again or edit it.
"""

import json
import shutil
from pathlib import Path

import pytest

from explore import open_run
from explore.config.loading import load_settings
from explore.core.errors import ExploreError
from explore.models.identity import read_provenance
from explore.models.wrappers import _key
from explore.prompts.render import QWEN_SYSTEM_PROMPT, GenerationRequest, Prompt, StepQuery
from explore.rounds import play
from explore.runner.stage import check_settings
from explore.runs.manifest import FORMAT, describe_changes
from explore.runs.run import Run
from explore.search import stage as search_stage
from explore.settings.schema import Settings
from explore.verifier.stage import VerifierDirectory
from explore.worlds import stage as worlds_stage
from tests.chat_templates import ChatServer
from tests.cli.support import config, explore
from tests.simulated import SimulatedTarget
from tests.verifier.conftest import Knowing

STORED = Path(__file__).with_name("stored")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "format1", tmp_path / "stored"))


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


def test_a_stage_of_the_first_method_is_never_continued(server, judge_server):
    before, manifest = items(), Path("search/run.json").read_bytes()
    flags = ("search", "--target", server.url, "--budget", 20, "--run", "search", "--limit", 3)
    refusal = explore(*flags, status=1).stderr
    assert "search stage, by another method" in refusal and "a new directory" in refusal
    refusal = explore("judge", "search", "--judge", judge_server.url, "--target", server.url, status=1).stderr
    assert "judge stage, by another method" in refusal and "--afresh" in refusal
    assert not server.about_stories and not judge_server.requests
    assert items() == before and Path("search/run.json").read_bytes() == manifest
    later = explore("search", "--target", server.url, "--limit", 1, "--after", "search", "--run", "later")
    assert "searched by another method" in later.stderr


def test_a_half_finished_search_is_judged_and_then_has_todays_format(server, judge_server):
    for file in Path("search").glob("*/stories/trial9002.json"):
        file.unlink()
    flags = ("--judge", judge_server.url, "--target", server.url, "--planted", 0, "--afresh")
    explore("judge", "search", *flags)
    assert {item["story"] for item in items()} == {"trial9001"}
    stored = json.loads(Path("search/run.json").read_text())
    assert (stored["format"], stored["kind"], stored["stages"]["search"]["fixed"]["method"]) == (
        FORMAT,
        "stories",
        1,
    )


def test_built_stories_traces_and_chats_are_used_again(server, tmp_path):
    search = ("worlds", "search", "--target", server.url, "--budget", 24, "--run", "worlds", "--stories")
    items = list(open_run("worlds").items())
    assert "by another method" in explore(*search, 2, status=1).stderr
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
    with Knowing(VerifierDirectory(Run(Path("verifier")))) as model:
        model.write = lambda text, body: "Asked again."
        flags = ("--model", model.url, "--verifier", model.url, "--samples", 4, "--run", "best-of-n")
        explore("infer", "verifier/questions", "--workflow", "best-of-n", *flags)
    assert Path("test.candidates.jsonl").read_text() == before


def test_a_stored_run_is_prompted_as_it_began(stories):
    with ChatServer(SimulatedTarget().learn(*stories), "plain") as server:
        server.capitals = 0.5
        explore("audit", "search", "--target", server.url, "--items", 1)
    assert all(text.startswith(f"<system>{QWEN_SYSTEM_PROMPT}\n") for text in server.prompts)
    assert min(token for body in server.requests for token in body["logprob_token_ids"]) == ord("a")


def test_a_game_does_not_go_on_by_another_method():
    refusal = "began its play stage, by another method.* use a new directory. To finish"
    with pytest.raises(ExploreError, match=refusal):
        check_settings(Run.open(Path("game")), "play", play.fixed_settings(Settings()))


def test_it_opens_where_its_stories_cannot_be_read(tmp_path):
    (tmp_path / "run.json").write_text("Not ours.")
    file = Path("search/run.json")
    stored = json.loads(file.read_text())
    stored["stages"]["search"]["settings"]["stories"] = str(tmp_path)
    file.write_text(json.dumps(stored))
    assert Run.open(Path("search")).kind.name == "stories"


def test_a_count_of_zero_becomes_a_share_of_zero():
    file = Path("search/run.json")
    file.write_text(file.read_text().replace('"rationale": 1.0', '"rationale": 0.0'))
    assert Run.open(Path("search")).search_settings()["train"]["mix"]["shares"] == {"rationale": 0}


@pytest.mark.parametrize(
    ("name", "kind"), [("search", "stories"), ("worlds", "worlds"), ("game/round1", "stories")]
)
def test_its_kind_is_inferred(name, kind):
    assert Run.open(Path(name)).kind.name == kind


def test_a_setting_that_is_added_later_counts_as_its_default():
    assert not list(describe_changes({}, {"train.mix.tom": 0.5}))
    assert list(describe_changes({}, {"train.mix.tom": 1})) == ["train.mix.tom was 0.5 and is now 1"]


def test_replies_and_default_runs_are_found_under_the_same_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    asked = (Prompt("a", "b", ("c", "d")), GenerationRequest("a", "b", 1), StepQuery("a", ("b",)))
    assert [_key(each)[:8] for each in asked] == ["cf92326f", "107f3f67", "2d8dbcdd"]
    settings, stories = load_settings("laptop", {"play.worlds": True}), Path("/stories")
    runs = (
        search_stage.default_run(search_stage.SearchJob(stories), settings),
        worlds_stage.default_run(settings),
        play.default_game(stories, settings),
    )
    assert [each.name for each in runs] == ["astar-72f9e7c7", "worlds-c714db80", "play-a61dca65"]


@pytest.mark.parametrize(
    ("command", "hint"),
    [("judge game", "round1"), ("report chats", "annotations"), ("export verifier --out x", "verifier's")],
)
def test_a_run_of_another_kind_is_named(command, hint):
    assert hint in explore(*command.split(), status=1).stderr
