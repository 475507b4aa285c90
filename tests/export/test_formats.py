import json
from dataclasses import replace

import pytest

from explore.stories.corpus import find_trials, load_story
from explore.stories.dyntom import read_story, write_story
from explore.stories.json_fields import Field
from explore.stories.story import Scenario, Turn
from tests.cli.support import explore, read_items


def rewritten(story):
    return read_story(story.id, Field.parse(json.dumps(write_story(story)).encode(), "story.json"))


def test_a_written_story_reads_back_the_same(story):
    turns = (Turn("", "She leaves."), Turn("speaker", "One"), Turn("speaker", "Two\nlines"), Turn("Bo", ""))
    story = replace(story, characters="", scenarios=(Scenario("", turns), Scenario("Dusk.", ())), sketch=None)
    assert rewritten(story) == story


def test_real_stories_read_back_the_same(dyntom):
    for story in map(load_story, find_trials(dyntom, ["train"])):
        assert rewritten(story) == replace(story, sketch=None)


@pytest.mark.slow
def test_infer_and_score_read_a_dyntom_export(search, run, server, tmp_path):
    search()
    out, predictions, items = tmp_path / "trials", tmp_path / "p.json", read_items(run)
    explore("export", run, "--format", "dyntom", "--out", out)
    assert not any("sketch" in file.read_text() for file in out.glob("*/*.json"))
    server.target.margin = 50
    explore("infer", out, "--model", server.url, "--out", predictions, "--run", tmp_path / "replies")
    given = json.loads(predictions.read_text())
    assert [given[item["story"]][item["id"]] for item in items] == [item["answer"] for item in items]
    accuracy = json.loads(explore("score", predictions, "--answers", out, "--json").stdout)["groups"]["all"]
    assert (accuracy["accuracy"]["mean"], accuracy["accuracy"]["count"]) == (1, len(items))


@pytest.mark.slow
def test_datasets_opens_an_hf_export(search, judge, run, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    search()
    judge("--limit", 2)
    out, items = tmp_path / "my set", read_items(run)
    explore("export", run, "--format", "hf", "--out", out)
    rows = list(datasets.load_dataset(str(out), split="train", cache_dir=str(tmp_path / "cache")))
    assert [{name: row[name] for name in items[0]} for row in rows] == items
    assert all(row["kinds"][row["label"]] == "answer" and "Scenario 5" in row["context"] for row in rows)
    card = (out / "README.md").read_text()
    assert "labels are model-made" in card and "`astar`" in card and "Not judged yet: 4 stories" in card
    assert str(tmp_path) not in card and "127.0.0.1" not in card


@pytest.mark.parametrize("form", ["dyntom", "hf"])
def test_an_export_replaces_nothing(search, run, corpus, form):
    search("--limit", 1)
    assert "not an empty folder" in explore("export", run, "--format", form, "--out", corpus, status=1).stderr


def test_items_under_a_tables_name_bring_a_warning(search, run, tmp_path):
    search()
    assert "JSON Lines" in explore("export", run, "--out", tmp_path / "items.csv").stderr
    assert "JSON Lines" not in explore("export", run, "--out", tmp_path / "items.jsonl").stderr


def test_no_story_that_training_takes_is_in_a_split_for_testing(server, run, tmp_path):
    rows = (
        f"Wren has {count} plums in the tin.,Where are they?,the jar,the tin,the bag,B" for count in range(20)
    )
    (table := tmp_path / "questions.csv").write_text("\n".join(("story,question,A,B,C,answer", *rows)))
    explore("search", table, "--target", server.url, "--run", run, "--budget", 10)
    explore("export", run, "--format", "hf", "--out", out := tmp_path / "hub")
    assert {file.name: len(file.read_text().splitlines()) for file in out.glob("data/*")} == {
        "train.jsonl": 20
    }
