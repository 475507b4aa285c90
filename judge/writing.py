"""Has the judge write new distractors. A later search puts them in its pool, under the usual filters."""

from typing import Any

from explore.judge.asking import Judge, clean, typed
from explore.questions.question import Parts, Question

_TASK = """Question: {question}
Right answer: {answer}

Write {count} wrong answers that would tempt a careless reader of this story. The story must rule each one \
out, and none may mean the same as the right answer. Match its length and style. Reply with one JSON object \
whose field "options" is a list of wrong answers. Each is itself a list: {shape}."""
_FIELDS: dict[str, object] = {
    "options": {"type": "array", "items": {"type": "array", "items": {"type": "string"}}}
}


async def write_distractors(judge: Judge, question: Question) -> tuple[Parts, ...]:
    count, (size, shape) = judge.settings.write_distractors, _shape(question)

    def read(fields: Any) -> tuple[Parts, ...]:
        options = (tuple(map(clean, typed(each, list))) for each in typed(fields["options"], list))
        usable = [parts for parts in dict.fromkeys(options) if len(parts) == size and all(parts)]
        if not usable:
            raise ValueError("no option has the shape that was asked for")
        return tuple(usable[:count])

    task = _TASK.format(question=question.text, answer=question.answer, count=count, shape=shape)
    return await judge.fill(task, _FIELDS, read) or ()


def _shape(question: Question) -> tuple[int, str]:
    if question.type == "type_d_whether":
        return 2, f"two texts, the {question.state} before and the {question.state} after"
    if question.type == "type_d_how":
        return len(question.parts), f"{len(question.parts)} texts, the {question.state} in each scenario"
    return 1, "one text"
