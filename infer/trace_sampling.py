"""The first half of best-of-n: the model writes traces, which are then put in the verifier's form."""

import logging
from collections.abc import Sequence
from pathlib import Path

from explore.core.seeds import stream
from explore.infer.aggregation import TraceAggregator
from explore.infer.candidates import Candidates
from explore.infer.step_scoring import StoryTraces
from explore.models.protocol import Model
from explore.prompts.render import GenerationRequest
from explore.prompts.traces import (
    read_trace,
    render_steps,
    step_count,
    trace_task,
    verifier_turns,
    with_step_headings,
)
from explore.runs.run import Run
from explore.settings.schema import Rule, Settings
from explore.stories.story import ChoiceQuestion, Story
from explore.system.files import read_record, write_record

log = logging.getLogger(__name__)

_EXAMPLE_FILE = "example.json"


def example_so_far(run: Run, stage: str) -> bool | None:
    """Whether the stage's traces were asked for with an example, if it has any."""
    path = run.path / stage / _EXAMPLE_FILE
    return path.exists() and read_record(path, bool) if run.story_ids(stage) else None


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
    task = trace_task(story, entry.question, entry.options, with_example)
    rng, most = stream(settings.seed, context, task), how.step_tokens * (step_count(story) + 1)
    requests = [
        GenerationRequest(context, task, most, how.temperature, rng.getrandbits(31))
        for _ in range(how.sampled)
    ]
    texts = [each.text for each in await model.generate(requests)]
    # Not otherwise, since the verifiers and answers of earlier releases rest on their traces as written.
    return list(map(with_step_headings, texts)) if with_example else texts


def turns_of(pool: Candidates) -> list[tuple[str, ...]]:
    """An unparsable trace has none."""
    traces = (read_trace(text, pool.options) for text in pool.answers)
    return [verifier_turns(pool.question, trace.lines()) if trace else () for trace in traces]


def story_traces(story: Story, pools: Sequence[Candidates]) -> StoryTraces:
    return StoryTraces(render_steps(story), tuple(turns for pool in pools for turns in turns_of(pool)))


def chosen_letter(pool: Candidates, rule: Rule) -> str | None:
    answers = pool.final_answers()
    answer = answers[TraceAggregator(answers, pool.step_scores).winner(rule)]
    return None if answer is None else pool.letters[pool.options.index(answer)]
