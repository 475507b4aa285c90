"""From a table or a run to a score, and files that were once misread. The texts are model-written."""

import json
import shutil

import openpyxl
import pytest

from explore.core.errors import DataError
from explore.infer.stage import read_test_set
from explore.prompts.render import render_story
from explore.rounds.preflight import read_eval_items
from explore.stories.corpus import EXAMPLES
from tests.cli.support import explore

TABLE = """id,tale,question,A,B,C,answer,type
w1,Wren leaves her plum in the tin. Bodo moves it.,Where will she go?,the jar,the tin,the shelf,B,belief test
w2,Wren leaves her plum in the tin. Bodo moves it.,Where is it?,the jar,the tin,the shelf,A,fact
a1,Alma thanks Kit for a scarf that she dislikes.,Why?,She loves it,She wants another,She spares him,C,fact
"""
TOMI = """1 {0} entered the attic.
2 The sock is in the box.
3 Kit moved the sock to the tin.
4 Where will {0} look for the sock?\tbox\t1
"""


@pytest.fixture
def infer(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def infer(source, *flags, out="out.json"):
        explore("infer", source, "--model", server.url, "--out", out, *flags)
        return json.loads((tmp_path / out).read_text())

    return infer


def scored(source, *flags, file="out.json"):
    return json.loads(explore("score", file, "--answers", source, "--json", *flags).stdout)


def trial(tmp_path, questions):
    folder = tmp_path / "exam" / "trial1"
    folder.mkdir(parents=True)
    shutil.copy(EXAMPLES / "train" / "trial9001" / "story.json", folder)
    entries = {
        f"q{at}": {"question": "How is she?", "options": options, "true answer": key}
        for at, (options, key) in enumerate(questions)
    }
    (folder / "question_new.json").write_text(json.dumps(entries))
    return folder.parent


def test_a_table_is_answered_scored_and_audited_by_its_own_ids_and_groups(infer, server, tmp_path):
    (tmp_path / "own.csv").write_text(TABLE)
    flags = ("--columns", "story=tale")
    assert [list(each) for each in infer("own.csv", *flags).values()] == [["w1", "w2"], ["a1"]]
    assert any(
        "<user>Alma thanks Kit for a scarf that she dislikes.\n\nQuestion: Why?" in each
        for each in server.prompts
    )
    groups = scored("own.csv", *flags)["groups"]
    assert {name: each["accuracy"]["count"] for name, each in groups.items()} == {
        "all": 3,
        "belief test": 1,
        "fact": 2,
    }
    assert "belief test" in explore("audit", "own.csv", *flags).stdout


def test_a_workbooks_sheet_is_answered_and_scored_unless_its_keys_are_withheld(infer, tmp_path):
    book = openpyxl.Workbook()
    hidden = book.create_sheet("Blind")
    for at, cells in enumerate(line.split(",") for line in TABLE.replace("tale", "story").splitlines()):
        book.active.append(cells)
        hidden.append([*cells[:6], -1 if at else "label"])
    book.save(tmp_path / "own.xlsx")
    assert [list(own) for own in infer("own.xlsx", "--columns", "sheet=Blind").values()] == [
        ["w1", "w2"],
        ["a1"],
    ]
    refused = explore("score", "out.json", "--answers", "own.xlsx", "--columns", "sheet=Blind", status=1)
    assert "has no key" in refused.stderr
    assert scored("own.xlsx", "--columns", "sheet=Sheet")["groups"]["all"]["accuracy"]["count"] == 3


@pytest.mark.slow
def test_a_run_and_its_exports_are_the_same_test(infer, search, server, run, tmp_path):
    search("--limit", 2)
    found = []
    for kind, name in ((None, run), ("items", "items.jsonl"), ("hf", "hub"), ("dyntom", "trials")):
        if kind:
            explore("export", run, "--format", kind, "--out", name)
        server.requests.clear()
        answers = {story.partition("@")[0]: each for story, each in infer(name).items()}
        found.append((answers, sorted(server.about_stories), scored(name)["groups"]["all"]))
        expected, card = scored(run), scored(name)
        extra = [group for group in card["groups"] if group not in expected["groups"]]
        counts = {group: card["groups"].pop(group)["accuracy"]["count"] for group in extra}
        # Only DynToM's layout also groups the items by their references.
        assert counts == ({"2 steps after": 4, "by quote": 5, "no step": 1} if kind == "dyntom" else {})
        assert card == expected
    assert found[0][2]["accuracy"]["count"] == 6 and found == [found[0]] * 4


def test_answers_to_one_run_do_not_pass_for_another_on_the_same_stories(infer, search, run):
    search("--limit", 2)
    search("--limit", 2, "--seed", 1, "--run", other := run.with_name("other"))
    infer(run)
    assert "file or run" in " ".join(
        explore("score", "out.json", "--answers", other, status=1).stderr.split()
    )


def test_a_key_from_another_file_is_refused_and_old_predictions_still_score(infer, tmp_path):
    for name in ("Alma", "Wren"):
        (tmp_path / f"{name}.txt").write_text(TOMI.format(name))
    [answers] = infer("Alma.txt").values()
    assert "the same split" in explore("score", "out.json", "--answers", "Wren.txt", status=1).stderr
    (tmp_path / "old.json").write_text(json.dumps({"tomi1": answers}))
    assert scored("Alma.txt", file="old.json") == scored("Alma.txt")
    assert "by number alone" in explore("score", "old.json", "--answers", "Alma.txt").stderr


def test_bracketed_letters_are_neither_shuffled_nor_shown_twice(infer, server, tmp_path):
    infer(trial(tmp_path, [(["(a) Ashamed", "(b) Proud"], "(b)")]))
    assert "\na. Ashamed\nb. Proud\n" in server.about_stories[0]


@pytest.mark.parametrize("last", ["Both a and b", "None of the above"])
def test_options_that_name_others_are_not_rotated(infer, server, tmp_path, last):
    infer(trial(tmp_path, [(["a. Tired", "b. Hungry", f"c. {last}"], "c")]), "--workflow", "rotate")
    [prompt] = server.about_stories
    assert f"\na. Tired\nb. Hungry\nc. {last}\n" in prompt


def test_one_question_with_two_keys_is_pointed_out(infer, tmp_path):
    infer(exam := trial(tmp_path, [(["a. Angry", "b. Bored"], "a"), (["a. Bored", "b. Angry"], "a")]))
    assert (
        "trial1 q0 and q1 have the same question and options, but two different keys"
        in explore("score", "out.json", "--answers", exam).stderr
    )


@pytest.mark.parametrize(
    "story",
    [
        "Wren came in. The plum is in the tin.",
        "1 Wren came in. 2 The plum is in the tin.",
        "Wren came in.\nThe plum is in the tin.",
        "Read this.\n1 Wren came in.\n2 The plum is in the tin.\n***",
    ],
)
def test_a_hitom_story_reaches_the_prompt_however_its_lines_are_set(tmp_path, story):
    record = {
        "sample_id": 1,
        "question_order": 0,
        "story": story,
        "question": "Where?",
        "choices": "A. tin, B. jar",
    }
    (tmp_path / "hitom.json").write_text(json.dumps({"data": [record]}))
    [(read, _)] = read_test_set(tmp_path / "hitom.json", [])
    assert render_story(read).startswith("Wren came in. The plum is in the tin.\n")


@pytest.mark.parametrize(
    "row", ["algebra,What is 2+2?,3,4,5,6,B", "world history,The war was won in the end by,Ann,Bo,A"]
)
def test_a_column_before_the_question_is_refused(tmp_path, row):
    (tmp_path / "a.csv").write_text(row)
    with pytest.raises(DataError, match=f"column 1: holds '{row.split(',')[0]}'"):
        read_eval_items(tmp_path / "a.csv")
