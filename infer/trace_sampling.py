"""The first half of best-of-n: the model writes traces, which are then put in the verifier's form."""

from collections.abc import Sequence

from explore.core.seeds import stream
from explore.infer.aggregation import TraceAggregator
from explore.infer.candidates import Candidates
from explore.infer.step_scoring import StoryTraces
from explore.models.protocol import Model
from explore.prompts.render import GenerationRequest
from explore.prompts.traces import read_trace, render_steps, step_count, trace_task, verifier_turns
from explore.questions.question_file import ChoiceQuestion
from explore.settings.schema import Rule, Settings
from explore.stories.story import Story


async def sample_traces(model: Model, story: Story, entry: ChoiceQuestion, settings: Settings) -> list[str]:
    """A larger number of samples starts with the same ones, so their stored replies serve."""
    context, task, how = render_steps(story), trace_task(story, entry.question, entry.options), settings.infer
    rng, most = stream(settings.seed, context, task), how.step_tokens * (step_count(story) + 1)
    requests = [
        GenerationRequest(context, task, most, how.temperature, rng.getrandbits(31))
        for _ in range(how.sampled)
    ]
    return [each.text for each in await model.generate(requests)]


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
