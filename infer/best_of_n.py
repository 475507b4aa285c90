"""Best-of-n: a model samples traces, a verifier scores their steps, and a rule picks among them."""

import logging
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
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
from explore.models.protocol import Basis, Completion, Model, mean_mass, warn_of_inexact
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
CANDIDATES_FILE = "candidates.jsonl"
_EXAMPLE_FILE = "example.json"
_LEAST_MASS = 0.5
_WEIGHTED = "weighted-"
_TRACE_SCORES: dict[str, Callable[[Sequence[float]], float]] = {
    "majority": lambda _: 1.0,
    "avg": fmean,
    "last": lambda scores: scores[-1],
    "min": min,
    "prod": lambda scores: math.fsum(math.log(max(score, sys.float_info.min)) for score in scores),
}


class TraceAggregator:
    """Picks among one question's traces. A trace whose answer is None has no vote."""

    def __init__(self, answers: Sequence[str | None], step_scores: Sequence[Sequence[float]]) -> None:
        self._votes = np.array([answer is not None for answer in answers])
        texts = [normalize_answer(answer or "") for answer in answers]
        self._answers = np.unique(texts, return_inverse=True)[1]
        self._scores = {
            name: np.array([score(steps) if self._votes[at] else 0.0 for at, steps in enumerate(step_scores)])
            for name, score in _TRACE_SCORES.items()
        }

    def winners(self, rule: Rule, subsets: NDArray[np.intp]) -> NDArray[np.intp]:
        """Picks a trace from each row. The first wins a tie, and any vote beats having none."""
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


@dataclass(frozen=True)
class Candidates:
    """A line in DEL-ToM's shape. `answers` are the traces, and `options` are as the model saw them."""

    question: str
    answer: str | None
    answers: tuple[str, ...]
    step_scores: tuple[tuple[float, ...], ...]
    story: str | None = None
    story_hash: str | None = None
    id: str | None = None
    options: tuple[str, ...] = ()
    letters: str = ""  # Each option has this letter in the test set.

    def final_answers(self) -> list[str | None]:
        return [
            read_final_answer(text, self.options) if scores else None
            for text, scores in zip(self.answers, self.step_scores, strict=True)
        ]

    def render_turns(self) -> list[tuple[str, ...]]:
        """Gives the verifier's turns for each trace. An unparsable trace has none."""
        parsed = (read_trace(text, self.options) for text in self.answers)
        return [render_verifier_turns(self.question, trace.lines()) if trace else () for trace in parsed]

    def choose_letter(self, rule: Rule) -> str | None:
        answers = self.final_answers()
        answer = answers[TraceAggregator(answers, self.step_scores).winner(rule)]
        return None if answer is None else self.letters[self.options.index(answer)]


def candidates_beside(predictions: Path) -> Path:
    return predictions.with_name(f"{predictions.stem}.{CANDIDATES_FILE}")


def read_candidates(path: Path) -> list[Candidates]:
    pools = list(map(_read_pool, read_lines(path)))
    places = [(pool.story, pool.id) for pool in pools if pool.id]
    if len(set(places)) < len(places):
        raise DataError(str(path), "", "has a story's question twice; keep one")
    return pools


def fill_answers(pools: Sequence[Candidates], key_path: Path | None, file: Path) -> Iterator[Candidates]:
    """The key supplies the answers that the file lacks."""
    key = read_key(key_path, {pool.story or "" for pool in pools}) if key_path else {}
    for pool in pools:
        truth = key.get((corpus.story_id(pool.story or ""), pool.id or ""))
        if pool.answer is None and truth and LETTERS[truth.key] in pool.letters:
            pool = replace(pool, answer=pool.options[pool.letters.index(LETTERS[truth.key])])
        if pool.answer is None:
            name = f"{pool.story} {pool.id}" if pool.id else repr(pool.question[:60])
            raise DataError(str(file), name, "has no answer; give --answers with the key that has it")
        yield pool


def _read_pool(line: Field) -> Candidates:
    written = line.get("answers").elements()
    texts = tuple("" if trace.value is None else trace.text(may_be_empty=True) for trace in written)
    scores = tuple(tuple(map(_read_score, steps.elements())) for steps in line.get("step_scores").elements())
    if not texts or len(scores) != len(texts):
        raise line.error(
            f"has {len(texts)} answers and {len(scores)} lists of step_scores; give one list for each trace, "
            "and an empty one if it is unparsable"
        )
    options = tuple(option.line() for option in field.elements()) if (field := line.find("options")) else ()
    story, story_hash, name, letters = (
        str(field.value).strip() or None if (field := line.find(key)) else None
        for key in ("story", "story_hash", "id", "letters")
    )
    if len(letters or options) != len(options):
        raise line.error("should have one of its 'letters' for each of its 'options'")
    question = line.get("question").text()
    answer = _read_answer(field, options) if (field := line.find("answer")) else None
    return Candidates(question, answer, texts, scores, story, story_hash, name, options, letters or "")


def _read_answer(field: Field, options: Sequence[str]) -> str:
    answer = find_named_option(field.line(), options) if options else field.line()
    if answer is None or not normalize_answer(answer):
        raise field.error("is not among the options" if options else "has no letters or digits")
    return answer


def _read_score(field: Field) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(field.value, bool) and 0 <= (score := float(field.value)) <= 1:
            return score
    raise field.error(f"should be a number from 0 to 1, but is {str(field.value)[:40]!r}")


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
    masses = [story.mass for story in step_scores.values() if story.mass is not None]
    if masses and fmean(masses) < _LEAST_MASS:
        log.warning(
            "+ and - held only %.0f%% of the verifier's next token. Is it one that `explore verifier "
            "train` made?",
            100 * fmean(masses),
        )
    warn_of_inexact(sum((story.bases for story in step_scores.values()), Counter()))
    return step_scores


async def _review(run: Run, stage: str, own: str, worker: Worker, story: str) -> StepScores:
    traced = run.store(stage, StoryTraces)[story]
    by_trace = [make_step_queries(traced.context, turns) for turns in traced.traces]
    # A beginning that traces share is asked about once, and comes just before what continues it.
    asked = sorted({review for reviews in by_trace for review in reviews}, key=lambda review: review.turns)
    with worker.asking(run, own, story) as model:
        scores = await model.review(asked)
    p_right = {review: math.exp(score.logprobs[0]) for review, score in zip(asked, scores, strict=True)}
    return StepScores(
        [tuple(p_right[review] for review in reviews) for reviews in by_trace],
        mean_mass(scores),
        len(scores),
        sum(score.tokens for score in scores),
        Counter(score.basis for score in scores),
    )


def example_so_far(run: Run, stage: str) -> bool | None:
    """Whether the stage's traces were asked for with an example, if it has any."""
    path = run.path / stage / _EXAMPLE_FILE
    return path.exists() and read_record(path, bool) if run.store(stage, StoryTraces) else None


def settle_example(run: Run, stage: str, settings: Settings) -> bool:
    """Decides whether to show an example: as is set, or else as so far, or else by the model."""
    # A model of `verifier train --writer` has learned the prompt without an example.
    names = filter(None, (settings.target.model, settings.target.weights))
    is_writer = any(Path(name).absolute().match("writer/train*/model") for name in names)
    choices = (settings.infer.example, example_so_far(run, stage), not is_writer)
    is_shown = next(choice for choice in choices if choice is not None)
    write_record(run.path / stage / _EXAMPLE_FILE, is_shown)
    if is_shown and settings.infer.example is None:
        log.info("The prompt has an example trace. For a tuned --writer, set infer.example to false.")
    return is_shown


async def sample_traces(
    model: Model, story: Story, entry: ChoiceQuestion, settings: Settings, with_example: bool
) -> list[str]:
    task = render_trace_task(story, entry.question, entry.options, with_example)
    most = settings.infer.step_tokens * (count_steps(story) + 1)
    replies = await sample_replies(model, render_steps(story), task, most, settings)
    # Stored verifiers and answers that were made without an example rest on their traces as written.
    return [add_step_headings(reply.text) if with_example else reply.text for reply in replies]


async def sample_replies(
    model: Model, context: str, task: str, max_tokens: int, settings: Settings
) -> list[Completion]:
    """A larger number of samples starts with the same ones, so their stored replies serve."""
    rng, how = stream(settings.seed, context, task), settings.infer
    seeds = [rng.getrandbits(31) for _ in range(how.sampled)]
    requests = [GenerationRequest(context, task, max_tokens, how.temperature, seed) for seed in seeds]
    return await model.generate(requests)
