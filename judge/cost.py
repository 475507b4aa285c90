"""What judging would take, without asking the judge."""

from collections import defaultdict
from collections.abc import Sequence

from explore.judge.claims import StoryClaims
from explore.judge.gate import by_telling
from explore.judge.stage import gate_stories, planted_items
from explore.judge.story import case_of
from explore.judge.verification import JudgeInput, anchor_case, state_anchor
from explore.judge.worker import STAGE
from explore.judge.writing import other_states_task
from explore.models.identity import NO_MODEL
from explore.prompts.render import render_options, render_story
from explore.questions.question_file import make_published_questions
from explore.questions.types import questions_by_id
from explore.runner.cost import REPLY_TOKENS, Cost, mean_cost, sample_evenly
from explore.runs.records import StoryResult
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.stories.story import Story

# One to answer an item, and one to rule on it with the sketch.
_REASONING_CALLS = 2

# The passages and claims counted so far. A claim that the gate has asked is replayed for a kept item.
_Asked = set[tuple[str, str]]


def estimate_judging(run: Run, settings: Settings, afresh: bool) -> dict[str, Cost]:
    """The cost of what `run` still lacks, if every item is accepted at the first attempt."""
    if not settings.has_judge:
        return {}
    wanted, costs = list(run.results)[: settings.limit], dict[str, Cost]()
    asked: _Asked = set()
    if afresh or run.gate() is None:
        costs["Planted items"] = _gate_cost(*gate_stories(run, settings), settings, asked)
    is_new = afresh or run.model_of(STAGE) == NO_MODEL  # A judge replaces the verdicts of `none`.
    judged = set() if is_new else set(run.judged)
    waiting = [story_id for story_id in wanted if story_id not in judged]
    cost = mean_cost([_story_cost(run.results[story], settings, asked) for story in sample_evenly(waiting)])
    return costs | {f"Judging {len(waiting):,} of {len(wanted):,} stories": cost * len(waiting)}


def estimate_from_sample(sample: Sequence[StoryResult], settings: Settings) -> tuple[Cost, Cost]:
    """The cost of the gate and the mean cost of a story, for a run that has not been searched yet."""
    # The real gate has two sets of stories, so neither replays the other's claims.
    gate = _gate_cost(sample, (), settings, set()) + _gate_cost((), sample, settings, set())
    return gate, mean_cost([_story_cost(result, settings, set()) for result in sample])


def _gate_cost(
    tested: Sequence[StoryResult], others: Sequence[StoryResult], settings: Settings, asked: _Asked
) -> Cost:
    doubtful, cost = settings.judge.doubtful, Cost()
    for stories, reasoned in ((tested, doubtful), (others if doubtful < 1 else [], 0.0)):
        for items in planted_items(stories, settings).values():
            for story, own in by_telling(items):
                cost += _checking(story, [item.case for item in own], reasoned, asked)
    return cost


def _story_cost(result: StoryResult, settings: Settings, asked: _Asked) -> Cost:
    story, judge = result.story, settings.judge
    questions = questions_by_id(story)
    kept = [case_of(story, questions[item.id], item) for item in result.kept]
    published = make_published_questions(story, settings.seed) if judge.published else []
    others = [case_of(story, questions[each.id], each) for each in published]
    others += [
        anchor_case(story, anchor) for anchor in dict.fromkeys(map(state_anchor, result.kept)) if anchor
    ]
    replies = settings.explained_share * (1 + judge.published_rationales / max(1, len(kept)))
    claims = StoryClaims(story)
    passages = dict.fromkeys(prompt for case in kept for prompt in claims.passage_prompts(case).values())
    cost = _checking(story, [*kept, *others], judge.doubtful, asked) + _writing(story, kept) * (
        replies + bool(judge.write_distractors)
    )
    if judge.other_characters and (task := other_states_task(story)):
        # The few claims that check the reply cannot be foreseen.
        cost += Cost.of(render_story(story), [task], REPLY_TOKENS)
    return sum(
        (Cost.of(each.context, [render_options(each)]) for each in passages if judge.doubtful < 1), cost
    )


def _checking(story: Story, cases: Sequence[JudgeInput], reasoned: float, asked: _Asked) -> Cost:
    claims, by_passage = StoryClaims(story), defaultdict[str, list[str]](list)
    for passage, question in map(claims.query, claims.wanted(cases) if reasoned < 1 else ()):
        if (passage, question) not in asked:
            asked.add((passage, question))
            by_passage[passage].append(question)
    return sum(
        map(Cost.of, by_passage, by_passage.values()), _writing(story, cases) * (reasoned * _REASONING_CALLS)
    )


def _writing(story: Story, cases: Sequence[JudgeInput]) -> Cost:
    """One reply about each."""
    return Cost.of(render_story(story), [case.as_asked for case in cases], REPLY_TOKENS)
