import json
import random
import re
from dataclasses import replace
from itertools import combinations, permutations
from statistics import fmean

import pytest

from explore.questions.blind_model import BlindModel
from explore.questions.corpus_index import CorpusIndex
from explore.questions.paraphrases import ParaphraseFilter
from explore.questions.recombine import cause_and_effect, feelings, recombinations
from explore.questions.shortcut_proof_pool import ShortcutProofPools
from explore.questions.similarity import plain
from explore.questions.types import TYPES, questions_of
from explore.questions.wide_pool import JudgeFeedback
from explore.stories.corpus import find_trials
from explore.stories.story import Scenario
from tests.cli.support import explore
from tests.questions.test_published_pool import with_short

ARC = ("Gloomy", "Wary", "Curious", "Hopeful", "Serene")


class Shelf(CorpusIndex):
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
        self.priors = {"short": BlindModel(self.stories, "short")}


def pools(story, corpus_index, seed=0, **more):
    builder = ShortcutProofPools(story, corpus_index, seed, **more)
    return {question: builder.of(question) for question in questions_of(story, TYPES)}


def test_the_prior_learns_an_arc_but_never_from_the_story_itself(story):
    shelf = Shelf(story, 100)
    usual = with_short(story, "emotion", *ARC)
    guess = BlindModel(shelf.stories, "short").guess(usual)["emotion"]
    assert guess.chances.argmax() == 0 and guess.places[0, 0] > 0.5
    assert guess.in_places(0, 1).sum() == pytest.approx(1) and guess.in_places(0, 1).argmax() == 1
    assert BlindModel([usual], "short").guess(usual)["emotion"].places[0] == pytest.approx([0.2] * 5)


def test_a_pool_favours_the_orders_that_a_blind_guess_does(story):
    shelf = Shelf(story, 100)
    odd = [each for each in shelf.stories if each.sketch.tracks["emotion"].short != ARC][:10]
    for each in odd:
        question = next(q for q in questions_of(each) if q.id == "type_d_how_2")
        pool = ShortcutProofPools(each, shelf, 0).of(question)
        assert pool.guesses[[d.text for d in pool.distractors].index(" -> ".join(ARC))] > pool.guesses[-1]


def test_distractors_are_about_the_story_and_most_questions_have_some(stories, corpus_index):
    kinds, sizes = set(), []
    for story in stories:
        own = set(plain(f"{story.sketch} {story.characters} yes from to").split())
        for question, pool in pools(story, corpus_index).items():
            options = [question.answer, *(each.text for each in pool.distractors)]
            assert len(set(map(plain, options))) == len(options)
            assert set(plain(" ".join(options)).split()) <= own
            kinds.update(each.kind for each in pool.distractors)
            if question.type != "type_d_whether":  # Only those that cross their state's cut are searched.
                sizes.append(len(pool.distractors))
    assert kinds == {
        "other_scenario",
        "other_state",
        "other_character",
        "recombined",
        "reordered",
        "reversed",
    }
    assert fmean(size >= 2 for size in sizes) > 0.85


def test_every_change_on_offer_is_right_for_a_question_with_the_same_options(stories, corpus_index):
    spans = set()
    for story, order in zip(stories, permutations(ARC), strict=False):
        if len(story.scenarios) != len(ARC):
            continue
        offers = {
            question: {question.answer, *(each.text for each in pool.distractors)}
            for question, pool in pools(with_short(story, "emotion", *order), corpus_index).items()
            if (question.type, question.state) == ("type_d_whether", "emotion") and pool.distractors
        }
        assert len(offers) >= 4 and all(
            offer == {each.answer for each in offers} for offer in offers.values()
        )
        assert not {each.parts[0] for each in offers} & {each.parts[1] for each in offers}
        for question in offers:
            start, end = (int(number) - 1 for number in re.findall(r"scenario (\d)", question.text))
            assert question.parts == (order[start], order[end])
            claims = TYPES[question.type].claims(question, question.answer, (), "Ann")
            assert [claim.scenarios.start for claim in claims] == [start, end]
            spans.add(question.span)
    assert spans == {1, 2, 3, 4}


def test_reasons_for_one_step_never_share_an_item(story, corpus_index):
    steps = {text: at for track in story.sketch.tracks.values() for at, text in enumerate(track.reasons)}
    checked = 0
    for question, pool in pools(story, corpus_index).items():
        for (first, one), (second, other) in combinations(enumerate(pool.distractors), 2):
            if question.type == "type_d_why" and steps.get(one.text, -1) == steps.get(other.text):
                assert (first, second) in pool.alike
                checked += 1
    assert checked


def told(story, *backgrounds):
    """With a sketch that has no word in common with any of them."""
    tracks = {
        state: replace(track, short=ARC, long=ARC, reasons=("Storm flooding the barn", "x", "y", "z"))
        for state, track in story.sketch.tracks.items()
    }
    scenarios = tuple(Scenario(text, ()) for text in backgrounds)
    return replace(story, scenarios=scenarios, sketch=replace(story.sketch, tracks=tracks))


@pytest.mark.parametrize(
    ("reason", "may_be_right"),
    [
        ("Positive response", True),
        ("The goats escaping", True),
        ("A flood in the barn", True),
        ("Winning the prize", False),
        ("Painting the fence", False),
    ],
)
def test_a_wrong_reason_names_something_from_another_scenario(story, reason, may_be_right):
    texts = ("They paint a fence.", "A storm floods the barn. Goats escape.", "Rest.", "Lunch.", "A prize.")
    story = told(story, *texts)
    question = next(q for q in questions_of(story) if q.id == "type_d_why_1")
    assert TYPES[question.type].also_right(ParaphraseFilter(story), question, (reason,)) == may_be_right


def test_an_answer_that_the_story_does_not_bear_out_is_not_asked(story):
    story = told(story, "All is wary.", "They talk.", "All is curious.", "They eat.", "They part.")
    unsupported = {
        q.id for q in questions_of(story) if TYPES[q.type].is_unsupported(ParaphraseFilter(story), q)
    }
    assert {"type_a_what_2", "type_d_why_1"} <= unsupported
    assert not {"type_a_what_1", "type_a_what_3"} & unsupported


def test_only_halves_that_make_a_sentence_are_recombined():
    def made(texts, cut):
        return {text for text, _, _ in recombinations(texts, cut)}

    emotions = ["Sad and tired", "Proud and calm", "Relief and gratitude", "Bored"]
    assert made(emotions, feelings) == {"Sad and calm", "Proud and tired"}
    links = ["Her wish to make peace leads to a call.", "Her fear causes a row.", "Her hopes drive her on."]
    assert made(links, cause_and_effect) == {
        "Her wish to make peace causes a row.",
        "Her fear leads to a call.",
    }


def test_no_change_is_never_asked_since_it_would_be_right_whenever_offered(story, corpus_index):
    story = with_short(story, "emotion", "Calm", "Calm", "Proud", "Bored", "Tired")
    for seed in range(5):
        assert not [
            pool
            for question, pool in pools(story, corpus_index, seed).items()
            if pool.distractors and not question.parts
        ]


def test_a_judges_lessons_apply(story, corpus_index):
    question, pool = next(
        each for each in pools(story, corpus_index).items() if each[0].type == "type_a_what"
    )
    barred = pool.distractors[0].text
    feedback = JudgeFeedback(
        {question.id: [("Zeppelin quartz",), question.parts]}, {question.id: {plain(barred)}}
    )
    taught = {each.text for each in pools(story, corpus_index, feedback=feedback)[question].distractors}
    assert "Zeppelin quartz" in taught and not {barred, question.answer} & taught


def test_pools_do_not_depend_on_the_order_of_the_corpus(story, trials):
    assert pools(story, CorpusIndex(trials)) == pools(story, CorpusIndex(trials[::-1]))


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


def test_a_story_of_another_length_has_every_type(stories, corpus_index):
    [longer] = [story for story in stories if len(story.scenarios) == 6]
    assert len({q.type for q, pool in pools(longer, corpus_index).items() if len(pool.distractors) >= 3}) == 5
