"""Files in the formats of ToMi, Hi-ToM and BigToM. The small ones here are model-written."""

import json
from collections import Counter

import pytest

from explore.infer.answer_key import read_key
from explore.stories.corpus import find_trials
from explore.stories.readers import number_of, sentences_of
from explore.worlds.solve import solve_file
from tests.cli.support import explore

STORY = """1 Ada entered the attic.
2 Ben entered the attic.
3 The fig is in the red_tin.
4 Ben likes the fig
5 Ben exited the attic.
6 Ada moved the fig to the blue_bag.
"""
TOMI = "".join(
    f"{STORY}7 {question}?\t{answer}\t1\n"
    for question, answer in (
        ("Where will Ben look for the fig", "red_tin"),
        ("Where is the fig really", "blue_bag"),
        ("Where was the fig at the beginning", "red_tin"),
        ("Where does Ada think that Ben searches for the fig", "red_tin"),
    )
)
CHAPTER = """1 Ada, Ben and Cy entered the attic.
2 The fig is in the red_tin.
3 Ada exited the attic.
4 Ben moved the fig to the blue_bag.
5 Ben exited the attic.
6 Cy exited the attic.
7 Ada, Ben and Cy entered the waiting_room.
8 Ben publicly claimed that fig is in the green_box.
"""
HITOM = {
    "Where does Ada really think the fig is?": "green_box",
    "Where does Cy really think the fig is?": "blue_bag",
    "Where does Ben think Cy thinks the fig is?": "green_box",
    "Where does Cy think Ada thinks the fig is?": "red_tin",
    "Where does Ben think Cy thinks Ben thinks the fig is?": "blue_bag",
}
BIGTOM = ";".join(
    ["A tap is off.", "Al sees it.", "Al misses it.", "Al waits.", "Al pours.", "Belief?", "Wish?", "Deed?"]
)
BIGTOM += ";Off.;Tea.;Wait.;On.;Tea.;Pour.;A dog barks.;Al hears.;Al does not.;auto;0\n"
# Published answers that its own rules do not give.
DISPUTED = {241, 242, 261, 262, 281, 285, 292, 296, 742, 758, 762, 774, 778, 782, 794, 857, 881}


def hitom(story=CHAPTER):
    shared = {"prompting_type": "CoTP", "story": story, "choices": "A. red_tin, B. blue_bag, C. green_box"}
    rows = [
        shared | {"sample_id": at, "question_order": text.count("think"), "question": text, "answer": answer}
        for at, (text, answer) in enumerate(HITOM.items())
    ]
    return json.dumps({"data": [*rows, rows[0] | {"sample_id": "9", "prompting_type": "VP"}]})


def saved(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-16", newline="\r\n")
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "text", "types"),
    [
        ("t.txt", TOMI, ["tomi_memory", "tomi_order1_false", "tomi_order2_false", "tomi_reality"]),
        ("h.json", hitom(), ["hitom_order1", "hitom_order2", "hitom_order3"]),
        (
            "b.csv",
            BIGTOM,
            [
                f"bigtom_{a}_{b}"
                for a in ("backward_belief", "forward_action", "forward_belief")
                for b in ("false", "true")
            ],
        ),
    ],
    ids=["ToMi", "Hi-ToM", "BigToM"],
)
def test_infer_and_score_read_it(server, run, tmp_path, name, text, types):
    file, out = saved(tmp_path, name, text), tmp_path / "out.json"
    explore("infer", file, "--model", server.url, "--out", out, "--run", run)
    card = json.loads(explore("score", out, "--answers", file, "--json").stdout)
    assert list(card["groups"]) == ["all", *types] and not card["missing"] + card["unknown"]
    assert card["of_key"]["stories"] == 1 and not any("Scenario" in text for text in server.prompts)


@pytest.mark.parametrize("mark", ";,\t")
def test_bigtoms_conditions_get_their_own_clue_and_answer(tmp_path, mark):
    [trial] = find_trials(saved(tmp_path, "b.csv", BIGTOM.replace(";", mark)))
    found = {asked.question: asked.right_option for asked in trial.content[1]}
    assert found == {
        "Al sees it. Belief?": "Off.",
        "Al misses it. Belief?": "On.",
        "Al sees it. Deed?": "Wait.",
        "Al misses it. Deed?": "Pour.",
        "Al waits. Belief?": "Off.",
        "Al pours. Belief?": "On.",
    }


def test_the_tracker_solves_both_by_their_rules(tmp_path):
    out = tmp_path / "out.json"
    explore("worlds", "solve", saved(tmp_path, "h.json", hitom(CHAPTER.replace(" ", "\xa0"))), "--out", out)
    assert json.loads(out.read_text()) == {str(at): each for at, each in enumerate(HITOM.values())} | {
        "9": "green_box"
    }
    assert all(
        asked.right_option == answer for _, asked, answer in solve_file(saved(tmp_path, "t.txt", TOMI))
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.txt", TOMI.replace("5 Ben", "9 Ben", 1), "line 5: should start with 5"),
        ("t.txt", TOMI.replace("\tred_tin", "\tpot", 1), "line 7: should end in a tab"),
        ("t.txt", TOMI + STORY, "should end with a question"),
        ("h.json", hitom(CHAPTER + "9 Cy ate the fig."), "no known kind: 'Cy ate the fig.'"),
        ("h.json", hitom().replace("C. green_box", "C. pot"), "answer: is not among the choices"),
        ("h.json", hitom(CHAPTER + "Cy left."), "has a line with no number"),
        ("h.json", "{}", "is neither Hi-ToM's"),
        ("b.csv", BIGTOM.replace(";Tea.", "", 1), "line 1: should have BigToM's 19 cells"),
    ],
    ids=range(8),
)
def test_a_fault_is_named(tmp_path, name, text, message):
    done = explore("worlds", "solve", saved(tmp_path, name, text), "--out", tmp_path / "out.json", status=1)
    assert message in done.stderr and not (tmp_path / "out.json").exists()


def test_the_tracker_gives_hitoms_published_answers(dyntom):
    solved = solve_file(dyntom.with_name("hitom") / "Hi-ToM_data.json")
    main = [(asked, answer) for _, asked, answer in solved if "_vp_" not in asked.id]
    misses = {int(number_of(asked)) for asked, answer in main if answer != asked.right_option}
    assert len(main) == 450 and len(misses) <= 15 and misses <= DISPUTED


def test_the_tracker_differs_from_tomi_in_two_ways(dyntom):
    """Either the person came back, which ToMi takes as seeing into containers, or they never saw the move."""
    causes = Counter()
    for story, asked, answer in solve_file(dyntom.with_name("tomi") / "test_first1200.txt"):
        if answer != asked.right_option:
            lines = sentences_of(story)
            moved = next(at for at, line in enumerate(lines) if " moved " in line)
            came_back = any(line in lines[:moved] for line in lines[moved:] if " entered " in line)
            assert "_true_" in asked.id and (came_back or "order2" in asked.id)
            causes[came_back] += 1
    assert causes == {True: 63, False: 48}


def test_the_published_files_are_read_whole(dyntom):
    files = ("tomi/test_first1200.txt", "hitom/Hi-ToM_data.json", "bigtom/bigtom.csv")
    assert [len(read_key(dyntom.parent / each, ())) for each in files] == [1200, 450, 1200]
