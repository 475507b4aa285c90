"""Estimates what writing stories would take, without asking the judge."""

import json
from dataclasses import replace

from explore.generation.briefs import Brief, Briefs
from explore.generation.checks import list_state_cases
from explore.generation.drafts import render_outline_task, render_scenario_task
from explore.generation.stage import WritingJob, count_written, name_draft, plan_writing
from explore.judge.cost import estimate_checks
from explore.prompts.render import estimate_token_count, render_story
from explore.questions.question import sketch_of
from explore.runner.cost import REPLY_TOKENS, Cost, mean_cost, sample_evenly
from explore.settings.schema import Settings
from explore.stories.dyntom import encode_sketch
from explore.stories.story import Story

# The instructions with which one state of a sketch is asked for.
_ASKING = 130


def estimate_writing(job: WritingJob, settings: Settings) -> dict[str, Cost]:
    """Estimates the stories that the directory still lacks, if every draft passes as it is."""
    plan = plan_writing(job, settings)
    left = max(0, job.count - (written := count_written(job.out)))
    costs = {} if written else {"Testing the judge": sum(map(_estimate_check, plan.tested), Cost())}
    return costs | {f"Writing {left:,} of {job.count:,} stories": estimate_story(plan.briefs) * left}


def estimate_story(briefs: Briefs) -> Cost:
    names = sample_evenly([name_draft(number) for number in range(1, 101)])
    return mean_cost([_estimate_draft(briefs.draw(name)) for name in names])


def _estimate_draft(brief: Brief) -> Cost:
    """The example stands in for the story, and its backgrounds for the outline."""
    story, count = brief.example, len(brief.example.scenarios)
    outline = replace(story, scenarios=tuple(replace(scenario, dialogue=()) for scenario in story.scenarios))
    cost = Cost.of(brief.characters, [render_outline_task(brief)], REPLY_TOKENS) + _estimate_check(story)
    states = [sentence for track in sketch_of(story).tracks.values() for sentence in track.long]
    read, asking = estimate_token_count(render_story(outline), *states), len(states) * _ASKING
    sketch = estimate_token_count(json.dumps(encode_sketch(sketch_of(story))))
    cost += Cost(len(states), len(states) * read + asking, read + asking, sketch)
    for at in range(count):
        told = render_story(replace(story, scenarios=story.scenarios[:at]))
        task = render_scenario_task(brief, outline, at)
        cost += Cost.of(told, [task], estimate_token_count(render_story(story)) // count)
    return cost


def _estimate_check(story: Story) -> Cost:
    return estimate_checks(story, list_state_cases(story), 0, set())
