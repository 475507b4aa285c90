"""Reads a multiple-choice file of the user's, such as MMLU, to watch what tuning costs elsewhere."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from explore.core.errors import DataError
from explore.infer.evaluate import EvalItem
from explore.prompts.render import Prompt
from explore.questions.question import LETTERS
from explore.stories.corpus import natural_order
from explore.stories.json_fields import Field, read_json, read_lines
from explore.system.files import read_csv, read_utf8

_OPTION_COLUMN = re.compile(r"[a-z]|(?:option|choice)(?!s$)[ _]?(?:[a-z]|\d+)")


def read_eval_items(path: Path) -> list[EvalItem]:
    """JSON or JSON Lines with `question`, `choices` and `answer`; or CSV as MMLU has it."""
    records = list(_csv_records(path) if path.suffix.lower() in (".csv", ".tsv") else _json_records(path))
    if not records:
        raise DataError(str(path), "", "holds no questions")
    items = [_item(record, str(at)) for at, record in enumerate(records)]
    _refuse_misread(path, [record.get("answer").value for record in records], items)
    return items


def _refuse_misread(path: Path, answers: list[object], items: list[EvalItem]) -> None:
    """With a wrong key every round would score near chance, which reads as no forgetting."""
    given = [str(answer).strip() for answer in answers]
    if all(item.prompt.question.isdecimal() for item in items):
        raise DataError(str(path), "question", "is always a number. Remove the index column, or add a header")
    if not all(each.isdecimal() for each in given):
        return
    if len(given) >= 20 and "0" not in given:
        raise DataError(
            str(path), "answer", "is never 0, so it may count from 1. Count from 0, or use letters"
        )
    pairs = list(zip(answers, items, strict=True))
    if all(answer in each.prompt.options for answer, each in pairs) and any(
        answer != each.prompt.options[each.answer] for answer, each in pairs
    ):
        raise DataError(str(path), "answer", "could be an option's text or its index. Use letters")


def _json_records(path: Path) -> Iterable[Field]:
    return read_json(path).elements() if read_utf8(path).lstrip().startswith(b"[") else read_lines(path)


def _csv_records(path: Path) -> Iterator[Field]:
    header: list[str] = []
    # A row has at least a question, two options and an answer.
    for line, row in read_csv(path, "\t,;", cells=4, sample=20):
        where, names = Field(None, str(path), f"line {line}"), [cell.strip().casefold() for cell in row]
        if line == 1 and {"question", "answer"} <= set(names):
            header = names
        else:
            yield _by_name(row, header, where) if header else _by_place(row, where)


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


def _item(record: Field, name: str) -> EvalItem:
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
    return EvalItem(name, Prompt("", record.get("question").text(), options), names[given])
