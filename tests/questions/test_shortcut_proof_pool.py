import json
import random
import re
from collections import Counter
from dataclasses import replace
from itertools import combinations, permutations
from statistics import fmean

import pytest

from explore.questions.blind_model import BlindModel, CorpusIndex
from explore.questions.pools import JudgeFeedback, ShortcutProofPools
from explore.questions.question import have_one_form, is_fragment, style_like
from explore.questions.similarity import ParaphraseFilter, plain
from explore.questions.types import TYPES, questions_of
from explore.search.candidates import list_candidates
from explore.settings.schema import SearchSettings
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
    builder = ShortcutProofPools(ParaphraseFilter(story), corpus_index, seed, **more)
    return {question: builder.of(question) for question in questions_of(story, TYPES)}


def test_the_prior_learns_an_arc_but_never_from_the_story_itself(story):
    shelf = Shelf(story, 100)
    usual = with_short(story, "emotion", *ARC)
    guess = BlindModel(shelf.stories, "short").guess(usual)["emotion"]
    assert guess.chances.argmax() == 0 and guess.places[0, 0] > 0.5
    assert guess.in_places(0, 1).sum() == pytest.approx(1) and guess.in_places(0, 1).argmax() == 1
    assert BlindModel([usual], "short").guess(usual)["emotion"].places[0] == pytest.approx([0.2] * 5)


def test_a_pool_knows_the_order_that_a_blind_guess_favours(story):
    shelf = Shelf(story, 100)
    for first, second in combinations(range(len(ARC)), 2):
        order = list(ARC)
        order[first], order[second] = order[second], order[first]
        story = told(story, *order, states=tuple(order))
        question = next(q for q in questions_of(story) if q.id == "type_d_how_2")
        pool = ShortcutProofPools(ParaphraseFilter(story), shelf, 0).of(question)
        assert pool.guesses[[d.text for d in pool.distractors].index(" -> ".join(ARC))] > pool.guesses[-1]


def test_distractors_are_the_storys_own_texts_and_every_type_has_questions(stories, corpus_index):
    kinds = set()
    for story in stories:
        own, usable = plain(str(story.sketch)), Counter()
        for question, pool in pools(story, corpus_index).items():
            options = [question.answer, *(option.text for option in pool.distractors)]
            assert len(set(map(plain, options))) == len(options)
            assert len(question.parts) != 1 or all(plain(text) in own for text in options)
            kinds.update(option.kind for option in pool.distractors)
            usable[question.type] += len(pool.distractors) >= 2
        assert min(usable[name] for name in TYPES) >= 2
    assert kinds == {"other_scenario", "other_state", "reordered"}


def test_every_change_on_offer_is_right_for_a_question_with_the_same_options(stories, corpus_index):
    spans = set()
    for story, order in zip(stories, permutations(ARC), strict=False):
        if len(story.scenarios) != len(ARC):
            continue
        offers = {
            question: {question.answer, *(option.text for option in pool.distractors)}
            for question, pool in pools(told(story, *order, states=order), corpus_index).items()
            if (question.type, question.state) == ("type_d_whether", "emotion") and pool.distractors
        }
        assert len(offers) >= 4 and all(
            offer == {asked.answer for asked in offers} for offer in offers.values()
        )
        assert not {asked.parts[0] for asked in offers} & {asked.parts[1] for asked in offers}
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
        for (first, earlier), (second, later) in combinations(enumerate(pool.distractors), 2):
            if question.type == "type_d_why" and steps.get(earlier.text, -1) == steps.get(later.text):
                assert (first, second) in pool.alike
                checked += 1
    assert checked


def told(story, *backgrounds, states=ARC):
    """Every track of its sketch has those states."""
    tracks = {
        state: replace(track, short=states, long=states, reasons=("Storm flooding the barn", "x", "y", "z"))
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
        ("Painting the fence", True),
        ("The shared lunch", False),
    ],
)
def test_a_wrong_reason_names_something_from_another_scenario(story, reason, may_be_right):
    texts = ("They paint a fence.", "A storm floods the barn. Goats escape.", "Rest.", "Lunch.", "A prize.")
    story = told(story, *texts)
    question = next(q for q in questions_of(story) if q.id == "type_d_why_1")
    assert TYPES[question.type].also_right(ParaphraseFilter(story), question, (reason,)) == may_be_right


def unsupported(story):
    words = ParaphraseFilter(story)
    return {q.id for q in questions_of(story) if TYPES[q.type].is_unsupported(words, q)}


def test_an_answer_that_the_story_does_not_bear_out_is_not_asked(story):
    closed = unsupported(told(story, "All is gloomy.", "They talk.", "All is curious.", "Hopeful.", "Bye."))
    assert {"type_a_what_2", "type_c_how_2", "type_d_why_1", "type_d_whether_1", "type_d_whether_2"} <= closed
    assert not {"type_a_what_1", "type_a_what_3", "type_c_how_1", "type_d_whether_3", "type_d_how_1"} & closed


def test_a_sketch_in_other_words_is_asked_about_unless_a_state_is_told_elsewhere(story):
    closed = unsupported(told(story, "She sighs.", "They talk.", "She asks why.", "She smiles.", "Wary."))
    assert {"type_a_what_2", "type_c_how_2"} <= closed
    assert not {"type_a_what_1", "type_a_what_3", "type_c_how_1", "type_d_whether_3"} & closed


def test_a_sequence_that_the_story_tells_in_another_order_is_not_asked(story):
    assert "type_d_how_1" in unsupported(told(story, "Wary.", "They talk.", *ARC[2:]))


@pytest.mark.parametrize(
    ("reason", "is_asked"),
    [("The storm", True), ("Change in belief", False), ("Positive response", False), ("The prize", False)],
)
def test_a_key_reason_names_something_that_happens_in_its_step(story, reason, is_asked):
    story = told(
        story, "Rest.", "A storm changes a belief. A positive response.", "Tea.", "Lunch.", "A prize."
    )
    question = replace(next(q for q in questions_of(story) if q.id == "type_d_why_1"), parts=(reason,))
    assert TYPES[question.type].is_unsupported(ParaphraseFilter(story), question) != is_asked


@pytest.mark.parametrize(
    ("key", "option", "may_be_right"),
    [
        ("Afraid of the storm", "Angry about the storm damage and the barn", True),
        ("Afraid of thunder", "Proud of the barn roof", False),
        ("Afraid of thunder", "Scared", True),
        ("Afraid of lightning", "Tired, wary and curious about the roof", False),
        ("Afraid of lightning", "Tired", True),
        ("Afraid and excited", "Content", True),
    ],
)
def test_an_option_may_echo_the_scenario_if_the_key_is_told_better(story, key, option, may_be_right):
    story = told(
        story,
        "She is afraid of thunder, and tired. A storm hits the barn roof.",
        "Tired, wary, curious.",
        *ARC[2:],
    )
    story = with_short(story, "emotion", key, *ARC[1:])
    assert ParaphraseFilter(story).may_hold(option, "emotion", 0) == may_be_right


def test_orders_differ_where_the_story_tells_states_apart(story, corpus_index):
    story = told(story, *ARC[:3], "They eat.", "They part.")
    [pool] = [pool for q, pool in pools(story, corpus_index).items() if q.id == "type_d_how_1"]
    orders = [option.text.split(" -> ") for option in pool.distractors]
    moved = [{at for at, state in enumerate(order) if state != ARC[at]} for order in orders]
    assert len(moved) == 49 and all(places & {0, 1, 2} for places in moved)


def test_every_wrong_swap_can_be_offered_though_another_may_be_right(story, corpus_index):
    story = told(story, *ARC[:3], "They eat.", "They part.")
    [pool] = [pool for q, pool in pools(story, corpus_index).items() if q.id == "type_d_how_1"]
    full = [family for family in pool.families if len(family) == 5]
    assert len(full) < len(pool.families)
    swaps = {
        at
        for at, option in enumerate(pool.distractors)
        if sum(map(str.__ne__, option.text.split(" -> "), ARC)) == 2
    }
    assert len(swaps) == 9 and swaps <= set().union(*full)


def test_no_order_of_a_full_item_agrees_with_the_others_more_than_the_key_does(stories, corpus_index):
    rng, full = random.Random(0), 0
    for story in stories:
        for candidate in list_candidates(story, corpus_index, SearchSettings(types={"type_d_how": 1}), 0):
            for _ in range(10 if candidate.slots == 5 else 0):
                item = [-1, *candidate.any(rng).picks]
                agreements = candidate.options.agreement[item][:, item].tolist()
                assert len({tuple(sorted(row)) for row in agreements}) == 1
                full += 1
    assert full > 50


@pytest.mark.parametrize(
    ("answer", "text", "styled"),
    [
        ("Offers help.", "asks why", "Asks why."),
        ("offers help", "Asks why.", "asks why"),
        ("is hiding something", "Ann is tired.", "Ann is tired"),
        ("is hiding something", "HR is unfair", "HR is unfair"),
    ],
)
def test_an_option_takes_the_answers_capital_and_full_stop(answer, text, styled):
    assert style_like(answer, text, {"Ann"}) == styled


@pytest.mark.parametrize(
    ("state", "first", "second", "is_one"),
    [
        ("action", "Offers support", "Offer support", False),
        ("action", "Offers support", "Gently probes", True),
        ("intention", "Discuss it", "Apply insights", True),
        ("intention", "To offer help", "Offer help", False),
        ("intention", "Intends to help", "Offers help", False),
        ("emotion", "Guilty", "Relief and joy", False),
        ("emotion", "Guilty", "Content", True),
    ],
)
def test_forms(state, first, second, is_one):
    assert have_one_form(state, first, second) == is_one


def test_a_pool_has_the_grammar_of_its_answer(story, corpus_index):
    actions = ("Paints a fence.", "feeds goats", "Sells eggs.", "Public quarrel.", "Naps.")
    story = told(story, *actions, states=actions)
    [pool] = [pool for q, pool in pools(story, corpus_index).items() if q.id == "type_a_what_16"]
    assert {option.text for option in pool.distractors} == {"Feeds goats.", "Sells eggs.", "Naps."}


@pytest.mark.parametrize(
    ("belief", "expected"),
    [
        ("Personal issues", True),
        ("Existence of plants", True),
        ("is hiding something", True),
        ("Physical fitness matters to Ann", False),
        ("Ann is upset", False),
        ("Ann doubts him", False),
    ],
)
def test_fragments(belief, expected):
    assert is_fragment("belief", belief) == expected
    assert not is_fragment("action", belief)


def test_a_fragment_of_a_belief_is_neither_asked_for_nor_offered(story, corpus_index):
    def offered(third):
        beliefs = ("Goats are clever", "Rain is coming", third, "Eggs are dear", "Paint will peel")
        pairs = pools(with_short(told(story, *beliefs), "belief", *beliefs), corpus_index).items()
        return {
            question.type
            for question, pool in pairs
            for option in pool.distractors
            if third in option.text or third in question.answer
        }

    assert offered("Taxes are unfair") >= {"type_a_what", "type_d_whether"}
    assert offered("Unfair taxes") <= {"type_d_how"}


@pytest.mark.parametrize(("reason", "is_one"), [("From doubt to trust", False), ("News from Ann", True)])
def test_a_text_that_only_tells_the_change_is_no_reason(story, reason, is_one):
    [question, *_] = questions_of(story, ["type_d_why"])
    assert TYPES["type_d_why"].matches_grammar(question, (reason,)) == is_one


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
        pair for pair in pools(story, corpus_index).items() if pair[0].type == "type_a_what"
    )
    barred = pool.distractors[0].text
    feedback = JudgeFeedback(
        {question.id: [("Zeppelins are quartz",), question.parts]}, {question.id: {plain(barred)}}
    )
    taught = {option.text for option in pools(story, corpus_index, feedback=feedback)[question].distractors}
    assert "Zeppelins are quartz" in taught and not {barred, question.answer} & taught


def test_pools_do_not_depend_on_the_order_of_the_corpus(story, trials):
    assert pools(story, CorpusIndex(trials)) == pools(story, CorpusIndex(trials[::-1]))


@pytest.mark.slow
def test_the_command_writes_a_set_that_loses_the_published_shortcuts(corpus, tmp_path):
    def shortcuts(*flags):
        out = tmp_path / "-".join(map(str, ("set", *flags)))
        explore("questions", corpus, "--out", out, *flags)
        rows = json.loads(explore("audit", out, "--json").stdout)["attempts"]
        return {(row["type"], row["solver"]): row["accuracy"]["mean"] for row in rows}

    # One seed gives only ten sequences, which is too few to tell a shortcut from luck.
    published, fair = shortcuts(), [shortcuts("--shortcut-proof", "--seed", seed) for seed in range(5)]
    for key in (("type_d_whether", "chain position"), ("type_d_how", "next to the agreed order")):
        assert published[key] > 0.8 and fmean(drawn[key] for drawn in fair) < 0.35


@pytest.mark.slow
def test_no_solver_beats_a_fair_set_of_real_stories(dyntom, tmp_path):
    assert len(find_trials(dyntom, ["train"])) > 200
    explore("questions", dyntom, "--out", tmp_path / "fair", "--shortcut-proof", "--limit", 60)
    findings = json.loads(explore("audit", tmp_path / "fair", "--json").stdout)["findings"]
    assert "above chance on any type" in findings[0]


def test_a_story_of_another_length_has_every_type(stories, corpus_index):
    [longer] = [story for story in stories if len(story.scenarios) == 6]
    assert len({q.type for q, pool in pools(longer, corpus_index).items() if len(pool.distractors) >= 3}) == 5
