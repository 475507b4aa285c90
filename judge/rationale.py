"""The judge's third step. The writer sees neither the sketch nor the options, so it can lean on neither."""

import re

from explore.core.seeds import stream
from explore.judge.client import Judge
from explore.models.protocol import Completion
from explore.prompts.render import Prompt
from explore.questions.references import Reference
from explore.questions.similarity import plain
from explore.runs.verdicts import RationaleFault
from explore.stories.story import ChoiceQuestion

_TASK = """Question: {question}
Answer: {answer}

Work this answer out from the story, as a reader would who had not been told it. \
Write at most four sentences. Name the scenarios that you rely on, and what is said or done in them."""
_FIND_FIRST = """

Begin with one or two more sentences that find the scenario, and give the numbers: the question's clue fits \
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


async def write_rationale(
    judge: Judge, item: ChoiceQuestion, reference: Reference | None = None
) -> tuple[str | None, RationaleFault | None]:
    """A rationale that ends in the answer's own words, or what was wrong with the last attempt."""
    answer = item.right_option
    fault: RationaleFault | None = None
    task = _TASK.format(question=item.question, answer=answer)
    if reference:
        task += _FIND_FIRST.format(anchor=reference.anchor.scenario, meant=reference.scenario)
    for request in judge.attempts(task):
        completion = await judge.write(request)
        text = " ".join(completion.text.split())
        fault = fault_in(completion, judge.context, len(judge.story.scenarios), f"{item.question} {answer}")
        if fault is None and reference and not finds_scenario(text, reference):
            fault = "no_scenario"
        if fault is None and not await _leads_to_answer(judge, item, text, request.seed):
            fault = "misleads"
        if fault is None:
            return f"{text}\nSo: {answer}", None
    return None, fault


def fault_in(completion: Completion, story: str, scenarios: int, asked: str) -> RationaleFault | None:
    text, told = completion.text, f" {plain(story)} "
    if not completion.complete:
        return "cut_off"
    # A story may itself be about a sketch, so that word is let through only amid the story's own.
    if any(not _in_story(match, told) for match in _TOLD.finditer(text)):
        return "mentions_sketch"
    if _DISOWNED.search(text):
        return "misleads"
    if _OPTION.search(text):
        return "names_option"
    numbers = [int(number) for number in _SCENARIO.findall(text)]
    quotes = [part for quote in _QUOTE.findall(text) for part in re.split(r"\.\.\.|\u2026", quote)]
    sources = f"{told}{plain(asked)} "
    if any(
        len(words := plain(quote).split()) > 2 and f" {' '.join(words)} " not in sources for quote in quotes
    ):
        return "false_quote"
    if any(not 1 <= number <= scenarios for number in numbers):
        return "false_quote"
    words = plain(text).split()
    runs = (" ".join(words[at : at + _CITED_WORDS]) for at in range(len(words) - _CITED_WORDS + 1))
    return None if numbers or any(f" {run} " in told for run in runs) else "no_citation"


def finds_scenario(text: str, reference: Reference) -> bool:
    """Whether it names the anchor's scenario and the one that is meant."""
    named = {number for listed in _SCENARIOS.findall(text) for number in re.findall(r"\d+", listed)}
    return {str(reference.anchor.scenario), str(reference.scenario)} <= named


def _in_story(match: re.Match[str], story: str) -> bool:
    before = plain(match.string[: match.start()]).split()[-2:]
    return f" {' '.join([*before, plain(match[0])])} " in story


async def _leads_to_answer(judge: Judge, item: ChoiceQuestion, rationale: str, seed: int) -> bool:
    """Given the rationale in place of the story, the judge must find the answer among reshuffled options."""
    rng = stream(seed, "reshuffle")
    options = rng.sample(
        [text for at, text in enumerate(item.options) if at != item.answer], len(item.options) - 1
    )
    place = rng.choice([at for at in range(len(item.options)) if at != item.answer])
    options.insert(place, item.right_option)
    return await judge.choose(Prompt(rationale, item.question, tuple(options))) == place
