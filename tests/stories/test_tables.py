"""Multiple-choice tables as researchers bring them. The questions are model-written."""

import json

import pytest

from explore.core.errors import DataError, ExploreError
from explore.infer.answer_key import read_key
from explore.infer.stage import read_test_set
from explore.prompts.render import render_story
from explore.stories.choice_cells import strip_labels
from explore.stories.columns import parse_column_names
from explore.stories.corpus import find_trials
from explore.stories.json_fields import Field
from explore.stories.story import names_others

STORY = "Wren leaves her plum in the tin. Bodo moves it."
ROW = {"story": STORY, "question": "Where?", "options": ["the jar", "the tin", "2"], "answer": "b"}


def read(path, columns=None):
    found = read_test_set(path, skipped := [], parse_column_names(columns))
    rows = [(render_story(story), e.question, e.options, e.answer) for story, each in found for e in each]
    assert not skipped
    return rows


def saved(tmp_path, name, content):
    text = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.csv", f"id,context,question,A,B,C,answer\n1,{STORY},Where?,the jar,the tin,2,B", None),
        (
            "a.csv",
            f"My set\n\nStory;Question;Option 1;Option 2;Option 3;Option 4;Gold\n"
            f"{STORY};Where?;the jar;the tin;2;;(b)",
            None,
        ),
        ("a.csv", f"""passage,q,choices,answer\n{STORY},Where?,"['the jar', 'the tin', 2]",The tin""", None),
        (
            "a.tsv",
            f"story\tquestion\tA\tB\tC\tanswer\n{STORY}\tWhere?\tA: the jar\tB: the tin\tC: 2\tB. the tin",
            None,
        ),
        (
            "a.csv",
            f"text,ask,x,y,z,key\n{STORY},Where?,the jar,the tin,2,2",
            "story=text, question=Ask,options=x+y+z,index1=key",
        ),
        ("a.jsonl", [ROW], None),
        ("a.jsonl", [ROW | {"options": {"A": "the jar", "B": "the tin", "C": 2}}], None),
        ("a.jsonl", [ROW | {"options": {"text": ROW["options"], "label": ["A", "B", "C"]}}], None),
        ("a.jsonl", [ROW | {"answer": 1}], "index0=answer"),
        ("a.json", json.dumps([ROW], indent=1), None),
    ],
)
def test_every_form_gives_the_same_question(tmp_path, name, content, columns):
    assert read(saved(tmp_path, name, content), columns) == [
        (STORY, "Where?", ("the jar", "the tin", "2"), 1)
    ]


def test_parquet(tmp_path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([ROW]), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == [(STORY, "Where?", ("the jar", "the tin", "2"), 1)]


@pytest.mark.parametrize(("answers", "places"), [((0, 2), [0, 2]), ((1, 3), [0, 2])])
def test_numbers_count_from_where_all_rows_fit(tmp_path, answers, places):
    assert [
        row[3] for row in read(saved(tmp_path, "a.jsonl", [ROW | {"answer": each} for each in answers]))
    ] == places


@pytest.mark.parametrize(
    ("name", "content", "columns", "message"),
    [
        ("a.jsonl", [ROW | {"answer": 1}, ROW | {"answer": 2}], None, "places from 1 or as places from 0"),
        ("a.jsonl", [ROW | {"options": ["B", "A"]}], None, "texts or as letters"),
        ("a.jsonl", [ROW, ROW | {"answer": "e"}], None, "line 2 > answer"),
        ("a.jsonl", [ROW | {"answer": "b. the jar"}], None, "line 1 > answer"),
        ("a.jsonl", [ROW, ROW | {"answer": None}], None, "line 2 > answer: is empty"),
        ("a.jsonl", [ROW, ROW | {"story": " "}], None, "line 2 > story: is empty"),
        ("a.jsonl", [ROW | {"id": 1}] * 2, None, "repeats the id 1"),
        ("a.jsonl", [ROW | {"story": "trial7"}], None, "--columns story=NAME"),
        ("a.jsonl", [ROW | {"options": ["B. x", "A. y"]}], None, "in that order"),
        ("a.jsonl", [ROW], "answer=gold", "no column gold"),
        (
            "a.csv",
            f"tale,question,A,B,answer\n{STORY},Where?,x,y,a",
            None,
            "has no story. Say which of 'tale'",
        ),
        ("a.csv", f"story,question,A,B,C,answer\n{STORY},Where?,x,,y,a", None, "have no b"),
        ("a.csv", f'story,question,A,B,answer\n"{STORY},Where?,x,y,a', None, "not valid CSV"),
        ("a.csv", f"story,question,A,A,answer\n{STORY},Where?,x,y,a", None, "two columns named A"),
        ("a.csv", f"{STORY},Where?,x,y,a", None, "Add a header"),
        ("a.parquet", "text", None, "not valid Parquet"),
        ("a.xlsx", "", None, "not a workbook"),
        ("a.ods", "", None, "Save it as .xlsx"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, name, content, columns, message):
    with pytest.raises(DataError, match=message):
        read(saved(tmp_path, name, content), columns)


@pytest.mark.parametrize(
    "form", ["{}. x", "{})x", "({}) x", "[{}] x", "{}: x", "{} - x", "**{}.** x", "Option {}: x", "{}\u3001x"]
)
@pytest.mark.parametrize("marks", ["ab", "AB"])
def test_every_style_of_letter_is_taken_off(form, marks):
    assert strip_labels([form.format(each) for each in marks], Field(None, "")) == ("x", "x")


def test_numbers_are_labels_but_an_options_own_start_is_not():
    where = Field(None, "")
    assert strip_labels(["1) x", "2) y"], where) == ("x", "y")
    for options in (["1.5 kg", "2.5 kg"], ["A friend", "B vitamins"], ["a.m.", "at night"], ["1:30", "2:30"]):
        assert strip_labels(options, where) is None
    with pytest.raises(DataError, match="should all be lettered"):
        strip_labels(["a. x", "b. y", "z"], where)


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        *(
            (each, True)
            for each in ("Both a and b", "A, B and C", "None of the above", "(a) or (c)", "A & B only")
        ),
        *((each, True) for each in ("Same as (b)", "Only option c is true", "All of the options above.")),
        *(
            (each, True)
            for each in ("a", "(B)", "Both 1 and 2", "The first two options", "None of the previous")
        ),
        *((each, False) for each in ("A cat and a dog", "The shelf above", "He has no choice a priori", "I")),
    ],
)
def test_options_that_speak_of_others(option, expected):
    assert names_others(["Tired", option]) == expected


@pytest.mark.parametrize(
    ("name", "count", "groups"),
    [
        (
            "tombench",
            1429,
            {"ability: Belief", "ability: Non-literal communication", "task: False Belief Task"},
        ),
        ("tomato/tomato_fb.json", 202, {"mental state: desire", "order 2", "false belief"}),
    ],
)
def test_the_published_sets_are_read_whole_and_never_trained_on(dyntom, name, count, groups):
    key = read_key(dyntom.parent / name, ())
    assert len(key) == count and groups <= {name for asked in key.values() for name in asked.groups}
    with pytest.raises(ExploreError, match="evaluation only"):
        find_trials(dyntom.parent / name, ["train"])


@pytest.mark.parametrize("ditto", ["same as above", "(Same)", '"', "See above.", "ditto", "-"])
def test_a_ditto_is_no_story(tmp_path, ditto):
    with pytest.raises(DataError, match="Fill it in every row"):
        read(saved(tmp_path, "a.jsonl", [ROW, ROW | {"story": ditto}]))


def test_initials_that_tell_options_apart_stay(tmp_path):
    [(_, _, options, _)] = read(saved(tmp_path, "a.jsonl", [ROW | {"options": ["A. Smith", "B. Smith"]}]))
    assert options == ("A. Smith", "B. Smith")


def test_a_group_is_the_same_in_any_case(tmp_path):
    file = saved(tmp_path, "a.jsonl", [ROW | {"type": "False belief"}, ROW | {"type": "false belief"}])
    assert {asked.groups for asked in read_key(file, ()).values()} == {("False belief",)}


def test_a_table_by_column_is_told_how_to_save_itself(tmp_path):
    with pytest.raises(DataError, match="orient='records'"):
        find_trials(saved(tmp_path, "a.json", [{name: {"0": value} for name, value in ROW.items()}]))
