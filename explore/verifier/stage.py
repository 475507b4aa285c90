"""Fills a verifier's directory: true traces split by story, sampled ones, and conversations made of both.

A verifier's directory: its stories with their true traces, and the traces that a model wrote for them.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal, get_args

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
from explore.runner.resume import check_sole_stage, resume_error
from explore.runner.stage import StageSpec, begin_stage, open_stage
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.stories import corpus
from explore.stories.corpus import name_trial_folders
from explore.stories.dyntom import write_story
from explore.system.files import new_folder, write_json, write_lines_output
from explore.verifier.gold_traces import TracedStory, cases_in, generated_cases
from explore.verifier.labels import LabelledTrace, planted_trace, sampled_trace, true_trace

Split = Literal["train", "valid", "test"]
TRACES, SAMPLES = "traces", "samples"
# What a model wrote about one story, by question.
Samples = dict[str, list[str]]


@dataclass(frozen=True)
class SplitStory:
    split: Split
    case: TracedStory


@dataclass(frozen=True)
class Store:
    run: Run

    @classmethod
    def open(cls, path: Path) -> "Store":
        if not (store := cls(Run(path))).exists() or not store.run.status(TRACES).finished:
            raise ExploreError(f"{path} holds no traces. Make them with `explore verifier data --out DIR`.")
        return store

    def exists(self) -> bool:
        return self.run.exists() and TRACES in self.run.manifest().stages

    def settings(self) -> dict[str, Any]:
        """The target is the model that was sampled from, even after a rerun that named none."""
        stages = self.run.manifest().stages
        return stages[TRACES].settings | {"target": stages.get(SAMPLES, stages[TRACES]).settings["target"]}

    @property
    def writer(self) -> Run:
        return Run(self.run.path / "writer")

    @property
    def contrasts(self) -> Run:
        return Run(self.run.path / "contrasts")

    @property
    def questions(self) -> Path:
        return self.run.path / "questions"

    def cases(self, split: Split) -> list[TracedStory]:
        filed = self.run.store(TRACES, SplitStory).values()
        return [each.case for each in filed if each.split == split]

    def samples(self, case: TracedStory) -> Samples:
        return self.run.store(SAMPLES, Samples).get(case.story.id, {})

    def marked(self, cases: list[TracedStory]) -> Iterator[tuple[TracedStory, list[LabelledTrace]]]:
        """No conversation comes twice."""
        settings = self.settings()
        for case in cases:
            found: dict[tuple[str, ...], LabelledTrace] = {}
            rng, samples = stream(settings["seed"], case.story.id, "planted"), self.samples(case)
            for problem in case.problems:
                traces = (
                    read_trace(text, problem.entry.options) for text in samples.get(problem.entry.id, ())
                )
                for each in (
                    true_trace(problem),
                    *(sampled_trace(problem, case.story, trace) for trace in traces if trace),
                    *(planted_trace(problem, rng) for _ in range(settings["verifier"]["planted"])),
                ):
                    if each:
                        found.setdefault(each.turns, each)
            yield case, list(found.values())


_FEWEST_STORIES = 3


@dataclass
class DataSummary:
    """`counts` is by split, and then by what is counted."""

    counts: dict[Split, Counter[str]] = field(default_factory=dict)
    skipped: list[DataError] = field(default_factory=list)


async def make_data(
    sources: Sequence[Path], store: Store, settings: Settings, progress: Progress
) -> DataSummary:
    """`settings.limit` bounds the stories that are sampled for, in each of train and valid."""
    made, run = DataSummary(), store.run
    cases = [] if sources else _generated_before(store, settings)
    cases = cases or list(_distinct(_cases(sources, settings, made.skipped), settings))
    filed = _split(cases, settings, made)
    digest = hashlib.sha256(msgspec.json.encode(filed)).hexdigest()[:16]
    fixed = {
        "seed": settings.seed,
        "verifier.planted": settings.verifier.planted,
        "the hash of the stories, questions and split": digest,
    }
    check_sole_stage(run, TRACES, fixed)
    with run.locked():
        with begin_stage(run, StageSpec(TRACES, fixed), NO_MODEL, settings, made.skipped):
            for each in filed:
                if each.case.story.id not in run.store(TRACES, SplitStory):
                    run.store(TRACES, SplitStory)[each.case.story.id] = each
            _write_questions(store, filed)
        if settings.verifier.samples:
            await _sample(store, settings, progress)
        for split in ("train", "valid", "test"):
            made.counts[split] = _write_split(store, split, settings)
    return made


def _generated_before(store: Store, settings: Settings) -> list[TracedStory]:
    """A directory keeps its stories, though this version may draw others for the same request."""
    if not (store.exists() and store.run.status(TRACES).finished):
        return []
    before, now = store.settings(), settings.model_dump(mode="json")
    is_same = all(before["verifier"][name] == now["verifier"][name] for name in ("stories", "questions"))
    is_same &= all(now["worlds"].get(name) == value for name, value in before["worlds"].items())
    cases = [case for split in get_args(Split) for case in store.cases(split)]
    return cases if is_same and all(re.fullmatch(r"world\d+", case.story.id) for case in cases) else []


def _cases(sources: Sequence[Path], settings: Settings, skipped: list[DataError]) -> Iterator[TracedStory]:
    if not sources:
        yield from generated_cases(settings)
    for source in sources:
        yield from islice(cases_in(source, settings, skipped), settings.verifier.stories)


def _distinct(cases: Iterator[TracedStory], settings: Settings) -> Iterator[TracedStory]:
    """Copies could land in different splits, and two sources may use one id."""
    texts, names = set[str](), Counter[str]()
    for case in cases:
        if (text := case.story.text_hash()) not in texts:
            texts.add(text)
            names[name := case.story.id] += 1
            story = replace(case.story, id=name if names[name] == 1 else f"{name}.{names[name]}")
            problems = shuffled(case.problems, stream(settings.seed, text, "problems"))
            yield TracedStory(story, tuple(problems[: settings.verifier.questions]))


def _split(cases: list[TracedStory], settings: Settings, made: DataSummary) -> list[SplitStory]:
    if len(cases) < _FEWEST_STORIES:
        first = f" The first that was skipped: {made.skipped[0]}" if made.skipped else ""
        raise ExploreError(f"A split needs {_FEWEST_STORIES} different stories, not {len(cases)}.{first}")
    ranked = sorted(cases, key=lambda case: stream(settings.seed, case.story.text_hash(), "split").random())
    unseen = max(1, min(round(settings.verifier.unseen * len(cases)), (len(cases) - 1) // 2))
    return [
        SplitStory("test" if at < unseen else "valid" if at < 2 * unseen else "train", case)
        for at, case in enumerate(ranked)
    ]


def _write_questions(store: Store, filed: Sequence[SplitStory]) -> None:
    """The unseen stories as a workspace, for `infer` and `score`."""
    if store.questions.exists():
        return
    names = name_trial_folders(split_story.case.story.id for split_story in filed)
    with new_folder(store.questions) as folder:
        for each in (each for each in filed if each.split != "train"):
            trial = folder / each.split / names[each.case.story.id]
            write_json(trial / corpus.STORY_FILE, write_story(each.case.story))
            write_json(
                trial / corpus.LETTERED_FILE, encode_questions([one.entry for one in each.case.problems])
            )


def _write_split(store: Store, split: Split, settings: Settings) -> Counter[str]:
    cases, folder = store.cases(split), store.run.path
    counts = Counter(stories=len(cases), questions=sum(len(case.problems) for case in cases))
    write_lines_output(
        folder / "true" / f"{split}.jsonl", [line for case in cases for line in _true_lines(case)]
    )
    if split == "test":
        return counts
    lines = []
    for case, marked in store.marked(cases):
        samples = store.samples(case)
        for entry in (problem.entry for problem in case.problems):
            counts["samples"] += len(texts := samples.get(entry.id, []))
            counts["unparsable"] += sum(read_trace(text, entry.options) is None for text in texts)
        for each in marked:
            counts.update({each.source: 1, "steps": len(each.turns), "wrong": each.marks.count(WRONG)})
            system = settings.verifier.system_prompt
            turns = [{"role": "system", "content": system}] if system else []
            for asked, mark in each.conversation(case.story):
                turns += [{"role": "user", "content": asked}, {"role": "assistant", "content": mark}]
            lines.append(
                {"story": case.story.id, "id": each.question, "source": each.source, "conversations": turns}
            )
    write_lines_output(folder / "conversations" / f"{split}.jsonl", lines)
    return counts


def _true_lines(case: TracedStory) -> Iterator[dict[str, object]]:
    for problem in case.problems:
        entry, trace = problem.entry, problem.trace
        named = {"story": case.story.id, "id": entry.id, "question": entry.question, "answer": trace.answer}
        yield {**named, "values": [step.value for step in trace.steps], "trace": trace.text()}


async def _sample(store: Store, settings: Settings, progress: Progress) -> None:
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
    case = run.store(TRACES, SplitStory)[name].case
    entries = [problem.entry for problem in case.problems]
    settings = worker.settings.replace_in("infer", samples=worker.settings.verifier.samples)
    with worker.asking(run, SAMPLES, name) as model:
        texts = await together(
            sample_traces(model, case.story, each, settings, with_example) for each in entries
        )
    earlier = Store(run).samples(case)
    longest = {
        each.id: max(new, earlier.get(each.id, []), key=len) for each, new in zip(entries, texts, strict=True)
    }
    run.store(SAMPLES, Samples)[name] = longest
