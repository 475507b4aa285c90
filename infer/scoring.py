"""Scores predictions by type and mental state, with intervals by story, and quizzes a model on items."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from pathlib import Path
from statistics import fmean

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.core.stats import ClusteredMean, Difference, Estimate
from explore.infer import answer_key
from explore.infer.answer_key import Place, first_group, mostly_fell_back, read_notes
from explore.models.protocol import Basis, Score, warn_of_inexact
from explore.prompts.render import Prompt, render_story
from explore.questions.composing import read_question
from explore.questions.question import LETTERS, OTHER
from explore.questions.types import ALL_TYPES
from explore.runner.pool import Worker, WorkerPool
from explore.runs.run import Run
from explore.runs.trials import as_question
from explore.stories import corpus
from explore.stories.columns import ColumnNames
from explore.stories.story import STATES, ChoiceQuestion, StoryQuestion

ALL, TRAINED_ON, UNSEEN = "all", "trained-on stories", "unseen stories"
Key = Mapping[Place, ChoiceQuestion]
_PLACES = {letter: at for at, letter in enumerate(LETTERS)}
_BATCH = 32
_QUIZ = "infer/quiz"


@dataclass(frozen=True)
class Accuracy:
    accuracy: Estimate
    chance: float | None  # It is None unless every question's options are known.
    fallbacks: int | None = None  # `direct` answered this many in place of a workflow that samples.


@dataclass(frozen=True)
class Scorecard:
    """`groups` cover the whole key, as `of_key` does, unless the card `is_partial`.

    `missing` answers are wrong, as are `invalid` ones, which name no offered option. `unknown` ones are not
    in the key. A `workflow` is named if it could fall back, and `has_failed` if it mostly did.
    """

    groups: dict[str, Accuracy]
    of_key: Estimate
    missing: list[Place]
    unknown: list[Place]
    invalid: list[Place]
    is_partial: bool = False
    workflow: str | None = None
    has_failed: bool = False


def score_files(
    files: Sequence[Path], answers: Path, columns: ColumnNames | None, partial: bool = False
) -> tuple[list[Scorecard], list[dict[str, Difference]]]:
    """Returns each file's card, and the first file minus each other.

    With `partial`, every figure is on the questions that all the files answer.
    """
    given = list(map(answer_key.read_predictions, files))
    key = answer_key.read_key(answers, {story for letters in given for story, _ in letters}, columns)
    given = [answer_key.match_story_names(letters, key) for letters in given]
    cards = [score_file(file, predictions, key) for file, predictions in zip(files, given, strict=True)]
    if partial and any(card.missing for card in cards):
        key = {place: truth for place, truth in key.items() if all(place in letters for letters in given)}
        if not key:
            raise ExploreError("The prediction files have no answered question in common.")
        cards = [
            replace(card, groups=score_file(file, predictions, key).groups, is_partial=True)
            for card, file, predictions in zip(cards, files, given, strict=True)
        ]
    others = zip(files[1:], given[1:], strict=True)
    return cards, [compare(given[0], other, _mark_seen(key, (files[0], file))) for file, other in others]


def score_file(file: Path, predictions: Mapping[Place, str], key: Key) -> Scorecard:
    """Scores the `predictions` that `file` holds, with what is noted beside it."""
    notes = read_notes(file)
    places = {(corpus.story_id(story), question) for story, question in notes.fell_back}
    card = score(predictions, _mark_seen(key, [file]), places if notes.workflow else None)
    return replace(card, workflow=notes.workflow, has_failed=mostly_fell_back(len(places), len(predictions)))


def _mark_seen(key: Key, files: Sequence[Path]) -> Key:
    """Stories that a file's model was trained on are no test, so they and the others each get a group."""
    trained = {corpus.story_id(story) for file in files for story in read_notes(file).trained_on}
    if not any(story in trained for story, _ in key):
        return key
    marked = {}
    for (story, name), truth in key.items():
        groups = (*(truth.groups or [first_group(truth)]), TRAINED_ON if story in trained else UNSEEN)
        marked[story, name] = replace(truth, groups=groups)
    return marked


def score(predictions: Mapping[Place, str], key: Key, fell_back: Set[Place] | None = None) -> Scorecard:
    if not (answered := [place for place in key if place in predictions]):
        given, wanted = (" ".join(next(iter(side), ("nothing",))) for side in (predictions, key))
        raise ExploreError(
            f"No prediction is for a question that has an answer. The predictions start with {given}, and "
            f"the answers with {wanted}. Check that --answers is for the same split, file or run, "
            "and that a table's rows have not been sorted since."
        )
    right, groups = _mark_answers(predictions, key), {}
    for name, places in _group_places(key).items():
        chances = [key[place].chance for place in places if key[place].options]
        groups[name] = Accuracy(
            ClusteredMean((place[0], right[place]) for place in places).share(),
            fmean(chances) if len(chances) == len(places) else None,
            None if fell_back is None else sum(place in fell_back for place in places),
        )
    missing = [place for place in key if place not in predictions]
    unknown = [place for place in predictions if place not in key]
    invalid = [p for p in answered if predictions[p] not in list(LETTERS[: len(key[p].options) or None])]
    return Scorecard(groups, groups[ALL].accuracy, missing, unknown, invalid)


def compare(first: Mapping[Place, str], second: Mapping[Place, str], key: Key) -> dict[str, Difference]:
    ours, theirs = _mark_answers(first, key), _mark_answers(second, key)
    return {
        name: Difference(
            fmean(ours[place] for place in places),
            fmean(theirs[place] for place in places),
            ClusteredMean((place[0], ours[place] - theirs[place]) for place in places).difference(),
        )
        for name, places in _group_places(key).items()
    }


def choose_by_type(given: Mapping[str, Mapping[Place, str]], key: Key) -> tuple[dict[str, str], Accuracy]:
    """Names the best of the `given` predictions for each type of question. Of those that tie, the first wins.

    The choice would beat every one of them on the stories that made it. So for its accuracy, each story is
    answered as the other stories would choose.
    """
    right = {name: _mark_answers(predictions, key) for name, predictions in given.items()}
    totals, own = Counter[tuple[str, str]](), Counter[tuple[str, str, str]]()
    types = {place: first_group(truth) for place, truth in key.items()}
    for name, marks in right.items():
        for place, mark in marks.items():
            totals[name, types[place]] += mark
            own[name, types[place], place[0]] += mark

    def choose(kind: str, left_out: str = "") -> str:
        return max(given, key=lambda name: totals[name, kind] - own[name, kind, left_out])

    letters = {place: given[choose(types[place], place[0])].get(place, "") for place in key}
    return {kind: choose(kind) for kind in sorted(set(types.values()))}, score(letters, key).groups[ALL]


def _mark_answers(predictions: Mapping[Place, str], key: Key) -> dict[Place, bool]:
    return {place: truth.accepts(_PLACES.get(predictions.get(place, ""), -1)) for place, truth in key.items()}


def _group_places(key: Key) -> dict[str, list[Place]]:
    groups: dict[str, list[Place]] = defaultdict(list)
    own = {place: {first_group(truth), *(truth.groups or ())} for place, truth in key.items()}
    for place, truth in key.items():
        state = read_question(truth.question).state if truth.question else ALL
        for name in {ALL, *own[place], "other state" if state == OTHER else state}:
            groups[name].append(place)
    states = (*STATES, "other state") if groups.keys() & set(STATES) else ()
    others = sorted(set[str]().union(*own.values()) - {ALL, UNSEEN, TRAINED_ON, *ALL_TYPES, OTHER, *states})
    order = (UNSEEN, TRAINED_ON, ALL, *ALL_TYPES, *others, OTHER, *states)
    return {name: groups[name] for name in order if name in groups}


def list_quiz_items(run: Run) -> list[StoryQuestion]:
    """Lists the accepted items that the searched model has figures for, to compare with."""
    return [
        (story, as_question(story, verdict.item))
        for judgement in run.judgements()
        for story in [run.results[judgement.story].story]
        for verdict in judgement.verdicts
        if verdict.accepted and verdict.item.is_measured
    ]


async def evaluate(
    items: Sequence[StoryQuestion], pool: WorkerPool[Worker], run: Run, progress: Progress
) -> list[bool]:
    """Tells which items the model gets right. The caller has checked that `run`'s replies are its own."""
    prompts = [Prompt(render_story(story), asked.question, asked.options) for story, asked in items]
    answers, bases = dict[Prompt, int | None](), Counter[Basis]()
    by_story = [list(group) for _, group in groupby(prompts, key=lambda prompt: prompt.context)]
    chunks = (group[at : at + _BATCH] for group in by_story for at in range(0, len(group), _BATCH))
    batches = {str(number): batch for number, batch in enumerate(chunks)}

    def take(name: str, scores: list[Score]) -> None:
        for prompt, score in zip(batches[name], scores, strict=True):
            answers[prompt] = score.answer
            bases[score.basis] += 1
            progress.finish_one()

    async def score(worker: Worker, name: str) -> list[Score]:
        return await worker.cached(replies(), count=progress.count).score(batches[name])

    progress.start(len(items), 0, "questions")
    run.unchecked(_QUIZ).set_aside()
    with ExitStack() as closing:
        # The replies are opened only once the pool's checks have begun, so that the log keeps its sizes.
        replies = cache(lambda: closing.enter_context(run.replies(_QUIZ, "replies")))
        await pool.work(list(batches), score, take, run.unchecked(_QUIZ))
    warn_of_inexact(bases)
    return [asked.accepts(answers[prompt]) for (_, asked), prompt in zip(items, prompts, strict=True)]


def measure_accuracy(items: Sequence[StoryQuestion], right: Sequence[bool]) -> Accuracy:
    marks = ClusteredMean((story.id, mark) for (story, _), mark in zip(items, right, strict=True))
    return Accuracy(marks.share(), fmean(asked.chance for _, asked in items))
