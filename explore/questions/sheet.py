"""Question sheets: the content of DynToM's `question_new.json` and `question.json`."""

import random
import re
from dataclasses import dataclass, replace

from explore.questions.fair import FairPools
from explore.questions.library import Library
from explore.questions.published import published_distractors
from explore.questions.question import LETTERS, question_id, questions_of
from explore.questions.rules import spread_places
from explore.seeds import stream
from explore.stories.fields import Field
from explore.stories.story import Story

_LETTERED = re.compile(r"([a-z])[.)] ?(.*)", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    """A question as it is put to a model. `answer` indexes the options, and is None in a test set."""

    id: str
    question: str
    options: tuple[str, ...]
    answer: int | None
    lettered: bool = True

    def reordered(self, order: list[int]) -> "Entry":
        answer = None if self.answer is None else order.index(self.answer)
        return replace(self, options=tuple(self.options[at] for at in order), answer=answer)

    def shuffled(self, rng: random.Random) -> "Entry":
        return self.reordered(rng.sample(range(len(self.options)), len(self.options)))

    def answer_first(self) -> "Entry":
        return self.reordered(sorted(range(len(self.options)), key=lambda at: at != self.answer))


def published_sheet(story: Story, seed: int) -> list[Entry]:
    """Every question about a story with a sketch, in the published style, options shuffled."""
    rng = stream(seed, story.id, "sheet")
    sheet = []
    for question in questions_of(story):
        wrong = [distractor.text for distractor in published_distractors(story, question, seed)]
        if wrong:
            sheet.append(Entry(question.id, question.text, (question.answer, *wrong), 0).shuffled(rng))
    return sheet


def fair_sheet(story: Story, library: Library, seed: int) -> list[Entry]:
    """The questions that can be made shortcut-proof, with as many options as their published forms."""
    rng, pools = stream(seed, story.id, "sheet"), FairPools(story, library, seed)
    items = []
    for question in questions_of(story):
        slots = len(published_distractors(story, question, seed))
        if slots and len(pool := pools.of(question, slots)) >= slots:
            items.append((question, [each.text for each in rng.sample(pool[:slots], slots)]))
    places = spread_places([len(wrong) + 1 for _, wrong in items], rng)
    return [
        Entry(question.id, question.text, (*wrong[:place], question.answer, *wrong[place:]), place)
        for (question, wrong), place in zip(items, places, strict=True)
    ]


def read_sheet(field: Field, rng: random.Random | None, key: Field | None = None) -> list[Entry]:
    """Lettered options keep their order. Unlettered ones have the answer first, so `rng` shuffles them.

    `key` maps ids to letters, for a sheet that has no answers of its own.
    """
    sheet: dict[str, Entry] = {}
    for written, value in field.entries():
        if (name := question_id(written)) in sheet:
            raise value.error("is given twice; keep one")
        sheet[name] = _entry(name, value, rng, key)
    if not sheet:
        raise field.error("holds no questions")
    return list(sheet.values())


def write_sheet(sheet: list[Entry]) -> dict[str, object]:
    """The content of a `question_new.json`."""
    return {
        entry.id: _written(entry, [f"{LETTERS[at]}. {text}" for at, text in enumerate(entry.options)])
        for entry in sheet
    }


def write_plain_sheet(sheet: list[Entry]) -> dict[str, object]:
    """The content of a `question.json`: no letters, and the answer first."""
    return {entry.id: _written(entry, list(entry.options)) for entry in map(Entry.answer_first, sheet)}


def read_letter(field: Field, option_count: int) -> int:
    letter = field.text().casefold().rstrip(".)")
    if len(letter) != 1 or letter not in LETTERS[:option_count]:
        raise field.error(f"should be a letter from a to {LETTERS[option_count - 1]}, but is {letter[:40]!r}")
    return LETTERS.index(letter)


def _written(entry: Entry, options: list[str]) -> dict[str, object]:
    return {
        "question": entry.question,
        **({} if entry.answer is None else {"true answer": LETTERS[entry.answer]}),
        "options": options,
        "question type": "_".join(entry.id.split("_")[:2]),
    }


def _entry(name: str, field: Field, rng: random.Random | None, key: Field | None) -> Entry:
    listed = field.get("options")
    options = [option.line() for option in listed.elements()]
    if not 2 <= len(options) <= len(LETTERS):
        raise listed.error(f"should have 2 to {len(LETTERS)} options, but has {len(options)}")
    letter = field.find("true answer") or (key.find(name) if key else None)
    answer = read_letter(letter, len(options)) if letter else None
    entry = Entry(name, field.get("question").line(), tuple(options), answer)
    matches = [match for match in map(_LETTERED.fullmatch, options) if match]
    if len(matches) < len(options):
        return entry.shuffled(rng) if rng else replace(entry, lettered=False)
    if "".join(match[1] for match in matches).lower() != LETTERS[: len(options)]:
        raise listed.error("should be lettered a, b, c and so on, in that order")
    return replace(entry, options=tuple(match[2] for match in matches))
