"""Questions about a story, with the tracker's answers.

Rationales, from the tracker's own record of who took in what.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import Struct

from explore.questions.question import WorldType
from explore.worlds.actions.base import Action, KeyAction
from explore.worlds.actions.handling import Put
from explore.worlds.actions.talk import Talk
from explore.worlds.generator import ActionSequence
from explore.worlds.tracker import Chain, Fact, Heard, Update, Value, World

YES, NO = "Yes", "No"
YES_OR_NO = (YES, NO)


class WorldQuestion(Struct, frozen=True):
    """The order is the length of `chain`. It `needs_tom` if going by the facts gives another answer.

    `rivals` are the wrong answers to offer: the fact, if that is one. `step` is the action that the answer
    comes from, if any does.
    """

    type: WorldType
    text: str
    answer: str
    rivals: tuple[str, ...]
    fact: Fact
    chain: Chain = ()
    needs_tom: bool = False
    step: int | None = None


def belief_questions(world: World, order: int) -> list[WorldQuestion]:
    """Of every order from 1 to `order`."""
    questions: list[WorldQuestion] = []
    chains = _chains(world.setting.people, order)
    for fact in world.beliefs.updates:
        questions += _places(world, fact, chains) if len(fact) == 1 else _yes_or_no(world, fact, chains)
    return questions


def fact_questions(sequence: ActionSequence) -> Iterator[WorldQuestion]:
    """How things are and were."""
    world = sequence.world
    for thing, place in world.places.items():
        fact, containers, rooms = (thing,), _containers(world, thing), _rooms(world, thing)
        source = world.beliefs.source(fact)
        step = source.step if source else None
        if place in containers:
            yield WorldQuestion(
                "fact",
                f"In which container is the {thing} now?",
                place,
                _others(containers, place),
                fact,
                step=step,
            )
        if rooms:
            room = world.setting.room_of[place]
            yield WorldQuestion(
                "fact", f"In which room is the {thing} now?", room, _others(rooms, room), fact, step=step
            )
        for change in world.setting.objects[thing]:
            first = world.beliefs.updates.get(state := (thing, change.state), (None,))[0]
            text = f"Is the {thing} {change.state} now?"
            answer, rival = YES_OR_NO if first else (NO, YES)
            yield WorldQuestion("fact", text, answer, (rival,), state, step=first.step if first else None)
        if containers:
            yield from _memories(sequence, thing, containers)


@lru_cache(maxsize=256)
def _chains(people: tuple[str, ...], order: int) -> list[tuple[Chain, str]]:
    """Each with the words that lead up to its last member: "does Ann think that Bo thinks that"."""
    found: list[tuple[Chain, str]] = []
    level: list[Chain] = [()]
    for _ in range(order):
        level = [(*chain, person) for chain in level for person in people if chain[-1:] != (person,)]
        for chain in level:
            thinks = [f"{person} {'thinks' if at else 'think'} that " for at, person in enumerate(chain[:-1])]
            found.append((chain, "".join(thinks)))
    return found


def _places(world: World, fact: Fact, chains: Sequence[tuple[Chain, str]]) -> list[WorldQuestion]:
    """Nobody is asked about who has no idea where it is."""
    (thing,), room_of, source_of = fact, world.setting.room_of, world.beliefs.source
    truth, containers, rooms, found = world.places[thing], _containers(world, thing), _rooms(world, thing), []
    for chain, lead in chains:
        source = source_of(fact, chain)
        if source is None or not isinstance(place := source.value, str):
            continue
        rest = f"does {lead}{chain[-1]} will" if lead else f"will {chain[0]}"
        if place in containers:
            text = f"In which container {rest} look for the {thing}?"
            rivals = (truth,) if place != truth and truth in containers else _others(containers, place)
            found.append(
                WorldQuestion("container", text, place, rivals, fact, chain, place != truth, source.step)
            )
        if rooms:
            text, room = f"In which room {rest} look for the {thing}?", room_of[place]
            is_false = room != room_of[truth]
            rivals = (room_of[truth],) if is_false else _others(rooms, room)
            found.append(WorldQuestion("room", text, room, rivals, fact, chain, is_false, source.step))
    return found


def _yes_or_no(world: World, fact: Fact, chains: Sequence[tuple[Chain, str]]) -> list[WorldQuestion]:
    """What someone thinks of another's knowledge is asked only where they have that knowledge themselves."""
    (thing, what), source_of, found = fact, world.beliefs.source, []
    kind: WorldType = "object_state" if thing else "topic"
    verb, rest = ("believe", f"that the {thing} is {what}") if thing else ("know", f"about {what}")
    knowing: set[Chain] = {()}
    for chain, lead in chains:
        if chain[:-1] in knowing:
            text = f"Does {lead}{chain[-1]} {verb}{'s' if lead else ''} {rest}?"
            if source := source_of(fact, chain):
                knowing.add(chain)
                found.append(WorldQuestion(kind, text, YES, (NO,), fact, chain, False, source.step))
            else:
                found.append(WorldQuestion(kind, text, NO, (YES,), fact, chain, True))
    return found


def _memories(sequence: ActionSequence, thing: str, containers: tuple[str, ...]) -> Iterator[WorldQuestion]:
    puts = [
        (at, each)
        for at, each in enumerate(sequence.actions)
        if isinstance(each, Put) and each.thing == thing
    ]
    (step, first), moves = puts[0], [(each.actor, each.container) for _, each in puts]
    text = f"In which container was the {thing} at first?"
    yield WorldQuestion(
        "memory", text, first.container, _others(containers, first.container), (thing,), step=step
    )
    for step, put in puts[2:]:
        # The question names where it went, so that cannot be offered.
        rivals = _others(_others(containers, put.container), put.source or "")
        if put.source and rivals and moves.count((put.actor, put.container)) == 1:
            text = (
                f"In which container was the {thing} just before {put.actor} moved it to the {put.container}?"
            )
            yield WorldQuestion("memory", text, put.source, rivals, (thing,), step=step)


def _containers(world: World, thing: str) -> tuple[str, ...]:
    """Those that the story connects with the object. None if that is one, as no other would tempt."""
    named = tuple(
        [each for each in _values(world, thing) if isinstance(each, str) and each not in world.present]
    )
    return named if len(named) > 1 else ()


def _rooms(world: World, thing: str) -> tuple[str, ...]:
    """None, if the object has only ever been in one."""
    if len(world.present) == 1:
        return ()
    rooms = dict.fromkeys(
        world.setting.room_of[each] for each in _values(world, thing) if isinstance(each, str)
    )
    return tuple(rooms) if len(rooms) > 1 else ()


def _others(places: tuple[str, ...], place: str) -> tuple[str, ...]:
    return tuple([each for each in places if each != place])


def _values(world: World, thing: str) -> dict[Value, None]:
    return dict.fromkeys([update.value for update in world.beliefs.updates[thing,]])


def rationale(sequence: ActionSequence, question: WorldQuestion) -> str:
    """It retells the story, and neither quotes it nor names a letter, so it holds for prose and any order."""
    lines = [] if question.step is None else [sequence.actions[question.step].sentence()]
    if question.chain:
        lines += _who_learned(sequence, question)
    answer = question.answer.lower() if question.answer in YES_OR_NO else f"the {question.answer}"
    return " ".join([*(lines or ["Nobody did that to it."]), f"So the answer is {answer}."])


def _who_learned(sequence: ActionSequence, question: WorldQuestion) -> Iterator[str]:
    chain, beliefs = question.chain, sequence.world.beliefs
    source = beliefs.source(question.fact, chain)
    if source:
        yield f"{_subject(chain)} {_took_in(sequence.actions[source.step], source, question)}."
    last_of_each_step = {
        update.step: update for update in beliefs.updates[question.fact] if not update.only_from
    }
    for step, update in last_of_each_step.items():
        is_news = source is None or (step > source.step and update.value != source.value)
        if is_news and isinstance(action := sequence.actions[step], KeyAction):
            yield f"{action.sentence()} {_why_missed(action, update, chain)}"


def _subject(chain: Chain) -> str:
    return f"As far as {' thinks '.join(chain[:-1])} knows, {chain[-1]}" if chain[:-1] else chain[0]


def _took_in(action: Action, source: Update, question: WorldQuestion) -> str:
    is_actor = action.actor == question.chain[-1]
    if isinstance(source.audience, Heard):
        return "meant that" if is_actor else "heard that and believed it"
    if isinstance(action, Talk):
        return "said that" if is_actor else "heard that"
    thing, *state = question.fact
    return f"saw then that the {thing} is {state[0]}" if state else f"saw the {thing} then"


def _why_missed(action: KeyAction, update: Update, chain: Chain) -> str:
    """By the first of the chain that it did not get through to."""
    audience = update.audience
    seen = audience.hearers if isinstance(audience, Heard) else audience
    for size, person in enumerate(chain, 1):
        if not seen.reaches(chain[:size]):
            if size == 1 and person == action.distracted:
                return f"So {person} does not know of that."
            missed = "did not hear that" if isinstance(action, Talk) else "was not there for that"
            return f"{_subject(chain[:size])} {missed}."
    if chain == (action.actor,):
        return f"Saying so does not change what {action.actor} believes."
    doubter = chain[-2] if chain[-1] == action.actor else chain[-1]
    return f"But {doubter} does not trust {action.actor}."
