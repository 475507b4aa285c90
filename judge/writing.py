"""Has the judge write rationales, and new distractors that a later search filters into its pool."""

import re
from typing import Any

from msgspec import convert

from explore.core.seeds import stream
from explore.judge.claims import StoryClaims
from explore.judge.verification import Judge, clean, list_schema
from explore.models.protocol import Completion
from explore.prompts.render import Prompt
from explore.questions.composing import Reference
from explore.questions.pools import other_characters_key
from explore.questions.question import Parts, Question, claim_state
from explore.questions.similarity import NameSwap, ParaphraseFilter, characters_of, plain, shorten_name
from explore.questions.types import type_of
from explore.questions.types.state import StateQuestion
from explore.runs.verdicts import RationaleFault
from explore.stories.story import STATES, ChoiceQuestion, State, Story

# The writer sees neither the sketch nor the options, so it can lean on neither.
_RATIONALE_TASK = """Question: {question}
Answer: {answer}

Work this answer out from the story, as a reader would who had not been told it. \
Write at most five sentences. Start with what the character believes, feels and intends in the scenarios \
that the question is about. Name those scenarios, and what is said or done that shows each state. \
Only then draw the answer from these states."""
_FIND_FIRST = """

Before that, find the scenario in one or two more sentences, and give the numbers: the question's clue fits \
scenario {anchor}, so it points to scenario {meant}."""

_TOLD = re.compile(
    r"\bsketch\w*|\bground[ -]truth\b|\banswer key\b|\b(?:given|provided|stated|supplied) answer\b"
    r"|\banswer (?:given|provided|stated|supplied|states|says)\b|\b(?:we are|I am|I was) told\b",
    re.IGNORECASE,
)
_OPTION = re.compile(
    r"\b(?:option|choice|answer(?: is)?):? \(?[a-z](?=[).,:]|$| is\b)|^\W*answer\W*:",
    re.IGNORECASE | re.MULTILINE,
)
_DISOWNED = re.compile(r"\b(?:not|n't) (?:\w+ )?support (?:this|the) answer\b", re.IGNORECASE)
_SCENARIO = re.compile(r"\bscenarios? (\d{1,9})\b", re.IGNORECASE)
_SCENARIOS = re.compile(r"\bscenarios? \d+(?:(?:,|,? and| to) \d+)*", re.IGNORECASE)
_QUOTE = re.compile('["\u201c]([^"\u201c\u201d]*)["\u201d]')
_CITED_WORDS = 5
_STATE = re.compile(r"\b(?:belie[fv]|think|feel|felt|emotion|inten[dt]|want|plan|hope|know)", re.IGNORECASE)

STATE_QUESTIONS = StateQuestion()

_DISTRACTOR_TASK = """Question: {question}
Right answer: {answer}

Write {count} wrong answers that would tempt a careless reader of this story. The story must rule each one \
out, and none may mean the same as the right answer. Match its length and style. Reply with one JSON object \
whose field "options" is a list of wrong answers. Each is itself a list: {shape}."""

_OTHER_TASK = """Give the belief, emotion, intention and action of {other}, not of {main}, in each of the \
{count} scenarios. Use a few words for each, taken from that scenario where you can, and never write the \
name {other}. Match the grammar and length of these examples, which are about {main}:
{examples}

Reply with one JSON object whose fields "belief", "emotion", "intention" and "action" are each a list of \
{count} texts, one for each scenario."""


async def write_rationale(
    judge: Judge, item: ChoiceQuestion, reference: Reference | None = None
) -> tuple[str | None, RationaleFault | None]:
    """Returns a rationale that ends in the answer's own words, or what was wrong with the last attempt."""
    answer = item.right_option
    fault: RationaleFault | None = None
    task = _RATIONALE_TASK.format(question=item.question, answer=answer)
    if reference:
        task += _FIND_FIRST.format(anchor=reference.anchor.scenario, meant=reference.scenario)
    for request in judge.attempts(task):
        completion = await judge.write(request)
        text = " ".join(completion.text.split())
        fault = find_rationale_fault(
            completion, judge.context, len(judge.story.scenarios), f"{item.question} {answer}"
        )
        if fault is None and reference and not finds_scenario(text, reference):
            fault = "no_scenario"
        # A table's question may ask for a plain fact.
        if fault is None and not judge.story.given and not starts_from_states(text, reference):
            fault = "no_states"
        if fault is None and not await _leads_to_answer(judge, item, text, request.seed):
            fault = "misleads"
        if fault is None:
            return f"{text}\nSo: {answer}", None
    return None, fault


def find_rationale_fault(
    completion: Completion, story: str, scenarios: int, asked: str
) -> RationaleFault | None:
    text, told = completion.text, f" {plain(story)} "
    if not completion.complete:
        return "cut_off"
    # A story may itself be about a sketch, so that word is let through only amid the story's own.
    if any(not _is_in_story(match, told) for match in _TOLD.finditer(text)):
        return "mentions_sketch"
    if _DISOWNED.search(text):
        return "misleads"
    if _OPTION.search(text):
        return "names_option"
    numbers = [int(number) for number in _SCENARIO.findall(text)]
    quotes = [part for quote in _QUOTE.findall(text) for part in re.split(r"\.\.\.|\u2026", quote)]
    sources = f"{told}{plain(asked)} "
    long_quotes = (" ".join(words) for quote in quotes if len(words := plain(quote).split()) > 2)
    is_misquoted = any(f" {quote} " not in sources for quote in long_quotes)
    if is_misquoted or any(not 1 <= number <= scenarios for number in numbers):
        return "false_quote"
    words = plain(text).split()
    runs = (" ".join(words[at : at + _CITED_WORDS]) for at in range(len(words) - _CITED_WORDS + 1))
    return None if numbers or any(f" {run} " in told for run in runs) else "no_citation"


def starts_from_states(text: str, reference: Reference | None) -> bool:
    """Whether one of the first two sentences names a mental state. Two more may find the scenario."""
    return any(map(_STATE.search, re.split(r"(?<=[.!?]) ", text)[: 4 if reference else 2]))


def finds_scenario(text: str, reference: Reference) -> bool:
    """Whether the text names the anchor's scenario and the one that is meant."""
    named = {number for listed in _SCENARIOS.findall(text) for number in re.findall(r"\d+", listed)}
    return {str(reference.anchor.scenario), str(reference.scenario)} <= named


def _is_in_story(match: re.Match[str], story: str) -> bool:
    before = plain(match.string[: match.start()]).split()[-2:]
    return f" {' '.join([*before, plain(match[0])])} " in story


async def _leads_to_answer(judge: Judge, item: ChoiceQuestion, rationale: str, seed: int) -> bool:
    """Given the rationale in place of the story, the judge must find the answer among reshuffled options."""
    rng = stream(seed, "reshuffle")
    others = [at for at in range(len(item.options)) if at != item.answer]
    options = [item.options[at] for at in rng.sample(others, len(others))]
    place = rng.choice(others)
    options.insert(place, item.right_option)
    return await judge.choose(Prompt(rationale, item.question, tuple(options))) == place


async def write_distractors(judge: Judge, question: Question) -> tuple[Parts, ...]:
    count, (size, shape) = judge.settings.write_distractors, type_of(question).shape(question)

    def read(fields: Any) -> tuple[Parts, ...]:
        options = (tuple(map(clean, convert(option, list))) for option in convert(fields["options"], list))
        usable = [parts for parts in dict.fromkeys(options) if len(parts) == size and all(parts)]
        if not usable:
            raise ValueError("no option has the shape that was asked for")
        return tuple(usable[:count])

    task = _DISTRACTOR_TASK.format(question=question.text, answer=question.answer, count=count, shape=shape)
    # Left free, a model adds its reasons to each option as one more part.
    options = list_schema(list_schema({"type": "string"}, size), count)
    return await judge.fill(task, {"options": options}, read) or ()


def render_other_states_task(story: Story) -> str:
    """Returns an empty text if the story has no sketch or no second character."""
    if story.given or not story.sketch or len(characters := characters_of(story)) < 2:
        return ""
    main, other = (shorten_name(character.name) for character in characters[:2])
    examples = "\n".join(f"{state}: {track.short[0]}" for state, track in story.sketch.tracks.items())
    return _OTHER_TASK.format(main=main, other=other, count=len(story.scenarios), examples=examples)


async def write_other_states(judge: Judge) -> dict[str, tuple[Parts, ...]]:
    """Writes the second character's states as wrong answers about the main one, for `Judgement.written`.

    Feelings are often mutual, so one is kept only if the judge denies it of the main character.
    """
    story, count = judge.story, len(judge.story.scenarios)
    if not (task := render_other_states_task(story)):
        return {}

    def read(fields: Any) -> dict[State, list[str]]:
        rows = {state: list(map(clean, convert(fields[state], list))) for state in STATES}
        if any(len(row) != count for row in rows.values()):
            raise ValueError("not one text for each scenario")
        return rows

    rows = await judge.fill(task, dict.fromkeys(STATES, list_schema({"type": "string"}, count)), read)
    options = _pick_options(story, rows) if rows else {}
    asked = [claim_state(story.main_character, q.state, text, q.at) for q, text in options.items()]
    verdicts = await judge.read_log_odds(list(map(StoryClaims(story).make_query, asked)))
    return {
        other_characters_key(question.id): ((text,),)
        for (question, text), log_odds in zip(options.items(), verdicts, strict=True)
        if log_odds is not None and log_odds < 0
    }


def _pick_options(story: Story, rows: dict[State, list[str]]) -> dict[Question, str]:
    """Keeps what a pool would take. The names are swapped, since "Thanks Ada" is no action of Ada's."""
    main, other, *rest = characters = characters_of(story)
    swap, paraphrases = NameSwap(characters, [other, main, *rest]), ParaphraseFilter(story)
    main_names, options = set(plain(main.name).split()), {}
    for question in STATE_QUESTIONS.questions(paraphrases.sketch, story.main_character):
        text = swap.text(rows[question.state][question.at])
        if (
            any(map(str.isalpha, text))
            and main_names.isdisjoint(plain(text).split())
            and STATE_QUESTIONS.matches_grammar(question, (text,))
            and not STATE_QUESTIONS.is_unsupported(paraphrases, question)
            and not STATE_QUESTIONS.also_right(paraphrases, question, (text,))
        ):
            options[question] = text
    return options
