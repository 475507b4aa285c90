"""Has the judge write new distractors. A later search puts them in its pool, under the usual filters."""

from typing import Any

from msgspec import convert

from explore.judge.client import Judge, clean
from explore.questions.question import Parts, Question
from explore.questions.types import TYPES

_TASK = """Question: {question}
Right answer: {answer}

Write {count} wrong answers that would tempt a careless reader of this story. The story must rule each one \
out, and none may mean the same as the right answer. Match its length and style. Reply with one JSON object \
whose field "options" is a list of wrong answers. Each is itself a list: {shape}."""
_FIELDS: dict[str, object] = {
    "options": {"type": "array", "items": {"type": "array", "items": {"type": "string"}}}
}


async def write_distractors(judge: Judge, question: Question) -> tuple[Parts, ...]:
    count, (size, shape) = judge.settings.write_distractors, TYPES[question.type].shape(question)

    def read(fields: Any) -> tuple[Parts, ...]:
        options = (tuple(map(clean, convert(each, list))) for each in convert(fields["options"], list))
        usable = [parts for parts in dict.fromkeys(options) if len(parts) == size and all(parts)]
        if not usable:
            raise ValueError("no option has the shape that was asked for")
        return tuple(usable[:count])

    task = _TASK.format(question=question.text, answer=question.answer, count=count, shape=shape)
    return await judge.fill(task, _FIELDS, read) or ()
