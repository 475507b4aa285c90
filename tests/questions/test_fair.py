import json
import random
from dataclasses import replace
from itertools import combinations
from statistics import fmean

import pytest

from explore.questions.fair import FairPools
from explore.questions.library import Library
from explore.questions.pool import Lessons, Meanings
from explore.questions.prior import Prior
from explore.questions.question import questions_of
from explore.questions.similarity import plain
from explore.stories.corpus import find_trials
from explore.stories.story import Scenario
from tests.cli.support import explore
from tests.questions.test_published import with_short

ARC = ("Gloomy", "Wary", "Curious", "Hopeful", "Serene")


class Shelf(Library):
    """A corpus whose emotions follow `ARC` in most stories, and a random order in the rest."""

    def __init__(self, story, count):
        super().__init__([])
        rng = random.Random(0)
        self.stories = [
            replace(
                with_short(story, "emotion", *(ARC if rng.random() < 0.6 else rng.sample(ARC, 5))),
                id=f"trial{number}",
                scenarios=(Scenario(f"Day {number}.", ()), *story.scenarios[1:]),
            )
            for number in range(count)
        ]
        self.priors = {"short": Prior(self.stories, "short")}


def pools(story, library, seed=0, **more):
    builder = FairPools(story, library, seed, **more)
    return {question: builder.of(question, 7) for question in questions_of(story)}


def test_the_prior_learns_an_arc_but_never_from_the_story_itself(story):
    shelf = Shelf(story, 100)
    usual = with_short(story, "emotion", *ARC)
    guess = Prior(shelf.stories, "short").guess(usual)["emotion"]
    assert guess.chances.argmax() == 0 and guess.places[0, 0] > 0.5
    assert guess.around(1).sum() == pytest.approx(1) and guess.around(1).argmax() == 1
    assert Prior([usual], "short").guess(usual)["emotion"].places[0] == pytest.approx([0.2] * 5)


def test_a_guessable_answer_is_left_out_more_often(story):
    shelf, kept = Shelf(story, 200), {True: [], False: []}
    for each in shelf.stories:
        question = next(q for q in questions_of(each) if q.id == "type_d_how_2")
        kept[question.parts == ARC].append(bool(FairPools(each, shelf, 0).of(question, 7)))
    assert fmean(kept[True]) < 0.3 and fmean(kept[False]) > 0.8


def test_options_have_one_form_and_no_two_are_alike(story, library):
    meanings, found = Meanings(story), pools(story, library)
    assert {question.type for question, pool in found.items() if len(pool) >= 7} == {q.type for q in found}
    for question, pool in found.items():
        assert not {"no_change", "shortened"} & {each.kind for each in pool}
        options = [question.answer, *(each.text for each in pool)]
        assert len(set(map(plain, options))) == len(options)
        if question.type == "type_d_how":
            assert {tuple(sorted(text.split(" -> "))) for text in options} == {tuple(sorted(question.parts))}
        elif question.type != "type_d_whether":
            assert not any(meanings.similarity.alike(one, other) for one, other in combinations(options, 2))


def test_no_change_is_never_asked_since_it_would_be_right_whenever_offered(story, library):
    story = with_short(story, "emotion", "Calm", "Calm", "Proud", "Bored", "Tired")
    for seed in range(5):
        assert not [
            pool for question, pool in pools(story, library, seed).items() if pool and not question.parts
        ]


def test_a_judges_lessons_apply(story, library):
    question, pool = next(
        (q, pool) for q, pool in pools(story, library).items() if pool and len(q.parts) == 1
    )
    lessons = Lessons(
        {question.id: [("Zeppelin quartz",), question.parts]}, {question.id: {plain(pool[0].text)}}
    )
    taught = pools(story, library, lessons=lessons)[question]
    assert [each.text for each in taught] == [*(each.text for each in pool[1:]), "Zeppelin quartz"]


def test_pools_do_not_depend_on_the_order_of_the_corpus(story, trials):
    assert pools(story, Library(trials)) == pools(story, Library(trials[::-1]))


@pytest.mark.slow
def test_the_command_writes_a_set_that_loses_the_published_shortcuts(corpus, tmp_path):
    def shortcuts(*flags):
        out = tmp_path / str(len(flags))
        explore("questions", corpus, "--out", out, *flags)
        rows = json.loads(explore("audit", out, "--json").stdout)["attempts"]
        return {(row["type"], row["solver"]): row["accuracy"]["mean"] for row in rows}

    published, fair = shortcuts(), shortcuts("--shortcut-proof")
    for key in (("type_d_whether", "chain position"), ("type_d_how", "next to the agreed order")):
        assert published[key] > 0.8 and fair[key] < 0.35


@pytest.mark.slow
def test_no_solver_beats_a_fair_set_of_real_stories(dyntom, tmp_path):
    assert len(find_trials(dyntom, ["train"])) > 200
    explore("questions", dyntom, "--out", tmp_path / "fair", "--shortcut-proof", "--limit", 60)
    findings = json.loads(explore("audit", tmp_path / "fair", "--json").stdout)["findings"]
    assert "above chance on any type" in findings[0]


def test_stories_of_another_length_lend_too(stories, library):
    [longer] = [story for story in stories if len(story.scenarios) == 6]
    assert len({question.type for question, pool in pools(longer, library).items() if len(pool) >= 7}) == 5
