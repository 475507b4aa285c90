"""Adds up a run's items: the target's accuracy on kept, unsearched and ordinary ones, and its mistakes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from explore.core.stats import ClusteredMean, Estimate
from explore.models.protocol import Basis, inexact_warnings, low_mass_warning
from explore.questions.choices import FEWEST_OPTIONS
from explore.questions.composing import MOST_STEPS, AnchorKind, Reference
from explore.questions.types import ALL_TYPES
from explore.reports.blocks import counted, list_questions
from explore.runs.manifest import ANNOTATED, BUILT, STORIES, TABLE, RunKind
from explore.runs.records import NO_ANSWER, Exclusion, Item, StageStatus, StoryResult
from explore.runs.run import Run
from explore.settings.schema import SearchSettings, WorldSettings
from explore.stories.story import GivenQuestion, Story, depends_on_others

ALL, WHOLE_STORY, GROUP = "all", "whole story", "group "
NEEDS_TOM = {True: "needed", False: "not needed"}
_BY_NUMBER, _BY_END = "by number", "by first or last"
_WAYS: dict[AnchorKind, str] = {"quote": "by quote", "state": "by state", "first": _BY_END, "last": _BY_END}
WAYS = (_BY_NUMBER, *dict.fromkeys(_WAYS.values()))
_STEPS = {
    steps: f"{counted(abs(steps), 'step')} {'after' if steps > 0 else 'before'}" if steps else "no step"
    for steps in range(-MOST_STEPS, MOST_STEPS + 1)
}
STEPS = tuple(_STEPS.values())
_REJECTED = "Rejected by the judge or a reviewer"
_LEAST_SURVIVAL = 1 / 3
_CLEAR_LEAD = 1.5

_DRAWN = "Unsearched items are drawn at random from the same pools as the kept ones."


@dataclass(frozen=True)
class Layout:
    """How the report on one kind of run groups its items, and what it says of them.

    `name_groups` gives an item's groups besides its type, and `tables` has the keys of the tables that show
    them. The weakest group is sought among the `usual` items. `searched` is set unless options were searched.
    """

    name_groups: Callable[[Story, Item], Iterable[str]]
    tables: tuple[str, ...]
    about_items: str
    types: tuple[str, ...] = (*ALL_TYPES, ALL)
    usual: str = "ordinary"
    ordinary_style: str = "are in DynToM's published style"
    searched: str = ""
    has_quotas: bool = False


def _name_story_groups(_: Story, item: Item) -> tuple[str, ...]:
    return item.state, f"scenario {item.scenario}" if item.scenario else WHOLE_STORY, *reference_groups(item)


_OF_STORIES = Layout(
    _name_story_groups,
    ("type", "state", "scenario"),
    f"{_DRAWN} Ordinary items are random ones in DynToM's published style.",
    has_quotas=True,
)
_LAYOUTS = {
    STORIES: _OF_STORIES,
    ANNOTATED: _OF_STORIES,
    TABLE: Layout(
        lambda story, item: (GROUP + name for name in story.groups_of(item.id)),
        ("group",),
        f"{_DRAWN} Ordinary items are the table's own.",
        types=(ALL,),
        ordinary_style="have the table's own options",
    ),
    BUILT: Layout(
        lambda _, item: (f"order {item.order}", NEEDS_TOM[bool(item.needs_tom)]),
        ("type", "order", "tom"),
        "Kept items are about the hardest story of each search, which was chosen under other names and "
        "wording. Unsearched ones are random questions of the same types, about a random story from the same "
        "setting.",
        usual="unsearched",
        searched="whole stories",
    ),
}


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
        """Returns the count, chance, accuracy and p_correct."""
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

    def cells(self) -> tuple[int, float, Estimate]:
        """Returns the count, the share expected of a target with no preference, and the real share."""
        share = self.chosen.share()
        return share.count, self.expected / share.count, share


@dataclass
class Summary:
    """`ordinary`, `unsearched` and `kept` are keyed by type, by the layout's groups, and by `ALL`.

    `excluded` counts the stories that are in none of the three. `shares` has the share of the items that each
    name in `WAYS` and `STEPS` takes. `sources` name a table's sets, and `losses` list its altered items.
    """

    kind: RunKind
    status: StageStatus
    settings: SearchSettings
    worlds: WorldSettings | None
    sources: set[str] = field(default_factory=set)
    losses: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    stories: int = 0
    writers: Counter[str] = field(default_factory=Counter)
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
        return cls(run.kind, run.status(), SearchSettings.model_validate(settings["search"]), worlds)

    @property
    def layout(self) -> Layout:
        return _LAYOUTS[self.kind]

    def add(self, result: StoryResult, kept: Sequence[Item]) -> None:
        """`kept` are the story's items as they stand, which a judge or a reviewer may have changed."""
        name_groups = self.layout.name_groups
        self.add_briefly(result, kept, lambda item: (item.type, *name_groups(result.story, item), ALL))
        if result.exclusion:
            return
        story, kept = result.story.id, [item for item in kept if item.is_measured]
        self._add_shares(story, "unsearched", result.unsearched_beside(kept))
        self._add_shares(story, "kept", kept)
        self._add_kinds(story, kept)
        self._add_letters(story, kept)

    def add_briefly(
        self, result: StoryResult, kept: Sequence[Item], names: Callable[[Item], Iterable[str]]
    ) -> None:
        """Adds enough for the warnings, and for the accuracy under each of an item's `names`."""
        story = result.story.id
        self.stories += 1
        if writer := result.story.writer:
            self.writers[writer] += 1
        self.has_composed |= any(item.reference for item in kept)
        self.short_stories += self.layout.has_quotas and len(result.kept) < self.settings.kept
        self.searched_types.update(item.type for item in result.kept)
        self.prompts += result.prompts
        self.inexact.update(result.inexact)
        if given := result.story.given:
            self.sources.add(given.source)
            self._add_losses(result, given.questions, kept)
        if result.letter_mass is not None:
            self.letter_mass.add(story, result.letter_mass)
        if reason := result.exclusion:
            self.excluded[reason] += 1
            return
        kept = [item for item in kept if item.is_measured]
        for figures, items in (
            (self.ordinary, result.ordinary_beside(kept)),
            (self.unsearched, result.unsearched_beside(kept)),
            (self.kept, kept),
        ):
            groups: dict[str, list[Item]] = defaultdict(list)
            for item in items:
                for name in names(item):
                    groups[name].append(item)
            for name, group in groups.items():
                figures[name].add(story, group)
        _add_repeats(self.survival, story, [item.choices for item in kept])
        _add_repeats(self.same_letter, story, [item.letters for item in kept])

    def warnings(self) -> list[str]:
        warnings = list(inexact_warnings(self.inexact, self.prompts))
        if self._ignores_options():
            warnings.append(
                f"The target kept its choice under a shuffle only {self.survival.mean().mean:.0%} of the "
                f"time, and its letter {self.same_letter.mean().mean:.0%}, so it answers mostly by position "
                "or by chance and these figures say little. Try a larger model, or --scoring cloze here."
            )
        if self.short_stories:
            warnings.append(
                f"{self.short_stories} of the stories kept fewer items than asked for, because too few of "
                "their questions have enough distractors. Lower --keep, or pass --allow-shortcuts."
            )
        warnings += (f"{loss}: {list_questions(ids)}." for loss, ids in self.losses.items())
        shares = self.settings.types
        owed = (name for name, share in shares.items() if self.settings.kept * share >= sum(shares.values()))
        if self.layout.has_quotas and (missing := [name for name in owed if name not in self.searched_types]):
            remedy = "Try --allow-shortcuts" if self.settings.shortcut_proof else "Give a larger corpus"
            warnings.append(
                f"No item of {', '.join(missing)} was kept, for want of distractors that are surely wrong. "
                f"{remedy}."
            )
        if self.letter_mass and (warning := low_mass_warning(self.letter_mass.mean().mean)):
            warnings.append(warning)
        return warnings

    def _ignores_options(self) -> bool:
        """Low survival alone proves nothing: the search fills items with distractors of equal strength."""
        if not self.same_letter or (survival := self.survival.mean().mean) >= _LEAST_SURVIVAL:
            return False
        if self.kind == BUILT:  # Of two orders, it keeps either its choice or its letter.
            return True
        by_position = self.same_letter.mean().mean > _CLEAR_LEAD * survival
        return by_position or survival < _CLEAR_LEAD * self.kept[ALL].chance.mean().mean

    def _add_losses(self, result: StoryResult, given: Iterable[GivenQuestion], kept: Sequence[Item]) -> None:
        items = {item.id: item for item in kept}
        rejected = {item.id for item in result.kept} - items.keys()
        for question in given:
            loss = _name_loss(question, items.get(question.id), self.settings.kept)
            if loss := _REJECTED if question.id in rejected else loss:
                self.losses[loss].append(f"{result.story.id} {question.id}")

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


def summarise(run: Run) -> Summary:
    """Adds up by type alone the items that stand after any judge and review."""
    summary = Summary.empty(run)
    for result in run.results.values():
        kept = [verdict.item for verdict in run.verdicts(result) if verdict.accepted]
        summary.add_briefly(result, kept, lambda item: (item.type, ALL))
    return summary


def reference_groups(item: Item) -> tuple[str, ...]:
    """Returns one of `WAYS`, if the item is about a scenario, and then one of `STEPS`, if it is composed."""
    if item.reference:
        return _WAYS[item.reference.anchor.kind], _STEPS[item.reference.steps]
    return (_BY_NUMBER,) if item.scenario else ()


def describe_reference(reference: Reference | None) -> str:
    if reference is None:
        return ""
    start = f"The question finds scenario {reference.anchor.scenario} {_WAYS[reference.anchor.kind]}"
    if not reference.steps:
        return f"{start}, and takes no step."
    return f"{start}, and leads to scenario {reference.scenario}, {_STEPS[reference.steps]} it."


def _add_repeats(repeats: ClusteredMean, story: str, rows: Iterable[Sequence[int]]) -> None:
    """Counts how often two prompts of one item got the same reply."""
    pairs = (pair for row in rows for pair in combinations(row, 2) if NO_ANSWER not in pair)
    if same := [first == second for first, second in pairs]:
        repeats.add(story, sum(same), len(same))


def _name_loss(question: GivenQuestion, item: Item | None, keep: int) -> str | None:
    options = {question.answer, *question.distractors}
    if item is None:
        if depends_on_others(list(options), question.text):
            return "Left out, for an option such as 'None of the above' or a question that letters them"
        if len(options) < FEWEST_OPTIONS:
            return "Left out, with two options and no third to add under search.options"
        return f"Not kept, as a judge or a reviewer ruled against the key, or --keep is {keep} a story"
    if len(item.options) != len(options):
        return "With another number of options than in the table, and so another chance"
    return "With no new distractor" if set(item.texts) == options else None
