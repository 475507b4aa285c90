"""One search's stories and what is measured of them, and the baselines that A* is compared with."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

from explore.runs.records import Item
from explore.settings.schema import WorldSettings
from explore.worlds.difficulty import DifficultyModel, Features, Observation, features_of
from explore.worlds.generator import ActionSequence, StoryGenerator
from explore.worlds.objective import ORDERS, QuestionSet, WorldObjective, question_set_for
from explore.worlds.pairs import spread_pairs, two_way_questions
from explore.worlds.questions import WorldQuestion, belief_questions
from explore.worlds.tracker import Fact

_TRIAL_DRAWS = 600
# A story with only a pair or two could look hard by luck.
_ENOUGH_PAIRS = 3
# It is as if so many questions about each fact had shown no leaning.
_LEANING_PRIOR = 3


@dataclass(frozen=True)
class ScoredStory:
    """A whole story, and the prompts that had been spent once it was measured."""

    asked: QuestionSet
    items: tuple[Item, ...]
    spent: int

    @property
    def p_correct(self) -> float:
        return fmean(item.p_correct for item in self.items)


@dataclass(eq=False)
class CandidateStory:
    """A whole story, with all that could be asked about it. `drawn` is a random choice of that."""

    sequence: ActionSequence
    questions: list[WorldQuestion]
    drawn: list[WorldQuestion]
    measured: dict[WorldQuestion, Item] = field(default_factory=dict)

    @cached_property
    def text(self) -> str:
        return self.sequence.text()

    def expected(self, difficulty: DifficultyModel) -> dict[WorldQuestion, float]:
        """Each question's `p_correct`, if it is not measured.

        A target that leans to one answer about a fact does so throughout the story, which no feature shows.
        """
        predicted = {each: difficulty.predict(features) for each, features in self.features.items()}
        leanings, counts = defaultdict[object, float](float), Counter[Fact]()
        for each, item in self.measured.items():
            leanings[each.fact, each.answer] += item.p_correct - predicted[each]
            leanings[each.fact, each.rivals[0]] -= item.p_correct - predicted[each]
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
    """`stories` has those that were measured, by their text. `fewest` is the pairs that a story must have."""

    generator: StoryGenerator
    request: WorldSettings
    salt: str
    fewest: int = 1
    difficulty: DifficultyModel = field(default_factory=DifficultyModel)
    stories: dict[str, CandidateStory] = field(default_factory=dict)
    shortlist: list[CandidateStory] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    found: list[ScoredStory] = field(default_factory=list)

    @property
    def pairs(self) -> int:
        return self.request.questions // 2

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
        questions = two_way_questions(whole, order)
        drawn = spread_pairs(questions, self.pairs, f"{self.salt} {text}")
        return CandidateStory(whole, questions, drawn) if len(drawn) >= 2 * self.fewest else None

    def random_story(self) -> CandidateStory:
        """Only for a search that is promising."""
        while (story := self.ending_of(self.generator.start)) is None:
            pass
        return story

    def questions_left(self, objective: WorldObjective) -> int:
        return (self.request.budget - len(objective.scores)) // len(ORDERS)

    async def observe(
        self, story: CandidateStory, questions: Sequence[WorldQuestion], objective: WorldObjective
    ) -> tuple[Item, ...]:
        asked = question_set_for(story.sequence, questions, self.salt)
        items = await objective.measured(asked.text, asked.items)
        pairs = zip(questions, items, strict=True)
        self.observations += [Observation(story.features[each], item.p_correct) for each, item in pairs]
        return items

    async def measure(
        self, story: CandidateStory, questions: Sequence[WorldQuestion], objective: WorldObjective
    ) -> None:
        story.measured.update(zip(questions, await self.observe(story, questions, objective), strict=True))
        self.stories[story.text] = story

    def offer(
        self, story: CandidateStory, hardest: Sequence[WorldQuestion], objective: WorldObjective
    ) -> None:
        """Counts it as found, with these pairs of its measured questions."""
        known = story.measured
        asked = question_set_for(story.sequence, hardest, self.salt)
        items = (replace(known[each], id=item.id) for each, item in zip(hardest, asked.items, strict=True))
        self.found.append(ScoredStory(asked, tuple(items), len(objective.scores)))

    def _draws(self, count: int) -> Iterator[CandidateStory]:
        return filter(None, (self.ending_of(self.generator.start) for _ in range(count)))


async def filter_search(search: WorldSearch, objective: WorldObjective) -> None:
    while search.questions_left(objective) >= 2 * search.pairs:
        await random_search(search, objective)


async def random_search(search: WorldSearch, objective: WorldObjective) -> None:
    story = search.random_story()
    await search.measure(story, story.drawn, objective)
    search.offer(story, story.drawn, objective)
