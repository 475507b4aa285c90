import asyncio
import json
import shutil
from pathlib import Path

import pytest

from explore.config.loading import load_settings
from explore.core.progress import Progress
from explore.infer.best_of_n import settle_example
from explore.models.identity import Provenance
from explore.runner.stage import set_aside
from explore.runs.run import Run
from explore.stories.corpus import EXAMPLES
from explore.verifier.training import (
    StepPrediction,
    _find_base,
    bin_predictions,
    estimate_accuracy,
    estimate_balanced_accuracy,
    estimate_brier_score,
    measure_calibration_error,
    measure_quality,
)
from tests.cli.support import config, explore
from tests.fake_vllm import refusal

pytestmark = pytest.mark.slow


def lines(path):
    return list(map(json.loads, Path(path).read_text().splitlines()))


def test_data_is_split_by_story_and_gains_sampled_traces(store, writer):
    done = explore("verifier", "data", "--out", "v", "--stories", 20, "--target", writer.url)
    train, valid = lines("v/conversations/train.jsonl"), lines("v/conversations/valid.jsonl")
    stories = [{each["story"] for each in part} for part in (train, valid, lines("v/true/test.jsonl"))]
    assert list(map(len, stories)) == [16, 2, 2] and len(set().union(*stories)) == 20
    assert {each.name for each in Path("v/questions/test").iterdir()} == stories[2]
    assert {each["source"] for each in train} == {"true", "planted", "sampled"}
    for each in train:
        marks = "".join(turn["content"] for turn in each["conversations"][2::2])
        assert marks.lstrip("+") == ("" if each["source"] == "true" else "-")
    assert "Of 432 samples" in done.stdout
    explore("verifier", "data", "--out", "v", "--stories", 20, "--target", writer.url, "--samples", 1)
    explore("verifier", "data", "--out", "v", "--stories", 20)
    assert lines("v/conversations/train.jsonl") == train
    assert store.settings()["target"]["model"] == writer.url
    assert "Cannot resume" in explore("verifier", "data", "--out", "v", "--stories", 21, status=1).stderr


def test_sources_can_be_mixed_and_copies_count_once(server, tmp_path, corpus):
    explore(
        "worlds", "search", "--target", server.url, "--run", tmp_path / "w", "--stories", 2, "--budget", 24
    )
    explore("verifier", "data", tmp_path / "w", corpus, EXAMPLES, "--out", tmp_path / "v")
    stories = {each["story"] for file in (tmp_path / "v" / "true").iterdir() for each in lines(file)}
    assert stories == {"world1", "world2", *(each.name for each in corpus.iterdir())}


def test_held_out_stories_are_refused_however_their_file_is_named(tmp_path, corpus):
    shutil.copytree(corpus, tmp_path / "w" / "train")
    copy = shutil.copytree(corpus / "trial9001", tmp_path / "w" / "test" / "trial1")
    (copy / "story.json").rename(copy / "Story.json")
    assert "held-out" in explore("verifier", "data", tmp_path / "w", "--out", tmp_path / "v", status=1).stderr


@pytest.fixture
def infer(store, writer, verifier):
    def infer(*flags, status=0):
        models = ("--model", writer.url, "--verifier", verifier.url)
        done = explore(
            "infer", "v/questions", "--workflow", "best-of-n", *models, "--run", "r", *flags, status=status
        )
        score = json.loads(explore("score", "test.json", "--answers", "v/questions", "--json").stdout)
        return done.stdout, score["groups"]["all"]["accuracy"]["mean"]

    return infer


@pytest.mark.parametrize("version", ["current", "old"])
def test_a_perfect_verifier_reaches_the_ceiling(infer, verifier, version):
    verifier.version = version
    said, estimate_accuracy = infer("--samples", 6)
    curve = json.loads(explore("verifier", "curve", "test.candidates.jsonl", "--json").stdout)
    assert "Of 72 traces" in said
    assert curve["prod"] == curve["last"] == curve["weighted-min"] == curve["ceiling"]
    assert (
        estimate_accuracy == pytest.approx(curve["ceiling"]["6"])
        and estimate_accuracy > curve["majority"]["6"]
    )


def test_majority_vote_needs_no_verifier(infer, writer):
    infer("--rule", "majority")
    flags = ("--workflow", "best-of-n", "--model", writer.url, "--run", "alone", "--out", "alone.json")
    assert "needs --verifier" in explore("infer", "v/questions", *flags, status=1).stderr
    assert "Of 192 samples" in explore("infer", "v/questions", *flags, "--rule", "majority").stdout
    assert Path("alone.json").read_text() == Path("test.json").read_text()
    assert not Path("alone.candidates.jsonl").exists()
    explore("infer", "v/questions", *flags, "--rule", "majority", "--run", "r", "--out", "test.json")
    assert not Path("test.candidates.jsonl").exists() and not Path("r/candidates.jsonl").exists()


def test_rules_and_verifiers_are_compared_on_stored_traces(infer, writer, verifier):
    def asked(server):
        return [text for text in server.prompts if "Step " in text]

    _, best = infer()
    written, reviewed = asked(writer), asked(verifier)
    assert len(written) == 12 * 16 and len(reviewed) == len(set(reviewed))
    assert infer("--rule", "majority")[1] < best == 1
    assert (asked(writer), asked(verifier)) == (written, reviewed)
    verifier.sureness, verifier.target.seed = -9, 1
    assert infer()[1] < best
    assert asked(writer) == written
    explore("report", "r", "--html", "report.html")
    assert "Accuracy against N" in Path("report.html").read_text()


def test_the_verifier_is_asked_what_it_was_trained_on(store, writer, verifier):
    explore("verifier", "data", "--out", "v", "--stories", 20, "--target", writer.url)
    settings = load_settings(None, {"verifier.model": verifier.url})
    predictions = asyncio.run(measure_quality(store, settings, Progress()))
    # In training, every reply follows the generation prompt, so every earlier one must here too.
    opening = {"system": "<system>", "user": "<user>", "assistant": "<assistant>\n"}
    trained = {
        "".join(f"{opening[turn['role']]}{turn['content']}\n" for turn in each["conversations"][:end])
        + opening["assistant"]
        for each in lines("v/conversations/valid.jsonl")
        for end in range(2, len(each["conversations"]), 2)
    }
    assert {text for text in verifier.prompts if "Step " in text} == trained
    assert len(predictions) == len(trained) and estimate_accuracy(predictions).mean == 1
    assert any("Final Answer" in text for text in trained)
    assert "right for 100.0%" in explore("report", "v").stdout
    set_aside(store.run, "train")
    assert "no tested verifier" in explore("report", "v", status=1).stderr


def test_unfinished_sampling_is_not_trained_on(store, writer):
    writer.fault = lambda body: "Step" in body["prompt"][0] and refusal(400, "No.")
    explore("verifier", "data", "--out", "v", "--stories", 20, "--target", writer.url, status=1)
    assert "has not finished" in explore("verifier", "train", "v", status=1).stderr


def test_with_no_readable_trace_the_answer_is_direct_and_the_workflow_fails(infer, writer):
    writer.write = lambda *_: "No."
    assert "24 were unparsable and had no vote. 12 questions had no parsable trace" in " ".join(
        infer("--samples", 2, status=1)[0].split()
    )
    assert all(each["step_scores"] == [[], []] for each in lines("test.candidates.jsonl"))


def test_dyntom_goes_by_scenario_and_takes_its_key_afterwards(server, verifier, tmp_path):
    server.write = lambda text, body: "Step 1: So. [calm]\nFinal Answer: [b]"
    verifier.problem = lambda text: verifier.cases[0].problems[0]
    flags = ("--workflow", "best-of-n", "--samples", 1)
    assert "needs --verifier" in explore("infer", "--model", server.url, *flags, status=1).stderr
    explore("infer", "--model", server.url, "--verifier", verifier.url, *flags)
    assert "For each scenario" in server.about_stories[0]
    assert {each["answer"] for each in lines("test.candidates.jsonl")} == {None}
    curve = explore("verifier", "curve", "test.candidates.jsonl", "--answers", EXAMPLES, "--json").stdout
    [key] = json.loads((EXAMPLES / "test_answers.json").read_text()).values()
    assert json.loads(curve)["majority"]["1"] == pytest.approx([*key.values()].count("b") / len(key))


def test_calibration_worked_by_hand():
    rows = [("a", True, 0.9), ("a", False, 0.95), ("b", True, 1.0), ("b", True, 0.2), ("b", False, 0.2)]
    predictions = [StepPrediction(story, "true", False, right, p) for story, right, p in rows]
    assert estimate_accuracy(predictions).mean == pytest.approx(3 / 5)
    assert estimate_brier_score(predictions).mean == pytest.approx((0.01 + 0.9025 + 0 + 0.64 + 0.04) / 5)
    assert estimate_balanced_accuracy(predictions).mean == pytest.approx((2 / 3 + 1 / 2) / 2)
    assert measure_calibration_error(bin_predictions(predictions)) == pytest.approx((0.85 + 0.6) / 5)


def test_training_starts_from_the_first_base(tmp_path):
    for name, base in (("round1", "org/base"), ("round2", str(tmp_path / "round1"))):
        Provenance(base, "", "letter", "", {}).save(tmp_path / name)
    settings = load_settings(None, {"target.model": str(tmp_path / "round2")})
    assert _find_base(settings) == "org/base"
    assert _find_base(settings.replace_in("train", model=str(tmp_path / "round1"))) == str(
        tmp_path / "round1"
    )


def examples_shown(writer, *command):
    shown = set()
    writer.write = lambda text, body: shown.add("Follow this example" in text) or writer.trace(text, body)
    explore(*command)
    return shown


def test_a_directory_goes_on_with_or_without_the_example_as_it_began(store, writer, tmp_path):
    sample = ("verifier", "data", "--out", "v", "--stories", 20, "--target", writer.url)
    assert examples_shown(writer, *sample, "--limit", 1, *config(tmp_path, "infer: {example: false}")) == {
        False
    }
    Path("v/samples/example.json").unlink()  # As in a directory of an earlier release.
    assert examples_shown(writer, *sample, "--limit", 2) == {False}
    assert "infer.example" in explore(*sample, *config(tmp_path, "infer: {example: true}"), status=1).stderr
    assert examples_shown(writer, *sample, "--limit", 1, "--out", "new") == {True}
    assert examples_shown(writer, *sample, "--limit", 2, "--out", "new") == {True}
    flags = ("--workflow", "best-of-n", "--rule", "majority", "--samples", 2, "--model", writer.url)
    assert examples_shown(writer, "infer", "v/questions/test", *flags) == {True}
    flags += config(tmp_path, "infer: {example: false}")
    assert examples_shown(writer, "infer", "v/questions/test", *flags) == {False}


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ({"target.model": "runs/a/train/model"}, True),
        ({"target.model": "v/writer/train/model/"}, False),
        ({"target.model": "http://127.0.0.1:8000/v1", "target.weights": "v/writer/train/model"}, False),
        ({"target.model": "v/writer/train/model", "infer.example": True}, True),
    ],
)
def test_a_tuned_writer_is_asked_as_it_learned(flags, shown, tmp_path):
    assert settle_example(Run(tmp_path), "infer", load_settings(None, flags)) is shown
