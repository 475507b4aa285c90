"""Answers Hi-ToM and ToMi with the tracker alone, each under its own rules of who learns what."""

import re
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from explore.core.errors import DataError
from explore.stories.corpus import read_benchmark
from explore.stories.json_fields import Field
from explore.stories.readers import number_of, reader_of, sentences_of
from explore.stories.story import ChoiceQuestion, Story
from explore.worlds.tracker import Beliefs, Chain, Seen, Update

_SENTENCES = {
    "enter": r"(?P<who>.+) entered the (?P<room>\w+)",
    "leave": r"(?P<who>\w+) exited the (?P<room>\w+)",
    "lies": r"The (?P<thing>\w+) is in the (?P<container>\w+)",
    "move": r"(?P<who>\w+) moved the (?P<thing>\w+) to the (?P<container>\w+)",
    "claim": r"(?P<who>\w+) (?:publicly claimed|privately told (?P<listener>\w+)) that "
    r"(?:the )?(?P<thing>\w+) is in the (?P<container>\w+)(?: now)?",
    "nothing": r"\w+ (?:made no movements|saw|lost|likes|dislikes|loves|hates) .*",
}
_PATTERNS = {kind: re.compile(rf"{pattern}\.?") for kind, pattern in _SENTENCES.items()}
_NAME, _THING = re.compile(r"(?<!^)\b[A-Z]\w*"), re.compile(r"\bthe (\w+)")
_WAITING_ROOM = "waiting_room"


def solve_file(path: Path) -> list[tuple[Story, ChoiceQuestion, str | None]]:
    """The answer is None where, by the rules, the one who is asked about has no belief."""
    records = read_benchmark(path)
    if records is None or not all(reader_of(asked).tracker for _, asked in records):
        cause = "is neither Hi-ToM's JSON, with a list under 'data', nor a .txt of ToMi's"
        raise DataError(str(path), "", cause)
    return [(story, asked, trace_answer(story, asked, path)[-1]) for story, asked in records]


def trace_answer(story: Story, record: ChoiceQuestion, path: Path) -> list[str | None]:
    """Returns the answer as it stands after each sentence."""
    where = Field(None, str(path), number_of(record))
    events, states = [_parse_event(line, where) for line in sentences_of(story)], []
    reader = _StoryParser(entering_shows=reader_of(record).tracker == "hitom")
    for at, (kind, parts) in enumerate(events):
        reader.read(kind, parts, events[at:])
        states.append(reader.beliefs)
    fact, chain = tuple(_THING.findall(record.question)[:1]), tuple(_NAME.findall(record.question))
    if fact not in reader.beliefs.updates:
        raise where.error(f"asks about no object of its story: {record.question[:80]!r}")
    if "at the beginning" in record.question:
        values = [beliefs.updates[fact][0].value if fact in beliefs.updates else None for beliefs in states]
    else:
        values = [beliefs.value(fact, chain) for beliefs in states]
    return [None if value is None else str(value) for value in values]


class _Claimed(Struct, frozen=True):
    """In Hi-ToM, a speaker thinks that every listener believes the claim, and it goes no deeper."""

    speaker: str
    listeners: frozenset[str]
    trusting: frozenset[str]

    def reaches(self, chain: Chain) -> bool:
        if len(chain) == 2 and chain[0] == self.speaker:
            return chain[1] in self.listeners
        return bool(chain) and chain[0] in self.trusting and chain[1:] in ((), (self.speaker,))


class _StoryParser:
    """With `entering_shows`, those who enter a room see into its containers."""

    def __init__(self, entering_shows: bool) -> None:
        self.beliefs, self._entering_shows = Beliefs(), entering_shows
        self._where: dict[str, str | None] = {}
        self._rooms: dict[str, str] = {}
        self._room = ""
        self._exits: list[str] = []

    def read(self, kind: str, parts: dict[str, str], later: Iterable[tuple[str, dict[str, str]]]) -> None:
        match kind:
            case "enter":
                self._enter(re.split(r", (?:and )?| and ", parts["who"]), parts["room"])
            case "leave":
                self._where[parts["who"]] = None
                self._exits.append(parts["who"])
            case "lies":
                self._show(parts["thing"], parts["container"], self._find_room(parts["thing"], later))
            case "move":
                self._show(parts["thing"], parts["container"], self._where.get(parts["who"]) or self._room)
            case "claim":
                self._claim(parts)

    def _enter(self, people: list[str], room: str) -> None:
        self._where |= dict.fromkeys(people, room)
        if room != _WAITING_ROOM:
            self._room, self._exits = room, []
        for thing, its_room in self._rooms.items():
            if self._entering_shows and its_room == room:
                self._show(thing, str(self.beliefs.value((thing,))), room)

    def _find_room(self, thing: str, later: Iterable[tuple[str, dict[str, str]]]) -> str:
        """ToMi does not say where an object is, so it is taken to be where the one who moves it is."""
        for kind, parts in () if self._entering_shows else later:
            if kind == "move" and parts["thing"] == thing:
                return self._where.get(parts["who"]) or self._room
        return self._room

    def _show(self, thing: str, container: str, room: str) -> None:
        self._rooms[thing] = room
        people = frozenset(person for person, where in self._where.items() if where == room)
        self.beliefs = self.beliefs.after((thing,), Update(container, Seen(people, people), 0))

    def _claim(self, parts: dict[str, str]) -> None:
        """A listener trusts whoever left the last room later, or was in it when the listener was not."""
        speaker, left = parts["who"], {person: at for at, person in enumerate(self._exits)}
        listeners = frozenset([parts["listener"]] if parts["listener"] else self._where) - {speaker}
        trusting = frozenset(person for person in listeners if left.get(speaker, -1) > left.get(person, -1))
        update = Update(parts["container"], _Claimed(speaker, listeners, trusting), 0)
        self.beliefs = self.beliefs.after((parts["thing"],), update)


def _parse_event(line: str, where: Field) -> tuple[str, dict[str, str]]:
    for kind, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(line):
            return kind, match.groupdict()
    raise where.error(f"has a sentence of no known kind: {line[:80]!r}")
