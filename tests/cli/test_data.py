import json
import shutil

from explore.questions.types import questions_of
from explore.stories.corpus import EXAMPLES, find_trials, load_story
from tests.cli.support import explore


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def names(folder):
    return {path.name for path in folder.iterdir()}


def answer_text(question, letter):
    return question["options"][ord(letter) - ord("a")].removeprefix(f"{letter}. ")


def test_questions_are_lettered_and_come_without_the_sketch(story, tmp_path):
    assert "about 2 stories" in explore("questions", "--out", tmp_path / "q", "--limit", 2).stdout
    written = read(tmp_path / "q" / story.id / "question_new.json")
    assert {name: answer_text(each, each["true answer"]) for name, each in written.items()} == {
        question.id: question.answer for question in questions_of(story)
    }
    assert len({each["true answer"] for each in written.values()}) > 5
    assert "sketch" not in read(tmp_path / "q" / story.id / "story.json")


def test_split_keeps_stories_apart_and_answers_out_of_test(corpus, stories, tmp_path):
    out = tmp_path / "workspace"
    assert "1 reference, 2 train, 1 valid, 2 test" in (
        explore("split", corpus, "--out", out, "--test", 2, "--reference", 1).stdout
    )
    assert [trial.id for trial in find_trials(out)] == [story.id for story in stories]
    key = read(out / "test_answers.json")
    assert set(key) == names(out / "test")
    for story in stories:
        if story.id in key:
            assert "sketch" not in read(out / "test" / story.id / "story.json")
            questions = read(out / "test" / story.id / "question_new.json")
            for question in questions_of(story):
                assert set(questions[question.id]) == {"question", "options", "question type"}
                assert answer_text(questions[question.id], key[story.id][question.id]) == question.answer
    for name in names(out / "train"):
        assert read(out / "train" / name / "story.json") == read(corpus / name / "story.json")
    [reference] = (out / "reference").iterdir()
    assert {each["true answer"] for each in read(reference / "question.json").values()} == {"a"}
    assert "already exists" in explore("split", corpus, "--out", out, status=1).stderr


def test_split_shuffles_options_that_have_the_answer_first(tmp_path, raw):
    [trial] = find_trials(EXAMPLES, ["reference"])
    packed = {trial.id: {"stage": trial.story().value, "question": trial.questions().value}}
    del packed[trial.id]["stage"]["sketch"]
    (tmp_path / "DynToM.json").write_text(json.dumps(packed | {"trial1": {"stage": raw}}))
    explore("split", tmp_path / "DynToM.json", "--out", tmp_path / "out", "--test", 0)
    questions = read(tmp_path / "out" / "valid" / trial.id / "question_new.json")
    assert len({each["true answer"] for each in questions.values()}) > 5
    for question in questions_of(load_story(trial)):
        assert answer_text(questions[question.id], questions[question.id]["true answer"]) == question.answer


def test_splitting_a_workspace_again_keeps_its_test_answers(tmp_path):
    explore("split", EXAMPLES, "--out", tmp_path / "out", "--valid", 0, "--test", 2)
    assert read(EXAMPLES / "test_answers.json").items() < read(tmp_path / "out" / "test_answers.json").items()


def test_a_copied_story_cannot_land_in_two_splits(corpus, tmp_path):
    shutil.copytree(corpus / "trial9001", corpus / "trial9999")
    assert "is a copy of trial9001" in explore("split", corpus, "--out", tmp_path / "out").stderr
    assert len(find_trials(tmp_path / "out")) == 6


def test_repeated_speakers_survive_a_split(corpus, raw, tmp_path):
    raw["story"]["scenario 1"]["dialogue"] = "HERE"
    text = json.dumps(raw).replace('"HERE"', '{"Ann": "One", "Bo": "Two", "Ann": "Three"}')
    (corpus / "trial9001" / "story.json").write_text(text)
    explore("split", corpus, "--out", tmp_path / "out")
    assert len(load_story(find_trials(tmp_path / "out")[0]).scenarios[0].dialogue) == 3


def test_a_split_that_fails_leaves_nothing(corpus, tmp_path):
    assert (
        "left for training"
        in explore("split", corpus, "--out", tmp_path / "out", "--test", 9, status=1).stderr
    )
    assert names(tmp_path) == {corpus.name}
