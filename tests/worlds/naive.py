"""A second tracker that shares no code with the first. It retells the story as one person took it in, then
that story as the next person took it in, and so on, and reads the answer off what is left."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Event:
    """`public` take it in together. A `spy` does too, and someone `absent_minded` only seems to."""

    kind: str
    facts: dict
    public: frozenset
    spy: str | None = None
    absent_minded: str | None = None
    speaker: str | None = None
    doubters: frozenset = frozenset()


def events_of(setting, actions):
    where, places, states, doubts, events = {}, {}, set(), set(), []

    def inside(room):
        return frozenset(person for person in where if where[person] == room)

    def sight(thing, place):
        visible = [each.state for each in setting.objects[thing] if each.visible]
        return {(thing,): place, **{(thing, state): True for state in visible if (thing, state) in states}}

    def look_around(room):
        for thing, place in places.items():
            facts = sight(thing, room) if place == room else {(thing,): room}
            events.append(Event("see" if place == room else "miss", facts, inside(room)))

    for action in actions:
        kind, actor = action.__struct_config__.tag, action.actor
        if kind in ("Enter", "Leave"):
            where[actor] = action.room if kind == "Enter" else None
            if kind == "Enter":
                look_around(action.room)
        elif kind == "Distrust":
            doubts.add((actor, action.speaker))
        elif kind == "Carry":
            events.append(Event("see", sight(action.thing, None), inside(where[actor])))
            where[actor] = places[action.thing] = action.room
            look_around(action.room)
        elif kind in ("Put", "Alter"):
            places[action.thing] = action.container or places[action.thing]
            facts = sight(action.thing, places[action.thing])
            if kind == "Alter":
                states.add((action.thing, action.state))
                facts[action.thing, action.state] = True
            events.append(Event("see", facts, inside(where[actor]), action.watcher, action.distracted))
        else:
            public = inside(action.room) if action.room else frozenset((actor, action.listener))
            event = Event("see", {}, public, action.watcher, action.distracted)
            if kind == "Mention":
                events.append(replace(event, facts={("", action.topic): True}))
            else:
                doubters = frozenset(listener for listener, speaker in doubts if speaker == actor)
                facts = {(action.thing,): action.container}
                events.append(replace(event, kind="claim", facts=facts, speaker=actor, doubters=doubters))
    return events


def as_taken_in(events, person):
    """In someone's own version, nobody spied and nobody was absent-minded."""
    return [
        replace(event, spy=None, absent_minded=None)
        for event in events
        if person == event.spy or (person in event.public and person != event.absent_minded)
    ]


def belief(events, fact, chain):
    for person in chain:
        events = as_taken_in(events, person)
    value = None
    for event in (event for event in events if fact in event.facts):
        if event.kind == "miss":
            value = None if value == event.facts[fact] else value
        elif event.kind == "see" or is_swayed(event, chain):
            value = event.facts[fact]
    return value


def is_swayed(claim, chain):
    if not chain or chain == (claim.speaker,):
        return False
    if chain[-1] == claim.speaker:
        return chain[-2] not in claim.doubters
    return chain[-1] not in claim.doubters
