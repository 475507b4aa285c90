"""A scorecard, a comparison of two, and what inference did."""

from collections.abc import Iterator, Mapping, Sequence

from explore.core.stats import Difference
from explore.infer.answer_key import Place, type_of
from explore.infer.scoring import ALL, TRAINED_ON, UNSEEN, Scorecard
from explore.infer.stage import Answers
from explore.reports.blocks import ACCURACY, CHANCE, COUNT, Block, Column, Grid, Note, counted, percent
from explore.stories.story import ChoiceQuestion, Story

_IDS_SHOWN = 3
FELL_BACK = Column("fallbacks", "Fell back to direct", "count")
_QUESTIONS = Column("questions", "Questions")


def scorecard_blocks(name: str, card: Scorecard) -> Iterator[Block]:
    overall = card.groups[ALL].accuracy
    intervals = "Intervals are by story." if overall.stories > 1 else "An interval needs two stories."
    yield Note(f"{name}: {counted(overall.stories, 'story')}. {intervals}")
    if card.is_partial:
        yield Note(
            f"Partial: only {overall.count:,} of the {counted(card.of_key.count, 'question')} are scored "
            f"({overall.count / card.of_key.count:.1%}). On all, accuracy is {percent(card.of_key)}.",
            "warning",
        )
    grid = Grid("scores", (_QUESTIONS, COUNT, CHANCE, ACCURACY, *([FELL_BACK] if card.workflow else [])))
    for group, row in card.groups.items():
        cells = (row.accuracy.count, "?" if row.chance is None else row.chance, row.accuracy)
        grid.add(
            group, *cells, *([row.fallbacks] if card.workflow else []), strong=group == _headline(card.groups)
        )
    yield grid
    yield from (Note(line, "warning") for line in _faults(card))


def comparison_blocks(first: str, second: str, differences: Mapping[str, Difference]) -> Iterator[Block]:
    yield Note(f"{first} minus {second}, paired on the questions that are scored:")
    sides = (Column("first", "First", "chance"), Column("second", "Second", "chance"))
    grid = Grid("paired", (_QUESTIONS, COUNT, *sides, Column("difference", "Points (95%)", "points")))
    for group, row in differences.items():
        grid.add(
            group,
            row.difference.count,
            row.first,
            row.second,
            row.difference,
            strong=group == _headline(differences),
        )
    yield grid


def agreement_blocks(solved: Sequence[tuple[Story, ChoiceQuestion, str | None]]) -> Iterator[Block]:
    """Counts, since the tracker is no sample of anything."""
    blank = sum(answer is None for *_, answer in solved)
    yield Note(
        f"Answered {counted(len(solved), 'question')}. The rules give no belief, and so null, for {blank:,}."
    )
    marks = [
        (type_of(asked.id), answer == asked.right_option)
        for _, asked, answer in solved
        if asked.answer is not None
    ]
    grid = Grid("agreement", (_QUESTIONS, COUNT, Column("same", "As published", "count")))
    for name in (*sorted({kind for kind, _ in marks}), ALL):
        group = [is_same for kind, is_same in marks if name in (kind, ALL)]
        grid.add(name, len(group), sum(group), strong=name == ALL)
    if marks:
        yield grid


def answers_blocks(answers: Answers) -> Iterator[Block]:
    questions, votes = answers.questions, answers.votes
    yield Note(
        f"Answered {counted(questions, 'question')} about {counted(len(answers.predictions), 'story')} with "
        f"{counted(answers.prompts, 'prompt')} and {answers.tokens:,} tokens."
    )
    if answers.candidates:
        yield Note(
            f"Of {counted(votes.samples, 'trace')}, {votes.unreadable:,} were unparsable and had no vote. "
            f"{counted(answers.fallbacks, 'question')} had no parsable trace, and fell back to direct."
        )
    elif votes.samples:
        yield Note(
            f"Of {counted(votes.samples, 'sample')}, {votes.unreadable:,} were cut off or named no letter. "
            f"{counted(answers.fallbacks, 'question')} fell back to direct, which also broke "
            f"{counted(votes.ties, 'tie')}."
        )


def _headline(groups: Mapping[str, object]) -> str:
    return UNSEEN if TRAINED_ON in groups else ALL


def _faults(card: Scorecard) -> Iterator[str]:
    if trained := card.groups.get(TRAINED_ON):
        test = f"Only the row '{UNSEEN}' is a test" if UNSEEN in card.groups else "No row is a test"
        yield f"{test}: a model was trained on {trained.accuracy.stories:,} of these stories."
    if card.has_failed:
        yield f"The workflow {card.workflow} failed: most of these answers are those of direct."
    if card.missing and not card.is_partial:
        yield (
            f"Missing, and counted as wrong: {_some(card.missing)}. To score only the answered ones, as "
            "after infer --limit, add --partial."
        )
    if card.unknown:
        yield f"Unknown, and ignored: {_some(card.unknown)}."
    if card.invalid:
        yield f"Not an offered letter, and counted as wrong: {_some(card.invalid)}."
    if card.groups[ALL].chance is None:
        yield "Chance and mental states need the questions. Put their test/ folder beside the answers."


def _some(places: Sequence[Place]) -> str:
    shown = ", ".join(" ".join(place) for place in places[:_IDS_SHOWN])
    return f"{counted(len(places), 'question')} ({shown}{', ...' if len(places) > _IDS_SHOWN else ''})"
