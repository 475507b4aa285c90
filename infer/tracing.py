"""The first half of best-of-n: the model writes traces, which are then put in the verifier's form."""

from collections.abc import Sequence

from explore.infer.candidates import Candidates
from explore.infer.reviewing import Submission
from explore.infer.rules import Ballots
from explore.models.protocol import Model
from explore.prompts import Request
from explore.questions.sheet import Entry
from explore.seeds import stream
from explore.settings import Rule, Settings
from explore.stories.story import Story
from explore.traces import read_trace, render_steps, step_count, trace_task, verifier_turns


async def sample_traces(model: Model, story: Story, entry: Entry, settings: Settings) -> list[str]:
    """A larger number of samples starts with the same ones, so their stored replies serve."""
    context, task, how = render_steps(story), trace_task(story, entry.question, entry.options), settings.infer
    rng, most = stream(settings.seed, context, task), how.step_tokens * (step_count(story) + 1)
    requests = [
        Request(context, task, most, how.temperature, rng.getrandbits(31)) for _ in range(how.sampled)
    ]
    return [each.text for each in await model.generate(requests)]


def turns_of(pool: Candidates) -> list[tuple[str, ...]]:
    """An unparsable trace has none."""
    traces = (read_trace(text, pool.options) for text in pool.answers)
    return [verifier_turns(pool.question, trace.lines()) if trace else () for trace in traces]


def submission_of(story: Story, pools: Sequence[Candidates]) -> Submission:
    return Submission(render_steps(story), tuple(turns for pool in pools for turns in turns_of(pool)))


def chosen_letter(pool: Candidates, rule: Rule) -> str | None:
    answers = pool.final_answers()
    answer = answers[Ballots(answers, pool.step_scores).winner(rule)]
    return None if answer is None else pool.letters[pool.options.index(answer)]
