"""Where the target is weak: its accuracy on kept items and on their prose, and what it falls for."""

from collections.abc import Iterable, Iterator

from explore.core.stats import ClusteredMean, search_effect
from explore.questions.question import LETTERS
from explore.questions.types import ALL_TYPES, TYPES
from explore.reports.blocks import Block, Column, Grid, Note, counted, duration, note_skips, percent, points
from explore.reports.summary import ALL, GROUP, NEEDS_TOM, STEPS, WAYS, WHOLE_STORY, Figures, Summary
from explore.runs.reply_cache import usage_in
from explore.runs.run import Run
from explore.stories.corpus import natural_order
from explore.stories.story import STATES

_CHOSEN = Column("chosen", "share")
_FIGURE_COLUMNS = ("count", "chance", "accuracy", "p_correct")
_HEADINGS = {"state": "Mental state", "order": "Belief", "tom": "Theory of mind", "way": "Found"}
_KINDS = {
    "other_scenario": "true at another time",
    "other_state": "about another mental state",
    "no_change": '"No" to a change',
    "reversed": "the right states, backwards",
    "reordered": "the story's states in a wrong order",
    "shortened": "a sequence less one state",
    "other_story": "from another story, with this one's names",
    "written": "written by the judge",
    "recombined": "halves of two of the story's texts",
    "other_character": "about another character",
    "given": "one of the question's own",
    "other_question": "from another question about the story",
}
_FIGURES = (
    "Accuracy is the share of right top choices, and p_correct the mean probability of the right answer, "
    "both on prompts that played no part in the search."
)
_EXCLUDED = {
    "trained_on": "that the target was trained on",
    "unconfirmed": "whose items an earlier search method scored on the very prompts that chose them",
}


def assess_hardness(summary: Summary) -> Iterator[Note]:
    yield from state_headline(summary)
    if summary.stories < 2:
        return
    yield from _find_weakest(summary, summary.layout.usual, "question type", ALL_TYPES)
    yield from _find_weakest(summary, summary.layout.usual, "mental state", STATES)
    yield from _find_weakest(summary, "unsearched", "way to find a scenario", WAYS)
    yield from _find_weakest(summary, "unsearched", "kind of step", STEPS)
    if all(name in summary.unsearched for name in NEEDS_TOM.values()):
        needed, rest = (summary.unsearched[name].accuracy.share() for name in NEEDS_TOM.values())
        yield Note(
            f"On unsearched stories, it gets {percent(needed)} of the {needed.count:,} questions that need "
            f"theory of mind, and {percent(rest)} of the other {rest.count:,}. Chance is 50%."
        )
    for kind in (kinds := _rank_kinds(summary))[:1]:
        count, expected, chosen = summary.kinds[kind].cells()
        # The best of several kinds looks strong by luck, so it must pass a stricter test.
        if summary.kinds[kind].chosen.share(1 - 0.05 / len(kinds)).is_above(expected):
            yield Note(
                f"It falls most for {kind} distractors ({_KINDS[kind]}). It chooses {percent(chosen)} of the "
                f"{count:,} on offer, where even mistakes would give {expected:.1%}."
            )


def state_headline(summary: Summary) -> Iterator[Note]:
    """Gives the search's effect, the ordinary items' own figure, and the stories that count in neither."""
    if kept := summary.kept.get(ALL):
        yield Note(f"The target gets {_describe_accuracy(kept, 'kept item')}. {_describe_effect(summary)}")
        items = counted(kept.accuracy.mean().count, "kept item")
        yield Note(f"It is wrong on every confirming prompt for {kept.missed:,} of {items}.")
    if ordinary := summary.ordinary.get(ALL):
        style = summary.layout.ordinary_style
        yield Note(f"It gets {_describe_accuracy(ordinary, 'ordinary item')}. Those {style}.")
    for writer, count in summary.writers.items():
        yield Note(f"The run has {counted(count, 'model-written story')}, which {writer} wrote for explore.")
    for reason, count in summary.excluded.items():
        remedy = "" if summary.kept else " So this run has no hardness figure. Search other stories for one."
        yield Note(f"No accuracy here counts the {counted(count, 'story')} {_EXCLUDED[reason]}.{remedy}")


def present_search(run: Run, summary: Summary) -> Iterator[Block]:
    """Yields what is shown when a search ends."""
    prompts, tokens = usage_in(run.path / "search")
    yield Note(
        f"Searched {counted(summary.stories, 'story')} with {prompts:,} prompts and "
        f"{tokens:,} tokens in {duration(summary.status.seconds)}."
    )
    yield from _tabulate_groups(summary, "type", summary.layout.types)
    yield from state_headline(summary)
    about = f"{summary.layout.about_items} {_FIGURES}"
    if not summary.kind.is_proved:
        about += " Until it is judged, a kept item may be hard only because a distractor is right too."
    intervals = "Intervals are by story." if summary.stories > 1 else "An interval needs two stories."
    yield Note.quiet(f"{about} {intervals}")
    yield from note_skips(summary.status.skipped)
    yield from (Note.warning(f"Warning: {warning}") for warning in summary.warnings())


def present_hardness(summary: Summary) -> Iterator[Block]:
    about = f"{summary.layout.about_items} {_FIGURES} Brackets hold 95% intervals by story."
    if not summary.kind.is_proved:
        about = f"Kept items are the search's, less any that were rejected or corrected. {about}"
    yield Note.quiet(about)
    names = sorted({*summary.ordinary, *summary.unsearched, *summary.kept}, key=natural_order)
    groups: dict[str, Iterable[str]] = {
        "type": summary.layout.types,
        "state": STATES,
        "scenario": (*(name for name in names if name.startswith("scenario")), WHOLE_STORY),
        "group": (*sorted(name for name in names if name.startswith(GROUP)), ALL),
        "order": (name for name in names if name.startswith("order ")),
        "tom": NEEDS_TOM.values(),
    }
    for key in summary.layout.tables:
        yield from _tabulate_groups(summary, key, groups[key])
    if not summary.kind.is_proved:
        yield from note_skips(summary.status.skipped)


def present_missed(summary: Summary) -> list[Block]:
    """Only kept items count. Unsearched ones get fewer prompts, so even a coin would miss more of them."""
    kept = {name: summary.kept[name] for name in summary.layout.types if name in summary.kept}
    rows = ((name, figures.accuracy.mean().count, figures.missed) for name, figures in kept.items())
    note = Note.quiet("A kept item is missed if the target gets it wrong on every confirming prompt.")
    return Grid("missed", ("type", "count", Column("missed", "count")), rows, ALL).unless_empty(note)


def present_references(summary: Summary) -> Iterator[Block]:
    names = [name for name in (*WAYS, *STEPS) if name in summary.kept or name in summary.unsearched]
    if set(names).isdisjoint(STEPS):  # No question is composed.
        return
    yield Note.quiet(
        "A composed question finds its scenario by a quote, a state, or the first or last of a kind, and may "
        "then take steps before or after it. Kept items were chosen to be wrong, so their accuracy does not "
        "show which steps fool the target. The unsearched items' accuracy does."
    )
    sets = ("unsearched", "kept")
    yield from _tabulate_groups(summary, "way", WAYS, sets)
    yield from _tabulate_groups(summary, "steps", STEPS, sets)
    yield Note.quiet(
        "The search keeps more of what fools the target, so compare each kind's two shares as well. A way's "
        "share is of the items that are about a scenario, and a step's share is of the composed items."
    )
    columns = (Column(items, "share", f"Of {items} (95%)") for items in sets)
    grid = Grid("reference_shares", ("reference", *columns))
    for name in names:
        tallies = (summary.shares.get((items, name)) for items in sets)
        grid.add(name, *(tally.share() if tally else None for tally in tallies))
    yield grid


def present_distractors(summary: Summary) -> list[Block]:
    note = Note.quiet(
        "How often a distractor of each kind, in a kept item, is the target's top choice. Expected is "
        "the share if its mistakes fell evenly on each item's distractors."
    )
    columns = ("kind", "meaning", "count", Column("expected", "chance"), _CHOSEN)
    rows = ((kind, _KINDS[kind], *summary.kinds[kind].cells()) for kind in _rank_kinds(summary))
    return Grid("distractors", columns, rows).unless_empty(note)


def present_position(summary: Summary, scoring: str) -> Iterator[Block]:
    if scoring == "cloze":
        yield Note("Under cloze the target sees no list of options, so their order cannot matter.")
        return
    if summary.survival:
        same = summary.survival.share()
        yield Note(
            f"Between two orders of a kept item, the target kept its choice {percent(same)} of the time, on "
            f"{counted(same.count, 'pair')}. The table shows how often it chose each letter that was offered."
        )
    rows = ((LETTERS[place], *rate.cells()) for place, rate in sorted(summary.letters.items()))
    yield from Grid("letters", ("letter", "count", "chance", _CHOSEN), rows).unless_empty()


def _describe_accuracy(figures: Figures, noun: str) -> str:
    count, chance, accuracy, _ = figures.cells()
    return f"{percent(accuracy)} of {counted(count, noun)} right, where chance is {chance:.1%}"


def _describe_effect(summary: Summary) -> str:
    if ALL not in summary.unsearched:
        return "The search's effect is unknown, as this run has no unsearched items. Search into a new --run."
    kept, unsearched = summary.kept[ALL], summary.unsearched[ALL]
    baseline = f"It gets {_describe_accuracy(unsearched, 'unsearched item')}."
    in_chance = kept.chance.mean().mean - unsearched.chance.mean().mean
    change = search_effect(kept.accuracy, unsearched.accuracy, in_chance)
    if change.interval is None:
        return f"{baseline} An interval needs two stories."
    verdict = "clearly" if change.is_below(0) else "not clearly"
    subject = "Allowing for chance, the difference" if round(in_chance, 3) else "The difference"
    return f"{baseline} {subject} is {points(change)} points, so the kept items are {verdict} harder."


def _find_weakest(summary: Summary, items: str, what: str, names: Iterable[str]) -> Iterator[Note]:
    """`items` never names the kept items, which were chosen to be wrong."""
    figures: dict[str, Figures] = getattr(summary, items)
    cells = {name: figures[name].cells() for name in names if name in figures}
    if len(cells) < 2:
        return

    def skill(name: str, accuracy: float) -> float:
        """Types differ in their number of options, so this is the part of the way from chance to perfect."""
        return (accuracy - cells[name][1]) / (1 - cells[name][1])

    def describe(name: str) -> str:
        count, chance, accuracy, _ = cells[name]
        topic = f" ({TYPES[name].description})" if name in TYPES else ""
        return f"{name}{topic}, at {percent(accuracy)} of {count:,} with chance {chance:.1%}"

    worst, *_, best = sorted(cells, key=lambda name: skill(name, cells[name][2].mean))
    low, high = cells[worst][2].interval, cells[best][2].interval
    if low and high and skill(worst, low[1]) < skill(best, high[0]):
        yield Note(
            f"On {items} items, the {what} that it does worst on is {describe(worst)}. It does clearly "
            f"better on {describe(best)}."
        )
    else:
        yield Note(f"On {items} items, no {what} is clearly weaker than another.")


def _rank_kinds(summary: Summary) -> list[str]:
    """Ranks distractors by the foot of the interval, so that a rare kind does not lead by luck."""

    def pull(kind: str) -> float:
        _, chance, chosen = summary.kinds[kind].cells()
        return (chosen.interval[0] if chosen.interval else chosen.mean) / (chance or 1)

    return sorted((kind for kind in summary.kinds if kind in _KINDS), key=pull, reverse=True)


def _tabulate_groups(
    summary: Summary, key: str, names: Iterable[str], sets: Iterable[str] = ("ordinary", "unsearched", "kept")
) -> list[Block]:
    grid = Grid(f"by_{key}", (Column(key, heading=_HEADINGS.get(key, "")), "items", *_FIGURE_COLUMNS))
    filled = {items: figures for items in sets if (figures := getattr(summary, items))}
    for name in (name for name in names if any(name in figures for figures in filled.values())):
        for items, figures in filled.items():
            cells = figures[name].cells() if name in figures else (0, None, None, None)
            grid.add(name.removeprefix(GROUP), items, *cells, strong=name == ALL)
    return grid.unless_empty()


def present_prose(run: Run) -> Iterator[Block]:
    plain, retold, steps, change = Figures(), Figures(), ClusteredMean(), ClusteredMean()
    for prose in run.prose.values():
        steps.add(prose.story, sum(prose.retold), len(prose.retold))
        result = run.results[prose.story]
        if not result.is_unconfirmed:
            plain.add(prose.story, result.kept)
            for old, new in zip(result.kept, prose.items, strict=True):
                change.add(prose.story, new.accuracy - old.accuracy)
        if not result.is_unconfirmed or any(prose.retold):
            retold.add(prose.story, prose.items)
    if not steps:
        return
    share = steps.share()
    moved = "This run has no fair figure of the plain text to compare with. Search again for one."
    if change:
        moved = f"Accuracy moved by {points(change.difference())} points."
    yield Note(
        f"In {counted(share.stories, 'story')}, {percent(share)} of {counted(share.count, 'step')} were "
        f"retold. The others failed a check and keep their plain sentence. {moved}",
        "plain" if share.mean else "warning",
    )
    texts = {"plain": plain, "prose": retold}
    rows = ((text, *figures.cells()) for text, figures in texts.items() if figures.accuracy)
    yield from Grid("prose", ("text", "count", "chance", "accuracy", "p_correct"), rows).unless_empty()
