"""A verifier's directory: its stories with their true traces, and the traces that a model wrote for them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from explore.core.errors import ExploreError
from explore.core.seeds import stream
from explore.prompts.traces import read_trace
from explore.runs.run import Run
from explore.verifier.gold_traces import TracedStory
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
        filed = (self.run.story_record(TRACES, name, SplitStory) for name in self.run.story_ids(TRACES))
        return [each.case for each in filed if each.split == split]

    def samples(self, case: TracedStory) -> Samples:
        has_any = self.run.has_story(SAMPLES, case.story.id)
        return self.run.story_record(SAMPLES, case.story.id, Samples) if has_any else {}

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
