"""A scorecard, a comparison of two, and what inference did."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from explore.core.stats import Difference
from explore.infer.answer_key import Place, type_of
from explore.infer.scoring import ALL, TRAINED_ON, UNSEEN, Scorecard
from explore.infer.stage import Answers
from explore.reports.blocks import Block, Cell, Column, Grid, Note, counted, list_questions, percent
from explore.stories.story import ChoiceQuestion, Story


def scorecard_blocks(name: str, card: Scorecard) -> Iterator[Block]:
    overall = card.groups[ALL].accuracy
    intervals = "Intervals are by story." if overall.stories > 1 else "An interval needs two stories."
    yield Note(f"{name}: {counted(overall.stories, 'story')}. {intervals}")
    if card.is_partial:
        yield Note.warning(
            f"Partial: only {overall.count:,} of the {counted(card.of_key.count, 'question')} are scored "
            f"({overall.count / card.of_key.count:.1%}). On all, accuracy is {percent(card.of_key)}."
        )
    fell_back = [Column("fallbacks", "count", "Fell back to direct")] if card.workflow else []
    grid = Grid("scores", ("questions", "count", "chance", "accuracy", *fell_back))
    for group, row in card.groups.items():
        cells = (row.accuracy.count, "?" if row.chance is None else row.chance, row.accuracy)
        fallbacks = [row.fallbacks] if card.workflow else []
        grid.add(group, *cells, *fallbacks, strong=group == _pick_main_group(card.groups))
    yield grid
    yield from map(Note.warning, _describe_faults(card))


def comparison_blocks(first: str, second: str, differences: Mapping[str, Difference]) -> Iterator[Block]:
    yield Note(f"{first} minus {second}, paired on the questions that are scored:")
    sides = (Column("first", "chance"), Column("second", "chance"))
    columns = ("questions", "count", *sides, Column("difference", "points", "Points (95%)"))
    yield Grid("paired", columns, list_differences(differences), _pick_main_group(differences))


def agreement_blocks(solved: Sequence[tuple[Story, ChoiceQuestion, str | None]]) -> Iterator[Block]:
    """The table has counts and no intervals, since the tracker is no sample of anything."""
    blank = sum(answer is None for *_, answer in solved)
    yield Note(
        f"Answered {counted(len(solved), 'question')}. The rules give no belief, and so null, for {blank:,}."
    )
    marks: dict[str, list[bool]] = defaultdict(list)
    for _, asked, answer in solved:
        if asked.answer is not None:
            for name in (type_of(asked.id), ALL):
                marks[name].append(answer == asked.right_option)
    if marks:
        rows = ((name, len(marks[name]), sum(marks[name])) for name in (*sorted(marks.keys() - {ALL}), ALL))
        yield Grid("agreement", ("questions", "count", Column("same", "count", "As published")), rows, ALL)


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


def list_differences(differences: Mapping[str, Difference]) -> Iterator[tuple[Cell, ...]]:
    for name, row in differences.items():
        yield name, row.difference.count, row.first, row.second, row.difference


def _pick_main_group(groups: Mapping[str, object]) -> str:
    return UNSEEN if TRAINED_ON in groups else ALL


def _describe_faults(card: Scorecard) -> Iterator[str]:
    if trained := card.groups.get(TRAINED_ON):
        test = f"Only the row '{UNSEEN}' is a test" if UNSEEN in card.groups else "No row is a test"
        yield f"{test}: a model was trained on {trained.accuracy.stories:,} of these stories."
    if card.has_failed:
        yield f"The workflow {card.workflow} failed: most of these answers are those of direct."
    if card.missing and not card.is_partial:
        yield (
            f"Missing, and counted as wrong: {_list_places(card.missing)}. To score only the answered ones, "
            "as after infer --limit, add --partial."
        )
    if card.unknown:
        yield f"Unknown, and ignored: {_list_places(card.unknown)}."
    if card.invalid:
        yield f"Not an offered letter, and counted as wrong: {_list_places(card.invalid)}."
    if card.groups[ALL].chance is None:
        yield "Chance and mental states need the questions. Put their test/ folder beside the answers."


def _list_places(places: Sequence[Place]) -> str:
    return list_questions([" ".join(place) for place in places])
