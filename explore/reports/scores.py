"""What inference and annotation did, and the scores of answers and of replies."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import TYPE_CHECKING

from explore.core.stats import ClusteredMean, Difference
from explore.dialogue.annotate import FAILURES_FILE, Annotated
from explore.dialogue.judging import ELSEWHERE, PREFERRED, REPEATED
from explore.infer.answer_key import Place, read_type_name
from explore.infer.scoring import ALL, TRAINED_ON, UNSEEN, Scorecard
from explore.infer.workflows import Answers
from explore.reports.blocks import Block, Cell, Column, Grid, Note, counted, list_questions, percent
from explore.stories.story import STATES, ChoiceQuestion, Story

if TYPE_CHECKING:
    from explore.dialogue.metrics import ReplyScores


_FAILURES_SHOWN = 5


def present_scorecard(name: str, card: Scorecard) -> Iterator[Block]:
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


def present_comparison(first: str, second: str, differences: Mapping[str, Difference]) -> Iterator[Block]:
    yield Note(f"{first} minus {second}, paired on the questions that are scored:")
    sides = (Column("first", "chance"), Column("second", "chance"))
    columns = ("questions", "count", *sides, Column("difference", "points", "Points (95%)"))
    yield Grid("paired", columns, _list_differences(differences), _pick_main_group(differences))


def present_agreement(solved: Sequence[tuple[Story, ChoiceQuestion, str | None]]) -> Iterator[Block]:
    """The table has counts and no intervals, since the tracker is no sample of anything."""
    blank = sum(answer is None for *_, answer in solved)
    yield Note(
        f"Answered {counted(len(solved), 'question')}. The rules give no belief, and so null, for {blank:,}."
    )
    marks: dict[str, list[bool]] = defaultdict(list)
    for _, asked, answer in solved:
        if asked.answer is not None:
            for name in (read_type_name(asked.id), ALL):
                marks[name].append(answer == asked.right_option)
    if marks:
        rows = ((name, len(marks[name]), sum(marks[name])) for name in (*sorted(marks.keys() - {ALL}), ALL))
        yield Grid("agreement", ("questions", "count", Column("same", "count", "As published")), rows, ALL)


def present_answers(answers: Answers) -> Iterator[Block]:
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


def _list_differences(differences: Mapping[str, Difference]) -> Iterator[tuple[Cell, ...]]:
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


def present_annotation(done: Annotated) -> Iterator[Block]:
    given = f" {counted(done.given, done.unit)} had states already." if done.given else ""
    held_out = f" {done.held_out:,} are held out for testing." if done.held_out else ""
    skipped = f" Skipped {len(done.skipped):,} that could not be read." if done.skipped else ""
    yield Note(f"Model-labelled {counted(done.written, done.unit)}.{given}{held_out}{skipped}")
    if done.failures:
        shown = (f"  {name}: {cause}" for name, cause in islice(done.failures.items(), _FAILURES_SHOWN))
        heading = f"Left out {counted(len(done.failures), done.unit)}, all listed in {FAILURES_FILE}:"
        yield Note.warning("\n".join((heading, *shown)))
    if not done.agreements:
        return
    columns = (Column("nearest", "share"), Column("alike", "share"), Column("elsewhere", "chance"))
    grid = Grid("agreement", ("state", "count", "chance", *columns))
    every = [(story, mark) for story, marks in done.agreements.items() for mark in marks]
    for state in ("all", *STATES):
        marks = [(story, mark) for story, mark in every if state in ("all", mark.state)]
        grid.add(
            state,
            len(marks),
            fmean(mark.chance for _, mark in marks),
            ClusteredMean((story, mark.nearest) for story, mark in marks).share(),
            ClusteredMean((story, mark.alike) for story, mark in marks).share(),
            fmean(mark.alike_elsewhere for _, mark in marks),
            strong=state == "all",
        )
    yield grid
    yield Note.quiet(
        f"Against the true sketches of {counted(len(done.agreements), 'story')}, by shared words, so a "
        "paraphrase can be missed. Nearest: of the true states, it is closest to its own scenario's. "
        "Alike: it says much the same as that. Elsewhere: it does so of another scenario's."
    )


def present_reply_scores(
    names: Sequence[str], cards: Sequence["ReplyScores"], differences: Mapping[str, Difference]
) -> Iterator[Block]:
    columns = ("metric", "count", Column("value", "number", "Value (95%)"), Column("zero", "number", "All 0"))
    for name, card in zip(names, cards, strict=True):
        if card.turns < card.turns_in_file:
            yield Note.warning(
                f"Partial: only {card.turns:,} of the {card.turns_in_file:,} turns are scored."
            )
        yield Note(
            f"{name}: {counted(card.turns, 'turn')}. Missing, and counted as wrong: {card.missing_replies:,} "
            f"replies and {card.missing_emotions:,} emotions. Cut off: {card.cut_off:,}. "
            "Intervals are by chat.",
            "warning" if card.missing_replies or card.missing_emotions else "plain",
        )
        rows = ((metric, row.value.count, row.value, row.baseline) for metric, row in card.metrics.items())
        yield Grid("metrics", columns, rows)
    if names[1:]:
        yield from present_reply_differences(names[0], names[1], differences)


def present_reply_differences(
    first: str, second: str, differences: Mapping[str, Difference]
) -> Iterator[Block]:
    yield Note(f"{first} minus {second}, paired on the turns that are scored:")
    sides = (Column("first", "number"), Column("second", "number"))
    columns = ("metric", "count", *sides, Column("difference", "number", "Difference (95%)"))
    yield Grid("paired", columns, _list_differences(differences))
    planted = [differences[kind].difference for kind in (ELSEWHERE, REPEATED) if kind in differences]
    if PREFERRED in differences and sum(lead.is_above(0) for lead in planted) < 2:
        yield Note.warning(
            "This judge is not shown to prefer a true reply to a planted one, so do not rely on its choices "
            "or ratings. Use a stronger --judge, or more chats if the intervals are wide."
        )
