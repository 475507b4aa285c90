"""No figure of a game counts a story that its target was trained on. Models are SIMULATED."""

import json
import shutil
from urllib.parse import urlsplit

import pytest

from explore.runs.run import Run
from tests.cli.support import explore
from tests.rounds.stand_in import simulated

pytestmark = pytest.mark.slow


def marks(arena, name):
    return {result.story.id: result.trained_on for result in Run(arena.run / name).results.values()}


def as_stored_before(arena):
    """Takes out what earlier releases did not record, and the models, whose notes might tell."""

    def drop(pattern, name):
        for file in arena.run.glob(pattern):
            file.write_text(json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != name}))

    drop("round*/search/stories/*.json", "trained_on")
    drop("round*/round.json", "seen_stories")
    for folder in (arena.run / "round1", arena.run / "round2"):
        manifest = json.loads((folder / "run.json").read_text())
        manifest["stages"]["search"]["fixed"]["method"] = 2
        (folder / "run.json").write_text(json.dumps(manifest))
        shutil.rmtree(folder / "train" / "model")


def test_only_new_stories_count_in_round_2(arena):
    arena.play("--rounds", 2)
    first, second = marks(arena, "round1"), marks(arena, "round2")
    assert not any(first.values()) and second == {story: story in first for story in second}
    [new] = second.keys() - first.keys()
    items = Run(arena.run / "round2").results[new].kept

    report = arena.report()
    record = report["rounds"][2]
    assert record["solved"]["accuracy"]["count"] == record["solved_before"]["count"] == len(items)
    assert record["solved_before"]["mean"] == pytest.approx(sum(item.accuracy for item in items) / len(items))
    assert "leave out 1 of its 2 stories" in " ".join(report["findings"]["rounds"])

    as_stored_before(arena)
    earlier = arena.report()
    assert marks(arena, "round2") == second and marks(arena, "round1") == first
    assert earlier["tables"]["by_type"] == report["tables"]["by_type"]
    assert earlier["rounds"][1]["solved"] == report["rounds"][1]["solved"]
    assert earlier["rounds"][2]["solved"] is earlier["rounds"][2]["solved_before"] is None
    assert earlier["findings"]["rounds"] == report["findings"]["rounds"]


def test_behind_the_users_server_a_round_of_seen_stories_has_no_hardness_figure(arena):
    arena.config["limit"] = 3
    port, base = urlsplit(arena.config["target"]["model"]).port, arena.config["target"].pop("weights")
    tuned = [str(arena.run / name / "train" / "model") for name in ("round1", "round2")]
    for weights, status in zip((base, *tuned), (3, 3, 0), strict=True):
        with simulated(weights, "mine", port):
            done = arena.play("--own-servers", "--rounds", 2, status=status)
    assert list(marks(arena, "round2").values()) == [True] * 3
    assert "Round 2 has no hardness figure" in " ".join(done.stdout.split())
    for _ in ("today", "an earlier release"):
        report = arena.report()
        assert report["rounds"][2]["solved"] is report["rounds"][2]["solved_before"] is None
        assert "Round 2 has no hardness figure" in " ".join(report["findings"]["rounds"])
        assert not {"by_type", "by_state", "by_scenario"} & report["tables"].keys()
        assert "%" not in " ".join(report["findings"]["weak"])
        if (arena.run / "round1" / "train" / "model").exists():
            as_stored_before(arena)
    assert "by_type" in json.loads(explore("report", arena.run / "round1", "--json").stdout)["tables"]
