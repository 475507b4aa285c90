"""The one place where a question becomes the text that a model reads."""

import re
from dataclasses import dataclass
from typing import Literal

from explore.errors import ModelError
from explore.questions.question import LETTERS
from explore.stories.story import Story

Scoring = Literal["letter", "cloze"]

# That of LLaMA-Factory's `qwen` template, which is not the default of Qwen2's own chat template.
QWEN_SYSTEM_PROMPT = "You are Qwen, created by Alibaba Cloud. You are a helpful assistant."
NEUTRAL_QUESTION = "What is true?"
_LETTER_INSTRUCTION = "Answer with the option's letter only."
_CONTROL_TOKEN = re.compile(r"<\|(\w+)\|>")


@dataclass(frozen=True)
class Prompt:
    """One question with one list of options: the unit of the budget."""

    context: str
    question: str
    options: tuple[str, ...]


def render_story(story: Story) -> str:
    """What a target is shown of a story. The sketch is never part of it."""
    blocks = [f"Characters: {story.characters}"] if story.characters else []
    for number, scenario in enumerate(story.scenarios, 1):
        turns = (f"{turn.speaker}: {turn.line}" if turn.speaker else turn.line for turn in scenario.dialogue)
        blocks.append("\n".join(filter(None, (f"Scenario {number}", scenario.background, *turns))))
    return "\n\n".join(blocks)


def render_question(prompt: Prompt, scoring: Scoring) -> str:
    """The user's turn. The story comes first, so that its prefix is computed once."""
    lines = [f"Question: {prompt.question}"]
    if scoring == "letter":
        lines += [f"{LETTERS[at]}. {option}" for at, option in enumerate(prompt.options)]
        lines.append(_LETTER_INSTRUCTION)
    return as_text("\n\n".join(filter(None, (prompt.context, "\n".join(lines)))))


def as_text(text: str) -> str:
    """Keeps a story that quotes `<|im_end|>` from ending the turn."""
    return _CONTROL_TOKEN.sub(r"<| \1 |>", text)


@dataclass(frozen=True)
class Frame:
    """A model's chat template with the system prompt filled in: what goes around the user's turn."""

    before: str
    after: str

    SLOT = "EXPLORE0USER0TURN"

    @classmethod
    def messages(cls, system_prompt: str) -> list[dict[str, str]]:
        """A conversation to pass through a chat template, for `Frame.around`."""
        return [{"role": "system", "content": system_prompt}, {"role": "user", "content": cls.SLOT}]

    @classmethod
    def around(cls, rendered: str) -> "Frame":
        if rendered.count(cls.SLOT) != 1:
            raise ModelError("The model's chat template does not pass the user's turn on as it is.")
        return cls(*rendered.split(cls.SLOT))

    def wrap(self, turn: str) -> str:
        return f"{self.before}{turn}{self.after}"
