"""One search's stories and what is measured of them, and the baselines that A* is compared with.

The search asks about every story in disguise. So the plain text of the one that it keeps is still unasked,
and the luck that chose its questions has no part in their figures.

Stories as a space for A*, whose heuristic is the difficulty that the run has learned so far.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from explore.core.difficulty import DifficultyModel, Features, Observation
from explore.core.seeds import stream
from explore.search.astar import astar
from explore.settings.schema import WorldSettings
from explore.stories.story import Story
from explore.worlds.generator import ActionSequence, StoryGenerator
from explore.worlds.objective import (
    ORDERS,
    PROMPTS_PER_PAIR,
    QuestionSet,
    WorldObjective,
    features_of,
    hardest_pairs,
    pairable,
    pairs_like,
    question_set_for,
    spread_pairs,
    two_way_questions,
)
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


# For each measurement: the random stories to start from, and the best ones whose beginnings are opened too.
_FRESH, _REOPENED = 4, 1
# The measured stories that stay open. All are ranked again after every question.
_KEPT = 16
_EXPANSIONS, _BRANCHES, _ROLLOUTS = 2, 4, 2
# In units of p_correct: how much harder than predicted a question may be, and how much harder than its best
# rollout a prefix may get with each key action that is still to come.
_OPTIMISM, _PROMISE = 0.2, 0.03


@dataclass(frozen=True, eq=False)
class WholeStory:
    """With its hardest pairs. `cost` is their measured share of the mean; the rest is predicted.

    The `unmeasured` ones start with those that the target is likeliest to get right.
    """

    story: CandidateStory
    asked: list[WorldQuestion]
    unmeasured: list[WorldQuestion]
    cost: float
    heuristic: float

    @property
    def estimate(self) -> float:
        return self.cost + self.heuristic


@dataclass(frozen=True, eq=False)
class Prefix:
    """A story up to a key action, with some of its endings."""

    sequence: ActionSequence
    rollouts: list[WholeStory]
    heuristic: float
    cost: float = 0.0


Node = WholeStory | Prefix


class StorySpace:
    """Serves for one measurement, since what is learned from that changes every estimate."""

    def __init__(self, search: WorldSearch, objective: WorldObjective) -> None:
        self._search, self._objective, self._expansions = search, objective, _EXPANSIONS

    def starts(self) -> list[Node]:
        search = self._search
        candidates = [*dict.fromkeys(search.shortlist), *(search.random_story() for _ in range(_FRESH))]
        stories = sorted(self._whole(candidates), key=lambda each: each.estimate)
        search.shortlist = list(dict.fromkeys(each.story for each in stories if each.story.measured))[:_KEPT]
        best = stories[:_REOPENED]
        beginnings = (each for node in best for each in search.generator.beginnings(node.story.sequence))
        return [*stories, *self._prefixes(beginnings)]

    def cost(self, node: Node) -> float:
        return node.cost

    def heuristic(self, node: Node) -> float:
        return node.heuristic

    def group(self, node: Node) -> int:
        return 0

    def is_open(self, group: int) -> bool:
        return True

    def is_wanted(self, node: Node) -> bool:
        left = self._search.questions_left(self._objective)
        return isinstance(node, Prefix) or len(node.unmeasured) <= left

    def needs_measuring(self, node: Node) -> bool:
        return isinstance(node, WholeStory) and bool(node.unmeasured)

    async def measure(self, nodes: Sequence[Node]) -> Sequence[Node]:
        """One question, since most stories are given up at the first that is answered rightly."""
        search = self._search
        is_last_chance = not search.found and search.questions_left(self._objective) <= 2 * search.pairs
        for node in (each for each in nodes if isinstance(each, WholeStory)):
            await search.measure(
                node.story, node.unmeasured[: None if is_last_chance else 1], self._objective
            )
            search.shortlist.append(node.story)
            search.offer(node.story, node.asked)
        return ()

    def is_goal(self, node: Node) -> bool:
        return isinstance(node, WholeStory)

    def children(self, node: Node) -> list[Node]:
        """Its rollouts, and while expansions are left, some random next steps."""
        if isinstance(node, WholeStory):
            return []
        self._expansions -= 1
        steps = (self._search.generator.extended(node.sequence) for _ in range(_BRANCHES))
        following = list(filter(None, steps)) if self._expansions >= 0 else []
        if node.sequence.keys + 1 < self._search.request.actions:
            return [*node.rollouts, *self._prefixes(following)]
        return [*node.rollouts, *self._whole(map(self._search.ending_of, following))]

    def _prefixes(self, sequences: Iterable[ActionSequence]) -> Iterator[Prefix]:
        """One whose rollouts all miss the request is dropped."""
        for sequence in sequences:
            if rollouts := list(self._whole(self._search.ending_of(sequence) for _ in range(_ROLLOUTS))):
                promise = _PROMISE * (self._search.request.actions - sequence.keys)
                yield Prefix(sequence, rollouts, min(each.estimate for each in rollouts) - promise)

    def _whole(self, stories: Iterable[CandidateStory | None]) -> Iterator[WholeStory]:
        search = self._search
        for story in filter(None, stories):
            expected = {
                each: max(0.0, p_correct - _OPTIMISM)
                for each, p_correct in story.expected(search.difficulty).items()
            } | story.measured
            asked = hardest_pairs(story.questions, search.pairs, expected.__getitem__)
            if len(asked) >= 2 * search.fewest:
                unmeasured = [each for each in asked if each not in story.measured]
                unmeasured.sort(key=expected.__getitem__, reverse=True)
                cost = sum(expected[each] for each in asked if each in story.measured) / len(asked)
                yield WholeStory(
                    story, asked, unmeasured, cost, sum(map(expected.__getitem__, unmeasured)) / len(asked)
                )


async def astar_search(search: WorldSearch, objective: WorldObjective) -> QuestionSet:
    """No goal is proved best, so it goes on while there is anything to measure that the budget allows."""
    while search.questions_left(objective):
        known, space = len(search.observations), StorySpace(search, objective)
        async for _ in astar(space, space.starts()):
            pass
        if len(search.observations) == known:
            break
        search.difficulty.learn(search.observations[known:])
    return await filter_search(search, objective)
