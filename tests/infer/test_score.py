import json
import shutil

import pytest

from explore import score_answers
from explore.infer.answer_key import read_key
from explore.questions.composing import read_question
from explore.questions.types import questions_of
from explore.stories.corpus import EXAMPLES
from tests.cli.support import explore


@pytest.fixture
def key():
    return json.loads((EXAMPLES / "test_answers.json").read_text())


def saved(tmp_path, content, name="predictions.json"):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return tmp_path / name


def figures(*arguments):
    return json.loads(explore("score", *arguments, "--json").stdout)


@pytest.mark.parametrize("answers", ["", "test", "test_answers.json"])
def test_each_way_to_name_the_answers(tmp_path, key, answers):
    key["trial9004"] |= {
        f"type_d_how_{n}": "a" if key["trial9004"][f"type_d_how_{n}"] != "a" else "b" for n in (1, 2)
    }
    groups = figures(saved(tmp_path, key), "--answers", EXAMPLES / answers)["groups"]
    means = {name: (row["accuracy"]["mean"], row["accuracy"]["count"]) for name, row in groups.items()}
    assert means["all"] == (54 / 56, 56) and means["type_d_how"] == (0.5, 4)
    assert means["belief"] == (10 / 11, 11) and means["action"] == (1, 15)
    assert groups["type_d_how"]["chance"] == 1 / 8


def test_a_bare_key_gives_no_made_up_chance(tmp_path, key):
    done = explore(
        "score", saved(tmp_path, key), "--answers", shutil.copy(EXAMPLES / "test_answers.json", tmp_path)
    )
    assert "100.0%" in done.stdout and "need the questions" in done.stdout and "belief" not in done.stdout


def test_states_are_those_of_the_search(corpus, stories, tmp_path):
    explore("questions", corpus, "--out", tmp_path / "exam", "--limit", 1)
    key = read_key(tmp_path / "exam", ())
    assert all(
        read_question(key[stories[0].id, each.id].question).state == each.state
        for each in questions_of(stories[0])
    )


def test_missing_unknown_and_invalid_are_reported(tmp_path, key):
    answers = key["trial9004"]
    del answers["type_a_what_1"]
    answers |= {
        "type_a_what_2": "z",
        "type_a_what_3": None,
        "type_a_what_4": answers["type_a_what_4"].upper(),
    }
    file = saved(tmp_path, key | {"trial1": {"[bold]q": "a"}})
    card = figures(file, "--answers", EXAMPLES)
    assert (card["groups"]["all"]["accuracy"]["mean"], card["of_key"]["mean"]) == (53 / 56, 53 / 56)
    assert [len(card[name]) for name in ("missing", "unknown", "invalid")] == [1, 1, 2]
    text = " ".join(explore("score", file, "--answers", EXAMPLES).stdout.split())
    assert "Missing, and counted as wrong: 1 question" in text and "trial1 [bold]q" in text


def test_part_of_a_test_set_is_scored_only_when_that_is_asked_for(tmp_path):
    key = {f"trial{n}": {"q1": "a", "q2": "b"} for n in range(7)}
    whole, part = saved(tmp_path, key, "key.json"), saved(tmp_path, {"trial0": key["trial0"]})
    for flags, mean, count in (((), 1 / 7, 14), (("--partial",), 1, 2)):
        card = figures(part, "--answers", whole, "--compare", whole, *flags)
        overall, gap = card["groups"]["all"]["accuracy"], card["differences"]["all"]["difference"]
        assert (overall["mean"], overall["count"], card["is_partial"]) == (mean, count, bool(flags))
        assert (gap["mean"], gap["count"]) == (pytest.approx(mean - 1), count)
        assert card["other"]["groups"]["all"]["accuracy"]["count"] == count
        assert score_answers(part, whole, partial=bool(flags))["groups"] == card["groups"]
    assert "only 2 of the 14 questions" in explore("score", part, "--answers", whole, "--partial").stdout


def test_a_paired_comparison(tmp_path):
    key = {f"trial{n}": {f"type_a_what_{q}": "a" for q in range(4)} for n in range(3)}
    worse = {
        story: answers | {f"type_a_what_{q}": "b" for q in range(n + 1)}
        for n, (story, answers) in enumerate(key.items())
    }
    arguments = (
        saved(tmp_path, key),
        "--answers",
        saved(tmp_path, key, "key.json"),
        "--compare",
        saved(tmp_path, worse, "b.json"),
    )
    difference = figures(*arguments)["differences"]["all"]["difference"]
    # The stories differ by 1/4, 2/4 and 3/4, so the standard error is 0.25 / sqrt(3), and t is 4.3027.
    assert difference["interval"] == pytest.approx([0.5 - 0.6210, 1], abs=1e-4)
    assert "+50.0 (-12.1 to +100.0)" in explore("score", *arguments).stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", "should be an object"),
        ('{"trial9004": "a"}', "trial9004: should hold letters by question"),
        ('{"trial9004": {"q": ["a"]}}', "should be a letter"),
        ('{"trial9004": {"q": "a", "q": "b"}}', "given twice"),
        ('{"trial1": {"q": "a"}}', "same split"),
        ("{}", "same split"),
        ("{", "not valid JSON"),
    ],
)
def test_bad_predictions(tmp_path, content, message):
    assert message in explore("score", saved(tmp_path, content), "--answers", EXAMPLES, status=1).stderr
