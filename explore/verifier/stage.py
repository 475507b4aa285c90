"""Fills a verifier's directory: true traces split by story, sampled ones, and conversations of both."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, Self, get_args

import msgspec

from explore.core.errors import DataError, ExploreError
from explore.core.progress import Progress, together
from explore.core.seeds import shuffled, stream
from explore.infer.best_of_n import example_so_far, sample_traces, settle_example
from explore.models.identity import NO_MODEL
from explore.prompts.render import WRONG
from explore.prompts.traces import read_trace
from explore.questions.question_file import encode_questions
from explore.runner.pool import Worker, open_worker
from explore.runner.stage import (
    StageSpec,
    begin_stage,
    check_settings,
    open_stage,
    require_own_folder,
    resume_error,
)
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.stories import corpus
from explore.stories.dyntom import write_story
from explore.system.files import new_folder, write_json, write_lines_output
from explore.verifier import traces
from explore.verifier.traces import LabelledTrace, TracedStory

Split = Literal["train", "valid", "test"]
# What a model wrote about one story, by question.
Samples = dict[str, list[str]]

TRACES, SAMPLES = "traces", "samples"
_FEWEST_STORIES = 3


@dataclass(frozen=True)
class SplitStory:
    split: Split
    case: TracedStory


class VerifierDirectory:
    """The stories with their true traces, the traces that a model wrote, and the models trained on them."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.stories = run.store(TRACES, SplitStory)
        self.samples = run.store(SAMPLES, Samples)
        self.writer = Run(run.path / "writer")
        self.contrasts = Run(run.path / "contrasts")
        self.questions = run.path / "questions"

    @classmethod
    def open(cls, path: Path) -> Self:
        if not (store := cls(Run(path))).exists() or not store.run.status(TRACES).finished:
            raise ExploreError(f"{path} holds no traces. Make them with `explore verifier data --out DIR`.")
        return store

    def exists(self) -> bool:
        return self.run.exists() and TRACES in self.run.manifest().stages

    def settings(self) -> dict[str, Any]:
        """The target is the model that was sampled from, even after a rerun that named none."""
        stages = self.run.manifest().stages
        return stages[TRACES].settings | {"target": stages.get(SAMPLES, stages[TRACES]).settings["target"]}

    def cases(self, split: Split) -> list[TracedStory]:
        return [filed.case for filed in self.stories.values() if filed.split == split]

    def label(self, cases: list[TracedStory]) -> Iterator[tuple[TracedStory, list[LabelledTrace]]]:
        """Yields each story with its true, sampled and planted traces. No conversation comes twice."""
        settings = self.settings()
        for case in cases:
            rng = stream(settings["seed"], case.story.id, "planted")
            samples = self.samples.get(case.story.id, {})
            distinct: dict[tuple[str, ...], LabelledTrace] = {}
            for problem in case.problems:
                read = (read_trace(text, problem.entry.options) for text in samples.get(problem.entry.id, ()))
                true = problem.label("true", problem.trace.lines(), ends_right=True)
                sampled = (traces.label_sample(problem, case.story, trace) for trace in read if trace)
                planted = (traces.plant_fault(problem, rng) for _ in range(settings["verifier"]["planted"]))
                for labelled in (true, *filter(None, sampled), *planted):
                    distinct.setdefault(labelled.turns, labelled)
            yield case, list(distinct.values())


async def make_data(
    sources: Sequence[Path], store: VerifierDirectory, settings: Settings, progress: Progress
) -> dict[Split, Counter[str]]:
    """Returns each split's counts. `settings.limit` bounds the train, and the valid, stories sampled for."""
    run, skipped = store.run, list[DataError]()
    if sources:
        most = settings.verifier.stories
        read = (islice(traces.read_cases(source, settings, skipped), most) for source in sources)
        cases = _select(chain.from_iterable(read), settings)
    else:
        cases = _find_generated(store, settings) or _select(traces.generate_cases(settings), settings)
    if len(cases) < _FEWEST_STORIES:
        first = f" The first that was skipped: {skipped[0]}" if skipped else ""
        raise ExploreError(f"A split needs {_FEWEST_STORIES} different stories, not {len(cases)}.{first}")
    stories = _split(cases, settings)
    digest = hashlib.sha256(msgspec.json.encode(stories)).hexdigest()[:16]
    fixed = {
        "seed": settings.seed,
        "verifier.planted": settings.verifier.planted,
        "the hash of the stories, questions and split": digest,
    }
    require_own_folder(run, TRACES)
    check_settings(run, TRACES, fixed)
    with run.locked():
        with begin_stage(run, StageSpec(TRACES, fixed), NO_MODEL, settings, skipped):
            for filed in stories:
                if filed.case.story.id not in store.stories:
                    store.stories[filed.case.story.id] = filed
            if not store.questions.exists():
                _write_questions(store.questions, stories)
        if settings.verifier.samples:
            await _sample(store, settings, progress)
        return {split: _write_split(store, split, settings) for split in get_args(Split)}


def _find_generated(store: VerifierDirectory, settings: Settings) -> list[TracedStory]:
    """A directory keeps its stories, though this version may draw others for the same request."""
    if not (store.exists() and store.run.status(TRACES).finished):
        return []
    before, now = store.settings(), settings.model_dump(mode="json")
    is_same = all(before["verifier"][name] == now["verifier"][name] for name in ("stories", "questions"))
    is_same &= all(now["worlds"].get(name) == value for name, value in before["worlds"].items())
    cases = [filed.case for filed in store.stories.values()]
    return cases if is_same and all(re.fullmatch(r"world\d+", case.story.id) for case in cases) else []


def _select(cases: Iterable[TracedStory], settings: Settings) -> list[TracedStory]:
    """Draws each story's questions. Copies could land in different splits, and two sources may use one id."""
    by_text, names = dict[str, TracedStory](), Counter[str]()
    for case in cases:
        if (text := case.story.text_hash()) not in by_text:
            names[name := case.story.id] += 1
            story = replace(case.story, id=name if names[name] == 1 else f"{name}.{names[name]}")
            problems = shuffled(case.problems, stream(settings.seed, text, "problems"))
            by_text[text] = TracedStory(story, tuple(problems[: settings.verifier.questions]))
    return list(by_text.values())


def _split(cases: list[TracedStory], settings: Settings) -> list[SplitStory]:
    ranked = sorted(cases, key=lambda case: stream(settings.seed, case.story.text_hash(), "split").random())
    unseen = max(1, min(round(settings.verifier.unseen * len(cases)), (len(cases) - 1) // 2))
    return [
        SplitStory("test" if at < unseen else "valid" if at < 2 * unseen else "train", case)
        for at, case in enumerate(ranked)
    ]


def _write_questions(path: Path, stories: Sequence[SplitStory]) -> None:
    """Writes the unseen stories as a workspace, for `infer` and `score`."""
    names = corpus.name_trial_folders(filed.case.story.id for filed in stories)
    with new_folder(path) as folder:
        for split, case in ((filed.split, filed.case) for filed in stories if filed.split != "train"):
            trial = folder / split / names[case.story.id]
            write_json(trial / corpus.STORY_FILE, write_story(case.story))
            write_json(trial / corpus.LETTERED_FILE, encode_questions(case.entries))


def _write_split(store: VerifierDirectory, split: Split, settings: Settings) -> Counter[str]:
    cases, folder, system = store.cases(split), store.run.path, settings.verifier.system_prompt
    true = [line for case in cases for line in _encode_true_traces(case)]
    write_lines_output(folder / "true" / f"{split}.jsonl", true)
    counts, lines = Counter(stories=len(cases), questions=len(true)), []
    if split == "test":
        return counts
    for case, labelled in store.label(cases):
        samples = store.samples.get(case.story.id, {})
        for entry in case.entries:
            counts["samples"] += len(texts := samples.get(entry.id, []))
            counts["unparsable"] += sum(read_trace(text, entry.options) is None for text in texts)
        for trace in labelled:
            counts.update({trace.source: 1, "steps": len(trace.turns), "wrong": trace.marks.count(WRONG)})
            turns = [{"role": "system", "content": system}] if system else []
            for asked, mark in trace.conversation(case.story).turns:
                turns += [{"role": "user", "content": asked}, {"role": "assistant", "content": mark}]
            names = {"story": case.story.id, "id": trace.question, "source": trace.source}
            lines.append({**names, "conversations": turns})
    write_lines_output(folder / "conversations" / f"{split}.jsonl", lines)
    return counts


def _encode_true_traces(case: TracedStory) -> Iterator[dict[str, object]]:
    for problem in case.problems:
        entry, trace = problem.entry, problem.trace
        named = {"story": case.story.id, "id": entry.id, "question": entry.question, "answer": trace.answer}
        yield {**named, "values": [step.value for step in trace.steps], "trace": trace.text()}


async def _sample(store: VerifierDirectory, settings: Settings, progress: Progress) -> None:
    run, infer = store.run, settings.infer
    if {infer.example, example_so_far(run, SAMPLES)} == {True, False}:
        raise resume_error(run, SAMPLES, f"infer.example was {not infer.example} and is now {infer.example}")
    fixed = {
        "target.system_prompt": settings.target.system_prompt,
        "infer.temperature": infer.temperature,
        "infer.step_tokens": infer.step_tokens,
    }
    wanted = [case.story.id for split in ("train", "valid") for case in store.cases(split)[: settings.limit]]
    opener = partial(open_worker, "target")
    async with open_stage(run, StageSpec(SAMPLES, fixed), opener, settings, progress) as stage:
        with_example = settle_example(run, SAMPLES, settings)
        await stage.map(wanted, partial(_sample_story, run.for_workers(), with_example))


async def _sample_story(run: Run, with_example: bool, worker: Worker, name: str) -> None:
    store = VerifierDirectory(run)
    case, earlier = store.stories[name].case, store.samples.get(name, {})
    settings = worker.settings.replace_in("infer", samples=worker.settings.verifier.samples)
    with worker.asking(run, SAMPLES, name) as model:
        calls = (sample_traces(model, case.story, entry, settings, with_example) for entry in case.entries)
        sampled = zip(case.entries, await together(calls), strict=True)
    store.samples[name] = {entry.id: max(new, earlier.get(entry.id, []), key=len) for entry, new in sampled}
