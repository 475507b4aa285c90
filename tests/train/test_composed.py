"""Composed items come on top of the published questions."""

import asyncio
import json
from dataclasses import replace

import pytest

from explore.config.loading import load_settings
from explore.questions.composing import list_wordings
from explore.questions.types import questions_of
from explore.runs.lineage import feedback_for
from explore.runs.manifest import Manifest, write_manifest
from explore.runs.records import Item, Option, StoryResult
from explore.runs.reviews import Review
from explore.runs.run import Run
from explore.runs.verdicts import Judgement, Verdict
from explore.train.base_model import TrainingTemplate, load_base
from explore.train.dataset import TrainingData, build_shared_dataset, build_stock_dataset
from explore.train.mix import gather_examples
from tests.models.local.test_backend import LAPTOP
from tests.scripted import composer_of

NAME = "type_a_what_8"
WRONG = {"Gone": 0.1, "Lost": 0.1, "Tempting": 0.5, "Here": 0.05, "There": 0.05}


@pytest.fixture
def items(story):
    """Of one question, by two anchors."""
    question = next(question for question in questions_of(story) if question.id == NAME)
    wrong = (Option(text, "other_scenario", p) for text, p in WRONG.items())
    options = (Option(question.answer, "answer", 0.2), *wrong)
    plain = Item(NAME, question.type, question.state, question.scenario, question.text, options, 0, (3,), 0.2)
    return [
        replace(plain, question=list_wordings(question, story.main_character, found)[0], reference=found)
        for found in composer_of(story).references(question)[:2]
    ]


@pytest.fixture
def runs_of(story, tmp_path, monkeypatch):
    """A run for each verdict, the newest first."""
    monkeypatch.setattr(Run, "table_sources", lambda run: [])

    def runs_of(*verdicts):
        runs = [Run(tmp_path / str(at)) for at in range(len(verdicts))]
        for run, verdict in zip(runs, verdicts, strict=True):
            write_manifest(run.path, Manifest())
            run.results[story.id] = StoryResult(story, (verdict.item,), (), 0, 0, None, target_is_tuned=True)
            run.judged[story.id] = Judgement(story.id, (verdict,))
        return runs

    return runs_of


def settings_of(scoring="cloze"):
    return load_settings(None, {"target.scoring": scoring})


def asked(runs, settings):
    [found] = gather_examples(runs, settings)
    return [(example.source, example.reference) for example in found.examples if example.id == NAME]


def bad_anchor(item):
    return Verdict(item, "rejected", "bad_anchor", anchor_failed=True)


def reviewed(verdict, answer):
    return Review("", verdict.item, answer).overrule(verdict)


@pytest.mark.parametrize("scoring", ["letter", "cloze"])
def test_each_reference_is_a_row_beside_the_published_one(runs_of, items, scoring):
    new, old = items
    runs = runs_of(*(Verdict(item, "verified") for item in (new, old, new)))
    wanted = [("hard", new.reference), ("earlier", old.reference), ("published", None)]
    assert asked(runs, settings_of(scoring)) == wanted


@pytest.mark.parametrize("is_reviewed", [False, True])
def test_a_bad_anchor_removes_only_the_items_that_use_it(runs_of, items, is_reviewed):
    bad, sound = items
    verdict = reviewed(bad_anchor(bad), None) if is_reviewed else bad_anchor(bad)
    older = [Verdict(bad, "unverified"), Verdict(sound, "verified")]
    assert asked(runs_of(verdict, *older), settings_of()) == [
        ("earlier", sound.reference),
        ("published", None),
    ]


def test_a_reviewer_may_uphold_an_anchor(runs_of, items, story):
    new, old = items
    runs = runs_of(reviewed(bad_anchor(new), 0), Verdict(old, "verified"))
    assert [reference for _, reference in asked(runs, settings_of())] == [new.reference, old.reference, None]
    assert not feedback_for(story, runs).anchors


def test_a_reviewer_who_rejects_a_composed_item_leaves_the_published_one(runs_of, items, story):
    new, old = (Verdict(item, "verified") for item in items)
    runs = runs_of(reviewed(new, None), old)
    assert asked(runs, settings_of()) == [("earlier", old.item.reference), ("published", None)]
    assert feedback_for(story, runs).anchors == {new.item.reference.anchor.clause}


@pytest.mark.parametrize(("cause", "answer"), [(None, 1), ("unsupported", None)])
def test_an_answer_that_is_denied_goes_under_every_reference(runs_of, items, cause, answer):
    new, old = Verdict(items[0], "rejected" if cause else "verified", cause), Verdict(items[1], "verified")
    found = asked(runs_of(reviewed(new, answer), reviewed(old, 0)), settings_of())
    assert found == ([] if cause else [("hard", new.item.reference)])


@pytest.fixture
def build(runs_of, items):
    def build(make, keep=lambda example: True, seed=0):
        settings = settings_of().replace(seed=seed)
        [found] = gather_examples(runs, settings)
        found = replace(found, examples=tuple(filter(keep, found.examples)))
        return asyncio.run(
            make(
                TrainingData([found], shares=settings.train.mix.loss_shares),
                settings,
                TrainingTemplate(asyncio.run(base.chat(settings.target)), "smollm2"),
            )
        )

    runs, base = runs_of(*(Verdict(item, "verified") for item in items)), load_base(LAPTOP.model)
    return build


@pytest.mark.model
def test_no_conversation_has_a_question_and_its_twin(build):
    rows = build(build_stock_dataset).rows
    counts = [row.questions.count(NAME) + row.questions.count(f"{NAME}_composed") for row in rows]
    assert max(counts) == 1 and sum(counts) >= 3
    assert sum(row.questions.count(NAME) for row in rows) == 1


@pytest.mark.model
@pytest.mark.parametrize("make", [build_stock_dataset, build_shared_dataset])
def test_a_composed_item_does_not_count_as_asking_the_published_question(build, make):
    report = build(make, lambda example: example.id != NAME or example.reference).report
    assert report.examples["hard"] and report.asked == report.askable - 1


@pytest.mark.model
def test_a_ranking_has_the_distractor_that_fooled_the_target(build):
    from transformers import AutoTokenizer

    tokenizer, others = AutoTokenizer.from_pretrained(LAPTOP.model), set()
    for seed in range(5):
        dataset = build(build_shared_dataset, lambda example: example.source == "hard", seed)
        row = json.loads(dataset.rows[0].line(dataset.weights))
        texts = {
            tokenizer.decode(row["replies"][at]["wanted"][:-1]) for at in row["rankings"][0]["asked"][1:]
        }
        assert "Tempting" in texts
        others |= texts
    assert len(others) > 2
