"""Where the target is weak: its accuracy on ordinary and kept items, and what it falls for."""

import operator
from collections.abc import Iterable, Iterator

from explore.questions.question import LETTERS, TYPES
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
from explore.reports.summary import ALL, WHOLE_STORY, Figures, Summary
from explore.reports.text import counted, duration, percent, points
from explore.stats import Tally
from explore.stories.corpus import natural_order
from explore.stories.story import STATES

_CHOSEN = Column("chosen", "Chosen (95%)", "share")
_TOPICS = {
    "type_a_what": "one state in one scenario",
    "type_c_how": "how one state influences the next",
    "type_d_why": "why a state changes",
    "type_d_whether": "from what to what a state changes",
    "type_d_how": "a state's whole course",
}
_KINDS = {
    "other_scenario": "true at another time",
    "other_state": "about another mental state",
    "no_change": '"No" to a change',
    "reversed": "the right states, backwards",
    "reordered": "the story's states in a wrong order",
    "shortened": "a sequence less one state",
    "other_story": "from another story, with this one's names",
    "written": "written by the judge",
}
_FIGURES = (
    "Accuracy is the share of right top choices, and p_correct the mean probability of the right answer, "
    "both on option orders that played no part in the search."
)


def search_blocks(summary: Summary) -> Iterator[Block]:
    """What closes a search."""
    yield Note(
        f"Searched {counted(summary.stories, 'story')} with {summary.prompts:,} prompts and "
        f"{summary.tokens:,} tokens in {duration(summary.status.seconds)}."
    )
    yield _pairs(summary, TYPE, (*TYPES, ALL))
    intervals = "Intervals are by story." if summary.stories > 1 else "An interval needs two stories."
    unjudged = "Until it is judged, a kept item may be hard only because a distractor is right too."
    yield Note(f"{_FIGURES} {intervals} {unjudged}", "quiet")
    yield from skip_notes(summary.status.skipped)
    yield from (Note(f"Warning: {warning}", "warning") for warning in summary.warnings())


def hardness_blocks(summary: Summary) -> Iterator[Block]:
    yield Note(
        "Ordinary items are published-style ones, drawn at random. Kept items are the search's, less any "
        f"that the judge rejected. {_FIGURES} Brackets hold 95% intervals by story.",
        "quiet",
    )
    scenarios = {name for name in (*summary.ordinary, *summary.kept) if name.startswith("scenario")}
    yield _pairs(summary, TYPE, (*TYPES, ALL))
    yield _pairs(summary, Column("state", "Mental state"), STATES)
    yield _pairs(
        summary, Column("scenario", "Scenario"), (*sorted(scenarios, key=natural_order), WHOLE_STORY)
    )
    yield from skip_notes(summary.status.skipped)


def distractor_blocks(summary: Summary) -> Iterator[Block]:
    grid = Grid("distractors", (Column("kind", "Kind"), Column("meaning", "Meaning"), COUNT, CHANCE, _CHOSEN))
    for kind in _strongest_kinds(summary):
        grid.add(kind, _KINDS[kind], *summary.kinds[kind].cells())
    if grid.rows:
        yield Note(
            "How often a distractor of each kind, in a kept item, is the target's top choice.", "quiet"
        )
        yield grid


def budget_blocks(summary: Summary) -> Iterator[Block]:
    if not summary.milestones:
        yield Note("This run holds no record of how hardness grew.")
        return
    yield Note(
        "The hardest items that the replies so far pointed to, as a story's search prompts were spent. "
        "Lower is harder. These are the search's own estimates, and the last runs lowest, so the final row "
        "gives the kept items on fresh orders.",
        "quiet",
    )
    grid = Grid(
        "budget", (Column("spent", "Spent"), Column("prompts", "Prompts a story", "count"), COUNT, P_CORRECT)
    )
    for share, tally in sorted(summary.milestones.items()):
        estimate = tally.mean()
        grid.add(f"{share:.0%}", summary.milestone_prompts[share].mean().mean, estimate.count, estimate)
    if ALL in summary.kept:
        count, _, _, p_correct = summary.kept[ALL].cells()
        grid.add("confirmed", summary.prompts / summary.stories, count, p_correct, strong=True)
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
    if ALL in summary.kept and ALL in summary.ordinary:
        yield Note(_headline(summary.ordinary[ALL], summary.kept[ALL]))
    yield from _weakest(summary, "question type", TYPES)
    yield from _weakest(summary, "mental state", STATES)
    for kind in _strongest_kinds(summary)[:1]:
        count, chance, chosen = summary.kinds[kind].cells()
        if chosen.is_above(chance):
            yield Note(
                f"Against chance, it falls most for {kind} distractors ({_KINDS[kind]}). It chooses "
                f"{percent(chosen)} of the {count:,} on offer, where chance is {chance:.1%}."
            )


def _headline(ordinary: Figures, kept: Figures) -> str:
    (count, chance, accuracy, _), (others, _, usual, _) = kept.cells(), ordinary.cells()
    change = Tally.jointly(operator.sub, kept.accuracy, ordinary.accuracy)
    verdict = (
        "clearly harder" if change.is_below(0) and accuracy.is_below(usual.mean) else "not clearly harder"
    )
    return (
        f"The target gets {percent(accuracy)} of {counted(count, 'kept item')} right, where chance is "
        f"{chance:.1%}, and {percent(usual)} of {others:,} ordinary ones. The difference is {points(change)} "
        f"points, so the kept items are {verdict}."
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

    yield Note(f"On ordinary items, its weakest {what} is {told(worst)}. Its strongest is {told(best)}.")


def _strongest_kinds(summary: Summary) -> list[str]:
    """By the foot of the interval, so that a rare kind does not lead by luck."""

    def pull(kind: str) -> float:
        _, chance, chosen = summary.kinds[kind].cells()
        return (chosen.interval[0] if chosen.interval else chosen.mean) / chance

    return sorted((kind for kind in summary.kinds if kind != "answer"), key=pull, reverse=True)


def _pairs(summary: Summary, column: Column, names: Iterable[str]) -> Grid:
    grid = Grid(f"by_{column.key}", (column, Column("items", "Items"), COUNT, CHANCE, ACCURACY, P_CORRECT))
    for name in (name for name in names if name in summary.ordinary or name in summary.kept):
        for items, figures in (("ordinary", summary.ordinary), ("kept", summary.kept)):
            cells = figures[name].cells() if name in figures else (0, None, None, None)
            grid.add(name, items, *cells, strong=name == ALL)
    return grid
