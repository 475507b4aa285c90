import json
import shutil

import pytest

from explore.models.origin import Origin
from explore.prompts import read_reasoned_reply, render_story
from explore.questions.sheet import published_sheet, write_plain_sheet
from tests.cli.support import config, explore
from tests.fake_vllm import CHECKS, refusal


@pytest.fixture
def exam(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explore("questions", corpus, "--out", tmp_path / "exam", "--limit", 3)
    return tmp_path / "exam"


@pytest.fixture
def infer(exam, server, tmp_path):
    def infer(*flags, **expected):
        return explore(
            "infer", exam, "--model", server.url, "--out", tmp_path / "test.json", *flags, **expected
        )

    return infer


def test_a_fuller_file_of_predictions_is_not_lost(infer, tmp_path):
    infer()
    whole = (tmp_path / "test.json").read_text()
    assert "Moved" not in infer().stderr and "Moved" in infer("--limit", 1).stderr
    assert (tmp_path / "test.old1").read_text() == whole


def predictions(exam):
    return json.loads(exam.with_name("test.json").read_text())


def accuracy(exam):
    done = explore("score", exam.with_name("test.json"), "--answers", exam, "--json")
    return json.loads(done.stdout)["groups"]["all"]["accuracy"]["mean"]


def test_every_question_gets_an_offered_letter(infer, exam, server):
    server.target.margin = 30
    assert "Answered 213 questions about 3 stories" in infer().stdout
    for folder in exam.iterdir():
        sheet = json.loads((folder / "question_new.json").read_text())
        assert predictions(exam)[folder.name] == {name: each["true answer"] for name, each in sheet.items()}


@pytest.mark.slow
def test_rotation_undoes_letter_bias(infer, exam, server):
    server.target.margin, server.target.letter_bias[1] = 6, 9
    infer()
    assert accuracy(exam) < 0.3
    infer("--workflow", "rotate")
    assert accuracy(exam) > 0.9


def test_an_unlettered_sheet_gives_nothing_away(infer, exam, server, stories):
    for story in stories[:3]:
        (exam / story.id / "question_new.json").unlink()
        (exam / story.id / "question.json").write_text(
            json.dumps(write_plain_sheet(published_sheet(story, 0)))
        )
    server.target.letter_bias[0] = 60
    infer()
    assert accuracy(exam) < 0.3
    server.target.margin = 200
    infer("--run", "other")
    assert accuracy(exam) == 1


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("Because.\nAnswer: c", 2),
        ("Because.\n**Answer:** (C).\n", 2),
        ("Answer: c\nAnswer: c", 2),
        ("Answer: b\nAnswer: c", None),
        ("Answer: c\nOr perhaps not.", None),
        ("Answer: a friend", None),
        ("Answer: a or b", None),
        ("Answer: b. two", 1),
        ("Answer: b. Three", None),
        ("Answer: e", None),
        ("The answer is c", None),
        ("", None),
    ],
)
def test_reasoned_replies_are_read_strictly(text, choice):
    assert read_reasoned_reply(text, ("One", "Two", "Three", "Four")) == choice


def test_reasoning_votes(infer, exam, server, tmp_path):
    asked = {}

    def write(text, body):
        replies = asked.setdefault(
            text, ["Answer: a", "So.\nAnswer: b", "Hm.", "Answer: b", "x" * 99 + "\nAnswer: a"]
        )
        return replies.pop()

    server.write = write
    done = infer("--workflow", "reason", "--limit", 1, *config(tmp_path, "infer: {max_tokens: 20}"))
    assert set(predictions(exam)["trial9001"].values()) == {"b"}
    assert "Of 355 samples, 142 were" in done.stdout and "0 questions fell back" in done.stdout


def test_reasoning_falls_back_to_direct_and_says_so(infer, exam):
    infer("--limit", 1)
    direct = predictions(exam)
    assert "71 questions fell back" in infer("--workflow", "reason", "--limit", 1).stdout
    assert predictions(exam) == direct


def test_a_failure_leaves_the_old_file_and_a_rerun_resumes(infer, exam, server, tmp_path):
    exam.with_name("test.json").write_text("{}")
    server.fault = lambda body: len(server.prompts) > 150 and refusal(404, "Gone.")
    infer(*config(tmp_path, "target: {concurrency: 1}"), status=1)
    assert predictions(exam) == {}
    server.fault = lambda body: False
    server.requests.clear()
    infer()
    assert len(server.prompts) == 71 + CHECKS and len(predictions(exam)) == 3


def test_a_configs_story_limit_does_not_cut_a_submission(infer, exam, tmp_path):
    infer(*config(tmp_path, "limit: 1"))
    assert len(predictions(exam)) == 3


def test_a_malformed_story_fails_the_command_but_not_the_rest(infer, exam):
    (exam / "trial9002" / "question_new.json").write_text("[")
    assert "lacks 1 story" in infer(status=1).stderr
    assert list(predictions(exam)) == ["trial9001", "trial9003"]


def test_the_answers_are_never_overwritten(infer, exam):
    key = shutil.copy(exam / "trial9001" / "story.json", exam.with_name("test_answers.json"))
    assert "part of a data set" in infer("--out", key, status=1).stderr


def test_a_served_fine_tune_is_prompted_as_it_was_trained(infer, server, story, tmp_path):
    server.models[0]["root"] = str(tmp_path / "tuned")
    for weights in ("first", "second"):
        Origin("base", weights, "letter", "You are tuned.", {story.text_hash(): story.id}).save(
            tmp_path / "tuned"
        )
        server.requests.clear()
        assert "trained on 1 of these stories" in infer("--limit", 1).stderr
        assert sum(f"You are tuned.\n<user>{render_story(story)}" in text for text in server.prompts) == 71


def test_a_model_that_would_not_reply_with_a_letter_is_flagged(infer, server):
    assert "offered letters" not in infer("--limit", 1).stderr
    server.target.letter_bias -= 20
    assert "offered letters held only 0%" in infer("--limit", 1, "--run", "other").stderr
