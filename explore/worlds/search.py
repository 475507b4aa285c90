"""Searches for one hard story: by A*, whose heuristic is the difficulty learned so far, or by a baseline.

The search asks about every story in disguise. So the plain text of the one that it keeps is still unasked,
and the luck that chose its questions has no part in their figures.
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
from explore.worlds.actions import KeyAction
from explore.worlds.generator import ActionSequence, StoryGenerator, replay
from explore.worlds.objective import (
    ORDERS,
    PROMPTS_PER_PAIR,
    QuestionSet,
    WorldObjective,
    WorldQuestions,
    draw_pairs,
    draw_pairs_like,
    find_hardest_pairs,
    list_features,
    list_pairable,
    list_questions,
    make_question_set,
)
from explore.worlds.paraphrase import disguise_story
from explore.worlds.questions import WorldQuestion, ask_about_beliefs

_TRIAL_DRAWS = 600
# The most random stories to look through for one that has the kept story's mix of questions.
_BASELINE_DRAWS = 2000
# A story with only a pair or two could look hard by luck.
_ENOUGH_PAIRS = 3
# It is as if so many questions about each fact had shown no leaning.
_LEANING_PRIOR = 3
# For each measurement: the random stories to start from, and the best ones whose beginnings are opened too.
_FRESH, _REOPENED = 4, 1
# The measured stories that stay open. All are ranked again after every question.
_KEPT = 16
_EXPANSIONS, _BRANCHES, _ROLLOUTS = 2, 4, 2
# In units of p_correct: how much harder than predicted a question may be, and how much harder than its best
# rollout a prefix may get with each key action that is still to come.
_OPTIMISM, _PROMISE = 0.2, 0.03


@dataclass(eq=False)
class CandidateStory:
    """A whole story, with all that could be asked about it. `drawn` is a random choice of that.

    `measured` has the `p_correct` of the questions that were asked in disguise.
    """

    sequence: ActionSequence
    text: str
    questions: WorldQuestions
    drawn: WorldQuestions
    measured: dict[WorldQuestion, float] = field(default_factory=dict)

    @cached_property
    def features(self) -> dict[WorldQuestion, Features]:
        return {question: list_features(self.sequence, self.text, question) for question in self.questions}

    def estimate_questions(self, difficulty: DifficultyModel) -> dict[WorldQuestion, float]:
        """Returns each question's `p_correct` as it was measured, or else as low as it may be.

        A target that leans to one answer about a fact does so throughout the story, which no feature shows.
        """
        estimates = {question: difficulty.predict(features) for question, features in self.features.items()}
        leanings = defaultdict[object, float](float)
        for question, p_correct in self.measured.items():
            leanings[question.fact, question.answer] += p_correct - estimates[question]
            leanings[question.fact, question.rivals[0]] -= p_correct - estimates[question]
        counts = Counter(question.fact for question in self.measured)
        for question, predicted in estimates.items():
            leaning = leanings[question.fact, question.answer] / (counts[question.fact] + _LEANING_PRIOR)
            estimates[question] = max(0.0, predicted + leaning - _OPTIMISM)
        return estimates | self.measured


@dataclass
class WorldSearch:
    """`stories` has the measured stories, by their text. `fewest` is the pairs that a story must have.

    No story is used whose text hash is among those that the target was `trained` on. Each of `finalists` has
    the mean `p_correct` that it is chosen by, which selection makes too low.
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
    finalists: list[tuple[float, QuestionSet]] = field(default_factory=list)

    @property
    def pairs(self) -> int:
        """The most pairs to keep. A small budget keeps fewer, so that some of it is left for searching."""
        wanted, affordable = self.request.questions // 2, self.request.budget // PROMPTS_PER_PAIR
        return wanted if self.request.strategy == "random" else min(wanted, affordable)

    @property
    def questions_left(self) -> int:
        """The questions left for searching. The rest of the budget is for the kept and unsearched ones."""
        return self.request.budget // len(ORDERS) - len(self.observations) - 2 * (2 * self.pairs)

    def is_promising(self) -> bool:
        """Settles how many pairs a story must have: enough, or as many as this request can give."""
        enough, counts = min(self.pairs, _ENOUGH_PAIRS), [0, 0]
        for story in filter(None, (self.draw_ending(self.generator.start) for _ in range(_TRIAL_DRAWS))):
            counts = sorted([*counts, min(enough, len(story.drawn) // 2)])[-2:]
            if counts[0] == enough:
                break
        self.fewest = counts[0] or 1
        return counts[0] > 0

    def draw_ending(self, sequence: ActionSequence) -> CandidateStory | None:
        """Returns None if the story turns out to miss the request or to have too few questions."""
        whole, order = self.generator.complete_story(sequence), self.request.order
        # Questions of high orders are many, so the low ones are looked at first.
        if not (whole and any(asked.needs_tom for asked in ask_about_beliefs(whole.world, min(2, order)))):
            return None
        if known := self.stories.get(text := whole.text()):
            return known
        if self.trained and Story.of_text("", text).text_hash() in self.trained:
            return None
        questions = list_questions(whole, order)
        drawn = draw_pairs(questions, self.pairs, f"{self.salt} {text}")
        return CandidateStory(whole, text, questions, drawn) if len(drawn) >= 2 * self.fewest else None

    def draw_story(self) -> CandidateStory:
        """It may never return unless the search is promising."""
        while (story := self.draw_ending(self.generator.start)) is None:
            pass
        return story

    def draw_unsearched(self, kept: WorldQuestions = ()) -> QuestionSet:
        """Draws a story and questions in the mix of any `kept` ones, or as near to that mix as is found."""
        most_alike = -1
        for _ in range(_BASELINE_DRAWS):
            story = self.draw_story()
            alike = draw_pairs_like(story.questions, kept, f"{self.salt} {story.text}") if kept else ()
            if len(alike) > most_alike:
                most_alike = len(alike)
                nearest = make_question_set(story.sequence, alike or story.drawn, self.salt)
            if most_alike == len(kept):
                break
        return nearest

    async def measure(
        self, story: CandidateStory, questions: WorldQuestions, objective: WorldObjective
    ) -> None:
        plain = make_question_set(story.sequence, questions, self.salt)
        # A story has one disguise throughout, so the target reads it once.
        disguise = disguise_story(plain, stream(0, self.salt, story.text))
        items = await objective.measure_items(disguise.text, disguise.items)
        for question, item in zip(questions, items, strict=True):
            story.measured[question] = item.p_correct
            self.observations.append(Observation(story.features[question], item.p_correct))
        self.stories[story.text] = story

    def offer(self, story: CandidateStory, planned: WorldQuestions) -> None:
        """Makes it a finalist once enough is measured. Harder pairs than the planned may have turned up."""
        for questions in (planned, find_hardest_pairs(story.measured, self.pairs)):
            if len(questions) >= len(planned) and all(question in story.measured for question in questions):
                p_correct = fmean(story.measured[question] for question in questions)
                self.finalists.append((p_correct, make_question_set(story.sequence, questions, self.salt)))


async def astar_search(search: WorldSearch, objective: WorldObjective) -> QuestionSet:
    """No goal is proved best, so it goes on while there is anything to measure that the budget allows."""
    while search.questions_left:
        known, space = len(search.observations), StorySpace(search, objective)
        async for _ in astar(space, space.draw_starts()):
            pass
        if len(search.observations) == known:
            break
        search.difficulty.learn(search.observations[known:])
    return await filter_search(search, objective)


async def filter_search(search: WorldSearch, objective: WorldObjective) -> QuestionSet:
    """Asks all that can be paired in one random story after another, and chooses pairs as freely as A*."""
    while search.questions_left >= 2 * search.pairs:
        story = search.draw_story()
        questions = list_pairable(story.questions, f"{search.salt} {story.text}")
        await search.measure(story, questions[: search.questions_left], objective)
        search.offer(story, story.drawn)
    return min(search.finalists, key=lambda finalist: finalist[0])[1]


async def random_search(search: WorldSearch, objective: WorldObjective) -> QuestionSet:
    """Chooses nothing, so it asks nothing."""
    return search.draw_unsearched()


STRATEGIES = {"astar": astar_search, "filter": filter_search, "random": random_search}


@dataclass(frozen=True, eq=False)
class WholeStory:
    """A story with its hardest pairs. `cost` is their measured share of the mean; the rest is predicted.

    The `unmeasured` questions start with those that the target is likeliest to get right.
    """

    story: CandidateStory
    asked: WorldQuestions
    unmeasured: WorldQuestions
    cost: float
    heuristic: float


@dataclass(frozen=True, eq=False)
class Prefix:
    """A story up to a key action, with some of its endings."""

    sequence: ActionSequence
    rollouts: list[WholeStory]
    heuristic: float
    cost: float = 0.0


Node = WholeStory | Prefix


class StorySpace:
    """A space for A* that serves for one measurement, since what that teaches changes every estimate."""

    def __init__(self, search: WorldSearch, objective: WorldObjective) -> None:
        self._search, self._objective, self._expansions = search, objective, _EXPANSIONS

    def draw_starts(self) -> list[Node]:
        search = self._search
        stories = [*dict.fromkeys(search.shortlist), *(search.draw_story() for _ in range(_FRESH))]
        nodes = sorted(self._rate_stories(stories), key=lambda node: node.cost + node.heuristic)
        search.shortlist = list(dict.fromkeys(node.story for node in nodes if node.story.measured))[:_KEPT]
        starts: list[Node] = [*nodes]
        for best in (node.story.sequence for node in nodes[:_REOPENED]):
            ends = [end for end, action in enumerate(best.actions, 1) if isinstance(action, KeyAction)]
            starts += self._rate_prefixes(replay(best.world.setting, best.actions[:end]) for end in ends[:-1])
        return starts

    def cost(self, node: Node) -> float:
        return node.cost

    def heuristic(self, node: Node) -> float:
        return node.heuristic

    def group(self, node: Node) -> int:
        return 0

    def is_open(self, group: int) -> bool:
        return True

    def is_wanted(self, node: Node) -> bool:
        return isinstance(node, Prefix) or len(node.unmeasured) <= self._search.questions_left

    def needs_measuring(self, node: Node) -> bool:
        return isinstance(node, WholeStory) and bool(node.unmeasured)

    async def measure(self, nodes: Sequence[Node]) -> Sequence[Node]:
        """Asks one question, since most stories are given up at the first that is answered rightly."""
        search = self._search
        is_last_chance = not search.finalists and search.questions_left <= 2 * search.pairs
        for node in (node for node in nodes if isinstance(node, WholeStory)):
            questions = node.unmeasured if is_last_chance else node.unmeasured[:1]
            await search.measure(node.story, questions, self._objective)
            search.shortlist.append(node.story)
            search.offer(node.story, node.asked)
        return ()

    def is_goal(self, node: Node) -> bool:
        return isinstance(node, WholeStory)

    def children(self, node: Node) -> list[Node]:
        """Returns a prefix's rollouts, and while expansions are left, some random next steps."""
        if isinstance(node, WholeStory):
            return []
        self._expansions -= 1
        steps = (self._search.generator.extend_story(node.sequence) for _ in range(_BRANCHES))
        following = list(filter(None, steps)) if self._expansions >= 0 else []
        if node.sequence.keys + 1 < self._search.request.actions:
            return [*node.rollouts, *self._rate_prefixes(following)]
        return [*node.rollouts, *self._rate_stories(map(self._search.draw_ending, following))]

    def _rate_prefixes(self, sequences: Iterable[ActionSequence]) -> Iterator[Prefix]:
        """A prefix whose rollouts all miss the request is dropped."""
        for sequence in sequences:
            endings = (self._search.draw_ending(sequence) for _ in range(_ROLLOUTS))
            if rollouts := list(self._rate_stories(endings)):
                promise = _PROMISE * (self._search.request.actions - sequence.keys)
                yield Prefix(sequence, rollouts, min(end.cost + end.heuristic for end in rollouts) - promise)

    def _rate_stories(self, stories: Iterable[CandidateStory | None]) -> Iterator[WholeStory]:
        for story in filter(None, stories):
            estimates = story.estimate_questions(self._search.difficulty)
            asked = find_hardest_pairs(estimates, self._search.pairs)
            if len(asked) >= 2 * self._search.fewest:
                unmeasured = [question for question in asked if question not in story.measured]
                unmeasured.sort(key=estimates.__getitem__, reverse=True)
                cost = sum(story.measured.get(question, 0.0) for question in asked) / len(asked)
                heuristic = sum(estimates[question] for question in unmeasured) / len(asked)
                yield WholeStory(story, asked, unmeasured, cost, heuristic)
