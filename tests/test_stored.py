"""What each format's first version stored, which every later version must open.

The folders were made from the bundled stories with simulated models. Never make one again or edit it: a new
format gets a new folder.
"""

import json
import shutil
from pathlib import Path

import pytest

from explore import open_run
from explore.models.origin import read_origin
from explore.runs.manifest import FORMAT
from tests.cli.support import config, explore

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
    assert_holds(readings(), json.loads(Path("expected.json").read_text()))
    assert list(read_origin("game/round1/train/model").stories.values()) == [
        open_run("game").items()[0]["story"]
    ]
    assert "Verdict: verified" in explore("show", "search", "trial9001", items()[0]["id"]).stdout


def test_a_search_and_its_judging_go_on_from_where_they_were(server, judge_server):
    before = items()
    explore("search", "--target", server.url, "--budget", 20, "--limit", 3, "--run", "search")
    done = explore("judge", "search", "--judge", judge_server.url, "--target", server.url)
    assert "2 stories are already judged" in done.stderr
    assert items()[: len(before)] == before and len(items()) == len(before) + 2


def test_built_stories_traces_and_chats_are_used_again(server, tmp_path):
    explore("worlds", "search", "--target", server.url, "--stories", 2, "--budget", 24, "--run", "worlds")
    assert {each["story"] for each in open_run("worlds").items()} == {"world1", "world2"}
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
