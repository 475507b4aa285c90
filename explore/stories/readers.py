"""Reads ToMi, Hi-ToM and BigToM, and gives their questions the shape of DynToM's trials."""

import re
import string
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Literal

from explore.core.errors import DataError
from explore.core.seeds import shuffled, stream
from explore.stories.json_fields import Field, read_json
from explore.stories.tables import read_cells
from explore.system.files import read_text

_NUMBERED = re.compile(r"(\d+)\s+(.*)")
_SENTENCE_END = re.compile(r"(?<=\.)\s+")
_CONTAINER = re.compile(r"(?:is in|to) the (\w+)")
_CHOICE = re.compile(r"(?:^|, *)[A-Za-z]\. *")
_BIGTOM_COLUMNS = 19
_NO_BIGTOM = (
    "should have BigToM's 19 cells, with ; between them. For questions of your own, add a header with story, "
    "question, A, B and answer, or name the columns with --columns"
)
_HITOM_RULES = (
    "People see all that happens in a room until they leave it. Anyone may lie. People believe those who "
    "left the room after they did. Public talk is heard by all, and private talk by one."
)


@dataclass(frozen=True)
class BenchmarkQuestion:
    """`id` is the record's own, or its number. `lines` are the story's sentences."""

    file: str
    id: str
    type: str
    lines: tuple[str, ...]
    question: str
    options: tuple[str, ...]
    answer: str | None

    @property
    def reader(self) -> "Reader":
        return READERS[self.type.partition("_")[0]]


@dataclass(frozen=True)
class BenchmarkTrial:
    id: str
    records: Sequence[BenchmarkQuestion]

    is_numbered = True

    def story(self) -> Field:
        first = self.records[0]
        rules = [_HITOM_RULES] if first.type.startswith("hitom") else []
        story = {
            "main character": "unknown",
            "story": [{"background": " ".join(first.lines), "dialogue": rules}],
        }
        return Field(story, first.file, self.id)

    def questions(self) -> Field:
        questions = {f"{each.type}_{each.id}": _entry(each) for each in self.records}
        return Field(questions, self.records[0].file, self.id)


def as_trials(records: Iterable[BenchmarkQuestion]) -> list[BenchmarkTrial]:
    """Questions about one story go together, as their intervals must."""
    by_story: dict[tuple[str, ...], list[BenchmarkQuestion]] = defaultdict(list)
    for record in records:
        by_story[record.lines].append(record)
    return [
        BenchmarkTrial(f"{each[0].type.split('_')[0]}{number}", each)
        for number, each in enumerate(by_story.values(), 1)
    ]


def read_hitom(path: Path) -> list[BenchmarkQuestion]:
    """Every record. The type of one in the style `VP` starts with `hitom_vp`."""
    records: dict[str, BenchmarkQuestion] = {}
    file = read_json(path)
    for each in file.get("data").elements():
        name, style = _whole(each.get("sample_id")), each.find("prompting_type")
        if name in records:
            raise each.get("sample_id").error("is given twice; keep one")
        prefix = "hitom_vp" if style and style.text().casefold() == "vp" else "hitom"
        options, answer = tuple(filter(None, _CHOICE.split(each.get("choices").line()))), each.find("answer")
        if answer and answer.line() not in options:
            raise answer.error("is not among the choices")
        records[name] = BenchmarkQuestion(
            file.file,
            name,
            f"{prefix}_order{_whole(each.get('question_order'))}",
            tuple(_hitom_lines(each.get("story"))),
            each.get("question").line(),
            options,
            answer.line() if answer else None,
        )
    return list(records.values())


def _hitom_lines(story: Field) -> Iterator[str]:
    """An instruction may come before the numbered lines, and some stories have a line of asterisks."""
    lines = [line for each in story.text().splitlines() if (line := each.strip().strip("*"))]
    if not any(map(_NUMBERED.fullmatch, lines[:2])) or len(lines) == 1:
        lines = _SENTENCE_END.split(" ".join(lines))
    first = next((at for at, line in enumerate(lines) if line.startswith("1 ")), None)
    if first is None and not any(map(_NUMBERED.fullmatch, lines)):
        yield from map(_sentence, lines)
        return
    for line in lines[first:]:
        if not (match := _NUMBERED.fullmatch(line)):
            raise story.error(f"has a line with no number: {line[:60]!r}")
        yield _sentence(match[2])


def in_one_style(records: Sequence[BenchmarkQuestion]) -> Sequence[BenchmarkQuestion]:
    """Hi-ToM has each question in two styles, whose answers often differ. CoTP's follow its rules better."""
    main = [each for each in records if not each.type.startswith("hitom_vp")]
    return main or records


def read_tomi(path: Path) -> Iterator[BenchmarkQuestion]:
    file, lines, count = str(path), list[str](), 0
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        match = _NUMBERED.fullmatch(line.strip())
        if match is None or match[1] != str(len(lines) + 1):
            cause = f"should start with {len(lines) + 1}, as ToMi's lines are numbered"
            raise DataError(file, f"line {number}", f"{cause}. If it is a table, name it .csv or .tsv")
        question, mark, rest = match[2].partition("?")
        if not mark:
            lines.append(_sentence(match[2]))
            continue
        count += 1
        containers = _CONTAINER.findall(" ".join(lines))
        answer, options = next(iter(rest.split()), ""), tuple(dict.fromkeys(containers))
        if answer not in options or len(options) < 2:
            raise DataError(
                file, f"line {number}", "should end in a tab and one of the story's two containers"
            )
        kind = _tomi_type(question, answer == containers[-1])
        yield BenchmarkQuestion(
            file,
            str(count),
            kind,
            tuple(lines),
            f"{' '.join(question.split())}?",
            _mixed(options, count),
            answer,
        )
        lines = []
    if lines or not count:
        raise DataError(file, "", "should end with a question, as ToMi's stories do")


def read_bigtom(path: Path) -> Iterator[BenchmarkQuestion]:
    """What differs between a template's conditions opens the question, so that they share their story."""
    for number, row in enumerate(read_cells(path), 1):
        cells = [" ".join(cell.split()) for cell in row.value]
        if len(_trimmed(cells)) != _BIGTOM_COLUMNS or not all(cells[:14]):
            raise row.error(_NO_BIGTOM)
        yield from _conditions(cells, str(path), number)


@dataclass(frozen=True)
class Reader:
    """It takes files with that `suffix`, or else JSON objects with that `key`. `tracker` names its rules of
    who learns what, if the tracker can follow its stories."""

    title: str
    read: Callable[[Path], Iterable[BenchmarkQuestion]]
    suffix: str | None = None
    key: str | None = None
    tracker: Literal["tomi", "hitom"] | None = None


# By the first word of their questions' types.
READERS = {
    "tomi": Reader("ToMi", read_tomi, suffix=".txt", tracker="tomi"),
    "hitom": Reader("Hi-ToM", read_hitom, key="data", tracker="hitom"),
    "bigtom": Reader("BigToM", read_bigtom, suffix=".csv"),
}


def _conditions(cells: Sequence[str], file: str, number: int) -> Iterator[BenchmarkQuestion]:
    # The columns of the first clue, of the question and of its first answer.
    columns = {"forward_belief": (1, 5, 8), "forward_action": (1, 7, 10), "backward_belief": (3, 5, 8)}
    for name, (clue, question, answer) in columns.items():
        answers = (cells[answer], cells[answer + 3])
        for unaware, belief in enumerate(("true", "false")):
            if answers[0] != answers[1]:
                text, options = f"{cells[clue + unaware]} {cells[question]}", _mixed(answers, number, name)
                yield BenchmarkQuestion(
                    file, str(number), f"bigtom_{name}_{belief}", (cells[0],), text, options, answers[unaware]
                )


def _trimmed(cells: Sequence[str]) -> Sequence[str]:
    return cells if any(cells[_BIGTOM_COLUMNS:]) else cells[:_BIGTOM_COLUMNS]


def _tomi_type(question: str, is_true: bool) -> str:
    if "look for" in question or "think" in question:
        return f"tomi_order{2 if 'think' in question else 1}_{'true' if is_true else 'false'}"
    return "tomi_memory" if "beginning" in question else "tomi_reality"


def _entry(record: BenchmarkQuestion) -> dict[str, object]:
    options = list(zip(cycle(string.ascii_lowercase), record.options))
    key = {"true answer": options[record.options.index(record.answer)][0]} if record.answer else {}
    return {"question": record.question, "options": [f"{letter}. {text}" for letter, text in options], **key}


def _mixed(options: Iterable[str], *keys: object) -> tuple[str, ...]:
    """The same for every reader of the file, so that letters in predictions keep their meaning."""
    return tuple(shuffled(sorted(options), stream(0, *map(str, keys))))


def _sentence(text: str) -> str:
    return f"{' '.join(text.split()).rstrip('.')}."


def _whole(field: Field) -> str:
    if not (text := str(field.value).strip().removesuffix(".0")).isdecimal():
        raise field.error(f"should be a whole number, but is {text[:40]!r}")
    return str(int(text[:18]))
