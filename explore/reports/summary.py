"""Adds up a run's items: the target's accuracy on kept, unsearched and ordinary ones, and its mistakes.

How an item finds its scenario, in the words that reports, pages and exports share.

Names the questions of a table that were left out, resized, or given no new distractor.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations

from explore.core.stats import ClusteredMean, Estimate
from explore.models.protocol import Basis, inexact_warnings, low_mass_warning
from explore.questions.choices import FEWEST_OPTIONS
from explore.questions.composing import MOST_STEPS, AnchorKind, Reference
from explore.reports.blocks import counted
from explore.runs.records import NO_ANSWER, Exclusion, Item, StageStatus, StoryResult
from explore.runs.run import Run
from explore.settings.schema import SearchSettings, WorldSettings
from explore.stories.story import GivenQuestion, Story, depends_on_others

_BY_NUMBER, _BY_END = "by number", "by first or last"
_WAYS: dict[AnchorKind, str] = {"quote": "by quote", "state": "by state", "first": _BY_END, "last": _BY_END}


def _steps_in_words(steps: int) -> str:
    return f"{counted(abs(steps), 'step')} {'after' if steps > 0 else 'before'}" if steps else "no step"


WAYS = (_BY_NUMBER, *dict.fromkeys(_WAYS.values()))
STEPS = tuple(map(_steps_in_words, range(-MOST_STEPS, MOST_STEPS + 1)))


def reference_groups(item: Item) -> tuple[str, ...]:
    """One of `WAYS`, if it is about a scenario, and then one of `STEPS`, if it is composed."""
    if item.reference:
        return _WAYS[item.reference.anchor.kind], _steps_in_words(item.reference.steps)
    return (_BY_NUMBER,) if item.scenario else ()


def reference_in_words(reference: Reference | None) -> str:
    """Empty for a plain question."""
    if reference is None:
        return ""
    anchor = reference.anchor
    found = f"The question finds scenario {anchor.scenario} {_WAYS[anchor.kind]}"
    if not reference.steps:
        return f"{found}, and takes no step."
    return f"{found}, and leads to scenario {reference.scenario}, {_steps_in_words(reference.steps)} it."


_IDS_SHOWN = 3
_REJECTED = "Rejected by the judge or a reviewer"


@dataclass
class TableLosses:
    """Questions by what befell them."""

    found: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, result: StoryResult, standing: Sequence[Item], settings: SearchSettings) -> None:
        """`standing` are the kept items after any judge and reviewer."""
        if not result.story.given:
            return
        items = {item.id: item for item in standing}
        rejected = {item.id for item in result.kept} - items.keys()
        for each in result.story.given.questions:
            if loss := _REJECTED if each.id in rejected else _loss(each, items.get(each.id), settings):
                self.found[loss].append(f"{result.story.id} {each.id}")

    def warnings(self) -> list[str]:
        return [
            f"{loss}: {counted(len(ids), 'question')} "
            f"({', '.join(ids[:_IDS_SHOWN])}{', ...' if ids[_IDS_SHOWN:] else ''})."
            for loss, ids in self.found.items()
        ]


def _loss(question: GivenQuestion, item: Item | None, settings: SearchSettings) -> str | None:
    options = {question.answer, *question.distractors}
    if item is None:
        if depends_on_others(list(options), question.text):
            return "Left out, for an option such as 'None of the above' or a question that letters them"
        if len(options) < FEWEST_OPTIONS:
            return "Left out, with two options and no third to add under search.options"
        return (
            f"Not kept, as a judge or a reviewer ruled against the key, or --keep is {settings.kept} a story"
        )
    if len(item.options) != len(options):
        return "With another number of options than in the table, and so another chance"
    return "With no new distractor" if set(item.texts) == options else None


ALL, WHOLE_STORY, GROUP = "all", "whole story", "group "
NEEDS_TOM = {True: "needed", False: "not needed"}
_LEAST_SURVIVAL = 1 / 3
_CLEAR_LEAD = 1.5

Names = Callable[[Item], Iterable[str]]


@dataclass
class Figures:
    accuracy: ClusteredMean = field(default_factory=ClusteredMean)
    p_correct: ClusteredMean = field(default_factory=ClusteredMean)
    chance: ClusteredMean = field(default_factory=ClusteredMean)
    # The items that the target got wrong on every prompt that measured them.
    missed: int = 0

    def add(self, story: str, items: Sequence[Item]) -> None:
        if items:
            self.accuracy.add(story, sum([item.accuracy for item in items]), len(items))
            self.p_correct.add(story, sum([item.p_correct for item in items]), len(items))
            self.chance.add(story, sum([item.chance for item in items]), len(items))
            self.missed += sum([item.answer not in item.choices for item in items])

    def cells(self) -> tuple[int, float, Estimate, Estimate]:
        """The count, chance, accuracy and p_correct."""
        accuracy, p_correct = self.accuracy.share(), self.p_correct.mean().within(0, 1)
        return accuracy.count, self.chance.mean().mean, accuracy, p_correct


@dataclass
class ChoiceRate:
    """How often an option of some sort is the target's choice, when one is offered."""

    chosen: ClusteredMean = field(default_factory=ClusteredMean)
    expected: float = 0.0

    def add(self, story: str, chosen: float, offered: int, expected: float) -> None:
        self.chosen.add(story, chosen, offered)
        self.expected += expected

    def cells(self, confidence: float = 0.95) -> tuple[int, float, Estimate]:
        """The count, the share expected of a target with no preference, and the real one."""
        share = self.chosen.share(confidence)
        return share.count, self.expected / share.count, share


@dataclass
class Summary:
    """`ordinary`, `unsearched` and `kept` are keyed by type, mental state and scenario, and by `ALL`.

    `excluded` counts the stories that are in none of those, by the reason.
    The same three are keyed by `WAYS` and `STEPS`, and `shares` has those names' shares of the items.
    `sources` name the tables' sets, if the stories came with their questions.
    """

    status: StageStatus
    settings: SearchSettings
    worlds: WorldSettings | None = None
    sources: set[str] = field(default_factory=set)
    stories: int = 0
    tables: TableLosses = field(default_factory=TableLosses)
    prompts: int = 0
    has_composed: bool = False
    ordinary: dict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    unsearched: dict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    kept: dict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    shares: dict[tuple[str, str], ClusteredMean] = field(default_factory=lambda: defaultdict(ClusteredMean))
    kinds: dict[str, ChoiceRate] = field(default_factory=lambda: defaultdict(ChoiceRate))
    letters: dict[int, ChoiceRate] = field(default_factory=lambda: defaultdict(ChoiceRate))
    excluded: Counter[Exclusion] = field(default_factory=Counter)
    survival: ClusteredMean = field(default_factory=ClusteredMean)
    same_letter: ClusteredMean = field(default_factory=ClusteredMean)
    short_stories: int = 0
    searched_types: set[str] = field(default_factory=set)
    letter_mass: ClusteredMean = field(default_factory=ClusteredMean)
    inexact: Counter[Basis] = field(default_factory=Counter)

    @classmethod
    def empty(cls, run: Run) -> "Summary":
        settings = run.search_stage().settings
        worlds = WorldSettings.model_validate(settings["worlds"]) if run.kind.is_proved else None
        return cls(run.status(), SearchSettings.model_validate(settings["search"]), worlds)

    def add(self, result: StoryResult, kept: Sequence[Item]) -> None:
        """`kept` are the story's items as they stand, which a judge or a reviewer may have changed."""
        self.add_briefly(result, kept, partial(_all_names, result.story))
        if result.exclusion:
            return
        story, kept = result.story.id, [item for item in kept if item.is_measured]
        self._add_shares(story, "unsearched", result.unsearched_beside(kept))
        self._add_shares(story, "kept", kept)
        self._add_kinds(story, kept)
        self._add_letters(story, [item for item in kept if item.letters])

    def add_briefly(self, result: StoryResult, kept: Sequence[Item], names: Names) -> None:
        """Enough for the warnings, and for the accuracy under each of an item's `names`."""
        story = result.story.id
        self.stories += 1
        self.tables.add(result, kept, self.settings)
        self.has_composed |= any(item.reference for item in kept)
        kept = [item for item in kept if item.is_measured]
        if given := result.story.given:
            self.sources.add(given.source)
        else:
            self.short_stories += not self.worlds and len(result.kept) < self.settings.kept
        self.searched_types.update(item.type for item in result.kept)
        self.prompts += result.prompts
        self.inexact.update(result.inexact)
        if result.letter_mass is not None:
            self.letter_mass.add(story, result.letter_mass)
        if reason := result.exclusion:
            self.excluded[reason] += 1
            return
        for figures, items in (
            (self.ordinary, result.ordinary_beside(kept)),
            (self.unsearched, result.unsearched_beside(kept)),
            (self.kept, kept),
        ):
            for name, group in _grouped(items, names).items():
                figures[name].add(story, group)
        self._add_repeats(story, kept)

    def _add_repeats(self, story: str, items: Sequence[Item]) -> None:
        for repeats, rows in (
            (self.survival, [item.choices for item in items]),
            (self.same_letter, [item.letters for item in items]),
        ):
            pairs = (pair for row in rows for pair in combinations(row, 2) if NO_ANSWER not in pair)
            if same := [first == second for first, second in pairs]:
                repeats.add(story, sum(same), len(same))

    def _add_shares(self, story: str, label: str, items: Sequence[Item]) -> None:
        counts = Counter(name for item in items for name in reference_groups(item))
        for names in (WAYS, STEPS):
            if total := sum(counts[name] for name in names):
                for name in names:
                    self.shares[label, name].add(story, counts[name], total)

    def _add_kinds(self, story: str, items: Sequence[Item]) -> None:
        for item in items:
            kinds = [option.kind for option in item.options]
            chosen = [kinds[at] for at in item.choices if at != NO_ANSWER]
            # Kept items are mostly missed, so every distractor is chosen more often than by chance.
            by_luck = (len(chosen) / len(item.choices) - item.accuracy) / (len(kinds) - 1)
            for kind in dict.fromkeys(kinds):
                offered = kinds.count(kind)
                self.kinds[kind].add(
                    story, chosen.count(kind) / len(item.choices), offered, by_luck * offered
                )

    def _add_letters(self, story: str, items: Sequence[Item]) -> None:
        chosen = Counter(place for item in items for place in item.letters)
        sizes = Counter(len(item.options) for item in items for place in item.letters if place != NO_ANSWER)
        offered, expected = 0, 0.0
        for place in reversed(range(max(sizes, default=0))):
            offered += sizes[place + 1]
            expected += sizes[place + 1] / (place + 1)
            self.letters[place].add(story, chosen[place], offered, expected)

    def warnings(self) -> list[str]:
        found = list(inexact_warnings(self.inexact, self.prompts))
        if self._ignores_options():
            found.append(
                f"The target kept its choice under a shuffle only {self.survival.mean().mean:.0%} of the "
                f"time, and its letter {self.same_letter.mean().mean:.0%}, so it answers mostly by position "
                "or by chance and these figures say little. Try a larger model, or --scoring cloze here."
            )
        if self.short_stories:
            found.append(
                f"{self.short_stories} of the stories kept fewer items than asked for, because too few of "
                "their questions have enough distractors. Lower --keep, or pass --allow-shortcuts."
            )
        found += self.tables.warnings()
        if not (self.worlds or self.sources) and (missing := self._missing_types()):
            remedy = "Try --allow-shortcuts" if self.settings.shortcut_proof else "Give a larger corpus"
            found.append(
                f"No item of {', '.join(missing)} was kept, for want of distractors that are surely wrong. "
                f"{remedy}."
            )
        if self.letter_mass and (warning := low_mass_warning(self.letter_mass.mean().mean)):
            found.append(warning)
        return found

    def _missing_types(self) -> list[str]:
        """Owed an item in every story, and with none before any judge."""
        shares = self.settings.types
        owed = (name for name, share in shares.items() if self.settings.kept * share >= sum(shares.values()))
        return [name for name in owed if name not in self.searched_types]

    def _ignores_options(self) -> bool:
        """Low survival alone proves nothing: the search fills items with distractors of equal strength."""
        if not self.same_letter:
            return False
        if self.worlds:  # Of two orders, it keeps either its choice or its letter.
            return self.survival.mean().mean < _LEAST_SURVIVAL
        survival, chance = self.survival.mean().mean, self.kept[ALL].chance.mean().mean
        by_position = self.same_letter.mean().mean > _CLEAR_LEAD * survival
        return survival < _LEAST_SURVIVAL and (by_position or survival < _CLEAR_LEAD * chance)


def _all_names(story: Story, item: Item) -> tuple[str, ...]:
    if story.given:
        return item.type, *(GROUP + name for name in story.groups_of(item.id)), ALL
    if item.order is not None:
        return item.type, f"order {item.order}", NEEDS_TOM[bool(item.needs_tom)], ALL
    scenario = f"scenario {item.scenario}" if item.scenario else WHOLE_STORY
    return item.type, item.state, scenario, *reference_groups(item), ALL


def _grouped(items: Iterable[Item], names: Names) -> dict[str, list[Item]]:
    groups: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        for name in names(item):
            groups[name].append(item)
    return groups


def summarise(run: Run) -> Summary:
    """By type, of the items that stand after any judge and review, as in the report."""
    summary = Summary.empty(run)
    for result in run.results.values():
        kept = [verdict.item for verdict in run.verdicts(result) if verdict.accepted]
        summary.add_briefly(result, kept, lambda item: (item.type, ALL))
    return summary
