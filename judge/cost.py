"""Estimates what judging would take, without asking the judge."""

from collections import defaultdict
from collections.abc import Sequence

from explore.judge.claims import StoryClaims
from explore.judge.gate import group_by_telling
from explore.judge.stage import STAGE, draw_gate_stories, plant_items
from explore.judge.story import make_case
from explore.judge.verification import JudgeInput, find_state_anchor, make_anchor_case
from explore.judge.writing import render_other_states_task
from explore.models.identity import NO_MODEL
from explore.prompts.render import StepQuery, render_options, render_story
from explore.questions.question_file import make_published_questions
from explore.questions.types import questions_by_id
from explore.runner.cost import REPLY_TOKENS, Cost, mean_cost, sample_evenly
from explore.runs.records import StoryResult
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.stories.story import Story

# One call answers an item, and another rules on it with the sketch.
_REASONING_CALLS = 2
# The claims that are counted so far. A claim that the gate has asked is replayed for a kept item.
_Asked = set[StepQuery]


def estimate_judging(run: Run, settings: Settings, afresh: bool) -> dict[str, Cost]:
    """Estimates what `run` still lacks, if every item is accepted at the first attempt."""
    if not settings.has_judge:
        return {}
    wanted, costs = list(run.results)[: settings.limit], dict[str, Cost]()
    asked: _Asked = set()
    if afresh or run.gate() is None:
        costs["Planted items"] = _estimate_gate(*draw_gate_stories(run, settings), settings, asked)
    is_new = afresh or run.model_of(STAGE) == NO_MODEL  # A judge replaces the verdicts of `none`.
    judged = set() if is_new else set(run.judged)
    waiting = [story_id for story_id in wanted if story_id not in judged]
    cost = mean_cost([_estimate_story(run.results[name], settings, asked) for name in sample_evenly(waiting)])
    return costs | {f"Judging {len(waiting):,} of {len(wanted):,} stories": cost * len(waiting)}


def estimate_from_sample(sample: Sequence[StoryResult], settings: Settings) -> tuple[Cost, Cost]:
    """Estimates the gate and the mean story, for a run that has not been searched yet."""
    # The real gate has two sets of stories, so neither replays the other's claims.
    gate = _estimate_gate(sample, (), settings, set()) + _estimate_gate((), sample, settings, set())
    return gate, mean_cost([_estimate_story(result, settings, set()) for result in sample])


def _estimate_gate(
    tested: Sequence[StoryResult], others: Sequence[StoryResult], settings: Settings, asked: _Asked
) -> Cost:
    doubtful, cost = settings.judge.doubtful, Cost()
    for stories, reasoned in ((tested, doubtful), (others if doubtful < 1 else [], 0.0)):
        for items in plant_items(stories, settings).values():
            for story, own in group_by_telling(items):
                cost += estimate_checks(story, [item.case for item in own], reasoned, asked)
    return cost


def _estimate_story(result: StoryResult, settings: Settings, asked: _Asked) -> Cost:
    story, judge = result.story, settings.judge
    questions, claims = questions_by_id(story), StoryClaims(story)
    kept = [make_case(story, questions[item.id], item) for item in result.kept]
    published = make_published_questions(story, settings.seed) if judge.published else []
    others = [make_case(story, questions[question.id], question) for question in published]
    anchors = dict.fromkeys(map(find_state_anchor, result.kept))
    others += [make_anchor_case(story, anchor) for anchor in anchors if anchor]
    cost = estimate_checks(story, [*kept, *others], judge.doubtful, asked)
    replies = settings.explained_share(result.target_is_tuned)
    replies += settings.explained_published / max(1, len(kept))
    cost += _estimate_replies(story, kept) * (replies + bool(judge.write_distractors))
    if judge.other_characters and (task := render_other_states_task(story)):
        # The few claims that check the reply cannot be foreseen.
        cost += Cost.of(render_story(story), [task], REPLY_TOKENS)
    passages = dict.fromkeys(prompt for case in kept for prompt in claims.make_passage_prompts(case).values())
    return sum((Cost.of(p.context, [render_options(p)]) for p in passages if judge.doubtful < 1), cost)


def estimate_checks(story: Story, cases: Sequence[JudgeInput], reasoned: float, asked: _Asked) -> Cost:
    """The judge reasons about the share `reasoned` of the cases. `asked` gains the claims counted."""
    claims, by_passage = StoryClaims(story), defaultdict[str, list[str]](list)
    for query in map(claims.make_query, claims.list_needed(cases) if reasoned < 1 else ()):
        if query not in asked:
            asked.add(query)
            by_passage[query.context] += query.turns
    reasoning = _estimate_replies(story, cases) * (reasoned * _REASONING_CALLS)
    return sum(map(Cost.of, by_passage, by_passage.values()), reasoning)


def _estimate_replies(story: Story, cases: Sequence[JudgeInput]) -> Cost:
    return Cost.of(render_story(story), [case.as_asked for case in cases], REPLY_TOKENS)
