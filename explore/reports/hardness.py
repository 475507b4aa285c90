"""Where the target is weak: its accuracy on ordinary and kept items, and what it falls for."""

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from explore.core.stats import ClusteredMean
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
    skip_notes,
)
from explore.reports.formatting import counted, duration, percent, points
from explore.reports.summary import ALL, GROUP, NEEDS_TOM, WHOLE_STORY, Summary
from explore.stories.corpus import natural_order
from explore.stories.story import STATES

_CHOSEN = Column("chosen", "Chosen (95%)", "share")
_MOST = 0.8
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
    "other_character": "a text with its characters swapped",
    "given": "one of the question's own",
    "other_question": "from another question about the story",
}
_FIGURES = (
    "Accuracy is the share of right top choices, and p_correct the mean probability of the right answer, "
    "both on option orders that played no part in the search."
)


_OF_WORLDS = (
    "Kept items are about the hardest story of each search, and ordinary ones about a random story from "
    "the same setting. Accuracy is the share of right choices, and p_correct the mean probability of the "
    "right answer, over both orders of the two options. Stories were chosen on these very questions."
)


def search_blocks(summary: Summary) -> Iterator[Block]:
    """What closes a search."""
    yield Note(
        f"Searched {counted(summary.stories, 'story')} with {summary.prompts:,} prompts and "
        f"{summary.tokens:,} tokens in {duration(summary.status.seconds)}."
    )
    yield _pairs(summary, TYPE, (ALL,) if summary.sources else (*ALL_TYPES, ALL))
    intervals = "Intervals are by story." if summary.stories > 1 else "An interval needs two stories."
    unjudged = "Until it is judged, a kept item may be hard only because a distractor is right too."
    yield Note(
        f"{_OF_WORLDS} {intervals}" if summary.worlds else f"{_FIGURES} {intervals} {unjudged}", "quiet"
    )
    yield from skip_notes(summary.status.skipped)
    yield from (Note(f"Warning: {warning}", "warning") for warning in summary.warnings())


def hardness_blocks(summary: Summary) -> Iterator[Block]:
    if summary.worlds:
        yield Note(f"{_OF_WORLDS} Brackets hold 95% intervals by story.", "quiet")
        yield _pairs(summary, TYPE, (*ALL_TYPES, ALL))
        yield _pairs(
            summary, Column("order", "Belief"), (f"order {at}" for at in range(summary.worlds.order + 1))
        )
        yield _pairs(summary, Column("tom", "Theory of mind"), NEEDS_TOM.values())
        return
    ordinary = "the table's own" if summary.sources else "published-style ones"
    yield Note(
        f"Ordinary items are {ordinary}, drawn at random. Kept items are the search's, less any "
        f"that the judge rejected. {_FIGURES} Brackets hold 95% intervals by story.",
        "quiet",
    )
    if summary.sources:
        groups = sorted({name for name in (*summary.ordinary, *summary.kept) if name.startswith(GROUP)})
        yield _pairs(summary, Column("group", "Group"), (*groups, ALL))
        yield from skip_notes(summary.status.skipped)
        return
    scenarios = {name for name in (*summary.ordinary, *summary.kept) if name.startswith("scenario")}
    yield _pairs(summary, TYPE, (*ALL_TYPES, ALL))
    yield _pairs(summary, Column("state", "Mental state"), STATES)
    yield _pairs(
        summary, Column("scenario", "Scenario"), (*sorted(scenarios, key=natural_order), WHOLE_STORY)
    )
    yield from skip_notes(summary.status.skipped)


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


def budget_blocks(summary: Summary) -> Iterator[Block]:
    """Every row has the same stories. A point that many stories had not reached is left out."""
    reached = Counter(share for curve in summary.curves for share in curve.milestones)
    shares = sorted(share for share, count in reached.items() if count >= _MOST * len(summary.curves))
    curves = [curve for curve in summary.curves if curve.milestones.keys() >= set(shares)]
    if not curves or not shares:
        yield Note("This run holds no record of how hardness grew.")
        return
    estimates = (
        "The hardest items that the replies so far pointed to. Tokens are those of the strategy. "
        "Lower is harder. These are the search's own estimates, which run low, so the last row measures "
        "the kept items on fresh orders. No judge plays a part."
    )
    yield Note("The hardest whole story so far. Lower is harder." if summary.worlds else estimates, "quiet")
    spent = (Column("spent", "Search done"), Column("prompts", "Prompts a story", "count"))
    grid = Grid("budget", (*spent, Column("tokens", "Tokens a story", "count"), COUNT, CHANCE, P_CORRECT))
    for share in shares:
        met = [(curve.story, curve.milestones[share]) for curve in curves]
        estimate = ClusteredMean(
            (story, each.p_correct) for story, each in met for _ in range(each.items)
        ).mean()
        prompts, tokens = fmean(each.prompts for _, each in met), _mean([each.tokens for _, each in met])
        chance = _mean([each.chance for _, each in met for _ in range(each.items)])
        grid.add(f"{share:.0%}", prompts, tokens, estimate.count, chance, estimate.within(0, 1))
    if not summary.worlds:
        kept = [(curve.story, *each) for curve in curves for each in curve.confirmed]
        confirmed = ClusteredMean((story, p_correct) for story, p_correct, _ in kept).mean().within(0, 1)
        chance = fmean(chance for _, _, chance in kept)
        grid.add("confirmed", None, None, confirmed.count, chance, confirmed, strong=True)
    yield grid


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if len(known) == len(values) else None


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
    yield from _weakest(summary, "question type", ALL_TYPES)
    yield from _weakest(summary, "mental state", STATES)
    yield from _cost_of_tom(summary)
    for kind in _strongest_kinds(summary)[:1]:
        count, expected, chosen = summary.kinds[kind].cells()
        if chosen.is_above(expected):
            yield Note(
                f"It falls most for {kind} distractors ({_KINDS[kind]}). It chooses {percent(chosen)} of the "
                f"{count:,} on offer, where even mistakes would give {expected:.1%}."
            )


def headline(summary: Summary) -> Iterator[Note]:
    if ALL not in summary.kept or ALL not in summary.ordinary:
        return
    kept, ordinary = summary.kept[ALL], summary.ordinary[ALL]
    (count, chance, accuracy, _), (others, usual_chance, usual, _) = kept.cells(), ordinary.cells()
    change = ClusteredMean.jointly(operator.sub, kept.accuracy, ordinary.accuracy).within(-1, 1)
    verdict = (
        f"The difference is {points(change)} points, so the kept items are "
        f"{'clearly' if change.is_below(0) else 'not clearly'} harder."
    )
    style = (
        " Ordinary ones are not shortcut-proofed."
        if summary.settings.shortcut_proof and not summary.worlds
        else ""
    )
    yield Note(
        f"The target gets {percent(accuracy)} of {counted(count, 'kept item')} right, where chance is "
        f"{chance:.1%}, and {percent(usual)} of {others:,} ordinary ones, where it is {usual_chance:.1%}. "
        + (verdict + style if change.interval else "An interval needs two stories.")
    )


def _cost_of_tom(summary: Summary) -> Iterator[Note]:
    if all(name in summary.ordinary for name in NEEDS_TOM.values()):
        needed, rest = (summary.ordinary[name].accuracy.share() for name in NEEDS_TOM.values())
        yield Note(
            f"On ordinary stories, it gets {percent(needed)} of the {needed.count:,} questions that need "
            f"theory of mind, and {percent(rest)} of the other {rest.count:,}. Chance is 50%."
        )


def _weakest(summary: Summary, what: str, names: Iterable[str]) -> Iterator[Note]:
    """On ordinary items, since kept ones were chosen to be wrong. Types differ in their number of options, so
    accuracy counts as the part of the way from chance to perfect."""
    cells = {name: summary.ordinary[name].cells() for name in names if name in summary.ordinary}
    if len(cells) < 2:
        return

    def skill(name: str, accuracy: float) -> float:
        return (accuracy - cells[name][1]) / (1 - cells[name][1])

    worst, *_, best = sorted(cells, key=lambda name: skill(name, cells[name][2].mean))
    low, high = cells[worst][2].interval, cells[best][2].interval
    if not (low and high and skill(worst, low[1]) < skill(best, high[0])):
        yield Note(f"On ordinary items, no {what} is clearly weaker than another.")
        return

    def told(name: str) -> str:
        count, chance, accuracy, _ = cells[name]
        topic = f" ({_TOPICS[name]})" if name in _TOPICS else ""
        return f"{name}{topic}, at {percent(accuracy)} of {count:,} with chance {chance:.1%}"

    yield Note(
        f"On ordinary items, the {what} that it does worst on is {told(worst)}. It does clearly better on "
        f"{told(best)}."
    )


def _strongest_kinds(summary: Summary) -> list[str]:
    """By the foot of the interval, so that a rare kind does not lead by luck."""

    def pull(kind: str) -> float:
        _, chance, chosen = summary.kinds[kind].cells()
        return (chosen.interval[0] if chosen.interval else chosen.mean) / (chance or 1)

    return sorted((kind for kind in summary.kinds if kind in _KINDS), key=pull, reverse=True)


def _pairs(summary: Summary, column: Column, names: Iterable[str]) -> Grid:
    grid = Grid(f"by_{column.key}", (column, Column("items", "Items"), COUNT, CHANCE, ACCURACY, P_CORRECT))
    for name in (name for name in names if name in summary.ordinary or name in summary.kept):
        for items, figures in (("ordinary", summary.ordinary), ("kept", summary.kept)):
            cells = figures[name].cells() if name in figures else (0, None, None, None)
            grid.add(name.removeprefix(GROUP), items, *cells, strong=name == ALL)
    return grid
