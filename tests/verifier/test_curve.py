import json

import pytest

from explore.infer.best_of_n import TraceAggregator
from tests.cli.support import explore

# Trace  avg   last  min   prod
# 0 a    0.80  0.50  0.50  0.45125
# 1 b    0.70  1.00  0.10  0.1
# 2 c    0.60  0.60  0.60  0.216
# 3 d    0.77  0.77  0.55  0.419265
POOL = [("a", [0.95, 0.95, 0.5]), ("b", [0.1, 1, 1]), ("c", [0.6] * 3), ("d", [0.99, 0.55, 0.77])]


def winner(rule, pool):
    answers, scores = zip(*pool, strict=True)
    return answers[TraceAggregator(answers, scores).winner(rule)]


@pytest.mark.parametrize(
    ("rule", "more", "answer"),
    [
        ("avg", [], "a"),
        ("last", [], "b"),
        ("min", [], "c"),
        ("prod", [], "a"),
        ("prod", [("e", [0.46])], "e"),
        ("majority", [], "a"),
        ("majority", [("D.", [0]), *[(None, [])] * 3], "d"),
        ("weighted-avg", [("c", [0.19])], "a"),  # 0.79 against 0.80
        ("weighted-avg", [("c", [0.21])], "c"),
        ("weighted-last", [("d", [1, 0.22])], "b"),  # 0.99 against 1
        ("weighted-last", [("d", [0, 0.24])], "d"),
        ("weighted-min", [("a", [1, 0.09])], "c"),  # 0.59 against 0.60
        ("weighted-min", [("a", [1, 0.11])], "a"),
        ("weighted-prod", [("d", [0.1, 0.3])], "a"),  # 0.449 against 0.451
        ("weighted-prod", [("d", [0.2, 0.2])], "d"),
    ],
)
def test_rules_worked_by_hand(rule, more, answer):
    assert winner(rule, POOL + more) == answer


def test_a_score_of_zero_still_beats_no_vote():
    assert winner("prod", [(None, []), ("b", [0.0])]) == "b"


@pytest.mark.parametrize("rule", ["prod", "weighted-prod"])
def test_products_too_small_for_a_float_still_differ(rule):
    assert winner(rule, [(None, []), ("a", [1e-6] * 60), ("b", [2e-6] * 60)]) == "b"


def line(pool, answer="green_box", question="Where?", **more):
    texts = [f"## Step 1 ##\nIt is so. [x]\nFinal Answer: [{each}]" if each else "Hm." for each, _ in pool]
    return {
        "question": question,
        "answer": answer,
        "answers": texts,
        "step_scores": [s for _, s in pool],
    } | more


@pytest.fixture
def curve(tmp_path):
    def curve(lines, *flags, name="c.jsonl", **expected):
        (tmp_path / name).write_text("".join(json.dumps(each) + "\n" for each in lines))
        return explore("verifier", "curve", tmp_path / name, *flags, **expected)

    return curve


def test_a_curve_worked_by_hand(curve):
    pool = [("red_box", [0.4]), ("red_box", [0.3, 0.3]), ("Green box", [0.6]), (None, [])]
    found = json.loads(curve([line(pool)], "--n", "1,2,4", "--json").stdout)
    # Of the six pairs, three hold the right trace. Majority loses two of those, as ties.
    assert found["ceiling"] == found["avg"] == found["weighted-prod"] == {"1": 0.25, "2": 0.5, "4": 1}
    assert found["majority"] == {"1": 0.25, "2": pytest.approx(1 / 6), "4": 0}
    assert found["weighted-avg"] == {"1": 0.25, "2": 0.5, "4": 0}
    assert len(found) == 10


def test_a_perfect_verifier_reaches_the_ceiling_and_a_seed_decides_the_subsets(curve):
    lines = [
        line(
            [("green_box", [1, 1]) if at < right else ("red_box", [0]) for at in range(16)][::-1],
            question=f"{right}?",
        )
        for right in range(6)
    ]
    first, again, other = (json.loads(curve(lines, "--json", "--seed", seed).stdout) for seed in (1, 1, 2))
    assert first == again != other
    assert all(first[rule] == first["ceiling"] for rule in first if rule != "majority")
    assert (first["ceiling"]["16"], first["majority"]["16"]) == (pytest.approx(5 / 6), 0)
    # 1 - C(16 - right, 4) / C(16, 4), averaged over 0 to 5 right traces.
    assert first["ceiling"]["4"] == pytest.approx(
        1 - (1820 + 1365 + 1001 + 715 + 495 + 330) / 1820 / 6, abs=0.03
    )


def test_a_trace_without_scores_or_without_an_answer_has_no_vote(curve):
    found = json.loads(curve([line([("green_box", []), (None, [1.0])])], "--json").stdout)
    assert {value for sizes in found.values() for value in sizes.values()} == {0}


@pytest.mark.parametrize(
    ("change", "flags", "complaint"),
    [
        ({}, ("--n", "1,3"), "N=3 is above the pool size"),
        ({"step_scores": [[1]]}, (), "line 1: has 2 answers and 1 lists"),
        (
            {"step_scores": [[1], [1.5]]},
            (),
            "line 1 > step_scores > item 2 > item 1: should be a number from 0",
        ),
        ({"step_scores": [[1], [float("nan")]]}, (), "should be a number from 0"),
        ({"answer": None}, (), "has no answer; give --answers"),
        ({"options": ["red", "blue"]}, (), "is not among the options"),
        ({}, ("--plot", "curve.gif"), "should end in .png"),
    ],
)
def test_bad_input_is_named(curve, change, flags, complaint):
    assert complaint in curve([line([("a", [1]), ("b", [1])]) | change], *flags, status=1).stderr


def test_the_rule_is_chosen_on_other_questions(curve, tmp_path):
    by_last = [("red_box", [0.9, 0.5]), ("green_box", [0.1, 0.6])]
    curve([line(by_last, question="One?")], "--json", name="valid.jsonl")
    reported = [
        line([("green_box", [0.9, 0.5]), ("red_box", [0.1, 0.6])], question=f"{at}?") for at in range(3)
    ]
    done = curve(reported, "--choose-on", tmp_path / "valid.jsonl", "--html", tmp_path / "curve.html")
    assert "other questions is last. It gets 0.0%" in done.stdout
    assert "-100.0 points against" in " ".join(done.stdout.split())
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    assert '<img src="data:image/svg+xml;base64,' in (tmp_path / "curve.html").read_text()
    assert (
        "Choose the rule on others" in curve(reported, "--choose-on", tmp_path / "c.jsonl", status=1).stderr
    )


def test_null_has_no_vote_and_a_letter_before_the_answer_is_dropped(curve):
    done = curve([line([("Null", [1]), ("Null", [1]), ("K. green_box", [0.1])])], "--json")
    assert json.loads(done.stdout)["majority"]["3"] == 1 and "2 traces have scores but no" in done.stderr


def test_neither_a_stripped_copy_nor_another_file_is_taken_for_what_it_is_not(curve, tmp_path):
    curve([line([("a", [1])])], "--json", name="copy.jsonl")
    hashed, copy = [line([("a", [1])], story_hash="1")], tmp_path / "copy.jsonl"
    assert "Choose the rule on others" in curve(hashed, "--choose-on", copy, status=1).stderr
    assert "is no .html file" in curve(hashed, "--html", copy, status=1).stderr
