"""The items beside this file, as a task: inspect eval explore_items.py --model PROVIDER/MODEL

An hf/ model also needs -M do_sample=false, or it refuses a temperature of 0.
"""

import re
from pathlib import Path
from typing import Any

from inspect_ai import Task, task
from inspect_ai.dataset import Sample, json_dataset
from inspect_ai.model import ChatMessage, ChatMessageSystem, ChatMessageUser, GenerateConfig
from inspect_ai.scorer import CORRECT, INCORRECT, NOANSWER, Score, Scorer, Target, accuracy, scorer, stderr
from inspect_ai.solver import TaskState, generate

# A letter needs a mark or an end after it, or "A friend" would be an answer.
_LETTER = re.compile(
    r"\W*(?:(?:the )?(?:correct |right )?(?:answer|option)(?: is)?\W+)?([a-z])(?:[.:*)\]]| *(?:\n|$))",
    re.IGNORECASE,
)


@task
def explore_items(max_tokens: int = 16) -> Task:
    """A model that thinks first needs more: -T max_tokens=4096"""
    return Task(
        dataset=json_dataset(str(Path(__file__).with_name("items.jsonl")), _sample),
        solver=generate(),
        scorer=letter(),
        config=GenerateConfig(max_tokens=max_tokens, temperature=0),
    )


@scorer(metrics=[accuracy(), stderr(cluster="story")])
def letter() -> Scorer:
    """A reply that starts with no letter counts as wrong, and is marked N."""

    async def score(state: TaskState, target: Target) -> Score:
        if not (found := _LETTER.match(state.output.completion)):
            return Score(value=NOANSWER, explanation=state.output.completion)
        given = found[1].lower()
        return Score(value=CORRECT if given == target.text else INCORRECT, answer=given)

    return score


def _sample(row: dict[str, Any]) -> Sample:
    turns: list[ChatMessage] = [ChatMessageSystem(content=row["system"])] if row["system"] else []
    return Sample(
        input=[*turns, ChatMessageUser(content=row["prompt"])],
        target=row["answer"],
        id=f"{row['story']}/{row['id']}",
        metadata={name: row[name] for name in ("story", "type", "anchor", "steps")},
    )
