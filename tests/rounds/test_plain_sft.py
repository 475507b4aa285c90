import json
import shutil

import pytest

from tests.cli.support import explore
from tests.rounds.stand_in import skill

pytestmark = pytest.mark.slow


def trained_on(arena, name):
    lines = (arena.run / name / "train" / "data" / "training_data.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


def test_each_round_is_compared_on_three_sets_and_the_best_model_submits(
    arena, corpus, tmp_path, monkeypatch
):
    monkeypatch.setenv("GAINS", '{"round1": 1, "plain1": 0.3, "round2": 0.3, "plain2": 3}')
    arena.config["limit"] = 1
    unseen = corpus / min(each.name for each in (arena.workspace / "valid").iterdir())
    explore("questions", unseen, "--seed", 5, "--out", tmp_path / "transfer")
    flags = ("--plain-sft", "--transfer", tmp_path / "transfer", "--prune")
    done = arena.play("--rounds", 2, *flags)
    report = arena.report()
    assert arena.names("train") == ["round1", "plain1", "round2", "plain2"]
    assert done.stdout.lstrip().startswith("Each round's model minus plain SFT's")
    assert report["caveats"] == ["No trusted judge verified 4 of the rounds' hardest items."]

    for ours, plain, sign in zip(report["rounds"][1:], report["plain_sft"], (1, -1), strict=True):
        assert plain["tokens"] == pytest.approx(ours["tokens"], rel=0.01)
        assert plain["leads"]["valid"]["mean"] == pytest.approx(
            ours["valid_accuracy"] - plain["valid_accuracy"]
        )
        for test in ("shortcut-proof", "transfer"):
            gap = ours["tests"][test]["accuracy"]["mean"] - plain["tests"][test]["accuracy"]["mean"]
            assert plain["leads"][test]["mean"] == pytest.approx(gap)
        assert sign * plain["leads"]["valid"]["mean"] > 0

    proof = {each.name for each in (arena.run / "play" / "shortcut-proof").iterdir()}
    assert proof == {each.name for each in (arena.workspace / "valid").iterdir()}
    rows = trained_on(arena, "plain2")
    assert {source for row in rows for source in row["sources"]} == {"published"}
    assert {row["story"] for row in trained_on(arena, "round2")} == {row["story"] for row in rows}
    assert not proof & {row["story"] for row in rows}

    assert skill(arena.run / "plain2/train/model") == pytest.approx(0.5 + 1 + 3)
    assert not (arena.run / "plain1/train/model").exists()
    assert report["submitted"]["round"] == report["outcome"]["best_round"] == "plain2"
    assert (arena.run / "test.json").read_bytes() == (arena.run / "plain2/test-direct.json").read_bytes()
    text = " ".join(explore("report", arena.run).stdout.split())
    assert text.index("Round 2's model minus") < text.index("After round 1") and "plain2 answers the" in text
    assert "never which method" in text and "never which method" in " ".join(done.stdout.split())
    assert "plain2's model is clearly better" in text and "clear gain" not in text

    shutil.rmtree(tmp_path / "transfer")
    explore("questions", unseen, "--out", tmp_path / "transfer")
    assert "transfer set's hash" in arena.play("--rounds", 2, *flags, status=1).stderr


def test_a_training_story_is_no_transfer_set(arena, tmp_path):
    explore("questions", arena.workspace, "--limit", 1, "--out", tmp_path / "transfer")
    refusal = arena.play("--dry-run", "--transfer", tmp_path / "transfer", status=1).stderr
    assert "has the text of the held-out story" in " ".join(refusal.split())


def test_plain_sft_gets_its_rounds_kind_of_rows_and_leaves_afresh_to_the_failed_round(arena, monkeypatch):
    arena.config["limit"] = 1
    monkeypatch.setenv("FAILING", "round2")
    arena.play("--rounds", 2, status=1)
    data = arena.run / "round1" / "train" / "data.json"
    stock = data.read_text()
    data.write_text(json.dumps(json.loads(stock) | {"has_shared_rows": True}))
    assert "Shared rows cannot be used" in arena.play("--rounds", 1, "--plain-sft", status=1).stderr
    assert "For round 1, the comparison" in " ".join(arena.report()["findings"]["rounds"])
    data.write_text(stock)
    monkeypatch.delenv("FAILING")
    arena.play("--rounds", 2, "--plain-sft", "--afresh")
    assert (arena.run / "round2" / "train.old1").exists()


def test_a_dry_run_counts_every_published_question_and_the_plain_arm(arena):
    del arena.config["limit"]
    text = " ".join(arena.play("--dry-run", "--plain-sft").stdout.split())
    _, asked, _, _, whole, *_ = text.partition("The game trains")[2].split()
    assert asked == whole and int(whole) >= 3 * 71
    assert "plain3 train" in text and "plain3 search" not in text
