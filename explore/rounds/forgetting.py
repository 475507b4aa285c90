"""Reads a multiple-choice file of the user's, such as MMLU, to watch what tuning costs elsewhere."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from explore.errors import DataError
from explore.files import decode, read_utf8
from explore.prompts import Prompt
from explore.questions.question import LETTERS
from explore.rounds.quiz import Problem
from explore.stories.corpus import natural_order
from explore.stories.fields import Field

_OPTION_COLUMN = re.compile(r"[a-z]|(?:option|choice)(?!s$)[ _]?(?:[a-z]|\d+)")


def read_problems(path: Path) -> list[Problem]:
    """JSON or JSON Lines with `question`, `choices` and `answer`; or CSV as MMLU has it."""
    text = decode(read_utf8(path), str(path))
    records = list(
        _csv_records(text, path) if path.suffix.lower() in (".csv", ".tsv") else _json_records(text, path)
    )
    if not records:
        raise DataError(str(path), "", "holds no questions")
    problems = [_problem(record, str(at)) for at, record in enumerate(records)]
    _refuse_misread(path, [record.get("answer").value for record in records], problems)
    return problems


def _refuse_misread(path: Path, answers: list[object], problems: list[Problem]) -> None:
    """With a wrong key every round would score near chance, which reads as no forgetting."""
    given = [str(answer).strip() for answer in answers]
    if all(problem.prompt.question.isdecimal() for problem in problems):
        raise DataError(str(path), "question", "is always a number. Remove the index column, or add a header")
    if not all(each.isdecimal() for each in given):
        return
    if len(given) >= 20 and "0" not in given:
        raise DataError(
            str(path), "answer", "is never 0, so it may count from 1. Count from 0, or use letters"
        )
    pairs = list(zip(answers, problems, strict=True))
    if all(answer in each.prompt.options for answer, each in pairs) and any(
        answer != each.prompt.options[each.answer] for answer, each in pairs
    ):
        raise DataError(str(path), "answer", "could be an option's text or its index. Use letters")


def _json_records(text: str, path: Path) -> Iterator[Field]:
    if text.lstrip().startswith("["):
        yield from Field.parse(text.encode(), str(path)).elements()
        return
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if line.strip():
            yield Field.parse(line.encode(), str(path), f"line {number}")


def _csv_records(text: str, path: Path) -> Iterator[Field]:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=_delimiter(text))
    header: list[str] = []
    try:
        for row in rows:
            where = Field(None, str(path), f"line {rows.line_num}")
            names = [cell.strip().casefold() for cell in row]
            if rows.line_num == 1 and {"question", "answer"} <= set(names):
                header = names
            elif any(names):
                yield _by_name(row, header, where) if header else _by_place(row, where)
    except csv.Error as error:
        raise DataError(str(path), f"line {rows.line_num}", f"is not valid CSV ({error})") from error


def _delimiter(text: str) -> str:
    """The one that splits the most rows into at least a question, two options and an answer."""

    def fitting(mark: str) -> int:
        return sum(line.count(mark) >= 3 for line in text.split("\n", 20)[:20])

    return max("\t,;" if fitting("\t") else ",;", key=fitting)


def _by_name(row: list[str], header: list[str], where: Field) -> Field:
    """Other columns, such as an index or a subject, are passed over."""
    if len(row) < len(header) or any(cell.strip() for cell in row[len(header) :]):
        raise where.error(f"has {len(row)} cells, but the header has {len(header)}")
    names = sorted(filter(_OPTION_COLUMN.fullmatch, header), key=natural_order)
    choices = [row[header.index(name)] for name in names]
    if not choices:
        raise where.error("has no options. Name their columns A, B, C and so on")
    question, answer = (row[header.index(name)] for name in ("question", "answer"))
    return Field(
        {"question": question, "choices": _trimmed(choices), "answer": answer}, where.file, where.path
    )


def _by_place(row: list[str], where: Field) -> Field:
    row = _trimmed(row)
    if len(row) < 4:
        raise where.error("should be a question, its options and the answer's letter, with commas between")
    fields = {"question": row[0], "choices": _trimmed(row[1:-1]), "answer": row[-1]}
    return Field(fields, where.file, where.path)


def _trimmed(cells: list[str]) -> list[str]:
    filled = [at for at, cell in enumerate(cells, 1) if cell.strip()]
    return cells[: max(filled, default=0)]


def _problem(record: Field, name: str) -> Problem:
    listed = record.find("options") or record.get("choices")
    options = tuple(
        each.line() if isinstance(each.value, str) else str(each.value) for each in listed.elements()
    )
    if not 2 <= len(options) <= len(LETTERS):
        raise listed.error(f"should have 2 to {len(LETTERS)} options, but has {len(options)}")
    answer = record.get("answer")
    given = str(answer.value).strip().casefold().removesuffix(".0").rstrip(".)")
    names = {each: at for at in range(len(options)) for each in (str(at), LETTERS[at])}
    if given not in names:
        raise answer.error(f"should be an option's letter or its index from 0, but is {given[:40]!r}")
    return Problem(name, Prompt("", record.get("question").text(), options), names[given])
