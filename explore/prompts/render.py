"""The one place where a question becomes the text that a model reads, and where a direct reply is read."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from explore.questions.question import LETTERS
from explore.questions.similarity import plain
from explore.stories.story import Story

Scoring = Literal["letter", "cloze"]

# LLaMA-Factory's `qwen` template has this one, which is not the default of Qwen2's own chat template.
QWEN_SYSTEM_PROMPT = "You are Qwen, created by Alibaba Cloud. You are a helpful assistant."
PLAIN_SYSTEM_PROMPT = "You are a helpful assistant."
RIGHT, WRONG = MARKS = ("+", "-")
VERIFIER_SYSTEM_PROMPT = f"Reply {RIGHT} if the step is right, or {WRONG} if it is wrong."
NEUTRAL_QUESTION = "What is true?"
_LETTER_INSTRUCTION = "Answer with the option's letter only."
_REASON_INSTRUCTION = 'Reason from the story step by step. Then end with a line "Answer: " and the letter.'
# A letter needs a mark or an end after it, or "A friend" and "I think" would be answers.
_LETTER_REPLY = re.compile(
    r"(?:(?:[\w ]+, )?(?:the )?(?:correct |right |best )?(?:answer|option|choice)(?: is)?[\s:*]+)?"
    r"(?:option )?(?:\$?\\boxed\{)?[*`\"(\[]*([a-z])"
    r"(?:[.:*`\")\]}$]+(?:\s|$)| *(?:\n|$)|,? -? ?(?P<text>.+))",
    re.IGNORECASE | re.ASCII,
)
_EMPHASIS = ' \n*_#`"'
CHARACTERS_IN_A_TOKEN = 4.4
_CONTROL_TOKEN = re.compile(r"<\|(\w+)\|>")


@dataclass(frozen=True)
class Prompt:
    """One question with one list of options: the unit of the budget."""

    context: str
    question: str
    options: tuple[str, ...]


@dataclass(frozen=True)
class GenerationRequest:
    """Asks for text about a story. `schema` is a JSON Schema, as text, that a backend enforces if it can."""

    context: str
    task: str
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0
    schema: str | None = None


@dataclass(frozen=True)
class StepQuery:
    """Asks for the mark of the last of the user's `turns`. Each earlier one has been marked right.

    `marks` are the replies to tell apart, by their first tokens. One batch has the same throughout.
    """

    context: str
    turns: tuple[str, ...]
    marks: tuple[str, ...] = MARKS


@dataclass(frozen=True)
class TurnFormat:
    """A model's chat template with the system prompt filled in: what goes around the user's turn."""

    before: str
    after: str
    # It leads from one user's turn to the next, past a reply that marks it right. Only reviews need it.
    link: str = ""

    def wrap(self, turn: str) -> str:
        return f"{self.before}{turn}{self.after}"

    def wrap_review(self, review: StepQuery) -> str:
        return self.wrap(self.link.join(render_turns(review.context, review.turns)))


def render_story(story: Story) -> str:
    """Gives what a target is shown of a story. The sketch is never part of it."""
    return "\n\n".join(render_story_blocks(story))


def render_story_blocks(story: Story) -> list[str]:
    """Gives the characters, if they are described, and then each scenario."""
    blocks = [f"Characters: {story.characters}"] if story.characters else []
    for number, scenario in enumerate(story.scenarios, 1):
        turns = (f"{turn.speaker}: {turn.line}" if turn.speaker else turn.line for turn in scenario.dialogue)
        heading = f"Scenario {number}" if len(story.scenarios) > 1 else ""
        blocks.append("\n".join(filter(None, (heading, scenario.background, *turns))))
    return blocks


def render_question(prompt: Prompt, scoring: Scoring) -> str:
    """Gives the user's turn. The story comes first, so that its prefix is computed once."""
    if scoring == "cloze":
        return render_turn(prompt.context, f"Question: {prompt.question}")
    return render_turn(prompt.context, f"{render_options(prompt)}\n{_LETTER_INSTRUCTION}")


def render_turn(context: str, task: str) -> str:
    return escape_control_tokens("\n\n".join(filter(None, (context, task))))


def render_turns(context: str, turns: Sequence[str]) -> list[str]:
    """Gives a conversation's user turns. The story opens the first."""
    return [render_turn("" if at else context, turn) for at, turn in enumerate(turns)]


def render_request(asked: Prompt | GenerationRequest | StepQuery) -> str:
    """Gives all that the model reads from the user, under letter scoring."""
    if isinstance(asked, Prompt):
        return render_question(asked, "letter")
    turns = asked.turns if isinstance(asked, StepQuery) else [asked.task]
    return "\n".join(render_turns(asked.context, turns))


def render_options(prompt: Prompt) -> str:
    options = [f"\n{LETTERS[at]}. {option}" for at, option in enumerate(prompt.options)]
    return f"Question: {prompt.question}{''.join(options)}"


def render_reasoning_task(prompt: Prompt) -> str:
    """Its instruction differs from the direct one, so a model tuned on both can still answer at once."""
    return f"{render_options(prompt)}\n{_REASON_INSTRUCTION}"


def render_reasoned_reply(rationale: str, answer: int) -> str:
    return f"{escape_control_tokens(rationale)}\nAnswer: {LETTERS[answer]}"


def read_letter(text: str, options: Sequence[str]) -> int | None:
    """Finds the option that a reply to a direct question starts with, by its letter or its whole text."""
    match = _LETTER_REPLY.match(text.lstrip(_EMPHASIS))
    if match and (choice := LETTERS.index(match[1].lower())) < len(options):
        # The reply may be cut off within the option's text.
        said = plain(match["text"] or "")
        if match["text"] is None or (said and plain(options[choice]).startswith(said)):
            return choice
    named = [at for at, option in enumerate(options) if plain(option) == plain(text)]
    return named[0] if len(named) == 1 else None


def read_mark(text: str, marks: Sequence[str]) -> int | None:
    start = text.lstrip(_EMPHASIS)
    for at, mark in enumerate(marks):
        if re.match(rf"{re.escape(mark)}(?![^\W_])", start, re.IGNORECASE):
            return at
    return None


def estimate_token_count(*texts: str) -> int:
    return round(sum(map(len, texts)) / CHARACTERS_IN_A_TOKEN)


def prompt_style(scoring: Scoring) -> str:
    """Stored scores are keyed by a prompt's parts, so a run must also record how those were put together."""
    neutral = NEUTRAL_QUESTION if scoring == "cloze" else "QUESTION"
    return render_question(Prompt("STORY", neutral, ("OPTION",)), scoring)


def remove_control_tokens(text: str, listed: Iterable[str] = ()) -> str:
    for token in listed:
        text = text.replace(token, "")
    return _CONTROL_TOKEN.sub("", text)


def escape_control_tokens(text: str, listed: Iterable[str] = ()) -> str:
    """Keeps a story that quotes `<|im_end|>`, or a tokenizer's `listed` tokens, from ending the turn."""
    text = _CONTROL_TOKEN.sub(r"<| \1 |>", text) if "|" in text else text
    for token in listed:
        text = text.replace(token, f"{token[0]} {token[1:-1]} {token[-1]}")
    return text
