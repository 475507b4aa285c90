"""Has the judge write new distractors. A later search puts them in its pool, under the usual filters."""

from typing import Any

from msgspec import convert

from explore.judge.claims import StoryClaims
from explore.judge.client import Judge, clean, list_schema
from explore.questions.characters import NameSwap, characters_of, short_name
from explore.questions.paraphrases import ParaphraseFilter
from explore.questions.question import Parts, Question, state_claim
from explore.questions.similarity import plain
from explore.questions.types import type_of
from explore.questions.types.state import StateQuestion
from explore.questions.wide_pool import other_characters_key
from explore.stories.story import STATES, State, Story

STATE_QUESTIONS = StateQuestion()

_TASK = """Question: {question}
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


async def write_distractors(judge: Judge, question: Question) -> tuple[Parts, ...]:
    count, (size, shape) = judge.settings.write_distractors, type_of(question).shape(question)

    def read(fields: Any) -> tuple[Parts, ...]:
        options = (tuple(map(clean, convert(each, list))) for each in convert(fields["options"], list))
        usable = [parts for parts in dict.fromkeys(options) if len(parts) == size and all(parts)]
        if not usable:
            raise ValueError("no option has the shape that was asked for")
        return tuple(usable[:count])

    task = _TASK.format(question=question.text, answer=question.answer, count=count, shape=shape)
    # Left free, a model adds its reasons to each option as one more part.
    options = list_schema(list_schema({"type": "string"}, size), count)
    return await judge.fill(task, {"options": options}, read) or ()


def other_states_task(story: Story) -> str:
    """Empty if the story has no sketch or no second character."""
    if story.given or not story.sketch or len(characters := characters_of(story)) < 2:
        return ""
    main, other = (short_name(character.name) for character in characters[:2])
    examples = "\n".join(f"{state}: {track.short[0]}" for state, track in story.sketch.tracks.items())
    return _OTHER_TASK.format(main=main, other=other, count=len(story.scenarios), examples=examples)


async def write_other_states(judge: Judge) -> dict[str, tuple[Parts, ...]]:
    """The second character's states, as wrong answers about the main one, for `Judgement.written`.

    Feelings are often mutual, so one is kept only if the judge denies it of the main character.
    """
    story, count = judge.story, len(judge.story.scenarios)
    if not (task := other_states_task(story)):
        return {}

    def read(fields: Any) -> dict[State, list[str]]:
        rows = {state: list(map(clean, convert(fields[state], list))) for state in STATES}
        if any(len(row) != count for row in rows.values()):
            raise ValueError("not one text for each scenario")
        return rows

    rows = await judge.fill(task, dict.fromkeys(STATES, list_schema({"type": "string"}, count)), read)
    options, claims = _as_options(story, rows) if rows else {}, StoryClaims(story)
    asked = [state_claim(story.main_character, q.state, text, q.at) for q, text in options.items()]
    verdicts = await judge.log_odds(list(map(claims.query, asked)))
    return {
        other_characters_key(question.id): ((text,),)
        for (question, text), log_odds in zip(options.items(), verdicts, strict=True)
        if log_odds is not None and log_odds < 0
    }


def _as_options(story: Story, rows: dict[State, list[str]]) -> dict[Question, str]:
    """Those that a pool would take. The two change places, since "Thanks Ada" is no action of Ada's."""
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
