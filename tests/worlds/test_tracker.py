import random
import re
from collections import Counter

import pytest

from explore.core.errors import ExploreError
from explore.settings.schema import WorldSettings
from explore.worlds.actions import KEY_ACTIONS, Alter, Carry, Distrust, Enter, Leave, Lie, Mention, Put, Tell
from explore.worlds.generator import StoryGenerator, cut_to_size, replay
from explore.worlds.objective import draw_pairs, find_hardest_pairs, list_questions, make_question_set
from explore.worlds.questions import YES_OR_NO, ask_about_beliefs, ask_about_facts, write_rationale
from explore.worlds.tracker import BUNDLED, Change, StorySetting, read_settings
from tests.worlds import naive

HOUSE = StorySetting(
    ("Ann", "Anna", "Nan"),
    {"kitchen": ("box", "bag", "tin"), "hall": ("chest", "urn")},
    {"apple": (Change("peeled", "peeled", True), Change("salted", "salted", False)), "key": ()},
    ("the fair",),
)
A, B, C = HOUSE.people
BOTH_SEE_THE_BOX = (Enter(A, "kitchen"), Enter(B, "kitchen"), Put(A, "apple", "box"))
SETTINGS = read_settings(BUNDLED)


def place(actions, *chain):
    return replay(HOUSE, actions).world.beliefs.value(("apple",), chain)


def answers(actions, order=2):
    sequence = replay(HOUSE, actions)
    return {
        each.text: each for each in (*ask_about_beliefs(sequence.world, order), *ask_about_facts(sequence))
    }


def random_sequences(count, **request):
    rng = random.Random(0)
    while count:
        sizes = {"people": rng.randint(2, 4), "rooms": rng.randint(1, 3), "objects": rng.randint(1, 2)}
        wanted = WorldSettings(**sizes | {"actions": rng.randint(3, 7), "twists": 3, "steps": 40} | request)
        generator = StoryGenerator(cut_to_size(rng.choice(SETTINGS), wanted, rng), wanted, rng)
        if sequence := generator.complete_story(generator.start):
            count -= 1
            yield sequence, wanted


@pytest.mark.slow
def test_a_naive_tracker_agrees_on_10_000_random_stories():
    rng, seen = random.Random(1), Counter()
    for sequence, _ in random_sequences(10_000):
        setting, beliefs = sequence.world.setting, sequence.world.beliefs
        events = naive.events_of(setting, sequence.actions)
        seen.update(type(action) for action in sequence.actions)
        assert {fact for event in events for fact in event.facts} == beliefs.updates.keys()
        chain = ()
        for order in range(6):
            for fact in beliefs.updates:
                value = beliefs.value(fact, chain)
                assert value == naive.belief(events, fact, chain), (sequence.text(), fact, chain)
                seen[order] += value not in (None, beliefs.value(fact))
            chain = (*chain, rng.choice([each for each in setting.people if chain[-1:] != (each,)]))
    assert min(seen[each] for each in (*KEY_ACTIONS.values(), Distrust, 1, 2, 3, 4, 5)) > 200


@pytest.mark.slow
def test_every_question_has_the_naive_trackers_answer():
    for sequence, _ in random_sequences(300):
        events, room_of = (
            naive.events_of(sequence.world.setting, sequence.actions),
            sequence.world.setting.room_of,
        )
        for each in (*ask_about_beliefs(sequence.world, 3), *ask_about_facts(sequence)):
            assert each.rivals and each.answer not in each.rivals
            assert all(rival in (*YES_OR_NO, *re.findall(rival, sequence.text())) for rival in each.rivals)
            assert "not trust" not in write_rationale(sequence, each) or "stopped trusting" in sequence.text()
            if each.type != "memory":
                value, truth = (naive.belief(events, each.fact, chain) for chain in (each.chain, ()))
                if each.answer in YES_OR_NO:
                    value, truth = ("Yes" if it else "No" for it in (value, truth))
                elif "which room" in each.text:
                    value, truth = room_of[value], room_of[truth]
                assert (each.answer, each.needs_tom) == (value, value != truth)


def test_beliefs_of_the_fourth_order():
    story = (*BOTH_SEE_THE_BOX[:2], Enter(C, "kitchen"), Put(A, "apple", "box"), Leave(C, "kitchen"))
    story += (Put(A, "apple", "bag", "box"), Leave(B, "kitchen"), Put(A, "apple", "tin", "bag", watcher=C))
    assert [place(story, *chain) for chain in ((A,), (C,), (C, A), (A, C), (C, A, B), (C, A, B, A))] == [
        *("tin", "tin", "tin", "box", "box", "box")
    ]
    text = (
        f"In which container does {A} think that {B} thinks that {A} thinks that {B} will look for the apple?"
    )
    assert answers(story, 4)[text].answer == "bag"


def test_a_lie_sways_only_those_who_trust():
    before, lie = (*BOTH_SEE_THE_BOX, Leave(B, "kitchen")), Lie(A, B, None, "apple", "bag")
    chains = ((), (A,), (B,), (A, B), (B, A), (A, B, A))
    assert [place((*before, lie), *each) for each in chains] == ["box", "box", "bag", "bag", "bag", "bag"]
    assert {place((*before, Distrust(B, A), lie), *each) for each in chains} == {"box"}


def test_a_branch_leaves_its_parent_alone():
    parent = replay(HOUSE, BOTH_SEE_THE_BOX)
    before = repr(parent)
    assert parent.then(Put(B, "apple", "bag", "box")) and parent.then(Carry(A, "apple", "kitchen", "hall"))
    assert repr(parent) == before


def test_someone_distracted_expects_nothing_new_of_others():
    story = (*BOTH_SEE_THE_BOX, Put(A, "apple", "bag", "box", distracted=B))
    assert [place(story, *chain) for chain in ((B,), (B, A), (A, B))] == ["box", "box", "bag"]


def test_an_object_out_of_its_container_is_seen():
    story = (
        Enter(A, "kitchen"),
        Put(A, "apple", "box"),
        Carry(A, "apple", "kitchen", "hall"),
        Enter(B, "hall"),
    )
    assert place(story, B) == place(story, B, A) == "hall"
    hidden = (*story, Leave(B, "hall"), Put(A, "apple", "urn"))
    assert (place(hidden, B), place((*hidden, Enter(B, "hall")), B)) == ("hall", None)


def test_those_who_missed_a_change_are_asked_too():
    story = (*BOTH_SEE_THE_BOX, Leave(B, "kitchen"), Alter(A, "apple", "salted", "salted", False, "box"))
    story += (
        Alter(A, "apple", "peeled", "peeled", True, "box"),
        Enter(B, "hall"),
        Carry(A, "apple", "kitchen", "hall"),
    )
    found = answers(story)
    asked = ((A, "salted"), (B, "salted"), (B, "peeled"))
    assert [found[f"Does {who} believe that the apple is {state}?"].answer for who, state in asked] == [
        *("Yes", "No", "Yes")
    ]


def test_a_story_that_ends_in_carrying_has_first_order_questions():
    story = (*BOTH_SEE_THE_BOX, Leave(B, "kitchen"), Carry(A, "apple", "kitchen", "hall"))
    found = [answers(story)[f"In which room will {who} look for the apple?"] for who in (A, B)]
    assert [(each.answer, each.needs_tom) for each in found] == [("hall", False), ("kitchen", True)]


@pytest.mark.parametrize(
    "ending",
    [
        (
            Leave(B, "kitchen"),
            Put(A, "apple", "bag", "box"),
            Leave(A, "kitchen"),
            Tell(B, A, None, "apple", "box"),
        ),
        (Lie(A, B, None, "apple", "bag"),),
        (Leave(A, "kitchen"), Leave(B, "kitchen"), Lie(A, B, None, "apple", "bag")),
        (Put(A, "key", "box"),),
        (Enter(A, "hall"),),
        (Enter(C, "kitchen"), Put(C, "apple", "bag", "box")),
        (Put(A, "apple", "bag", "box", watcher=B),),
        (Put(A, "apple", "bag", "box", distracted=C),),
        (Mention(A, B, None, "the fair"), Mention(C, B, None, "the fair")),
    ],
    ids=[
        "stale report",
        "lie to an eyewitness",
        "lie to who left later",
        "shared container",
        "two rooms",
        "unknown place",
        "open spy",
        "absent",
        "no source",
    ],
)
def test_what_cannot_happen_is_refused(ending):
    replay(HOUSE, (*BOTH_SEE_THE_BOX, *ending[:-1]))
    with pytest.raises(ExploreError, match="cannot happen"):
        replay(HOUSE, (*BOTH_SEE_THE_BOX, *ending))


def test_a_memory_question_names_the_move_and_not_its_twist():
    story = (*BOTH_SEE_THE_BOX, Put(A, "apple", "bag", "box"), Put(B, "apple", "tin", "bag", distracted=A))
    question = answers(story)[f"In which container was the apple just before {B} moved it to the tin?"]
    assert (question.answer, question.rivals) == ("bag", ("box",))


def test_names_that_share_letters_can_watch_and_be_distracted_at_once():
    story = (*BOTH_SEE_THE_BOX, Put(A, "apple", "bag", "box", watcher=C, distracted=B))
    assert [place(story, *chain) for chain in ((B,), (C,), (C, B), (A, C))] == ["box", "bag", "bag", None]


@pytest.mark.parametrize("choice", ["spread", "hardest"])
def test_letters_words_beliefs_and_places_are_balanced_in_every_story(choice):
    families = set()
    for number, (sequence, request) in enumerate(random_sequences(300)):
        pool, text = list_questions(sequence, request.order), sequence.text()
        questions = draw_pairs(pool, 3, str(number))
        if choice == "hardest":
            questions = find_hardest_pairs({asked: len(asked.text) + len(asked.answer) for asked in pool}, 3)
        items = make_question_set(sequence, questions, str(number)).items
        assert len({each.question for each in items}) == len(items) <= 6
        assert 2 * sum(each.answer for each in items) == len(items)
        beliefs = Counter((each.type, each.order, each.needs_tom) for each in items if each.order)
        assert all(count == beliefs[kind, order, not tom] for (kind, order, tom), count in beliefs.items())
        for rule in (text.find, text.rfind, str):
            right = sum(max(each.texts, key=rule) == each.texts[each.answer] for each in items)
            assert 2 * right == len(items)
        families |= {(each.type, each.order) for each in items}
    assert len(families) == 10


def test_a_rationale_follows_the_chain():
    story = (*BOTH_SEE_THE_BOX, Leave(B, "kitchen"), Put(A, "apple", "bag", "box"))
    question = answers(story)[f"In which container does {A} think that {B} will look for the apple?"]
    assert write_rationale(replay(HOUSE, story), question) == (
        "Ann put the apple in the box. As far as Ann knows, Anna saw the apple then. Ann moved the apple "
        "from the box to the bag. As far as Ann knows, Anna was not there for that. So the answer is the "
        "box."
    )
    question = answers(story)[f"In which container does {B} think that {A} will look for the apple?"]
    assert "to the bag. Anna was not there for that." in write_rationale(replay(HOUSE, story), question)
    story += (Distrust(B, A), Lie(A, B, None, "apple", "tin"))
    question = answers(story)[f"In which container will {B} look for the apple?"]
    assert "a lie. But Anna does not trust Ann." in write_rationale(replay(HOUSE, story), question)
