"""Where the target is weak: its accuracy on kept items against their baseline, and what it falls for."""

from collections.abc import Iterable, Iterator

from explore.questions.question import LETTERS
from explore.questions.types import ALL_TYPES, TYPES
from explore.reports.blocks import (
    ACCURACY,
    CHANCE,
    COUNT,
    P_CORRECT,
    TYPE,
    Block,
    Column,
    Grid,
    Note,
    counted,
    duration,
    percent,
    points,
    skip_notes,
)
from explore.reports.summary import ALL, GROUP, NEEDS_TOM, STEPS, WAYS, WHOLE_STORY, Figures, Summary
from explore.runs.records import search_effect
from explore.runs.reply_cache import usage_in
from explore.runs.run import Run
from explore.stories.corpus import natural_order
from explore.stories.story import STATES

_CHOSEN = Column("chosen", "Chosen (95%)", "share")
_TOPICS = {name: each.description for name, each in TYPES.items()}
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
_BASELINE = "Unsearched items are drawn at random from the same pools as the kept ones."
_OF_WORLDS = (
    "Kept items are about the hardest story of each search, which was chosen under other names and wording. "
    "Unsearched ones are random questions of the same types, about a random story from the same setting. "
    f"{_FIGURES}"
)
_EXCLUDED = {
    "trained_on": "that the target was trained on",
    "unconfirmed": "whose items an earlier search method scored on the very prompts that chose them",
}


def search_blocks(run: Run, summary: Summary) -> Iterator[Block]:
    """What closes a search."""
    prompts, tokens = usage_in(run.path / "search")
    yield Note(
        f"Searched {counted(summary.stories, 'story')} with {prompts:,} prompts and "
        f"{tokens:,} tokens in {duration(summary.status.seconds)}."
    )
    yield from _by_group(summary, TYPE, (ALL,) if summary.sources else (*ALL_TYPES, ALL))
    intervals = "Intervals are by story." if summary.stories > 1 else "An interval needs two stories."
    unjudged = "Until it is judged, a kept item may be hard only because a distractor is right too."
    yield from headline(summary)
    about = _OF_WORLDS if summary.worlds else f"{_about_items(summary)} {unjudged}"
    yield Note(f"{about} {intervals}", "quiet")
    yield from skip_notes(summary.status.skipped)
    yield from (Note(f"Warning: {warning}", "warning") for warning in summary.warnings())


def hardness_blocks(summary: Summary) -> Iterator[Block]:
    if summary.worlds:
        yield Note(f"{_OF_WORLDS} Brackets hold 95% intervals by story.", "quiet")
        yield from _by_group(summary, TYPE, (*ALL_TYPES, ALL))
        yield from _by_group(
            summary, Column("order", "Belief"), (f"order {at}" for at in range(summary.worlds.order + 1))
        )
        yield from _by_group(summary, Column("tom", "Theory of mind"), NEEDS_TOM.values())
        return
    yield Note(
        f"Kept items are the search's, less any that were rejected or corrected. {_about_items(summary)} "
        "Brackets hold 95% intervals by story.",
        "quiet",
    )
    names = {*summary.ordinary, *summary.unsearched, *summary.kept}
    if summary.sources:
        groups = sorted(name for name in names if name.startswith(GROUP))
        yield from _by_group(summary, Column("group", "Group"), (*groups, ALL))
        yield from skip_notes(summary.status.skipped)
        return
    scenarios = {name for name in names if name.startswith("scenario")}
    yield from _by_group(summary, TYPE, (*ALL_TYPES, ALL))
    yield from _by_group(summary, Column("state", "Mental state"), STATES)
    yield from _by_group(
        summary, Column("scenario", "Scenario"), (*sorted(scenarios, key=natural_order), WHOLE_STORY)
    )
    yield from skip_notes(summary.status.skipped)


def _about_items(summary: Summary) -> str:
    ordinary = "the table's own" if summary.sources else "random ones in DynToM's published style"
    return f"{_BASELINE} Ordinary items are {ordinary}. {_FIGURES}"


def missed_blocks(summary: Summary) -> Iterator[Block]:
    """Of kept items only. Unsearched ones get fewer prompts, so even a coin would miss more of them."""
    grid = Grid("missed", (TYPE, COUNT, Column("missed", "Missed", "count")))
    for name in (ALL,) if summary.sources else (*ALL_TYPES, ALL):
        if figures := summary.kept.get(name):
            grid.add(name, figures.cells()[0], figures.missed, strong=name == ALL)
    if grid.rows:
        yield Note("A kept item is missed if the target gets it wrong on every confirming prompt.", "quiet")
        yield grid


def reference_blocks(summary: Summary) -> Iterator[Block]:
    """Nothing, for a run with no composed question."""
    if not any(name in summary.kept or name in summary.unsearched for name in STEPS):
        return
    yield Note(
        "A composed question finds its scenario by a quote, a state, or the first or last of a kind, and may "
        "then take steps before or after it. Kept items were chosen to be wrong, so their accuracy does not "
        "show which steps fool the target. The unsearched items' accuracy does.",
        "quiet",
    )
    yield from _by_group(summary, Column("way", "Found"), WAYS, ordinary=False)
    yield from _by_group(summary, Column("steps", "Steps"), STEPS, ordinary=False)
    yield Note(
        "The search keeps more of what fools the target, so compare each kind's two shares as well. A way's "
        "share is of the items that are about a scenario, and a step's share is of the composed items.",
        "quiet",
    )
    sets = ("unsearched", "kept")
    columns = (Column(items, f"Of {items} (95%)", "share") for items in sets)
    grid = Grid("reference_shares", (Column("reference", "Reference"), *columns))
    for name in (name for name in (*WAYS, *STEPS) if name in summary.kept or name in summary.unsearched):
        tallies = (summary.shares.get((items, name)) for items in sets)
        grid.add(name, *(tally.share() if tally else None for tally in tallies))
    yield grid


def distractor_blocks(summary: Summary) -> Iterator[Block]:
    names = (Column("kind", "Kind"), Column("meaning", "Meaning"))
    grid = Grid("distractors", (*names, COUNT, Column("expected", "Expected", "chance"), _CHOSEN))
    for kind in _strongest_kinds(summary):
        grid.add(kind, _KINDS[kind], *summary.kinds[kind].cells())
    if grid.rows:
        yield Note(
            "How often a distractor of each kind, in a kept item, is the target's top choice. Expected is "
            "the share if its mistakes fell evenly on each item's distractors.",
            "quiet",
        )
        yield grid


def position_blocks(summary: Summary, scoring: str) -> Iterator[Block]:
    if scoring == "cloze":
        yield Note("Under cloze the target sees no list of options, so their order cannot matter.")
        return
    if summary.survival:
        same = summary.survival.share()
        yield Note(
            f"Between two orders of a kept item, the target kept its choice {percent(same)} of the time, on "
            f"{counted(same.count, 'pair')}. The table shows how often it chose each letter that was offered."
        )
    grid = Grid("letters", (Column("letter", "Letter"), COUNT, CHANCE, _CHOSEN))
    for place, draw in sorted(summary.letters.items()):
        grid.add(LETTERS[place], *draw.cells())
    if grid.rows:
        yield grid


def hardness_findings(summary: Summary) -> Iterator[Note]:
    yield from headline(summary)
    if summary.stories < 2:
        return
    usual = "unsearched" if summary.worlds else "ordinary"
    yield from _weakest(summary, usual, "question type", ALL_TYPES)
    yield from _weakest(summary, usual, "mental state", STATES)
    yield from _weakest(summary, "unsearched", "way to find a scenario", WAYS)
    yield from _weakest(summary, "unsearched", "kind of step", STEPS)
    yield from _cost_of_tom(summary)
    for kind in (kinds := _strongest_kinds(summary))[:1]:
        count, expected, chosen = summary.kinds[kind].cells()
        # The best of several kinds looks strong by luck, so it must pass a stricter test.
        if summary.kinds[kind].cells(1 - 0.05 / len(kinds))[2].is_above(expected):
            yield Note(
                f"It falls most for {kind} distractors ({_KINDS[kind]}). It chooses {percent(chosen)} of the "
                f"{count:,} on offer, where even mistakes would give {expected:.1%}."
            )


def headline(summary: Summary) -> Iterator[Note]:
    """The search's effect, then the ordinary items' own figure, then the stories that count in neither."""
    if ALL in summary.kept:
        yield Note(f"The target gets {_accuracy(summary.kept[ALL], 'kept item')}. {_effect(summary)}")
        yield Note(_missed(summary))
    if ALL in summary.ordinary:
        style = "have the table's own options" if summary.sources else "are in DynToM's published style"
        yield Note(f"It gets {_accuracy(summary.ordinary[ALL], 'ordinary item')}. Those {style}.")
    for reason, count in summary.excluded.items():
        remedy = "" if summary.kept else " So this run has no hardness figure. Search other stories for one."
        yield Note(f"No accuracy here counts the {counted(count, 'story')} {_EXCLUDED[reason]}.{remedy}")


def _accuracy(figures: Figures, noun: str) -> str:
    count, chance, accuracy, _ = figures.cells()
    return f"{percent(accuracy)} of {counted(count, noun)} right, where chance is {chance:.1%}"


def _missed(summary: Summary) -> str:
    missed, count = summary.kept[ALL].missed, summary.kept[ALL].cells()[0]
    return f"It is wrong on every confirming prompt for {missed:,} of {counted(count, 'kept item')}."


def _effect(summary: Summary) -> str:
    if ALL not in summary.unsearched:
        return "The search's effect is unknown, as this run has no unsearched items. Search into a new --run."
    kept, unsearched = summary.kept[ALL], summary.unsearched[ALL]
    baseline = f"It gets {_accuracy(unsearched, 'unsearched item')}."
    in_chance = kept.chance.mean().mean - unsearched.chance.mean().mean
    change = search_effect(kept.accuracy, unsearched.accuracy, in_chance)
    if change.interval is None:
        return f"{baseline} An interval needs two stories."
    verdict = "clearly" if change.is_below(0) else "not clearly"
    found = "Allowing for chance, the difference" if round(in_chance, 3) else "The difference"
    return f"{baseline} {found} is {points(change)} points, so the kept items are {verdict} harder."


def _cost_of_tom(summary: Summary) -> Iterator[Note]:
    if all(name in summary.unsearched for name in NEEDS_TOM.values()):
        needed, rest = (summary.unsearched[name].accuracy.share() for name in NEEDS_TOM.values())
        yield Note(
            f"On unsearched stories, it gets {percent(needed)} of the {needed.count:,} questions that need "
            f"theory of mind, and {percent(rest)} of the other {rest.count:,}. Chance is 50%."
        )


def _weakest(summary: Summary, items: str, what: str, names: Iterable[str]) -> Iterator[Note]:
    """Not on kept items, which were chosen to be wrong. Types differ in their number of options, so
    accuracy counts as the part of the way from chance to perfect."""
    figures = summary.unsearched if items == "unsearched" else summary.ordinary
    cells = {name: figures[name].cells() for name in names if name in figures}
    if len(cells) < 2:
        return

    def skill(name: str, accuracy: float) -> float:
        return (accuracy - cells[name][1]) / (1 - cells[name][1])

    worst, *_, best = sorted(cells, key=lambda name: skill(name, cells[name][2].mean))
    low, high = cells[worst][2].interval, cells[best][2].interval
    if not (low and high and skill(worst, low[1]) < skill(best, high[0])):
        yield Note(f"On {items} items, no {what} is clearly weaker than another.")
        return

    def told(name: str) -> str:
        count, chance, accuracy, _ = cells[name]
        topic = f" ({_TOPICS[name]})" if name in _TOPICS else ""
        return f"{name}{topic}, at {percent(accuracy)} of {count:,} with chance {chance:.1%}"

    yield Note(
        f"On {items} items, the {what} that it does worst on is {told(worst)}. It does clearly better on "
        f"{told(best)}."
    )


def _strongest_kinds(summary: Summary) -> list[str]:
    """By the foot of the interval, so that a rare kind does not lead by luck."""

    def pull(kind: str) -> float:
        _, chance, chosen = summary.kinds[kind].cells()
        return (chosen.interval[0] if chosen.interval else chosen.mean) / (chance or 1)

    return sorted((kind for kind in summary.kinds if kind in _KINDS), key=pull, reverse=True)


def _by_group(
    summary: Summary, column: Column, names: Iterable[str], ordinary: bool = True
) -> Iterator[Grid]:
    grid = Grid(f"by_{column.key}", (column, Column("items", "Items"), COUNT, CHANCE, ACCURACY, P_CORRECT))
    every = {
        "ordinary": summary.ordinary if ordinary else {},
        "unsearched": summary.unsearched,
        "kept": summary.kept,
    }
    sets = {items: figures for items, figures in every.items() if figures}
    for name in (name for name in names if any(name in figures for figures in sets.values())):
        for items, figures in sets.items():
            cells = figures[name].cells() if name in figures else (0, None, None, None)
            grid.add(name.removeprefix(GROUP), items, *cells, strong=name == ALL)
    if grid.rows:
        yield grid
