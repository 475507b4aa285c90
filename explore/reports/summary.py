"""The figures that close a search: the target's accuracy on ordinary and on kept items, by type."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations

from explore.models.protocol import low_mass_warning
from explore.questions.question import TYPES
from explore.runs.records import Item, StageStatus, StoryResult
from explore.stats import Tally

ALL = "all"
_LEAST_SURVIVAL = 1 / 3
_CLEAR_LEAD = 1.5


@dataclass
class Figures:
    accuracy: Tally = field(default_factory=Tally)
    p_correct: Tally = field(default_factory=Tally)
    chance: Tally = field(default_factory=Tally)

    def add(self, story: str, item: Item) -> None:
        self.accuracy.add(story, item.accuracy)
        self.p_correct.add(story, item.p_correct)
        self.chance.add(story, 1 / len(item.options))


@dataclass
class Summary:
    """`ordinary` and `kept` are keyed by question type, and by `ALL`."""

    status: StageStatus
    stories: int = 0
    prompts: int = 0
    tokens: int = 0
    ordinary: dict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    kept: dict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    survival: Tally = field(default_factory=Tally)
    same_letter: Tally = field(default_factory=Tally)
    short_stories: int = 0
    letter_mass: Tally = field(default_factory=Tally)

    def rows(self) -> list[str]:
        return [name for name in (*TYPES, ALL) if name in self.ordinary or name in self.kept]

    def warnings(self) -> list[str]:
        found = []
        if self._ignores_options():
            found.append(
                f"The target kept its choice under a shuffle only {self.survival.mean().mean:.0%} of the "
                f"time, and its letter {self.same_letter.mean().mean:.0%}, so it answers mostly by position "
                "or by chance and these figures say little. Try a larger model, or --scoring cloze here."
            )
        if self.short_stories:
            found.append(
                f"{self.short_stories} of the stories kept fewer items than asked for, because too few of "
                "their questions have enough distractors. Lower --keep or search.options, or add stories."
            )
        if self.letter_mass and (warning := low_mass_warning(self.letter_mass.mean().mean)):
            found.append(warning)
        return found

    def _ignores_options(self) -> bool:
        """Low survival alone proves nothing: the search fills items with distractors of equal strength."""
        if not self.same_letter:
            return False
        survival, chance = self.survival.mean().mean, self.kept[ALL].chance.mean().mean
        by_position = self.same_letter.mean().mean > _CLEAR_LEAD * survival
        return survival < _LEAST_SURVIVAL and (by_position or survival < _CLEAR_LEAD * chance)


def summarise(results: Iterable[StoryResult], status: StageStatus, keep: int) -> Summary:
    summary = Summary(status)
    for result in results:
        story = result.story.id
        summary.stories += 1
        summary.short_stories += len(result.kept) < keep
        summary.prompts += result.prompts
        summary.tokens += result.tokens
        if result.letter_mass is not None:
            summary.letter_mass.add(story, result.letter_mass)
        for figures, items in ((summary.ordinary, result.ordinary), (summary.kept, result.kept)):
            for item in items:
                figures[item.type].add(story, item)
                figures[ALL].add(story, item)
                for first, second in combinations(item.choices, 2):
                    summary.survival.add(story, first == second)
                for first, second in combinations(item.letters, 2):
                    summary.same_letter.add(story, first == second)
    return summary
