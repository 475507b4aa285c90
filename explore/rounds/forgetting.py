"""Reads a multiple-choice file of the user's, such as MMLU, to watch what tuning costs elsewhere."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from explore.errors import DataError
from explore.files import decode, read_utf8
from explore.prompts import Prompt
from explore.questions.question import LETTERS
from explore.rounds.quiz import Problem
from explore.stories.fields import Field


def read_problems(path: Path) -> list[Problem]:
    """JSON or JSON Lines with `question`, `choices` and `answer`; or CSV as MMLU has it."""
    text = decode(read_utf8(path), str(path))
    records = list(
        _csv_records(text, path) if path.suffix.lower() in (".csv", ".tsv") else _json_records(text, path)
    )
    if not records:
        raise DataError(str(path), "", "holds no questions")
    answers = {str(record.get("answer").value).strip() for record in records}
    if len(records) >= 20 and "0" not in answers and all(each.isdecimal() for each in answers):
        raise DataError(
            str(path), "answer", "is never 0, so it may count from 1. Count from 0, or use letters"
        )
    return [_problem(record, str(at)) for at, record in enumerate(records)]


def _json_records(text: str, path: Path) -> Iterator[Field]:
    if text.lstrip().startswith("["):
        yield from Field.parse(text.encode(), str(path)).elements()
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield Field.parse(line.encode(), str(path), f"line {number}")


def _csv_records(text: str, path: Path) -> Iterator[Field]:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    try:
        for row in rows:
            while row and not row[-1].strip():
                row.pop()
            if not row or (rows.line_num == 1 and row[-1].strip().casefold() == "answer"):
                continue
            record = Field(
                {"question": row[0], "choices": row[1:-1], "answer": row[-1]},
                str(path),
                f"line {rows.line_num}",
            )
            if len(row) < 4:
                raise record.error(
                    "should be a question, its options and the answer's letter, with commas between"
                )
            yield record
    except csv.Error as error:
        raise DataError(str(path), f"line {rows.line_num}", f"is not valid CSV ({error})") from error


def _problem(record: Field, name: str) -> Problem:
    listed = record.find("options") or record.get("choices")
    options = tuple(
        each.line() if isinstance(each.value, str) else str(each.value) for each in listed.elements()
    )
    if not 2 <= len(options) <= len(LETTERS):
        raise listed.error(f"should have 2 to {len(LETTERS)} options, but has {len(options)}")
    answer = record.get("answer")
    given = str(answer.value).strip().casefold().rstrip(".)")
    names = {each: at for at in range(len(options)) for each in (str(at), LETTERS[at])}
    if given not in names:
        raise answer.error(f"should be an option's letter or its index from 0, but is {given[:40]!r}")
    return Problem(name, Prompt("", record.get("question").text(), options), names[given])
