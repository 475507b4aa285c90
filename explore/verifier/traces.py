"""Makes true belief traces, and marks the steps of planted and sampled traces against them.

The truth comes from the tracker for generated, Hi-ToM and ToMi stories, and from the sketch for DynToM's.
"""

import logging
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from explore.core.errors import DataError, ExploreError
from explore.core.seeds import shuffled, stream
from explore.prompts.render import RIGHT, WRONG, render_turns
from explore.prompts.traces import (
    NOT_KNOWN,
    UNKNOWN,
    Trace,
    TraceStep,
    find_named_option,
    normalize_answer,
    render_steps,
    render_verifier_turns,
    split_sentences,
)
from explore.questions.question import sketch_of
from explore.questions.question_file import make_published_questions
from explore.questions.similarity import Similarity
from explore.questions.types import questions_of
from explore.runs.records import Item
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.stories import corpus
from explore.stories.corpus import HeldOut, find_held_out_folders
from explore.stories.dyntom import LoadedTrial
from explore.stories.readers import reader_of, sentences_of
from explore.stories.story import ChoiceQuestion, Story
from explore.train.rows import Conversation
from explore.worlds.generator import ActionSequence, replay
from explore.worlds.questions import NO, YES, YES_OR_NO, WorldQuestion, ask_about_beliefs, ask_about_facts
from explore.worlds.solve import trace_answer
from explore.worlds.stage import draw_question_set, find_usable_settings, replay_result

log = logging.getLogger(__name__)
TraceSource = Literal["true", "planted", "sampled", "contrast"]

# Of planted faults, the shares that are a wrong final answer and an early end. The rest are wrong steps.
_WRONG_ANSWER, _EARLY_END = 0.25, 0.05
# How much likelier a fault is at a step that changes the answer or names a rival, as models err there.
_AT_A_TURN = 5
_LEAST_OVERLAP = 0.7


@dataclass(frozen=True)
class LabelledTrace:
    """A trace up to its first wrong line, so that earlier marks are all right, as they are when scoring."""

    question: str
    source: TraceSource
    turns: tuple[str, ...]
    ends_right: bool

    @property
    def marks(self) -> tuple[str, ...]:
        return (*[RIGHT] * (len(self.turns) - 1), RIGHT if self.ends_right else WRONG)

    def conversation(self, story: Story) -> Conversation:
        turns = tuple(zip(render_turns(render_steps(story), self.turns), self.marks, strict=True))
        return Conversation(story.id, story.text_hash(), self.question, self.source, turns)


@dataclass(frozen=True)
class TracedQuestion:
    """A question with its true trace. `rivals` has, for each step, wrong ones that could stand there."""

    entry: ChoiceQuestion
    trace: Trace
    rivals: tuple[tuple[TraceStep, ...], ...]

    def label(self, source: TraceSource, lines: tuple[str, ...], ends_right: bool) -> LabelledTrace:
        turns = render_verifier_turns(self.entry.question, lines)
        return LabelledTrace(self.entry.id, source, turns, ends_right)


@dataclass(frozen=True)
class TracedStory:
    story: Story
    problems: tuple[TracedQuestion, ...]

    @property
    def entries(self) -> list[ChoiceQuestion]:
        return [problem.entry for problem in self.problems]


def generate_cases(settings: Settings) -> Iterator[TracedStory]:
    places = find_usable_settings(settings.worlds)
    for name in (f"world{at + 1}" for at in range(settings.verifier.stories)):
        asked = draw_question_set(name, places, settings.worlds, settings.seed)
        yield _trace_world(name, asked.sequence, asked.items)


def read_cases(source: Path, settings: Settings, skipped: list[DataError]) -> Iterator[TracedStory]:
    """In a workspace, only `train/` is read."""
    if (run := Run(source)).exists() and not corpus.holds_trials(source):
        if not run.kind.is_proved:
            raise ExploreError(f"{source} was not made by `explore worlds search`. Give its stories instead.")
        for result in run.results.values():
            yield _trace_world(result.story.id, replay_result(result), result.kept)
        return
    trials = corpus.find_trials(source, ["train"])
    if benchmark := [trial for trial in trials if isinstance(trial, LoadedTrial) and not trial.source]:
        yield from _trace_benchmark(benchmark, source)
        return
    held_out = HeldOut([*find_held_out_folders(source), *map(Path, settings.held_out)])
    for story in corpus.load_sketched_stories(trials, skipped):
        held_out.refuse([story])
        yield _trace_sketch(story, settings.seed)


def plant_fault(problem: TracedQuestion, rng: random.Random) -> LabelledTrace:
    trace, options, weights = problem.trace, problem.entry.options, _weigh_faults(problem)
    if (draw := rng.random()) < _EARLY_END and len(trace.steps) > 1:
        lines = Trace(trace.steps[: rng.randrange(1, len(trace.steps))], rng.choice(options)).lines()
    elif draw < _EARLY_END + _WRONG_ANSWER or not any(weights):
        answer = rng.choice([option for option in options if option != trace.answer])
        lines = Trace(trace.steps, answer).lines()
    else:
        [at] = rng.choices(range(len(weights)), weights)
        tempting = _find_tempting(problem, at)
        wrong = rng.choice(tempting if tempting and rng.random() < 0.5 else problem.rivals[at])
        lines = (*trace.lines()[:at], wrong.line())
    return problem.label("planted", lines, ends_right=False)


def make_contrast(problem: TracedQuestion, rng: random.Random) -> list[LabelledTrace]:
    """Gives the deciding step alone: once as it is, and once with a fault that a model is likely to make.

    That step is the last scenario that the question names, or else the last one that is easy to get wrong.
    """
    named, weights = re.findall(r"\bscenario (\d+)", problem.entry.question), _weigh_faults(problem)
    at = int(named[-1]) - 1 if named else max(reversed(range(len(weights))), key=weights.__getitem__)
    if not problem.rivals[at]:
        return []
    right, wrong = problem.trace.steps[at], rng.choice(_find_tempting(problem, at) or problem.rivals[at])
    return [problem.label("contrast", (step.line(),), step is right) for step in (right, wrong)]


def label_sample(problem: TracedQuestion, story: Story, trace: Trace) -> LabelledTrace | None:
    """Steps are aligned by number, and one out of turn is wrong. It ends before one that cannot be told."""
    truth, lines = problem.trace, trace.lines()
    in_words = partial(_agrees_in_words, similarity=Similarity(story.main_character))
    agrees = in_words if story.sketch else _agrees
    for at, step in enumerate(trace.steps):
        is_in_turn = step.number == at + 1 <= len(truth.steps)
        is_right = is_in_turn and agrees(step, problem)
        if is_right is None:
            return problem.label("sampled", lines[:at], ends_right=True) if at else None
        if not is_right:
            return problem.label("sampled", lines[: at + 1], ends_right=False)
    is_right = len(trace.steps) == len(truth.steps) and trace.answer == truth.answer
    return problem.label("sampled", lines, ends_right=is_right)


def _trace_world(name: str, sequence: ActionSequence, items: Sequence[Item]) -> TracedStory:
    beliefs = ask_about_beliefs(sequence.world, max(item.order or 1 for item in items))
    questions = {question.text: question for question in (*beliefs, *ask_about_facts(sequence))}
    ends = range(1, len(sequence.actions) + 1)
    pasts = [replay(sequence.world.setting, sequence.actions[:end]) for end in ends]
    problems = []
    for item in items:
        entry = ChoiceQuestion(item.id, item.question, item.texts, item.answer)
        asked = questions[item.question]
        events = [(past.actions[-1].sentence(), _answer_after(past, asked)) for past in pasts]
        problems.append(_trace_events(entry, events))
    return TracedStory(Story.of_text(name, sequence.text()), tuple(problems))


def _answer_after(sequence: ActionSequence, question: WorldQuestion) -> str:
    if question.type == "memory":
        return question.answer if len(sequence.actions) > (question.step or 0) else UNKNOWN
    value = sequence.world.beliefs.value(question.fact, question.chain)
    if question.answer in YES_OR_NO:
        return YES if value else NO
    if not isinstance(value, str):
        return UNKNOWN
    return sequence.world.setting.room_of[value] if question.answer in sequence.world.setting.rooms else value


def _trace_benchmark(trials: Sequence[LoadedTrial], source: Path) -> Iterator[TracedStory]:
    disputed = 0
    for trial in trials:
        (story, questions), problems = trial.content, []
        for asked in questions:
            if not (reader := reader_of(asked)).tracker:
                raise DataError(str(source), "", f"is {reader.title}'s, whose stories no tracker can follow")
            values = [value or UNKNOWN for value in trace_answer(story, asked, source)]
            if values[-1] in asked.options and (asked.answer is None or asked.right_option == values[-1]):
                entry = replace(asked, answer=asked.options.index(values[-1]))
                problems.append(_trace_events(entry, list(zip(sentences_of(story), values, strict=True))))
            else:
                disputed += 1
        if problems:
            yield TracedStory(story, tuple(problems))
    if disputed:
        log.warning("%s: left out %d questions on which the tracker and the file differ.", source, disputed)


def _trace_events(entry: ChoiceQuestion, events: Sequence[tuple[str, str]]) -> TracedQuestion:
    """`events` has each event's text and the answer after it, which all its sentences take."""
    lines = [(sentence, value) for text, value in events for sentence in split_sentences(text)]
    steps = tuple(TraceStep(number, *line) for number, line in enumerate(lines, 1))
    told = " ".join(text for text, _ in events)
    offered = (option for option in entry.options if option in told or option in YES_OR_NO)
    values = dict.fromkeys((*(step.value for step in steps), *offered))
    rivals = tuple(
        tuple(replace(step, value=value) for value in values if value != step.value) for step in steps
    )
    return TracedQuestion(entry, Trace(steps, entry.options[entry.answer or 0]), rivals)


def _trace_sketch(story: Story, seed: int) -> TracedStory:
    """A question's steps are the state that it asks about, scenario by scenario."""
    similarity, steps, rivals = Similarity(story.main_character), {}, {}

    def differs(step: TraceStep, other: TraceStep) -> bool:
        return not (similarity.alike(step.value, other.value) or similarity.alike(step.text, other.text))

    for state, track in sketch_of(story).tracks.items():
        pairs = zip(track.long, track.short, strict=True)
        steps[state] = tuple(TraceStep(number, *pair) for number, pair in enumerate(pairs, 1))
        rivals[state] = tuple(
            tuple(replace(other, number=step.number) for other in steps[state] if differs(step, other))
            for step in steps[state]
        )
    states, problems = {question.id: question.state for question in questions_of(story)}, []
    for entry in shuffled(make_published_questions(story, seed), stream(seed, story.id, "traces")):
        trace = Trace(steps[states[entry.id]], entry.options[entry.answer or 0])
        problems.append(TracedQuestion(entry, trace, rivals[states[entry.id]]))
    return TracedStory(story, tuple(problems))


def _agrees(step: TraceStep, problem: TracedQuestion) -> bool | None:
    """A value may be an option's letter, or stand in a phrase; one that hedges gives None."""
    steps, rivals = problem.trace.steps[: step.number], problem.rivals[step.number - 1]
    given = normalize_answer(find_named_option(step.value, problem.entry.options) or step.value)
    wanted = normalize_answer(steps[-1].value)
    if given in NOT_KNOWN:
        # A yes-or-no answer starts as no, and until something bears on it, unknown is as good.
        is_open = {earlier.value for earlier in steps} == {NO} and steps != problem.trace.steps
        return wanted == UNKNOWN or is_open
    forms = {wanted, *(normalize_answer(rival.value) for rival in rivals)}
    named = {given} & forms or {form for form in forms if f" {form} " in f" {given} "}
    if len(named) > 1 or (given not in forms and _is_denial(given)):
        return None
    return named == {wanted}


def _agrees_in_words(step: TraceStep, problem: TracedQuestion, similarity: Similarity) -> bool | None:
    """A sketch's states are free text, so words unlike all of them may be a paraphrase, and give None."""
    is_denial = _is_denial(normalize_answer(step.value))

    def says(other: TraceStep) -> bool:
        is_close = similarity.overlap(step.value, other.value) >= _LEAST_OVERLAP
        return is_close and is_denial == _is_denial(normalize_answer(other.value))

    if says(problem.trace.steps[step.number - 1]):
        return True
    return False if any(map(says, problem.rivals[step.number - 1])) else None


def _is_denial(form: str) -> bool:
    return not {"not", "no", "never", "t"}.isdisjoint(form.split())


def _weigh_faults(problem: TracedQuestion) -> list[int]:
    steps = enumerate(problem.rivals)
    return [_AT_A_TURN if _find_tempting(problem, at) else min(1, len(rivals)) for at, rivals in steps]


def _find_tempting(problem: TracedQuestion, at: int) -> list[TraceStep]:
    """A tempting rival misses a change, or takes up what the sentence says."""
    before = problem.trace.steps[max(0, at - 1)]
    return [rival for rival in problem.rivals[at] if rival.value == before.value or rival.value in rival.text]
