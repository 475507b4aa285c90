"""A question with the distractors it may take."""

from bisect import bisect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from explore.questions.fair import FairPools
from explore.questions.library import Library
from explore.questions.pool import NO_LESSONS, Lessons, Pools
from explore.questions.published import published_distractors
from explore.questions.question import LETTERS, Distractor, Kind, Question, questions_of
from explore.questions.rules import Rule
from explore.settings import SearchSettings
from explore.stories.story import Story

# Distractors, as indexes into a pool.
Picks = tuple[int, ...]

# With fewer options there are too few orders to keep some fresh.
_FEWEST_OPTIONS = 3
# Keeps a probe of long options within a context of 4,096 tokens.
_PROBE_CHARACTERS = 6000


@dataclass(frozen=True, eq=False)
class Draft:
    """A question that needs `slots` distractors from its `pool`."""

    question: Question
    published: tuple[Distractor, ...]
    pool: tuple[Distractor, ...]
    slots: int
    limits: Mapping[Kind, float]

    @cached_property
    def rule(self) -> Rule:
        return Rule(self.pool, self.slots, self.limits)

    @cached_property
    def first_fill(self) -> Picks:
        """Empty if the pool cannot fill an item."""
        return self.rule.fill(range(len(self.pool))) if len(self.pool) >= self.slots else ()

    def probe(self, preferred: Iterable[int]) -> Picks:
        """As many distractors as one prompt can measure."""
        picks = tuple(dict.fromkeys(preferred))[: len(LETTERS) - 1]
        sizes = list(accumulate([len(self.pool[at].text) for at in picks]))
        return picks[: max(self.slots, bisect(sizes, _PROBE_CHARACTERS))]


@dataclass(frozen=True)
class Find:
    """What a strategy hands back: a full item, with its estimate of the target's accuracy on it."""

    draft: Draft
    picks: Picks
    p_search: float | None = None
    spares: Picks = ()


def drafts_of(
    story: Story, library: Library, settings: SearchSettings, seed: int, lessons: Lessons = NO_LESSONS
) -> list[Draft]:
    """The story's questions. Those that can make no item are listed too, since ordinary items use them."""
    pools: FairPools | Pools = (
        FairPools(story, library, seed, lessons)
        if settings.shortcut_proof
        else Pools(story, library.any_donors(story, seed), seed, lessons)
    )
    limits, drafts = settings.limits, []
    for question in questions_of(story):
        if not settings.types.get(question.type) or question.id in lessons.unsupported:
            continue
        published = published_distractors(story, question, seed)
        if len(published) + 1 < _FEWEST_OPTIONS:
            continue
        slots = (settings.options or len(published) + 1) - 1
        pool = tuple(each for each in pools.of(question, slots) if limits.get(each.kind, 1))
        drafts.append(Draft(question, published, pool, slots, limits))
    return drafts
