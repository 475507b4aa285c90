"""Reads ToMi, Hi-ToM and BigToM. A question's id is its type and then its record's number."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from explore.core.errors import DataError
from explore.core.seeds import shuffled, stream
from explore.stories.dyntom import LoadedTrial
from explore.stories.json_fields import Field, plain_text, read_json
from explore.stories.story import ChoiceQuestion, Scenario, Story, StoryQuestion, Turn
from explore.stories.tables import read_cells
from explore.system.reading import read_text

_NUMBERED = re.compile(r"(\d+)\s+(.*)")
_SENTENCE_END = re.compile(r"(?<=\.)\s+")
_CONTAINER = re.compile(r"(?:is in|to) the (\w+)")
_CHOICE = re.compile(r"(?:^|, *)[A-Za-z]\. *")
_BIGTOM_COLUMNS, _MOST_OPTIONS = 19, 26
_NO_BIGTOM = (
    "should have BigToM's 19 cells, with ; between them. For questions of your own, add a header with story, "
    "question, A, B and answer, or name the columns with --columns"
)
_HITOM_RULES = (
    "People see all that happens in a room until they leave it. Anyone may lie. People believe those who "
    "left the room after they did. Public talk is heard by all, and private talk by one."
)


def as_trials(records: Sequence[StoryQuestion], file: str) -> list[LoadedTrial]:
    """Questions about one story go together, as their intervals must.

    Hi-ToM has each question in two styles, whose answers often differ. CoTP's follow its rules better.
    """
    by_story = defaultdict[Story, list[ChoiceQuestion]](list)
    for story, asked in [record for record in records if not record[1].id.startswith("hitom_vp")] or records:
        by_story[story].append(asked)
    trials = []
    for number, (story, questions) in enumerate(by_story.items(), 1):
        story_id = f"{questions[0].id.partition('_')[0]}{number}"
        trials.append(LoadedTrial.of(replace(story, id=story_id), questions, file, is_numbered=True))
    return trials


def find_reader(path: Path, keys: Container[str] = ()) -> "Reader | None":
    """`keys` are those of the JSON object in the file."""
    suffix = path.suffix.lower()
    return next(
        (reader for reader in READERS.values() if reader.suffix == suffix or reader.key in keys), None
    )


def reader_of(asked: ChoiceQuestion) -> "Reader":
    return READERS[asked.id.partition("_")[0]]


def number_of(asked: ChoiceQuestion) -> str:
    return asked.id.rpartition("_")[2]


def sentences_of(story: Story) -> list[str]:
    return _SENTENCE_END.split(story.scenarios[0].background)


def read_hitom(path: Path) -> Iterator[StoryQuestion]:
    """Yields every record. The type of a record in the style `VP` starts with `hitom_vp`."""
    names = set()
    for record in read_json(path).get("data").elements():
        name, style = _read_whole_number(record.get("sample_id")), record.find("prompting_type")
        if name in names:
            raise record.get("sample_id").error("is given twice; keep one")
        names.add(name)
        prefix = "hitom_vp" if style and style.text().casefold() == "vp" else "hitom"
        choices, answer = record.get("choices"), record.find("answer")
        if not 2 <= len(options := tuple(filter(None, _CHOICE.split(choices.line())))) <= _MOST_OPTIONS:
            raise choices.error(f"should be 2 to {_MOST_OPTIONS}, as in 'A. tin, B. jar'")
        if answer and answer.line() not in options:
            raise answer.error("is not among the choices")
        scenario = Scenario(" ".join(_read_hitom_lines(record.get("story"))), (Turn("", _HITOM_RULES),))
        name = f"{prefix}_order{_read_whole_number(record.get('question_order'))}_{name}"
        key = options.index(answer.line()) if answer else None
        asked = ChoiceQuestion(name, record.get("question").line(), options, key)
        yield Story("", "unknown", "", (scenario,), None), asked


def _read_hitom_lines(story: Field) -> Iterator[str]:
    """An instruction may come before the numbered lines, and some stories have a line of asterisks."""
    lines = [line for raw in story.text().splitlines() if (line := raw.strip().strip("*"))]
    if not any(map(_NUMBERED.fullmatch, lines[:2])) or len(lines) == 1:
        lines = _SENTENCE_END.split(" ".join(lines))
    first = next((at for at, line in enumerate(lines) if line.startswith("1 ")), None)
    if first is None and not any(map(_NUMBERED.fullmatch, lines)):
        yield from map(_as_sentence, lines)
        return
    for line in lines[first:]:
        if not (match := _NUMBERED.fullmatch(line)):
            raise story.error(f"has a line with no number: {line[:60]!r}")
        yield _as_sentence(match[2])


def read_tomi(path: Path) -> Iterator[StoryQuestion]:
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
            lines.append(_as_sentence(match[2]))
            continue
        count += 1
        containers = _CONTAINER.findall(" ".join(lines))
        answer, options = next(iter(rest.split()), ""), tuple(dict.fromkeys(containers))
        if answer not in options or not 2 <= len(options) <= _MOST_OPTIONS:
            raise DataError(
                file, f"line {number}", "should end in a tab and one of the story's two containers"
            )
        kind = _classify_tomi(question, answer == containers[-1])
        text = f"{' '.join(question.split())}?"
        yield _make_record(" ".join(lines), f"{kind}_{count}", text, _mix_options(options, count), answer)
        lines = []
    if lines or not count:
        raise DataError(file, "", "should end with a question, as ToMi's stories do")


def read_bigtom(path: Path) -> Iterator[StoryQuestion]:
    """What differs between a template's conditions opens the question, so that they share their story."""
    for number, row in enumerate(read_cells(path), 1):
        cells = [" ".join(cell.split()) for cell in row.value]
        if len(cells) < _BIGTOM_COLUMNS or any(cells[_BIGTOM_COLUMNS:]) or not all(cells[:14]):
            raise row.error(_NO_BIGTOM)
        yield from _read_conditions(cells, number)


@dataclass(frozen=True)
class Reader:
    """A reader takes files with its `suffix`, or else JSON objects with its `key`.

    `tracker` names its rules of who learns what, if the tracker can follow its stories.
    """

    title: str
    read: Callable[[Path], Iterable[StoryQuestion]]
    suffix: str | None = None
    key: str | None = None
    tracker: Literal["tomi", "hitom"] | None = None


# Each key is the first word of its questions' types.
READERS = {
    "tomi": Reader("ToMi", read_tomi, suffix=".txt", tracker="tomi"),
    "hitom": Reader("Hi-ToM", read_hitom, key="data", tracker="hitom"),
    "bigtom": Reader("BigToM", read_bigtom, suffix=".csv"),
}


def _read_conditions(cells: Sequence[str], number: int) -> Iterator[StoryQuestion]:
    # The columns of the first clue, of the question and of its first answer.
    columns = {"forward_belief": (1, 5, 8), "forward_action": (1, 7, 10), "backward_belief": (3, 5, 8)}
    for name, (clue, question, answer) in columns.items():
        answers = (cells[answer], cells[answer + 3])
        for unaware, belief in enumerate(("true", "false")):
            if answers[0] != answers[1]:
                text, options = (
                    f"{cells[clue + unaware]} {cells[question]}",
                    _mix_options(answers, number, name),
                )
                yield _make_record(
                    cells[0], f"bigtom_{name}_{belief}_{number}", text, options, answers[unaware]
                )


def _classify_tomi(question: str, is_true: bool) -> str:
    if "look for" in question or "think" in question:
        return f"tomi_order{2 if 'think' in question else 1}_{'true' if is_true else 'false'}"
    return "tomi_memory" if "beginning" in question else "tomi_reality"


def _make_record(
    story: str, name: str, question: str, options: tuple[str, ...], answer: str
) -> StoryQuestion:
    asked = ChoiceQuestion(name, question, options, options.index(answer))
    return Story.of_text("", plain_text(story)), asked


def _mix_options(options: Iterable[str], *keys: object) -> tuple[str, ...]:
    """The order is the same at every reading, so that letters in predictions keep their meaning."""
    return tuple(shuffled(sorted(options), stream(0, *map(str, keys))))


def _as_sentence(text: str) -> str:
    return f"{' '.join(text.split()).rstrip('.')}."


def _read_whole_number(field: Field) -> str:
    if not (text := str(field.value).strip().removesuffix(".0")).isdecimal():
        raise field.error(f"should be a whole number, but is {text[:40]!r}")
    return str(int(text[:18]))
