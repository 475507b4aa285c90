import random
import re
from dataclasses import replace
from statistics import fmean

from explore.settings.schema import WorldSettings
from explore.worlds import paraphrase
from explore.worlds.actions import Enter, Leave, Put
from explore.worlds.generator import replay
from explore.worlds.paraphrase import delay_exits, disguise_story, paraphrase_story
from explore.worlds.questions import ask_about_beliefs
from explore.worlds.stage import draw_question_set, find_usable_settings
from tests.worlds.test_tracker import HOUSE, A, B, C


def question_sets(count, **request):
    places = find_usable_settings(request := WorldSettings(**request))
    return [draw_question_set(f"world{at}", places, request, 0) for at in range(count)]


def test_a_paraphrase_keeps_who_did_what_and_every_twist(monkeypatch):
    monkeypatch.setattr(paraphrase, "_MOST_ASIDES", 0)
    for at, asked in enumerate(question_sets(40, rooms=2, actions=4, twists=2)):
        setting, words = asked.sequence.world.setting, paraphrase_story(asked, random.Random(at))
        names = "|".join((*setting.people, *setting.rooms, "secretly", "distracted", "a lie"))
        own = [item for item in asked.items if item.id not in words.rationales]
        texts = [(asked.text, words.text), *((item.question, words.questions[item.id]) for item in own)]
        assert all(re.findall(names, plain) == re.findall(names, other) for plain, other in texts)
        assert all("Yes" in item.texts or item.texts[item.answer] in words.text for item in asked.items)
        assert not re.search(r"will (looks|expects|will)|does \w+ think that \w+ (hunt|expect) ", str(words))


def test_a_disguise_has_other_names_and_words_for_the_same_plot():
    for at, asked in enumerate(question_sets(40, people=4, rooms=2, actions=4, twists=2, questions=12)):
        other, setting = disguise_story(asked, random.Random(at)), asked.sequence.world.setting
        plain, hidden = (
            " ".join([one.text, *(item.question for item in one.items)]) for one in (asked, other)
        )
        cast = r"\b(?!(?:The|In|Where|Does|Is)\b)[A-Z]\w+"
        names = set(zip(re.findall(cast, plain), re.findall(cast, hidden), strict=True))
        assert len(names) == len({new for _, new in names} - set(setting.people)) == 4
        for old, new in names:
            hidden = re.sub(rf"\b{new}\b", old, hidden)
        assert not any(item.question in hidden for item in asked.items) and " entered " not in hidden
        assert [(item.texts, item.answer) for item in other.items] == [
            (item.texts, item.answer) for item in asked.items
        ]


def test_only_the_words_change_on_request():
    for at, asked in enumerate(question_sets(30, actions=2, kinds=["put"], twists=0)):
        words = paraphrase_story(asked, random.Random(at), only_words=True)
        assert not words.rationales and words.text.count(".") == asked.text.count(".")


def test_an_exit_is_put_off_unless_the_story_needs_it():
    start = (Enter(A, "kitchen"), Enter(B, "kitchen"), Enter(C, "kitchen"), Put(A, "apple", "box"))
    back, move = (Leave(C, "kitchen"), Enter(C, "kitchen")), Put(A, "apple", "bag", "box")
    story = replay(HOUSE, (*start, Leave(B, "kitchen"), *back, move, Enter(B, "hall")))
    assert delay_exits(story).actions == (*start, *back, move, Leave(B, "kitchen"), Enter(B, "hall"))


def test_a_question_moves_to_the_counterfactual_only_with_its_answer(monkeypatch):
    monkeypatch.setattr(paraphrase, "_IN_QUESTIONS", {})
    moved = []
    for at, asked in enumerate([*question_sets(60, rooms=2, actions=4), *question_sets(30, kinds=["put"])]):
        words, world = paraphrase_story(asked, random.Random(at)), delay_exits(asked.sequence).world
        answers = {each.text: each.answer for each in ask_about_beliefs(world, 2)}
        for item in (each for each in asked.items if each.id in words.rationales):
            assert answers[words.questions[item.id]] == item.texts[item.answer] and not item.needs_tom
            moved.append(words.questions[item.id] != item.question)
    assert moved.count(True) > 5 and moved.count(False) > 5


def test_leaving_does_not_always_mean_a_false_belief():
    stories = [each.sequence for each in question_sets(60, actions=2, kinds=["put"], twists=0)]
    assert 0.3 < fmean(isinstance(each.actions[-1], Leave) for each in stories) < 0.8


def test_a_topic_keeps_its_words():
    setting = replace(HOUSE, topics=("what to look for the dog with now",))
    request = WorldSettings(kinds=["put", "topic"], require=["topic"], questions=12)
    asked = draw_question_set("world1", [setting], request, 0)
    about = [item for item in asked.items if item.type == "topic"]
    assert about and all(
        paraphrase_story(asked, random.Random(0)).questions[e.id] == e.question for e in about
    )
