"""Belief traces as text: how one is asked for, written and read, and how it is put to a verifier."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from explore.prompts.render import Prompt, StepQuery, render_options, render_story
from explore.questions.question import LETTERS
from explore.stories.story import Story

UNKNOWN = "unknown"
NOT_KNOWN = {UNKNOWN, "null", "none", ""}

_TASK = 'For each {unit} write a line "Step n: {content} [{value}]". End with "Final Answer: [the option]".'
_BY_SENTENCE = _TASK.format(unit="sentence", content="what happens", value=f"the answer so far, or {UNKNOWN}")
_BY_SCENARIO = _TASK.format(
    unit="scenario", content="your reasons", value="the mental state that is asked about, in a few words"
)
# An untuned model copies the placeholders of the instruction alone, and puts events in the brackets.
_SENTENCE_EXAMPLE = """\
Go through the story one sentence at a time. Copy the sentence, and then give in square brackets the answer \
to the question as it stands so far. If a sentence does not change the answer, repeat the last brackets. \
Follow this example, which is for another story and "Where does Tom think the key is?":
Step 1: Tom and Eva entered the shed. [unknown]
Step 2: Eva put the key in the jar. [jar]
Step 3: Eva moved the key to the tin. [tin]
Step 4: Tom left the shed. [tin]
Step 5: Eva moved the key to the boot. [tin]
Final Answer: [tin]
Now do so for the question above. Start each line with "Step" and end it with square brackets."""
_SCENARIO_EXAMPLE = """\
For each scenario write one line, with the mental state that is asked about in brackets. \
Write nothing else. Follow this example, which is for another story and "How does Tom feel in scenario 2?":
Step 1: Tom hears that he has got the job. [proud]
Step 2: Eva tells him that the offer was a mistake. [let down]
Step 3: Eva offers to help him apply elsewhere. [hopeful]
Final Answer: [b]
Now do so for the question above. Start each line with "Step" and end it with square brackets."""
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
_HEADINGS = [
    re.compile(rf"^[ \t#*>-]*{word} ?(\d{{1,4}})\b[ \t#*:.)-]*", re.IGNORECASE | re.MULTILINE)
    for word in ("step", "scenario")
]
_LIST_NUMBER = re.compile(
    r"^[ \t*]*(\d{1,4})[.):]?\**[ \t]+(?:\**step ?\1\b[*:.) ]*)?", re.IGNORECASE | re.MULTILINE
)
_FINAL = re.compile(r"final answer[ \t*]*:[\s*]*(?:[^\[\]\n]*\[([^\[\]]*)\]|(.*))", re.IGNORECASE)
_BRACKET = re.compile(r"\[([^\[\]]*)\]")
_LETTERED = re.compile(r"\(?([a-z])(?:[.):]\s*(.*))?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class TraceStep:
    """`value` is what the question asks about, as it stands after this sentence or scenario."""

    number: int
    text: str
    value: str

    def line(self) -> str:
        return " ".join(f"Step {self.number}: {self.text} [{_replace_brackets(self.value)}]".split())


@dataclass(frozen=True)
class Trace:
    steps: tuple[TraceStep, ...]
    answer: str

    def lines(self) -> tuple[str, ...]:
        return (*(step.line() for step in self.steps), f"Final Answer: [{_replace_brackets(self.answer)}]")

    def text(self) -> str:
        return "\n".join(self.lines())


def split_sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text.strip()) if sentence]


def count_steps(story: Story) -> int:
    """A step is a scenario, or a sentence in a story that has only one scenario."""
    if len(story.scenarios) > 1:
        return len(story.scenarios)
    return len(split_sentences(story.scenarios[0].background)) or 1


def render_steps(story: Story) -> str:
    """Renders the story with a number for each step."""
    if len(story.scenarios) > 1:
        return render_story(story)
    [only] = story.scenarios
    numbered = "\n".join(
        f"{at} {sentence}" for at, sentence in enumerate(split_sentences(only.background), 1)
    )
    return render_story(replace(story, scenarios=(replace(only, background=numbered),)))


def render_trace_task(story: Story, question: str, options: Sequence[str], with_example: bool = False) -> str:
    if len(story.scenarios) > 1:
        instruction = _SCENARIO_EXAMPLE if with_example else _BY_SCENARIO
    else:
        instruction = _SENTENCE_EXAMPLE if with_example else _BY_SENTENCE
    return f"{render_options(Prompt('', question, tuple(options)))}\n{instruction}"


def render_verifier_turns(question: str, lines: Sequence[str]) -> tuple[str, ...]:
    """Gives the user's turns after the story. Training and scoring both take them from here."""
    return (f"Question: {question}\n{lines[0]}", *lines[1:])


def make_step_queries(context: str, turns: Sequence[str]) -> list[StepQuery]:
    return [StepQuery(context, tuple(turns[:end])) for end in range(1, len(turns) + 1)]


def add_step_headings(text: str) -> str:
    """Models like to write the steps as a numbered list."""
    return text if _HEADINGS[0].search(text) else _LIST_NUMBER.sub(r"Step \1: ", text)


def read_trace(text: str, options: Sequence[str]) -> Trace | None:
    """The result is None unless the text has steps, each with a value in brackets, and ends in an option."""
    if (answer := read_final_answer(text, options)) is None:
        return None
    working = text[: list(_FINAL.finditer(text))[-1].start()]
    parts = next(filter(None, (heading.split(working)[1:] for heading in _HEADINGS)), [])
    steps = []
    for number, body in zip(parts[::2], parts[1::2], strict=True):
        if not (brackets := list(_BRACKET.finditer(body))):
            return None
        last = brackets[-1]
        told = " ".join(body[: last.start()].split())
        steps.append(TraceStep(int(number), told, " ".join(last[1].split())))
    return Trace(tuple(steps), answer) if steps else None


def read_final_answer(text: str, options: Sequence[str] = ()) -> str | None:
    """Reads the last answer given. With `options`, it returns the one named there by text or letter."""
    answers = _FINAL.findall(text)
    given = "".join(answers[-1]).strip() if answers else ""
    if options:
        return find_named_option(given, options)
    given = re.sub(r"^[A-Za-z][.)] +(?=\S)", "", given)
    return None if normalize_answer(given) in NOT_KNOWN else given


def find_named_option(text: str, options: Sequence[str]) -> str | None:
    if text in options:
        return text
    matching = [option for option in options if normalize_answer(option) == normalize_answer(text)]
    if matching:
        return matching[0]
    match = _LETTERED.fullmatch(text.strip(" *"))
    if match is None or (at := LETTERS.find(match[1].lower())) not in range(len(options)):
        return None
    return options[at] if normalize_answer(match[2] or "") in ("", normalize_answer(options[at])) else None


def normalize_answer(text: str) -> str:
    """`The green_box.` and `green box` are one answer."""
    return " ".join(re.findall(r"[^\W_]+", text.casefold())).removeprefix("the ")


def _replace_brackets(text: str) -> str:
    return text.replace("[", "(").replace("]", ")")
