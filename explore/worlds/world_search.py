"""One search's stories and what is measured of them, and the baselines that A* is compared with.

The search asks about every story in disguise. So the plain text of the one that it keeps is still unasked,
and the luck that chose its questions has no part in their figures.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from explore.core.difficulty import DifficultyModel, Features, Observation
from explore.core.seeds import stream
from explore.settings.schema import WorldSettings
from explore.stories.story import Story
from explore.worlds.difficulty import features_of
from explore.worlds.generator import ActionSequence, StoryGenerator
from explore.worlds.objective import ORDERS, PROMPTS_PER_PAIR, QuestionSet, WorldObjective, question_set_for
from explore.worlds.pairs import hardest_pairs, pairable, pairs_like, spread_pairs, two_way_questions
from explore.worlds.paraphrase import disguised
from explore.worlds.questions import WorldQuestion, belief_questions
from explore.worlds.tracker import Fact

_TRIAL_DRAWS = 600
# The most random stories to look through for one that has the kept story's mix of questions.
_BASELINE_DRAWS = 2000
# A story with only a pair or two could look hard by luck.
_ENOUGH_PAIRS = 3
# It is as if so many questions about each fact had shown no leaning.
_LEANING_PRIOR = 3


@dataclass(frozen=True)
class ScoredStory:
    """A story's chosen questions. `p_correct` is what they are chosen by, which selection makes too low."""

    asked: QuestionSet
    p_correct: float


@dataclass(eq=False)
class CandidateStory:
    """A whole story, with all that could be asked about it. `drawn` is a random choice of that.

    `measured` has the `p_correct` of the questions that were asked in disguise.
    """

    sequence: ActionSequence
    questions: list[WorldQuestion]
    drawn: list[WorldQuestion]
    measured: dict[WorldQuestion, float] = field(default_factory=dict)

    @cached_property
    def text(self) -> str:
        return self.sequence.text()

    def expected(self, difficulty: DifficultyModel) -> dict[WorldQuestion, float]:
        """Each question's `p_correct`, if it is not measured.

        A target that leans to one answer about a fact does so throughout the story, which no feature shows.
        """
        predicted = {each: difficulty.predict(features) for each, features in self.features.items()}
        leanings, counts = defaultdict[object, float](float), Counter[Fact]()
        for each, p_correct in self.measured.items():
            leanings[each.fact, each.answer] += p_correct - predicted[each]
            leanings[each.fact, each.rivals[0]] -= p_correct - predicted[each]
            counts[each.fact] += 1
        return {
            each: p_correct + leanings[each.fact, each.answer] / (counts[each.fact] + _LEANING_PRIOR)
            for each, p_correct in predicted.items()
            if each not in self.measured
        }

    @cached_property
    def features(self) -> dict[WorldQuestion, Features]:
        return {each: features_of(self.sequence, self.text, each) for each in self.questions}


@dataclass
class WorldSearch:
    """`stories` has those that were measured, by their text. `fewest` is the pairs that a story must have.

    No story is used whose text hash is among those that the target was `trained` on.
    """

    generator: StoryGenerator
    request: WorldSettings
    salt: str
    trained: frozenset[str] = frozenset()
    fewest: int = 1
    difficulty: DifficultyModel = field(default_factory=DifficultyModel)
    stories: dict[str, CandidateStory] = field(default_factory=dict)
    shortlist: list[CandidateStory] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    found: list[ScoredStory] = field(default_factory=list)

    @property
    def pairs(self) -> int:
        """The most to keep. A small budget keeps fewer, so that some of it is left for searching."""
        wanted = self.request.questions // 2
        if self.request.strategy == "random":
            return wanted
        return min(wanted, self.request.budget // PROMPTS_PER_PAIR)

    def is_promising(self) -> bool:
        """Settles how many pairs a story must have: enough, or as many as this request can give."""
        enough, counts = min(self.pairs, _ENOUGH_PAIRS), [0, 0]
        for story in self._draws(_TRIAL_DRAWS):
            counts = sorted([*counts, min(enough, len(story.drawn) // 2)])[-2:]
            if counts[0] == enough:
                break
        self.fewest = counts[0] or 1
        return counts[0] > 0

    def ending_of(self, sequence: ActionSequence) -> CandidateStory | None:
        """A random one, if that turns out to meet the request and to have enough questions."""
        whole, order = self.generator.completed(sequence), self.request.order
        # Questions of high orders are many, so the low ones are looked at first.
        if not (whole and any(each.needs_tom for each in belief_questions(whole.world, min(2, order)))):
            return None
        if known := self.stories.get(text := whole.text()):
            return known
        if self.trained and Story.of_text("", text).text_hash() in self.trained:
            return None
        questions = two_way_questions(whole, order)
        drawn = spread_pairs(questions, self.pairs, f"{self.salt} {text}")
        return CandidateStory(whole, questions, drawn) if len(drawn) >= 2 * self.fewest else None

    def random_story(self) -> CandidateStory:
        """Only for a search that is promising."""
        while (story := self.ending_of(self.generator.start)) is None:
            pass
        return story

    def unsearched_like(self, kept: QuestionSet) -> QuestionSet:
        """Random questions of a random story, in the mix of the kept ones, or as near to it as is found."""
        story = self.random_story()
        nearest: tuple[CandidateStory, list[WorldQuestion]] = (story, [])
        for _ in range(_BASELINE_DRAWS):
            alike = pairs_like(story.questions, kept.questions, f"{self.salt} {story.text}")
            if len(alike) > len(nearest[1]):
                nearest = (story, alike)
            if len(alike) == len(kept.questions):
                break
            story = self.random_story()
        story, alike = nearest
        return question_set_for(story.sequence, alike or story.drawn, self.salt)

    def questions_left(self, objective: WorldObjective) -> int:
        """For searching. The rest of the budget is for the kept and the unsearched questions."""
        return (self.request.budget - len(objective.scores)) // len(ORDERS) - 2 * (2 * self.pairs)

    async def measure(
        self, story: CandidateStory, questions: Sequence[WorldQuestion], objective: WorldObjective
    ) -> None:
        # A story has one disguise throughout, so the target reads it once.
        asked = disguised(
            question_set_for(story.sequence, questions, self.salt), stream(0, self.salt, story.text)
        )
        for question, item in zip(questions, await objective.measured(asked.text, asked.items), strict=True):
            story.measured[question] = item.p_correct
            self.observations.append(Observation(story.features[question], item.p_correct))
        self.stories[story.text] = story

    def offer(self, story: CandidateStory, planned: Sequence[WorldQuestion]) -> None:
        """Counts it as found once enough is measured. Harder pairs than the planned may have turned up."""
        known = story.measured
        for questions in (planned, hardest_pairs(list(known), self.pairs, known.__getitem__)):
            if len(questions) >= len(planned) and all(question in known for question in questions):
                asked = question_set_for(story.sequence, questions, self.salt)
                self.found.append(ScoredStory(asked, fmean(known[question] for question in questions)))

    def _draws(self, count: int) -> Iterator[CandidateStory]:
        return filter(None, (self.ending_of(self.generator.start) for _ in range(count)))


async def filter_search(search: WorldSearch, objective: WorldObjective) -> QuestionSet:
    """Asks all that can be paired in one random story after another, and chooses pairs as freely as A*."""
    while (left := search.questions_left(objective)) >= 2 * search.pairs:
        story = search.random_story()
        await search.measure(
            story, pairable(story.questions, f"{search.salt} {story.text}")[:left], objective
        )
        search.offer(story, story.drawn)
    return min(search.found, key=lambda scored: scored.p_correct).asked


async def random_search(search: WorldSearch, objective: WorldObjective) -> QuestionSet:
    """Chooses nothing, so it asks nothing."""
    story = search.random_story()
    return question_set_for(story.sequence, story.drawn, search.salt)
