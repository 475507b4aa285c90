import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from explore.core.errors import DataError
from explore.prompts.render import render_story
from explore.stories.corpus import EXAMPLES
from explore.stories.dyntom import LONG_FORM, SHORT_FORM, read_story
from explore.stories.json_fields import Field
from explore.stories.story import Turn


def read(raw):
    text = raw if isinstance(raw, str) else json.dumps(raw)
    return read_story("trial9001", Field.parse(text.encode(), "story.json"))


def belief(raw):
    return raw["sketch"][SHORT_FORM]["Belief"]


@pytest.mark.parametrize("spelling", ["{}", "Scenario {}", "scenario{}", "scenario_{}"])
def test_scenario_keys_in_any_spelling_and_order(raw, story, spelling):
    raw["story"] = {spelling.format(key[-1]): value for key, value in reversed(raw["story"].items())}
    assert read(raw) == story


@pytest.mark.parametrize(
    "dialogue",
    [
        [{"Ann": "Hello."}, {"Bo": "Hi."}],
        [{"Ann": "Hello.", "Bo": "Hi."}],
        {"Ann": "Hello.", "Bo": "Hi."},
        [{"speaker": "Ann", "line": "Hello."}, {"line": "Hi.", "speaker": "Bo"}],
        "Ann: Hello.\r\nBo: Hi.",
    ],
)
def test_every_form_of_dialogue_reads_alike(raw, dialogue):
    raw["story"]["scenario 1"]["dialogue"] = dialogue
    assert "\nAnn: Hello.\nBo: Hi.\n\nScenario 2" in render_story(read(raw))


def test_a_speaker_repeated_in_one_map_keeps_every_line(raw):
    raw["story"]["scenario 1"]["dialogue"] = "HERE"
    text = json.dumps(raw).replace('"HERE"', '{"Ann": "One", "Bo": "Two", "Ann": "Three"}')
    assert read(text).scenarios[0].dialogue == (Turn("Ann", "One"), Turn("Bo", "Two"), Turn("Ann", "Three"))


@pytest.mark.parametrize(
    "reasons",
    [
        "1->2: Aa; 2->3: Bb; 3->4: Cc; 4->5: Dd",
        "1->2:Aa;2->3:Bb;3->4:Cc;->4->5: Dd",
        "Scenario 1->2: Aa; Scenario 2->3: Bb; Scenario 3->4: Cc; Scenario 4->5: Dd;",
        "Scenario 1->Scenario 2: Aa;Scenario 2->Scenario 3: Bb; scenario 3 to 4: Cc, 4 → 5: Dd",
        "scenario 1->scenario 2: Aa; scenario 3: Bb; scenario 4: Cc; scenario 5: Dd",
        "Aa; Bb; Cc; Dd",
        ["1->2: Aa", "2->3: Bb", "3->4: Cc", "4->5: Dd"],
        {"1->2": "Aa", "2->3": "Bb", "3->4": "Cc", "4->5": "Dd"},
    ],
)
def test_reasons_are_cut_in_the_right_place(raw, reasons):
    belief(raw)["Reasons"] = reasons
    assert read(raw).sketch.tracks["belief"].reasons == ("Aa", "Bb", "Cc", "Dd")


def test_a_reason_keeps_its_own_semicolons_and_numbers(raw):
    belief(raw)["Reasons"] = "1->2: Late; very late; 2->3: Open 9-5; 3->4: As in scenario 2; 4->5: At 2-3:30"
    expected = ("Late; very late", "Open 9-5", "As in scenario 2", "At 2-3:30")
    assert read(raw).sketch.tracks["belief"].reasons == expected


def test_arrows_leave_states(raw):
    belief(raw).update(
        {"1": "Calm->", "2": "Calm->Tense->", "3": "Sure ->", "4": "Lost->a remark", "Changed": False}
    )
    assert read(raw).sketch.tracks["belief"].short[:4] == ("Calm", "Tense", "Sure", "Lost (a remark)")


@pytest.mark.parametrize(
    ("damage", "field", "cause"),
    [
        (lambda raw: raw.pop("main character"), "main character", "is missing"),
        (lambda raw: raw.update({"scenario numbers": float("nan")}), "scenario numbers", "says nan"),
        (lambda raw: raw["story"].pop("scenario 2"), "story", "should cover scenarios 1 to 4"),
        (lambda raw: raw["story"].pop("scenario 5"), "scenario numbers", "the story has 4"),
        (
            lambda raw: raw["story"]["scenario 1"].update(dialogue=3),
            "scenario 1 > dialogue",
            "should be text",
        ),
        (lambda raw: raw["story"]["scenario 1"].update(ending="x"), "ending", "left out of the prompt"),
        (lambda raw: raw["story"].update({"2": "other"}), "story > 2", "given twice"),
        (lambda raw: raw["sketch"][LONG_FORM]["scenario 3"].pop("influence"), "3 > influence", "is missing"),
        (lambda raw: belief(raw).update({"2": " "}), "Belief > 2", "is empty"),
        (lambda raw: belief(raw).update(Reasons="1->2: a; 3->4: b"), "Reasons", "but has 1->2, 3->4"),
        (lambda raw: belief(raw).update(Reasons="It just did"), "Reasons", "should hold 4 reasons"),
    ],
)
def test_a_fault_names_its_file_field_and_cause(raw, damage, field, cause):
    damage(raw)
    with pytest.raises(DataError) as caught:
        read(raw)
    assert caught.value.file == "story.json"
    assert caught.value.field.endswith(field)
    assert cause in caught.value.cause


@pytest.mark.parametrize("text", ["", "{", "[]", "[" * 100_000, '{"story": "\\ud800"}'], ids=range(5))
def test_text_that_is_no_story_is_refused(text):
    with pytest.raises(DataError):
        read(text)


ORIGINAL = json.loads((EXAMPLES / "train" / "trial9001" / "story.json").read_text(encoding="utf-8"))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@given(st.data(), JSON, st.integers(1, 6))
@pytest.mark.slow
def test_any_damage_gives_a_story_or_a_data_error(data, value, depth):
    raw = inner = copy.deepcopy(ORIGINAL)
    while depth and isinstance(inner, dict | list):
        holder, depth = inner, depth - 1
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        inner = holder[key]
    holder[key] = value
    try:
        story = read(raw)
    except DataError as error:
        assert error.cause
    else:
        assert "Scenario 5" in render_story(story)
