"""Makes a story's questions into candidates, and shares out the wanted items among them by quotas.

A candidate is a question with the distractors and the references that it may take. A *form* is the question
with one reference, or with none if it gives its scenario's number.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TypeVar

from explore.prompts.render import CHARACTERS_IN_A_TOKEN
from explore.questions.blind_model import CorpusIndex
from explore.questions.choices import ANSWER, FAIR_OPTIONS, FEWEST_OPTIONS, ItemChoices, Picks, PricedPicks
from explore.questions.composing import Anchor, Composer, Reference, list_wordings, pick_own_wording
from explore.questions.features import StoryWords
from explore.questions.pools import (
    NO_FEEDBACK,
    GivenPools,
    JudgeFeedback,
    Pool,
    ShortcutProofPools,
    WidePools,
)
from explore.questions.question import Distractor, Question
from explore.questions.similarity import ParaphraseFilter
from explore.questions.types import published_distractors, questions_of, type_of
from explore.search.experience import NO_EXPERIENCE, AnchorAndSteps, Experience
from explore.settings.schema import SearchSettings, TypeName
from explore.stories.story import State, Story

K = TypeVar("K")
Form = tuple["Candidate", Reference | None]

# The target's own count of tokens depends on what it has cached, and a choice of prompt must not.
_TOKENS_AROUND, _TOKENS_FOR_A_LETTER = 12, 4.2
# A reference takes these tokens besides its anchor's.
_TOKENS_LEADING_IN = 11
# An anchor that misleads the target does so whatever is asked, and would otherwise fill a whole story.
_SHARE_OF_AN_ANCHOR, _ITEMS_OF_ANY_ANCHOR = 0.3, 2


@dataclass(frozen=True, eq=False)
class Candidate(ItemChoices):
    """An item of it is the answer and `slots` of the pool's distractors, which `picks` name by their indexes.

    It inherits `hardest(odds)`: of all its items, that with the least `p_correct` plus charge. The charge is
    for feeding a shortcut, as when the answer is longest and the kept items already have too many such.
    `published` are its distractors in an ordinary item. With no `composer`, it only gives the number.
    """

    published: tuple[Distractor, ...]
    story_id: str
    character: str
    composer: Composer | None
    forecasts: Mapping[AnchorAndSteps, float]

    @cached_property
    def references(self) -> tuple[Reference, ...]:
        guarded = self.options.parts[:ANSWER] if self.pool.guesses else ()
        return self.composer.references(self.question, guarded) if self.composer else ()

    @cached_property
    def first_scenario(self) -> int:
        return type_of(self.question).scenarios(self.question)[0]

    def locate_options(self) -> list[tuple[int, ...]]:
        """An option may be the answer to another question of this type. Lists that question's scenarios."""
        kind, composer = self.question.type, self.composer
        return [composer.scenarios_of(kind, text) if composer else () for text in self.options.texts]

    def draw_reference(self, rng: random.Random) -> Reference | None:
        return rng.choice((None, *self.references))

    def worded(self, reference: Reference | None, wording: int) -> str:
        return list_wordings(self.question, self.character, reference)[wording]

    def own_wording(self, reference: Reference | None) -> int:
        return pick_own_wording(self.story_id, reference)

    def usual_tokens(self, reference: Reference | None) -> float:
        """Estimates the tokens of a full item's prompt."""
        if reference is None:
            return self._usual_tokens
        return self._usual_tokens + _TOKENS_LEADING_IN + len(reference.anchor.clause) / CHARACTERS_IN_A_TOKEN

    @cached_property
    def _usual_tokens(self) -> float:
        return estimate_tokens(self.question.text, self.options.texts[-1 - self.slots :])


@dataclass(frozen=True)
class SelectedItem:
    """A strategy hands back full items. `p_search` is its estimate of an item's `p_correct`."""

    candidate: Candidate
    pick: PricedPicks
    p_search: float | None = None
    reference: Reference | None = None

    @property
    def form(self) -> Form:
        return self.candidate, self.reference

    @property
    def picks(self) -> Picks:
        return self.pick.picks


def list_candidates(
    story: Story,
    index: CorpusIndex,
    settings: SearchSettings,
    seed: int,
    *,
    feedback: JudgeFeedback = NO_FEEDBACK,
    experience: Experience = NO_EXPERIENCE,
) -> list[Candidate]:
    """A question with too few distractors for an item has no `slots`. Ordinary items still use it."""
    paraphrases = ParaphraseFilter(story)
    build_pool = _choose_pools(paraphrases, index, settings, seed, feedback)
    words, candidates = StoryWords.of(story), []
    questions = questions_of(story, settings.types)
    composer = Composer(paraphrases, questions, feedback.anchors) if settings.composed else None
    for question in questions:
        if not (story.given or settings.types.get(TypeName(question.type))):
            continue
        if question.span > 1 and not settings.shortcut_proof:
            continue
        published = published_distractors(story, question, seed)
        usual = len(published) + 1
        may_grow = story.given and settings.options
        if question.id in feedback.unsupported or (usual < FEWEST_OPTIONS and not may_grow):
            continue
        is_capped = settings.shortcut_proof and not story.given
        wanted = (settings.options or (min(usual, FAIR_OPTIONS) if is_capped else usual)) - 1
        pool, price = build_pool(question, wanted), experience.prices.get(question.type)
        choices = (question, pool, wanted, settings.limits, words, price)
        forecasts = experience.forecasts.get(question.type, {})
        candidates.append(Candidate(*choices, published, story.id, story.main_character, composer, forecasts))
    return candidates


def _choose_pools(
    paraphrases: ParaphraseFilter,
    index: CorpusIndex,
    settings: SearchSettings,
    seed: int,
    feedback: JudgeFeedback,
) -> Callable[[Question, int], Pool]:
    """Returns a function that builds a question's pool, for so many distractors."""
    story = paraphrases.story
    if story.given:
        given = GivenPools(story, story.given, feedback, settings.shortcut_proof)
        return lambda question, _: given.of(question)
    if settings.shortcut_proof:
        fair = ShortcutProofPools(paraphrases, index, seed, feedback)
        barred = [kind for kind, share in settings.limits.items() if not share]
        return lambda question, wanted: fair.of(question, wanted, barred)
    wide = WidePools(paraphrases, index.any_donors(story, seed), seed, feedback)
    return lambda question, _: Pool(wide.of(question))


def estimate_tokens(question: str, options: Sequence[str]) -> float:
    """Estimates the tokens of a prompt after its story."""
    characters = len(question) + sum(map(len, options))
    return _TOKENS_AROUND + _TOKENS_FOR_A_LETTER * len(options) + characters / CHARACTERS_IN_A_TOKEN


@dataclass(frozen=True)
class Quota:
    """`count` items are wanted from these questions, which are in a random order."""

    candidates: tuple[Candidate, ...]
    count: int

    @property
    def drawn(self) -> tuple[Candidate, ...]:
        return self.candidates[: self.count]


def allot(
    candidates: Sequence[Candidate], count: int, settings: SearchSettings, rng: random.Random
) -> list[Quota]:
    """Shares out up to `count` items. What one type or state cannot supply goes to the others."""
    cells: dict[tuple[str, State | None], list[Candidate]] = defaultdict(list)
    for candidate in rng.sample(candidates, len(candidates)):
        question = candidate.question
        if settings.states is None:
            cells[question.type, None].append(candidate)
        elif settings.states.get(question.state):
            cells[question.type, question.state].append(candidate)
    types_owed = _round_shares({str(name): share for name, share in settings.types.items()}, count, rng)
    states_owed: dict[State | None, int] = defaultdict(int)
    if settings.states:
        states_owed.update(_round_shares(settings.states, count, rng).items())
    allotted = Counter[tuple[str, State | None]]()
    for _ in range(min(count, sum(map(len, cells.values())))):
        free = [cell for cell in cells if allotted[cell] < len(cells[cell])]
        cell = max(free, key=lambda cell: (min(types_owed[cell[0]], 1), states_owed[cell[1]]))
        allotted[cell] += 1
        types_owed[cell[0]] -= 1
        states_owed[cell[1]] -= 1
    return [Quota(tuple(cells[cell]), number) for cell, number in allotted.items()]


def in_turns(quotas: Sequence[Quota]) -> list[Candidate]:
    """Lists all the questions, from each quota in proportion, so that any start of the list is fair."""
    ranked = [
        ((at + 1) / quota.count, candidate)
        for quota in quotas
        for at, candidate in enumerate(quota.candidates)
    ]
    return [candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0])]


class Places:
    """Tracks what the quotas still have room for: one item of each question, and a few of each anchor."""

    def __init__(self, quotas: Sequence[Quota]) -> None:
        self.left = [quota.count for quota in quotas]
        self._groups = {candidate: at for at, quota in enumerate(quotas) for candidate in quota.candidates}
        self._most = max(_ITEMS_OF_ANY_ANCHOR, round(_SHARE_OF_AN_ANCHOR * sum(self.left)))
        self._anchors = Counter[Anchor]()

    def allow(self, candidate: Candidate, reference: Reference | None = None) -> bool:
        is_free = candidate in self._groups and self.left[self._groups[candidate]] > 0
        return is_free and not (reference and self._anchors[reference.anchor] >= self._most)

    def take(self, candidate: Candidate, reference: Reference | None) -> None:
        self.left[self._groups.pop(candidate)] -= 1
        if reference:
            self._anchors[reference.anchor] += 1


def hardest(
    selections: Sequence[SelectedItem], quotas: Sequence[Quota], aim: float = 0
) -> list[SelectedItem]:
    """Fills each quota with its least costly items. An anchor is overused only to fill an empty place.

    An item costs its charge, plus the distance of its `p_correct` from the `aim`.
    """
    places, kept = Places(quotas), []
    ranked = sorted(selections, key=lambda item: abs((item.p_search or 0) - aim) + item.pick.charge)
    for is_strict, item in product((True, False), ranked):
        if places.allow(item.candidate, item.reference if is_strict else None):
            places.take(item.candidate, item.reference)
            kept.append(item)
    return kept


def _round_shares(shares: Mapping[K, float], count: int, rng: random.Random) -> dict[K, int]:
    """Gives whole numbers that sum to `count`. Over many stories each averages exactly its share."""
    total, reached, offset = sum(shares.values()), 0.0, rng.random()
    rounded = {}
    for key in sorted(shares, key=str):
        before, reached = reached, reached + count * shares[key] / total
        rounded[key] = int(reached + offset) - int(before + offset)
    return rounded
