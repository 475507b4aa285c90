"""True traces: from the tracker for generated, Hi-ToM and ToMi stories, and from the sketch for DynToM's."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from explore.core.errors import DataError, ExploreError
from explore.core.seeds import shuffled, stream
from explore.prompts.traces import UNKNOWN, Trace, TraceStep, split_sentences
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
from explore.stories.story import ChoiceQuestion, Story, Track
from explore.worlds.generator import ActionSequence, replay
from explore.worlds.questions import NO, YES, YES_OR_NO, WorldQuestion, belief_questions, fact_questions
from explore.worlds.solve import beliefs_in_turn
from explore.worlds.stage import random_question_set, sequence_of, usable_settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TracedQuestion:
    """A question with its true trace. `rivals` has, for each step, wrong ones that could stand there."""

    entry: ChoiceQuestion
    trace: Trace
    rivals: tuple[tuple[TraceStep, ...], ...]


@dataclass(frozen=True)
class TracedStory:
    story: Story
    problems: tuple[TracedQuestion, ...]


def generated_cases(settings: Settings) -> Iterator[TracedStory]:
    places = usable_settings(settings.worlds)
    for name in (f"world{at + 1}" for at in range(settings.verifier.stories)):
        asked = random_question_set(name, places, settings.worlds, settings.seed)
        yield _world_case(name, asked.sequence, asked.items)


def cases_in(source: Path, settings: Settings, skipped: list[DataError]) -> Iterator[TracedStory]:
    """Of a workspace, only `train/` is read."""
    if (run := Run(source)).exists() and not corpus.holds_trials(source):
        if not run.kind.is_proved:
            raise ExploreError(f"{source} was not made by `explore worlds search`. Give its stories instead.")
        yield from (_world_case(each.story.id, sequence_of(each), each.kept) for each in run.results.values())
        return
    trials = corpus.find_trials(source, ["train"])
    if benchmark := [trial for trial in trials if isinstance(trial, LoadedTrial) and not trial.source]:
        yield from _benchmark_cases(benchmark, source)
        return
    held_out = HeldOut([*find_held_out_folders(source), *map(Path, settings.held_out)])
    for story in corpus.load_sketched_stories(trials, skipped):
        held_out.refuse([story])
        yield _sketched_case(story, settings.seed)


def _world_case(name: str, sequence: ActionSequence, items: Sequence[Item]) -> TracedStory:
    order = max(item.order or 1 for item in items)
    questions = {
        each.text: each for each in (*belief_questions(sequence.world, order), *fact_questions(sequence))
    }
    so_far = [
        replay(sequence.world.setting, sequence.actions[:end]) for end in range(1, len(sequence.actions) + 1)
    ]
    problems = (
        _problem(
            ChoiceQuestion(item.id, item.question, item.texts, item.answer),
            [(each.actions[-1].sentence(), _answer_after(each, questions[item.question])) for each in so_far],
        )
        for item in items
    )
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


def _benchmark_cases(trials: Sequence[LoadedTrial], source: Path) -> Iterator[TracedStory]:
    disputed = 0
    for trial in trials:
        (story, questions), problems = trial.content, []
        for asked in questions:
            if not (reader := reader_of(asked)).tracker:
                raise DataError(str(source), "", f"is {reader.title}'s, whose stories no tracker can follow")
            values = [value or UNKNOWN for value in beliefs_in_turn(story, asked, source)]
            if values[-1] in asked.options and (asked.answer is None or asked.right_option == values[-1]):
                entry = replace(asked, answer=asked.options.index(values[-1]))
                problems.append(_problem(entry, list(zip(sentences_of(story), values, strict=True))))
            else:
                disputed += 1
        if problems:
            yield TracedStory(story, tuple(problems))
    if disputed:
        log.warning("%s: left out %d questions on which the tracker and the file differ.", source, disputed)


def _problem(entry: ChoiceQuestion, events: Sequence[tuple[str, str]]) -> TracedQuestion:
    """`events` has each event's text and the answer after it, which all its sentences take."""
    lines = [(sentence, value) for text, value in events for sentence in split_sentences(text)]
    steps = tuple(TraceStep(number, *line) for number, line in enumerate(lines, 1))
    told = " ".join(text for text, _ in events)
    offered = (each for each in entry.options if each in told or each in YES_OR_NO)
    values = dict.fromkeys((*(step.value for step in steps), *offered))
    rivals = tuple(
        tuple(TraceStep(step.number, step.text, value) for value in values if value != step.value)
        for step in steps
    )
    return TracedQuestion(entry, Trace(steps, entry.options[entry.answer or 0]), rivals)


def _sketched_case(story: Story, seed: int) -> TracedStory:
    """A question's steps are the state that it asks about, scenario by scenario."""
    similarity, states = Similarity(story.main_character), {q.id: q.state for q in questions_of(story)}
    courses = {state: _course(track, similarity) for state, track in sketch_of(story).tracks.items()}
    problems = []
    for entry in shuffled(make_published_questions(story, seed), stream(seed, story.id, "traces")):
        steps, rivals = courses[states[entry.id]]
        problems.append(TracedQuestion(entry, Trace(steps, entry.options[entry.answer or 0]), rivals))
    return TracedStory(story, tuple(problems))


def _course(
    track: Track, similarity: Similarity
) -> tuple[tuple[TraceStep, ...], tuple[tuple[TraceStep, ...], ...]]:
    steps = tuple(
        TraceStep(at, *pair) for at, pair in enumerate(zip(track.long, track.short, strict=True), 1)
    )

    def differs(one: TraceStep, other: TraceStep) -> bool:
        return not (similarity.alike(one.value, other.value) or similarity.alike(one.text, other.text))

    return steps, tuple(
        tuple(TraceStep(step.number, other.text, other.value) for other in steps if differs(step, other))
        for step in steps
    )
