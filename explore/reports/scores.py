"""Draws a scorecard, a comparison of two, and what inference did."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import Group, RenderableType

from explore.infer.key import Place
from explore.infer.scoring import ALL, Difference, Scorecard
from explore.infer.stage import Answers
from explore.reports.terminal import table_of
from explore.reports.text import counted, literal, percent, points
from explore.stories.peers import PeerQuestion
from explore.stories.story import STATES

_IDS_SHOWN = 3


def scorecard_view(name: str, card: Scorecard) -> Group:
    table = table_of("Questions", ">Count", ">Chance", ">Accuracy (95%)")
    for group, row in card.groups.items():
        if group == STATES[0]:
            table.add_row()
        chance = "?" if row.chance is None else f"{row.chance:.1%}"
        table.add_row(
            group,
            f"{row.accuracy.count:,}",
            chance,
            percent(row.accuracy),
            style="bold" if group == ALL else "",
        )
    stories = card.groups[ALL].accuracy.stories
    intervals = "Intervals are by story." if stories > 1 else "An interval needs two stories."
    return Group(literal(f"{name}: {counted(stories, 'story')}. {intervals}\n"), table, *_faults(card))


def comparison_view(first: str, second: str, differences: Mapping[str, Difference]) -> Group:
    table = table_of("Questions", ">Count", ">First", ">Second", ">Points (95%)")
    for group, row in differences.items():
        figures = (
            f"{row.difference.count:,}",
            f"{row.first:.1%}",
            f"{row.second:.1%}",
            points(row.difference),
        )
        table.add_row(group, *figures, style="bold" if group == ALL else "")
    return Group(literal(f"{first} less {second}, paired on the questions that both answer:\n"), table)


def agreement_view(solved: Sequence[tuple[PeerQuestion, str | None]]) -> Group:
    """Counts, since the tracker is no sample of anything."""
    marks = [(each, answer == each.answer) for each, answer in solved if each.answer is not None]
    table = table_of("Questions", ">Count", ">As published")
    for name in (*sorted({each.type for each, _ in marks}), ALL):
        group = [is_same for each, is_same in marks if name in (each.type, ALL)]
        table.add_row(name, f"{len(group):,}", f"{sum(group):,}", style="bold" if name == ALL else "")
    blank = sum(answer is None for _, answer in solved)
    line = f"Answered {counted(len(solved), 'question')}, {blank:,} with null, as the rules give no belief."
    return Group(literal(line), *([table] if marks else []))


def answers_view(answers: Answers) -> Group:
    questions, votes = sum(map(len, answers.predictions.values())), answers.votes
    lines = [
        f"Answered {counted(questions, 'question')} about {counted(len(answers.predictions), 'story')} with "
        f"{counted(answers.prompts, 'prompt')} and {answers.tokens:,} tokens."
    ]
    if answers.candidates:
        lines.append(
            f"Of {counted(votes.samples, 'trace')}, {votes.unreadable:,} were unparsable and had no vote. "
            f"{counted(votes.fallbacks, 'question')} had no other, and fell back to direct."
        )
    elif votes.samples:
        lines.append(
            f"Of {counted(votes.samples, 'sample')}, {votes.unreadable:,} were cut off or named no letter. "
            f"{counted(votes.fallbacks, 'question')} fell back to direct, which also broke "
            f"{counted(votes.ties, 'tie')}."
        )
    return Group(*map(literal, lines))


def _faults(card: Scorecard) -> Iterator[RenderableType]:
    lines = []
    if card.missing:
        lines.append(
            f"Missing: {_some(card.missing)}. The table leaves them out. Counted as wrong, accuracy on all "
            f"{card.of_key.count:,} is {percent(card.of_key)}."
        )
    if card.unknown:
        lines.append(f"Unknown, and ignored: {_some(card.unknown)}.")
    if card.invalid:
        lines.append(f"Not an offered letter, and counted as wrong: {_some(card.invalid)}.")
    if card.groups[ALL].chance is None:
        lines.append(
            "Chance and mental states need the questions. Put their test/ folder beside the answers."
        )
    return (literal(f"\n{line}", "yellow") for line in lines)


def _some(places: Sequence[Place]) -> str:
    shown = ", ".join(" ".join(place) for place in places[:_IDS_SHOWN])
    return f"{counted(len(places), 'question')} ({shown}{', ...' if len(places) > _IDS_SHOWN else ''})"
