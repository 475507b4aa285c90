"""Puts a state anchor to the judge as an item of its own, whose options are the scenarios.

Such an anchor comes from the sketch. A program has checked every other kind against the story's text.
"""

from explore.judge.verification import JudgeInput
from explore.questions.question import Claim, Question
from explore.questions.references import Anchor
from explore.questions.types.state import StateQuestion
from explore.runs.records import Item
from explore.stories.story import Story

_STARTING, _HOLDING = " first believes ", " believes "


def state_anchor(item: Item) -> Anchor | None:
    return item.reference.anchor if item.reference and item.reference.anchor.state else None


def may_last(anchor: Anchor) -> bool:
    """Whether it marks only the start of a state, which later scenarios may then share."""
    return _STARTING in anchor.clause


def anchor_case(story: Story, anchor: Anchor) -> JudgeInput:
    """The key claims that the anchor holds in its scenario, and a distractor that it holds in another."""
    assert anchor.state
    places, own = range(len(story.scenarios)), anchor.scenario - 1
    options = tuple(f"Scenario {at + 1}" for at in places)
    text = f"Which is the scenario in which {anchor.clause.removesuffix('.')}?"
    # A scenario's bias is that of the questions about this state.
    question = Question(anchor.clause, StateQuestion.name, anchor.state, own + 1, text, (options[own],))
    # One scenario alone cannot show that it is the first.
    statement = f"In this scenario, {anchor.clause.replace(_STARTING, _HOLDING)}"
    claims = tuple(
        () if at > own and may_last(anchor) else (Claim(statement, range(at, at + 1)),) for at in places
    )
    return JudgeInput(question, options, own, story.sketch, anchor_claims=claims)
