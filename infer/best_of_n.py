"""The rules by which best-of-n picks a trace.

Sampled traces with their step scores, as JSON Lines in DEL-ToM's candidate shape.

Has the verifier score stored conversations turn by turn. It runs after the model that wrote them.

The first half of best-of-n: the model writes traces, which are then put in the verifier's form.
"""

import logging
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from explore.core.errors import DataError
from explore.core.progress import Progress
from explore.core.seeds import stream
from explore.infer.answer_key import read_key
from explore.models.protocol import Basis, Model, mean_mass, warn_of_inexact
from explore.prompts.render import GenerationRequest
from explore.prompts.traces import (
    add_step_headings,
    count_steps,
    find_named_option,
    make_step_queries,
    normalize_answer,
    read_final_answer,
    read_trace,
    render_steps,
    render_trace_task,
    render_verifier_turns,
)
from explore.questions.question import LETTERS
from explore.runner.pool import Worker, open_worker
from explore.runner.stage import StageSpec, open_stage
from explore.runs.run import Run
from explore.settings.schema import Rule, Settings
from explore.stories import corpus
from explore.stories.json_fields import Field, read_lines
from explore.stories.story import ChoiceQuestion, Story
from explore.system.files import read_record, write_record

log = logging.getLogger(__name__)

RULES: tuple[Rule, ...] = get_args(Rule)

_WEIGHTED = "weighted-"
_TRACE_SCORES: dict[str, Callable[[Sequence[float]], float]] = {
    "majority": lambda _: 1.0,
    "avg": fmean,
    "last": lambda scores: scores[-1],
    "min": min,
    "prod": lambda scores: math.fsum(math.log(max(each, sys.float_info.min)) for each in scores),
}


class TraceAggregator:
    """One question's traces. One whose answer is None has no vote."""

    def __init__(self, answers: Sequence[str | None], step_scores: Sequence[Sequence[float]]) -> None:
        numbers: dict[str, int] = {}
        self._votes = np.array([answer is not None for answer in answers])
        self._answers = np.array(
            [numbers.setdefault(normalize_answer(each or ""), len(numbers)) for each in answers]
        )
        self._scores = {
            name: np.array(
                [
                    score(steps) if votes else 0.0
                    for steps, votes in zip(step_scores, self._votes, strict=True)
                ]
            )
            for name, score in _TRACE_SCORES.items()
        }

    def winners(self, rule: Rule, subsets: NDArray[np.intp]) -> NDArray[np.intp]:
        """A trace from each row: the first of tied ones, and one with no vote only if none has any."""
        rows, strength = np.arange(len(subsets)), self._scores[rule.removeprefix(_WEIGHTED)][subsets]
        if rule.endswith("prod"):  # Kept as logarithms, since a long trace's product can round to 0.
            strength = np.where(self._votes[subsets], strength, -sys.float_info.max)
            strength = np.exp(strength - strength.max(1, keepdims=True))
        if rule == "majority" or rule.startswith(_WEIGHTED):
            cells = self._answers[subsets] + rows[:, None] * (self._answers.max() + 1)
            strength = np.bincount(cells.ravel(), strength.ravel())[cells]
        best: NDArray[np.intp] = np.where(self._votes[subsets], strength, -1).argmax(1)
        return subsets[rows, best]

    def winner(self, rule: Rule) -> int:
        return int(self.winners(rule, np.arange(len(self._votes))[None])[0])


CANDIDATES_FILE = "candidates.jsonl"


@dataclass(frozen=True)
class Candidates:
    """`answers` are the traces. `options` are as the model saw them, with their `letters` in the file."""

    question: str
    answer: str | None
    answers: tuple[str, ...]
    step_scores: tuple[tuple[float, ...], ...]
    story: str | None = None
    story_hash: str | None = None
    id: str | None = None
    options: tuple[str, ...] = ()
    letters: str = ""

    def final_answers(self) -> list[str | None]:
        return [
            read_final_answer(text, self.options) if scores else None
            for text, scores in zip(self.answers, self.step_scores, strict=True)
        ]


def candidates_beside(predictions: Path) -> Path:
    return predictions.with_name(f"{predictions.stem}.{CANDIDATES_FILE}")


def read_candidates(path: Path) -> list[Candidates]:
    found = list(map(_candidates, read_lines(path)))
    if len({(each.story, each.id) for each in found if each.id}) < sum(bool(each.id) for each in found):
        raise DataError(str(path), "", "has a story's question twice; keep one")
    return found


def with_answers(questions: Sequence[Candidates], key_path: Path | None, file: Path) -> Iterator[Candidates]:
    """The key supplies the answers that the file lacks."""
    key = read_key(key_path, {each.story or "" for each in questions}) if key_path else {}
    for each in questions:
        truth = key.get((corpus.story_id(each.story or ""), each.id or ""))
        if each.answer is None and truth and LETTERS[truth.key] in each.letters:
            each = replace(each, answer=each.options[each.letters.index(LETTERS[truth.key])])
        if each.answer is None:
            name = f"{each.story} {each.id}" if each.id else repr(each.question[:60])
            raise DataError(str(file), name, "has no answer; give --answers with the key that has it")
        yield each


def _candidates(line: Field) -> Candidates:
    texts = tuple(
        "" if each.value is None else each.text(may_be_empty=True) for each in line.get("answers").elements()
    )
    scores = tuple(tuple(map(_score, each.elements())) for each in line.get("step_scores").elements())
    if not texts or len(scores) != len(texts):
        raise line.error(
            f"has {len(texts)} answers and {len(scores)} lists of step_scores; give one list for each trace, "
            "and an empty one if it is unparsable"
        )
    options = tuple(each.line() for each in found.elements()) if (found := line.find("options")) else ()
    story, story_hash, name, letters = (
        str(found.value).strip() or None if (found := line.find(key)) else None
        for key in ("story", "story_hash", "id", "letters")
    )
    if len(letters or options) != len(options):
        raise line.error("should have one of its 'letters' for each of its 'options'")
    question, answer = line.get("question").text(), _answer(line.find("answer"), options)
    return Candidates(question, answer, texts, scores, story, story_hash, name, options, letters or "")


def _answer(field: Field | None, options: Sequence[str]) -> str | None:
    if field is None:
        return None
    answer = find_named_option(field.line(), options) if options else field.line()
    if answer is None or not normalize_answer(answer):
        raise field.error("is not among the options" if options else "has no letters or digits")
    return answer


def _score(field: Field) -> float:
    try:
        if not isinstance(field.value, bool) and 0 <= (score := float(field.value)) <= 1:
            return score
    except (TypeError, ValueError, OverflowError):
        pass
    raise field.error(f"should be a number from 0 to 1, but is {str(field.value)[:40]!r}")


_LEAST_MASS = 0.5


@dataclass(frozen=True)
class StoryTraces:
    """One story, and the user's turns of each trace about it."""

    context: str
    traces: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class StepScores:
    """`scores` has the probability of `+` after each turn. `mass` is the marks' share of the next token."""

    scores: list[tuple[float, ...]]
    mass: float | None
    prompts: int
    tokens: int
    bases: Counter[Basis]


async def score_steps(
    run: Run, stage: str, stories: Sequence[str], settings: Settings, progress: Progress
) -> dict[str, StepScores]:
    """Each story has a `StoryTraces` in the `stage`. Every verifier keeps its replies apart."""
    fixed = {"verifier.system_prompt": settings.verifier.system_prompt}
    spec = StageSpec(f"{stage}/verifier", fixed, "verifier", per_model=True, keeps_status=False)
    async with open_stage(run, spec, partial(open_worker, "verifier"), settings, progress) as own:
        step_scores = await own.map(stories, partial(_review, run.for_workers(), stage, own.name))
    masses = [each.mass for each in step_scores.values() if each.mass is not None]
    if masses and fmean(masses) < _LEAST_MASS:
        log.warning(
            "+ and - held only %.0f%% of the verifier's next token. Is it one that `explore verifier "
            "train` made?",
            100 * fmean(masses),
        )
    warn_of_inexact(sum((each.bases for each in step_scores.values()), Counter()))
    return step_scores


async def _review(run: Run, stage: str, own: str, worker: Worker, story: str) -> StepScores:
    traced = run.store(stage, StoryTraces)[story]
    each = [make_step_queries(traced.context, turns) for turns in traced.traces]
    # A beginning that traces share is asked about once, and comes just before what continues it.
    asked = sorted({review for reviews in each for review in reviews}, key=lambda review: review.turns)
    with worker.asking(run, own, story) as model:
        scores = await model.review(asked)
    p_right = {review: math.exp(score.logprobs[0]) for review, score in zip(asked, scores, strict=True)}
    return StepScores(
        [tuple(p_right[review] for review in reviews) for reviews in each],
        mean_mass(scores),
        len(scores),
        sum(score.tokens for score in scores),
        Counter(score.basis for score in scores),
    )


_EXAMPLE_FILE = "example.json"


def example_so_far(run: Run, stage: str) -> bool | None:
    """Whether the stage's traces were asked for with an example, if it has any."""
    path = run.path / stage / _EXAMPLE_FILE
    return path.exists() and read_record(path, bool) if run.store(stage, StoryTraces) else None


def settle_example(run: Run, stage: str, settings: Settings) -> bool:
    """Whether to show one: as is set, or as so far, or else to all but a writer of ours."""
    choices = (settings.infer.example, example_so_far(run, stage), not _is_writer(settings))
    is_shown = next(each for each in choices if each is not None)
    write_record(run.path / stage / _EXAMPLE_FILE, is_shown)
    if is_shown and settings.infer.example is None:
        log.info("The prompt has an example trace. For a tuned --writer, set infer.example to false.")
    return is_shown


def _is_writer(settings: Settings) -> bool:
    """A model of `verifier train --writer` has learned the prompt without an example."""
    names = filter(None, (settings.target.model, settings.target.weights))
    return any(Path(name).absolute().match("writer/train*/model") for name in names)


async def sample_traces(
    model: Model, story: Story, entry: ChoiceQuestion, settings: Settings, with_example: bool = False
) -> list[str]:
    """A larger number of samples starts with the same ones, so their stored replies serve."""
    context, how = render_steps(story), settings.infer
    task = render_trace_task(story, entry.question, entry.options, with_example)
    rng, most = stream(settings.seed, context, task), how.step_tokens * (count_steps(story) + 1)
    requests = [
        GenerationRequest(context, task, most, how.temperature, rng.getrandbits(31))
        for _ in range(how.sampled)
    ]
    texts = [each.text for each in await model.generate(requests)]
    # Not otherwise, since the verifiers and answers of earlier releases rest on their traces as written.
    return list(map(add_step_headings, texts)) if with_example else texts


def turns_of(pool: Candidates) -> list[tuple[str, ...]]:
    """An unparsable trace has none."""
    traces = (read_trace(text, pool.options) for text in pool.answers)
    return [render_verifier_turns(pool.question, trace.lines()) if trace else () for trace in traces]


def story_traces(story: Story, pools: Sequence[Candidates]) -> StoryTraces:
    return StoryTraces(render_steps(story), tuple(turns for pool in pools for turns in turns_of(pool)))


def chosen_letter(pool: Candidates, rule: Rule) -> str | None:
    answers = pool.final_answers()
    answer = answers[TraceAggregator(answers, pool.step_scores).winner(rule)]
    return None if answer is None else pool.letters[pool.options.index(answer)]
