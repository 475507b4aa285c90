"""Questions about a story, with the answers and the rationales that the tracker gives."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import Struct

from explore.questions.question import WorldType
from explore.worlds.actions import Action, KeyAction, Put, Talk
from explore.worlds.generator import ActionSequence
from explore.worlds.tracker import Chain, Fact, Heard, Update, World

YES, NO = "Yes", "No"
YES_OR_NO = (YES, NO)

# Each chain comes with the words that lead up to its last member: "Ann think that Bo thinks that ".
_WordedChains = Sequence[tuple[Chain, str]]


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


def ask_about_beliefs(world: World, order: int) -> list[WorldQuestion]:
    """Returns the questions of every order from 1 to `order`."""
    questions: list[WorldQuestion] = []
    chains = _list_chains(world.setting.people, order)
    for fact in world.beliefs.updates:
        questions += _ask_where(world, fact, chains) if len(fact) == 1 else _ask_whether(world, fact, chains)
    return questions


def ask_about_facts(sequence: ActionSequence) -> Iterator[WorldQuestion]:
    """Yields the questions about how things are and were."""
    world = sequence.world
    for thing in world.places:
        yield from _ask_where(world, (thing,), [((), "")])
        for change in world.setting.objects[thing]:
            fact, text = (thing, change.state), f"Is the {thing} {change.state} now?"
            if updates := world.beliefs.updates.get(fact):
                yield WorldQuestion("fact", text, YES, (NO,), fact, step=updates[0].step)
            else:
                yield WorldQuestion("fact", text, NO, (YES,), fact)
        yield from _ask_where_before(sequence, thing)


def write_rationale(sequence: ActionSequence, question: WorldQuestion) -> str:
    """It retells the story, and neither quotes it nor names a letter, so it holds for prose and any order."""
    lines = [] if question.step is None else [sequence.actions[question.step].sentence()]
    if question.chain:
        lines += _explain_belief(sequence, question)
    answer = question.answer.lower() if question.answer in YES_OR_NO else f"the {question.answer}"
    return " ".join([*(lines or ["Nobody did that to it."]), f"So the answer is {answer}."])


@lru_cache(maxsize=256)
def _list_chains(people: tuple[str, ...], order: int) -> _WordedChains:
    worded = []
    level: list[Chain] = [()]
    for _ in range(order):
        level = [(*chain, person) for chain in level for person in people if chain[-1:] != (person,)]
        for chain in level:
            thinks = [f"{person} {'thinks' if at else 'think'} that " for at, person in enumerate(chain[:-1])]
            worded.append((chain, "".join(thinks)))
    return worded


def _ask_where(world: World, fact: Fact, chains: _WordedChains) -> Iterator[WorldQuestion]:
    """Nobody is asked about who has no idea where the object is. The empty chain asks for the truth."""
    (thing,), room_of = fact, world.setting.room_of
    containers, rooms = _list_places(world, thing)
    for chain, lead in chains:
        source = world.beliefs.source(fact, chain)
        if source is None or not isinstance(source.value, str):
            continue
        if chain:
            subject = f"does {lead}{chain[-1]} will" if lead else f"will {chain[0]}"
            ending = f"{subject} look for the {thing}?"
        else:
            ending = f"is the {thing} now?"
        asked: tuple[tuple[WorldType, tuple[str, ...], str, str], ...] = (
            ("container", containers, source.value, world.places[thing]),
            ("room", rooms, room_of[source.value], room_of[world.places[thing]]),
        )
        for noun, places, answer, truth in asked:
            if answer in places:
                kind, text, is_false = noun if chain else "fact", f"In which {noun} {ending}", answer != truth
                rivals = (truth,) if is_false and truth in places else _without(places, answer)
                yield WorldQuestion(kind, text, answer, rivals, fact, chain, is_false, source.step)


def _ask_whether(world: World, fact: Fact, chains: _WordedChains) -> Iterator[WorldQuestion]:
    """What someone thinks of another's knowledge is asked only where they have that knowledge themselves."""
    thing, what = fact
    kind: WorldType = "object_state" if thing else "topic"
    verb, rest = ("believe", f"that the {thing} is {what}") if thing else ("know", f"about {what}")
    knowing: set[Chain] = {()}
    for chain, lead in chains:
        if chain[:-1] in knowing:
            text = f"Does {lead}{chain[-1]} {verb}{'s' if lead else ''} {rest}?"
            if source := world.beliefs.source(fact, chain):
                knowing.add(chain)
                yield WorldQuestion(kind, text, YES, (NO,), fact, chain, False, source.step)
            else:
                yield WorldQuestion(kind, text, NO, (YES,), fact, chain, True)


def _ask_where_before(sequence: ActionSequence, thing: str) -> Iterator[WorldQuestion]:
    containers, _ = _list_places(sequence.world, thing)
    if not containers:
        return
    steps = enumerate(sequence.actions)
    puts = [(step, put) for step, put in steps if isinstance(put, Put) and put.thing == thing]
    moves = [(put.actor, put.container) for _, put in puts]
    opening = f"In which container was the {thing}"
    step, first = puts[0]
    rivals = _without(containers, first.container)
    yield WorldQuestion("memory", f"{opening} at first?", first.container, rivals, (thing,), step=step)
    for step, put in puts[2:]:
        # The question names where it went, so that cannot be offered.
        rivals = _without(containers, put.container, put.source)
        if put.source and rivals and moves.count((put.actor, put.container)) == 1:
            text = f"{opening} just before {put.actor} moved it to the {put.container}?"
            yield WorldQuestion("memory", text, put.source, rivals, (thing,), step=step)


def _list_places(world: World, thing: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the containers and the rooms connected with the object. A lone one has no rival, so it goes."""
    places = [update.value for update in world.beliefs.updates[thing,] if isinstance(update.value, str)]
    containers = tuple({place: None for place in places if place not in world.present})
    rooms = tuple({world.setting.room_of[place]: None for place in places})
    return containers if len(containers) > 1 else (), rooms if len(rooms) > 1 else ()


def _without(places: tuple[str, ...], *excluded: str | None) -> tuple[str, ...]:
    return tuple([place for place in places if place not in excluded])


def _explain_belief(sequence: ActionSequence, question: WorldQuestion) -> Iterator[str]:
    chain, beliefs = question.chain, sequence.world.beliefs
    if source := beliefs.source(question.fact, chain):
        yield f"{_name_believer(chain)} {_explain_learning(sequence.actions[source.step], source, question)}."
    last_by_step = {update.step: update for update in beliefs.updates[question.fact] if not update.only_from}
    for step, update in last_by_step.items():
        is_news = source is None or (step > source.step and update.value != source.value)
        if is_news and isinstance(action := sequence.actions[step], KeyAction):
            yield f"{action.sentence()} {_explain_missing(action, update, chain)}"


def _name_believer(chain: Chain) -> str:
    return f"As far as {' thinks '.join(chain[:-1])} knows, {chain[-1]}" if chain[:-1] else chain[0]


def _explain_learning(action: Action, source: Update, question: WorldQuestion) -> str:
    is_actor = action.actor == question.chain[-1]
    if isinstance(source.audience, Heard):
        return "meant that" if is_actor else "heard that and believed it"
    if isinstance(action, Talk):
        return "said that" if is_actor else "heard that"
    thing, *state = question.fact
    return f"saw then that the {thing} is {state[0]}" if state else f"saw the {thing} then"


def _explain_missing(action: KeyAction, update: Update, chain: Chain) -> str:
    at = update.find_first_to_miss(chain)
    if at == 0 and chain[0] == action.distracted:
        return f"So {chain[0]} does not know of that."
    if at is not None:
        missed = "did not hear that" if isinstance(action, Talk) else "was not there for that"
        return f"{_name_believer(chain[: at + 1])} {missed}."
    if chain == (action.actor,):
        return f"Saying so does not change what {action.actor} believes."
    doubter = chain[-2] if chain[-1] == action.actor else chain[-1]
    return f"But {doubter} does not trust {action.actor}."
