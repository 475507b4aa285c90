import json

import pytest

from explore.audit.items import read_folder
from explore.prompts.render import Prompt, render_question, render_story
from tests.cli.support import explore, read_items
from tests.composed import compose, kept_items

pytestmark = pytest.mark.slow


@pytest.fixture
def items(search, run):
    search("--limit", 2, "--keep", 10, "--budget", 100, "--strategy", "random")
    return kept_items(compose(run))


def export(run, form):
    explore("export", run, "--format", form, "--out", out := run.with_name(form))
    return out


def score(tmp_path, letters, answers):
    predictions = {story: {} for story, _ in letters}
    for (story, name), letter in letters.items():
        predictions[story][name] = letter
    (tmp_path / "p.json").write_text(json.dumps(predictions))
    return json.loads(explore("score", tmp_path / "p.json", "--answers", answers, "--json").stdout)


def test_every_table_of_rows_has_the_composed_text_and_its_reference(items, run, stories):
    contexts = {story.id: render_story(story) for story in stories}
    for form in ("hf", "lm-eval", "inspect"):
        [file] = export(run, form).rglob("*.jsonl")
        rows = {(row["story"], row["id"]): row for row in map(json.loads, file.read_text().splitlines())}
        assert rows.keys() == items.keys()
        for (story, name), item in items.items():
            row, made = rows[story, name], item.reference
            assert (row["anchor"], row["steps"]) == ((made.anchor.kind, made.steps) if made else (None, None))
            assert row["prompt"] == render_question(
                Prompt(contexts[story], item.question, item.texts), "letter"
            )
    assert "Some questions are **composed**" in (run.with_name("hf") / "README.md").read_text()
    for row in read_items(run):
        made = items[row["story"], row["id"]].reference
        assert row["anchor_scenario"] == (made and made.anchor.scenario)


def test_an_answer_to_a_published_question_is_never_marked_against_a_composed_one(items, run, tmp_path):
    published = {(story, item.id): "abcdef"[item.answer] for (story, _), item in items.items()}
    composed = sorted([*key] for key, item in items.items() if item.reference)
    explore("export", run, "--out", rows := tmp_path / "items.jsonl")
    for answers in (run, rows, export(run, "dyntom")):
        missing = score(tmp_path, published, answers)["missing"]
        assert sorted([story.partition("@")[0], name] for story, name in missing) == composed != []


def test_trial_folders_are_scored_by_state_and_steps_and_audited_by_their_quotes(items, run, tmp_path):
    letters = {key: "abcdef"[item.answer] for key, item in items.items()}
    groups = score(tmp_path, letters, folder := export(run, "dyntom"))["groups"]
    counts = {name: group["accuracy"]["count"] for name, group in groups.items()}
    for state in {item.state for item in items.values()}:
        assert counts[state] == sum(item.state == state for item in items.values())
    quotes = {
        key: item.reference.anchor.scenario
        for key, item in items.items()
        if item.reference and item.reference.anchor.kind == "quote"
    }
    assert counts["by quote"] == len(quotes) and groups["all"]["accuracy"]["mean"] == 1
    explore("export", run, "--out", rows := tmp_path / "items.jsonl")
    for path in (folder, rows):
        assert {(item.story, item.id): item.anchor for item in read_folder(path, []) if item.anchor} == quotes
