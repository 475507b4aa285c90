"""The task's folder, with a real checkpoint and a script that calls real LLaMA-Factory."""

import json
import os
import shutil
import socket
import subprocess
import time

import numpy as np
import pytest
import yaml

from explore.models.identity import PROBES
from explore.prompts.render import QWEN_SYSTEM_PROMPT
from explore.rounds.arm import Arm
from explore.runs.run import Run
from explore.stories.corpus import find_trials, load_story
from explore.system.reading import read_yaml
from tests.cli.support import config, explore, spawn
from tests.models.local.test_backend import save_random, score, settings_for
from tests.real_vllm import ENVIRONMENT, PYTHON, free_port
from tests.rounds.task_folder import SCRIPT, add_checkpoint, make_task, read_only_hashes
from tests.scripted import ScriptedJudge

SEARCH = {
    "budget": 10,
    "types": {"type_a_what": 1},
    "kind_limits": {"other_story": 0},
    "shortcut_proof": False,
}


@pytest.fixture
def task(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return make_task(tmp_path / "the task")


def playing(task, rounds, **settings):
    settings = {"search": SEARCH, "target": {"answer_prefix": "", "spellings": ["a", "A"]}} | settings
    flags = config(task.root.parent, yaml.safe_dump({"play": {"sft_first": False}} | settings))
    return task.root, "--rounds", rounds, "--limit", 1, *flags


def rows_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def kill_when(has_begun, *command):
    process = spawn(*command)
    while not has_begun():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.01)
    process.kill()
    process.communicate()


@pytest.mark.train
def test_killed_in_training_one_command_fills_it_in(task, tmp_path):
    add_checkpoint(task, save_random(tmp_path / "tiny", "llama"))
    (own := task.workspace / "train" / "trial9002" / "question_new.json").write_text("The user's own.")
    before, original, game = read_only_hashes(task), task.config.read_bytes(), task.outputs / "game"
    with ScriptedJudge([load_story(each) for each in find_trials(task.workspace, ["train"])]) as judge:
        flags = playing(task, 2, judge={"model": judge.url, "planted": 0, "rationales": False}, play={})
        command = ("play", *flags, "--patience", 2)
        kill_when((game / "round1/train/output/checkpoint-2/trainer_state.json").exists, *command)
        assert len(json.loads((task.outputs / "test.json").read_text())) == 1
        explore(*command)

    assert read_only_hashes(task) == before and own.read_text() == "The user's own."
    assert len(list(task.workspace.glob("train/*/question.json"))) == 5
    assert task.config.with_suffix(".original.yaml").read_bytes() == original
    assert "learning_rate: 1e-4  # A comment of the user's.\n" in task.config.read_text()
    assert not any((task.outputs / "saves").iterdir())

    first, second = (game / name / "train" for name in ("round1", "round2"))
    stories = [
        {row["story"] for row in rows_of(each / "data" / "training_data.jsonl")} for each in (first, second)
    ]
    assert stories == [{"trial9001"}, {"trial9001", "trial9002"}]
    assert f"[{first / 'model'}]" in (second / "output" / "README.md").read_text()
    for each in (first, second):  # One resumed from its own checkpoint, and the other from none.
        assert [row["current_steps"] for row in rows_of(each / "output" / "trainer_log.jsonl")].count(1) == 1
    assert read_yaml(second / "llamafactory.yaml")["output_dir"] == str(task.outputs / "saves")

    submitted = json.loads((task.outputs / "test.source.json").read_text())["round"]
    trained = game / Arm.of(submitted or 2).name / "train" / "data" / "training_data.jsonl"
    assert all(file.read_bytes() == trained.read_bytes() for file in task.data_files)
    assert all(row["input"] and row["output"] for row in rows_of(trained))
    assert "vllm.LLM(" in (task.scripts / "inference.py").read_text()
    asked = json.loads((task.workspace / "test" / "trial9004" / "question_new.json").read_text())
    assert json.loads((task.outputs / "test.json").read_text())["trial9004"].keys() == asked.keys()


@pytest.mark.train
def test_a_script_that_trains_on_a_stale_export_of_another_model_is_caught(task, tmp_path):
    add_checkpoint(task, save_random(tmp_path / "tiny"))
    stale = tmp_path / "stale"
    shutil.copytree(task.trained_file.parent, stale)
    (stale / "training_data.jsonl").write_text('{"input": "An old question?", "output": "a"}\n' * 4)
    overrides = f"dataset_dir={stale} model_name_or_path={tmp_path / 'tiny'}"
    task.script.write_text(SCRIPT.replace(".yaml", f".yaml {overrides}"))
    assert "read 0 of 16 sampled rows" in explore("play", *playing(task, 1), status=1).stderr
    assert json.loads((task.outputs / "test.source.json").read_text())["round"] == 0
    done = explore("play", *playing(task, 1, train={"trust_script": True}))
    assert f"started from {tmp_path / 'tiny'}, and not" in done.stderr and "trust_script" in done.stdout


@pytest.mark.vllm
@pytest.mark.release
def test_on_real_servers_the_script_answers_as_infer_does(task, tmp_path, monkeypatch):
    # A tiny Llama with random weights, unless a model is named. vLLM needs heads of at least this size.
    sizes = {"hidden_size": 64, "num_attention_heads": 2, "tie_word_embeddings": True}
    add_checkpoint(
        task, os.environ.get("TEST_CHECKPOINT") or save_random(tmp_path / "tiny", "llama", **sizes)
    )
    task.config.write_text(task.config.read_text().replace("1e-4", "1e-3"))
    before, port, game = read_only_hashes(task), free_port(), task.outputs / "game"
    target = {
        "model": f"http://127.0.0.1:{port}/v1",
        "dtype": "float32",
        "serve_arguments": ["--enforce-eager"],
    }
    command = [str(PYTHON), "-m", "vllm.entrypoints.openai.api_server", "--model"]
    serve = {"manage": True, "command": command, "environment": ENVIRONMENT, "max_model_len": 1024}
    flags = playing(task, 2, target=target, serve=serve)
    assert "'qwen' renders what the model's own template does" in explore("doctor", *flags).stdout
    explore("play", *flags, "--patience", 2)
    socket.create_server(("127.0.0.1", port)).close()
    assert read_only_hashes(task) == before

    models = {number: game / f"round{number}" / "train" / "model" for number in (1, 2)}
    searched, gaps = Run(game / "round2").manifest().stages["search"].model, {}
    for number, model in models.items():
        here = score(
            settings_for(model, scoring="letter", dtype="float32", system_prompt=QWEN_SYSTEM_PROMPT), PROBES
        )[1]
        gaps[number] = np.abs(np.concatenate([each.logprobs for each in here]) - searched.answers).max()
    print("Largest gap between round 2's search and each round's weights:", gaps)
    assert gaps[1] < 2e-3 and gaps[2] > 0.05
    assert searched.distance(Run(game / "round0").model_of("infer")) > 0.05

    # After so little training a model gives one letter to all, which rotating the options evens out.
    more, model = make_task(tmp_path / "more", questions=10).workspace / "test", ("--model", models[1])
    model += ("--workflow", "rotate")
    # The script keeps the game's precision, whereas `auto` depends on the processor.
    precision = config(tmp_path / "more", "target: {dtype: float32}")
    explore("infer", more, *model, *precision, "--out", tmp_path / "infer.json", "--run", tmp_path / "infer")
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    script = [PYTHON, task.scripts / "inference.py", *model, "--test", more]
    done = subprocess.run([*script, "--out", tmp_path / "alone.json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert (tmp_path / "alone.json").read_text() == (tmp_path / "infer.json").read_text()
    assert len(set(json.loads((tmp_path / "infer.json").read_text())["trial9004"].values())) > 1
