"""Sampled traces with their step scores, as JSON Lines in DEL-ToM's candidate shape."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from explore.core.errors import DataError
from explore.infer.answer_key import read_key
from explore.prompts.traces import answer_form, option_named, read_final_answer
from explore.questions.question import LETTERS
from explore.stories import corpus
from explore.stories.json_fields import Field, read_lines

CANDIDATES_FILE = "candidates.jsonl"


@dataclass(frozen=True)
class Candidates:
    """`answers` are the traces. `options` are as the model saw them, with their `letters` in the file."""

    question: str
    answer: str | None
    answers: tuple[str, ...]
    step_scores: tuple[tuple[float, ...], ...]
    story: str | None = None
    story_hash: str | None = None
    id: str | None = None
    options: tuple[str, ...] = ()
    letters: str = ""

    def final_answers(self) -> list[str | None]:
        return [
            read_final_answer(text, self.options) if scores else None
            for text, scores in zip(self.answers, self.step_scores, strict=True)
        ]


def candidates_beside(predictions: Path) -> Path:
    return predictions.with_name(f"{predictions.stem}.{CANDIDATES_FILE}")


def read_candidates(path: Path) -> list[Candidates]:
    found = list(map(_candidates, read_lines(path)))
    if len({(each.story, each.id) for each in found if each.id}) < sum(bool(each.id) for each in found):
        raise DataError(str(path), "", "has a story's question twice; keep one")
    return found


def with_answers(questions: Sequence[Candidates], key_path: Path | None, file: Path) -> Iterator[Candidates]:
    """The key supplies the answers that the file lacks."""
    key = read_key(key_path, {each.story or "" for each in questions}) if key_path else {}
    for each in questions:
        truth = key.get((corpus.story_id(each.story or ""), each.id or ""))
        if each.answer is None and truth and LETTERS[truth.key] in each.letters:
            each = replace(each, answer=each.options[each.letters.index(LETTERS[truth.key])])
        if each.answer is None:
            name = f"{each.story} {each.id}" if each.id else repr(each.question[:60])
            raise DataError(str(file), name, "has no answer; give --answers with the key that has it")
        yield each


def _candidates(line: Field) -> Candidates:
    texts = tuple(
        "" if each.value is None else each.text(may_be_empty=True) for each in line.get("answers").elements()
    )
    scores = tuple(tuple(map(_score, each.elements())) for each in line.get("step_scores").elements())
    if not texts or len(scores) != len(texts):
        raise line.error(
            f"has {len(texts)} answers and {len(scores)} lists of step_scores; give one list for each trace, "
            "and an empty one if it is unparsable"
        )
    options = tuple(each.line() for each in found.elements()) if (found := line.find("options")) else ()
    story, story_hash, name, letters = (
        str(found.value).strip() or None if (found := line.find(key)) else None
        for key in ("story", "story_hash", "id", "letters")
    )
    if len(letters or options) != len(options):
        raise line.error("should have one of its 'letters' for each of its 'options'")
    question, answer = line.get("question").text(), _answer(line.find("answer"), options)
    return Candidates(question, answer, texts, scores, story, story_hash, name, options, letters or "")


def _answer(field: Field | None, options: Sequence[str]) -> str | None:
    if field is None:
        return None
    answer = option_named(field.line(), options) if options else field.line()
    if answer is None or not answer_form(answer):
        raise field.error("is not among the options" if options else "has no letters or digits")
    return answer


def _score(field: Field) -> float:
    try:
        if not isinstance(field.value, bool) and 0 <= (score := float(field.value)) <= 1:
            return score
    except (TypeError, ValueError, OverflowError):
        pass
    raise field.error(f"should be a number from 0 to 1, but is {str(field.value)[:40]!r}")
