"""The people, rooms, objects and topics that a story is made of."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from explore.questions.similarity import plain
from explore.stories.json_fields import Field, plain_key, read_json
from explore.system.yamlfile import read_yaml

BUNDLED = Path(__file__).with_name("settings.yaml")
_KEYS = ("people", "rooms", "objects", "topics")
LONGEST_NAME = 80


@dataclass(frozen=True)
class Change:
    """Someone can `verb` an object, in the past tense, and then it is `state`."""

    verb: str
    state: str
    visible: bool


@dataclass(frozen=True)
class StorySetting:
    """`rooms` gives each one's opaque containers, and `objects` each one's possible changes."""

    people: tuple[str, ...]
    rooms: dict[str, tuple[str, ...]]
    objects: dict[str, tuple[Change, ...]]
    topics: tuple[str, ...]

    @cached_property
    def room_of(self) -> dict[str, str]:
        """For a container, or for a room itself."""
        return {place: room for room, containers in self.rooms.items() for place in (room, *containers)}

    def as_json(self) -> dict[str, object]:
        objects = {name: [vars(each) for each in changes] for name, changes in self.objects.items()}
        return {"people": self.people, "rooms": self.rooms, "objects": objects, "topics": self.topics}


def read_settings(path: Path) -> list[StorySetting]:
    is_json = path.suffix.lower() == ".json"
    listed = (read_json(path) if is_json else Field(read_yaml(path, as_text=True), str(path))).get("settings")
    if not (settings := list(map(read_setting, listed.elements()))):
        raise listed.error("is empty")
    return settings


def read_setting(field: Field) -> StorySetting:
    for key, value in field.entries():
        if plain_key(key) not in _KEYS:
            raise value.error(f"is unknown; a setting has {', '.join(_KEYS)}")
    rooms = [(_key(name, each), _names(each, 2)) for name, each in field.get("rooms").entries()]
    objects = [(_key(name, each), _changes(each)) for name, each in field.get("objects").entries()]
    if not rooms or not objects:
        raise field.error("needs at least one room and one object")
    people = tuple(_name(each, keep_article=True) for each in _at_least(field.get("people"), 2))
    topics = (
        tuple(_name(each, keep_article=True) for each in found.elements())
        if (found := field.find("topics"))
        else ()
    )
    places = [place for room, containers in rooms for place in (room, *containers)]
    _refuse_repeats(field, [*people, *places, *(name for name, _ in objects), *topics])
    return StorySetting(people, dict(rooms), dict(objects), topics)


def _changes(field: Field) -> tuple[Change, ...]:
    changes = tuple(_read_changes(field)) if field.value else ()
    _refuse_repeats(field, [each.state for each in changes])
    return changes


def _read_changes(field: Field) -> Iterator[Change]:
    for each in field.elements():
        visible = str((given := each.get("visible")).value).strip().casefold()
        if visible not in ("true", "false", "yes", "no"):
            raise given.error("should be true or false")
        yield Change(_name(each.get("verb")), _name(each.get("state")), visible in ("true", "yes"))


def _names(field: Field, fewest: int) -> tuple[str, ...]:
    return tuple(map(_name, _at_least(field, fewest)))


def _at_least(field: Field, fewest: int) -> list[Field]:
    if len(elements := field.elements()) < fewest:
        raise field.error(f"needs at least {fewest} names")
    return elements


def _key(name: str, holder: Field) -> str:
    return _name(Field(name, holder.file, holder.path))


def _name(field: Field, keep_article: bool = False) -> str:
    """Sentences put "the" before rooms, containers and objects themselves."""
    if len(name := field.line()) > LONGEST_NAME:
        raise field.error(f"is longer than {LONGEST_NAME} characters")
    article, _, rest = name.partition(" ")
    return rest if rest and not keep_article and article.casefold() in ("the", "a", "an") else name


def _refuse_repeats(field: Field, names: Sequence[str]) -> None:
    counts = Counter([*map(plain, names), "yes", "no"])
    for name in names:
        if counts[plain(name)] > 1:
            raise field.error(
                f"names '{name}' twice, so a question about it could have two answers; rename one"
            )
