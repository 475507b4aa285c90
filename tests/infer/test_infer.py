import json
import re
import shutil

import pytest

from explore import answer_questions
from explore.core.errors import ExploreError
from explore.models.identity import Provenance
from explore.prompts.render import render_story
from explore.prompts.replies import read_reasoned_reply
from explore.questions.question_file import encode_plain_questions, make_published_questions
from tests.cli.support import config, explore
from tests.fake_chat import FakeChat
from tests.fake_vllm import is_about_story, refusal


@pytest.fixture
def job(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explore("questions", corpus, "--out", tmp_path / "exam", "--limit", 3)
    return tmp_path / "exam"


@pytest.fixture
def infer(job, server, tmp_path):
    def infer(*flags, **expected):
        return explore(
            "infer", job, "--model", server.url, "--out", tmp_path / "test.json", *flags, **expected
        )

    return infer


def test_predictions_that_were_edited_are_kept_with_their_mode(infer, tmp_path):
    infer()
    out = tmp_path / "test.json"
    out.write_text(edited := json.dumps(json.loads(out.read_text())))
    out.chmod(0o600)
    infer()
    assert (tmp_path / "test.old1").read_text() == edited
    assert {file.stat().st_mode & 0o777 for file in (out, tmp_path / "test.old1")} == {0o600}


def test_a_fuller_file_of_predictions_is_not_lost(infer, tmp_path):
    infer()
    whole = (tmp_path / "test.json").read_text()
    assert "Moved" not in infer().stderr and "Moved" in infer("--limit", 1).stderr
    assert (tmp_path / "test.old1").read_text() == whole


def test_another_models_predictions_are_not_lost(infer, server, tmp_path):
    infer("--limit", 1)
    first = (tmp_path / "test.json").read_text()
    server.target.letter_bias[1] = 60
    infer("--run", "other")
    assert (tmp_path / "test.old1").read_text() == first


def predictions(job):
    return json.loads(job.with_name("test.json").read_text())


def accuracy(job):
    done = explore("score", job.with_name("test.json"), "--answers", job, "--json")
    return json.loads(done.stdout)["groups"]["all"]["accuracy"]["mean"]


def test_every_question_gets_an_offered_letter(infer, job, server):
    server.target.margin = 30
    assert "Answered 213 questions about 3 stories" in infer().stdout
    for folder in job.iterdir():
        questions = json.loads((folder / "question_new.json").read_text())
        assert predictions(job)[folder.name] == {
            name: each["true answer"] for name, each in questions.items()
        }


@pytest.mark.slow
def test_rotation_undoes_letter_bias(infer, job, server):
    server.target.margin, server.target.letter_bias[1] = 6, 9
    infer()
    assert accuracy(job) < 0.3
    infer("--workflow", "rotate")
    assert accuracy(job) > 0.9


def test_an_unlettered_sheet_gives_nothing_away(infer, job, server, stories):
    for story in stories[:3]:
        (job / story.id / "question_new.json").unlink()
        (job / story.id / "question.json").write_text(
            json.dumps(encode_plain_questions(make_published_questions(story, 0)))
        )
    server.target.letter_bias[0] = 60
    infer()
    assert accuracy(job) < 0.3
    server.target.margin = 200
    infer("--run", "other")
    assert accuracy(job) == 1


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
        *(
            (each, 1)
            for each in (
                "Final Answer: b",
                "Answer: $B$",
                "Answer: \\boxed{b}",
                "So she missed it. Answer: b",
            )
        ),
        *(
            (each, 1)
            for each in (
                "So the answer is (b).",
                "**Answer:**\nb",
                "$\\boxed{\\text{B}}$",
                "Answer: option b",
            )
        ),
        *(
            (ending, 1)
            for ending in (
                'Answer: "b"',
                "The answer is: 'b'",
                "Answer: \u201cB\u201d.",
                "Answer: `b`",
                "Answer: b (the tin)",
                "Answer: b (Two)",
                "Answer: b - two",
                "Answer: b: Two",
                "Answer: b, because she never saw it move.",
                "Answer: b because she doesn't know that a friend took three.",
                "Answer: (b) Two, since it's not one.",
            )
        ),
        *(
            (ending, None)
            for ending in (
                "Answer: I'm not sure",
                "Answer: 'a friend'",
                "Answer: a, b",
                "Answer: b, a",
                "Answer: b, or maybe a.",
                "Answer: b (or c)",
                "Answer: b (three)",
                "Answer: b (the third: three)",
                "Answer: (b) is wrong",
                "Answer: b?",
                "Answer: a.m.",
                "Answer: a-ha",
                "Answer: b, because she left. No wait, it is three.",
                "Answer: b, because she left. So the answer is a.",
                "Answer: a, because she left.\nAnswer: b",
            )
        ),
        ("It is doubtful that the answer is c", None),
        ("The answer is not c", None),
        ("", None),
    ],
)
def test_reasoned_replies_are_read_strictly(text, choice):
    assert read_reasoned_reply(text, ("One", "Two", "Three", "Four")) == choice


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Answer: A. Smith", ("B. Jones", "A. Smith")),
        ("Answer: a. Because he was late", ("Because she lied", "Because he was late to it")),
        ("Answer: a (sad, then calm)", ("Calm, then sad", "Sad, then calm")),
    ],
)
def test_a_letter_with_another_options_text_is_no_vote(text, options):
    assert read_reasoned_reply(text, options) is None


def test_reasoning_votes(infer, job, server, tmp_path):
    asked = {}

    def write(text, body):
        replies = asked.setdefault(
            text, ["Answer: a", "So.\nAnswer: b", "Hm.", "Answer: b", "x" * 99 + "\nAnswer: a"]
        )
        return replies.pop()

    server.write = write
    done = infer("--workflow", "reason", "--limit", 1, *config(tmp_path, "infer: {max_tokens: 20}"))
    assert set(predictions(job)["trial9001"].values()) == {"b"}
    assert "Of 355 samples, 142 were" in done.stdout and "0 questions fell back" in done.stdout


def scored(job, file="test.json"):
    return json.loads(explore("score", file, "--answers", job, "--partial", "--json").stdout)


@pytest.mark.parametrize("workflow", ["reason", "best-of-n"])
def test_a_workflow_that_mostly_fell_back_has_failed(infer, job, server, tmp_path, workflow):
    flags = ("--limit", 1, *config(tmp_path, "infer: {samples: 1, rule: majority}"))
    done = infer("--workflow", workflow, *flags, status=1)
    assert "failed: 71 of the 71 answers" in done.stderr
    card, letters = scored(job), predictions(job)
    assert (card["workflow"], card["has_failed"], card["groups"]["all"]["fallbacks"]) == (workflow, True, 71)
    assert f"{workflow} failed" in explore("score", "test.json", "--answers", job).stdout
    with pytest.raises(ExploreError, match="workflow failed"):
        answer_questions(job, model=server.url, workflow=workflow, limit=1, config=flags[-1])
    infer(*flags)
    assert predictions(job) == letters and not scored(job)["has_failed"]


def test_a_few_fallbacks_are_counted_with_the_score(infer, job, server):
    server.write = lambda text, body: "Hm." if "Question: Why" in text else "Answer: b"
    assert "16 questions fell back" in infer("--workflow", "reason", "--samples", 1, "--limit", 1).stdout
    assert "Fell back" in explore("score", "test.json", "--answers", job).stdout
    infer("--limit", 1)
    card = scored(job, "test.old1")
    counts = [card["groups"][name]["fallbacks"] for name in ("all", "type_d_why", "type_a_what")]
    assert counts == [16, 16, 0] and not card["has_failed"]


@pytest.mark.parametrize("options", [["a", "b"], ["the hook", "the mat"]])
def test_options_that_the_question_letters_are_not_rotated(server, tmp_path, options):
    row = {"story": "Ilse hides her key under the mat.", "question": "Where? (a) the hook (b) the mat"}
    (table := tmp_path / "own.jsonl").write_text(json.dumps(row | {"options": options, "answer": options[1]}))
    out = ("--out", tmp_path / "out.json", "--run", tmp_path / "run")
    explore("infer", table, "--model", server.url, "--workflow", "rotate", *out)
    [prompt] = (text for text in server.prompts if "Ilse" in text)
    assert "\na. {}\nb. {}\n".format(*options) in prompt


@pytest.mark.parametrize(("answers_probes", "asked_again"), [(True, 71), (False, 213)])
def test_a_failure_leaves_the_old_file_and_a_rerun_keeps_checked_replies(
    infer, job, server, tmp_path, answers_probes, asked_again
):
    def fault(body):
        is_spared = answers_probes and not is_about_story(body)
        return len(server.prompts) > 160 and not is_spared and refusal(404, "Gone.")

    job.with_name("test.json").write_text("{}")
    server.fault = fault
    infer(*config(tmp_path, "target: {concurrency: 1}"), status=1)
    assert predictions(job) == {}
    server.fault = lambda body: False
    server.requests.clear()
    infer()
    assert len(server.about_stories) == asked_again and len(predictions(job)) == 3


def test_a_configs_story_limit_does_not_cut_a_submission(infer, job, tmp_path):
    infer(*config(tmp_path, "limit: 1"))
    assert len(predictions(job)) == 3


def test_a_malformed_story_fails_the_command_but_not_the_rest(infer, job):
    (job / "trial9002" / "question_new.json").write_text("[")
    assert "lacks 1 story" in infer(status=1).stderr
    assert list(predictions(job)) == ["trial9001", "trial9003"]


def test_the_answers_are_never_overwritten(infer, job):
    key = shutil.copy(job / "trial9001" / "story.json", job.with_name("test_answers.json"))
    assert "part of a data set" in infer("--out", key, status=1).stderr


def test_a_served_fine_tune_is_prompted_as_it_was_trained(infer, server, story, tmp_path):
    server.models[0]["root"] = str(tmp_path / "tuned")
    for weights in ("first", "second"):
        Provenance("base", weights, "letter", "You are tuned.", {story.text_hash(): story.id}).save(
            tmp_path / "tuned"
        )
        server.requests.clear()
        assert "trained on 1 of these stories" in infer("--limit", 1).stderr
        assert sum(f"You are tuned.\n<user>{render_story(story)}" in text for text in server.prompts) == 71


def test_stories_that_were_trained_on_are_scored_apart(infer, job, server, story, tmp_path):
    server.models[0]["root"] = str(tmp_path / "tuned")
    Provenance("base", "hash", "letter", "", {story.text_hash(): story.id}).save(tmp_path / "tuned")
    infer()
    command = ("score", "test.json", "--answers", job, "--compare", "test.json")
    card = json.loads(explore(*command, "--json").stdout)
    counts = [(name, row["accuracy"]["count"]) for name, row in card["groups"].items()]
    assert counts[:3] == [("unseen stories", 142), ("trained-on stories", 71), ("all", 213)]
    assert card["differences"]["unseen stories"]["difference"]["count"] == 142
    assert "Only the row 'unseen stories' is a test" in explore(*command).stdout


@pytest.mark.parametrize("workflow", ["direct", "rotate"])
def test_a_reply_that_names_no_option_is_never_right_by_luck(server, tmp_path, workflow):
    row = {"story": "Ilse hides her key under the mat.", "question": "Where?", "answer": "the mat"}
    table, out = tmp_path / "own.jsonl", tmp_path / "out.json"
    table.write_text(json.dumps(row | {"options": ["the mat", "the hook"]}))
    with FakeChat(server, "Ollama") as chat:
        chat.fault = lambda body: "Ilse" in json.dumps(body) and refusal(403, "Your input was flagged.")
        explore(
            "infer",
            table,
            "--model",
            chat.url,
            "--workflow",
            workflow,
            "--out",
            out,
            "--run",
            tmp_path / "run",
        )
    card = scored(table, out)
    assert (card["groups"]["all"]["accuracy"]["mean"], len(card["invalid"])) == (0, 1)


def test_a_model_that_would_not_reply_with_a_letter_is_flagged(infer, server):
    assert "offered letters" not in infer("--limit", 1).stderr
    server.target.letter_bias -= 20
    assert re.search(r"offered letters held only \d%", infer("--limit", 1, "--run", "other").stderr)
