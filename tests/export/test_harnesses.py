"""The exported tasks, in real lm-evaluation-harness and inspect_ai, with a real small model."""

import json
import math
import os
import subprocess
import sys
from contextlib import chdir

import pytest

from explore.config.loading import load_settings
from explore.stories.corpus import EXAMPLES
from explore.stories.dyntom import HASH_MARK
from tests.cli.support import config, explore, read_items

pytestmark = pytest.mark.model

MODEL = load_settings("laptop", {}).target.model
STYLES = [
    pytest.param("", id="as it is chosen", marks=pytest.mark.release),
    pytest.param(', answer_prefix: "Answer:", spellings: [" a", " A"]', id="a prefix and two spellings"),
]


def searched(folder, style):
    settings = config(folder, f"target: {{model: {MODEL}, scoring: letter, dtype: float32{style}}}")
    flags = ("--budget", 20, "--strategy", "random", "--limit", 3)
    explore("search", EXAMPLES / "questions.csv", *flags, *settings, "--run", folder / "run")
    return folder / "run", settings


def harness(folder, *command):
    environment = os.environ | {"HF_DATASETS_CACHE": str(folder / "cache"), "HF_DATASETS_OFFLINE": "1"}
    subprocess.run([sys.executable, "-m", *map(str, command)], cwd=folder, env=environment, check=True)


@pytest.mark.parametrize("style", STYLES)
def test_lm_evaluation_harness_marks_each_item_as_we_do(tmp_path, style):
    run, settings = searched(tmp_path, style)
    explore("export", run, "--format", "lm-eval", "--out", task := tmp_path / "my task")
    explore("infer", run, *settings, "--out", tmp_path / "ours.json", "--run", tmp_path / "replies")
    answers = json.loads((tmp_path / "ours.json").read_text())
    ours = {name.partition(HASH_MARK)[0]: letters for name, letters in answers.items()}
    model = ("--model", "hf", "--model_args", f"pretrained={MODEL},dtype=float32", "--device", "cpu")
    asked = ("--apply_chat_template", "--include_path", task, "--tasks", "explore_items")
    harness(tmp_path, "lm_eval", *model, *asked, "--log_samples", "--output_path", "out")
    [file] = (tmp_path / "out").rglob("samples_*.jsonl")
    samples = [json.loads(line) for line in file.read_text().splitlines()]
    assert len(samples) == 6
    for sample in samples:
        row, logprobs = sample["doc"], [float(each[0]) for each in sample["filtered_resps"]]
        sums = [sum(math.exp(each) for each in logprobs[at::4]) for at in range(4)]
        assert "abcd"[sums.index(max(sums))] == ours[row["story"]][row["id"]]
        assert sample["acc"] == (ours[row["story"]][row["id"]] == row["answer"])


@pytest.mark.release
def test_inspect_runs_the_task_and_marks_the_letters_that_are_written(tmp_path):
    from inspect_ai import eval as evaluate
    from inspect_ai.model import ModelOutput, ModelUsage, get_model

    run, _ = searched(tmp_path, "")
    explore("export", run, "--format", "inspect", "--out", task := tmp_path / "my task")
    keys = [each["answer"] for each in read_items(run)]
    wrong = "a" if keys[3] != "a" else "b"
    written = [keys[0], f"**{keys[1].upper()}.** It", f"The answer is {keys[2]}.", wrong, "A friend did", ""]
    replies = [ModelOutput.from_content("scripted", text) for text in written]
    for reply in replies:
        reply.usage = ModelUsage()  # Otherwise it downloads a tokenizer, to count.
    how = {"log_dir": str(tmp_path / "logs"), "display": "none", "max_samples": 1}
    with chdir(task):
        [scripted] = evaluate("explore_items.py", get_model("mockllm/model", custom_outputs=replies), **how)
        [real] = evaluate(
            "explore_items.py", f"hf/{MODEL}", model_args={"device": "cpu", "do_sample": False}, **how
        )
    assert [each.scores["letter"].value for each in scripted.samples] == list("CCCINN")
    assert scripted.results.scores[0].metrics["accuracy"].value == 0.5
    assert real.status == "success" and all(each.output.completion for each in real.samples)
