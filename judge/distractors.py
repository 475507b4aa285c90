"""Has the judge write new distractors. A later search puts them in its pool, under the usual filters."""

from typing import Any

from msgspec import convert

from explore.judge.client import Judge, clean, list_schema
from explore.questions.question import Parts, Question
from explore.questions.types import type_of

_TASK = """Question: {question}
Right answer: {answer}

Write {count} wrong answers that would tempt a careless reader of this story. The story must rule each one \
out, and none may mean the same as the right answer. Match its length and style. Reply with one JSON object \
whose field "options" is a list of wrong answers. Each is itself a list: {shape}."""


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
