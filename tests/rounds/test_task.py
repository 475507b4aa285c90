"""The task's folder, with stand-ins for its programs and GPUs."""

import json
import os
import sys

import pytest
import yaml

from explore.core.errors import ExploreError
from explore.rounds.task import task_settings
from explore.stories.task import TaskFolder
from explore.system.reading import read_yaml
from tests.cli.support import config, explore
from tests.rounds.conftest import ROOT, save_base
from tests.rounds.task_folder import make_task, read_only_hashes
from tests.rounds.test_checks import QWEN2_72B


@pytest.fixture
def task(tmp_path):
    task = make_task(tmp_path / "root")
    save_base(task.checkpoints / "Qwen2-7B-Instruct")
    save_base(task.checkpoints / "Qwen2-72B-Instruct", **QWEN2_72B)
    return task


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    def pretend(count, gib=80):
        rows = "".join(f"echo {n}, GPU-{n}, {1024 * gib}\n" for n in range(count))
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{rows}")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return pretend


@pytest.mark.parametrize(
    ("count", "gib", "judging", "replicas", "each"),
    [
        (8, 80, 4, 4, 1),
        (8, 141, 2, 6, 1),
        (5, 80, 4, 1, 1),
        (4, 80, 0, 4, 1),
        (1, 24, 0, 1, 1),
        (4, 16, 0, 2, 2),
    ],
)
def test_servers_fit_the_gpus(task, gpus, count, gib, judging, replicas, each):
    gpus(count, gib)
    settings = task_settings(task, None, {})
    assert (settings.has_judge * settings.judge.gpus, settings.target.gpus) == (judging, each)
    assert (
        len(settings.target.model.split(",")) == replicas
        and settings.serve.manage
        and settings.play.plain_sft
    )
    assert settings.target.weights == str(task.checkpoints / "Qwen2-7B-Instruct")


def test_with_no_gpu_it_runs_in_process_and_a_profile_gets_the_local_weights(task, gpus):
    gpus(0)
    assert task_settings(task, None, {}).target.model == str(task.checkpoints / "Qwen2-7B-Instruct")
    assert task_settings(task, "qwen2-8gpu", {}).judge.weights == str(task.checkpoints / "Qwen2-72B-Instruct")
    gpus(1, 8)
    with pytest.raises(ExploreError, match="does not fit"):
        task_settings(task, None, {})


def test_a_dry_run_and_the_doctor_know_it_and_write_nothing(task, gpus, tmp_path):
    gpus(8)
    for program in ("vllm", "llamafactory-cli"):
        (tmp_path / program).touch(0o755)
    before = sorted(task.root.rglob("*"))
    text = explore("play", task.root, "--dry-run").stdout
    assert f"bash {task.script}" in text and "--tensor-parallel-size 4" in text and "final reason" in text
    assert len({word for word in text.split() if word.startswith("VLLM_CACHE_ROOT=")}) == 5
    task.script.unlink()
    missing = config(tmp_path, "train: {executable: none}\nserve: {command: [none]}")
    found = explore("doctor", task.root, *missing, status=1).stdout
    assert "on GPUs 4; 5; 6; 7" in found and "no task/scripts/training.sh" in found
    assert sorted(task.root.rglob("*")) == [each for each in before if each != task.script]


def test_a_login_node_plans_for_the_gpu_computer(task, gpus):
    gpus(0)
    task.config.write_text(task.config.read_text() + "hf_hub_token: hush\n")
    before = sorted(task.root.rglob("*"))
    done = explore("play", task.root, "--dry-run", status=1)
    text = " ".join(done.stdout.split())
    assert "plan for the 8" in text and "round3 judge" in text and "at a learning rate of" in text
    assert "save_total_limit: (not set) becomes 1" in text and "use_cpu" not in text and "hush" not in text
    assert "nvidia-smi shows none" in done.stderr and sorted(task.root.rglob("*")) == before


@pytest.mark.parametrize("flag", ["--run", "--out"])
def test_nothing_is_written_in_a_read_only_place(task, flag):
    assert "read-only" in explore("play", task.root, flag, task.checkout / "x", status=1).stderr


def test_questions_are_added_beside_the_users_own(task):
    train = task.workspace / "train"
    own = json.loads((task.workspace / "reference" / "trial9009" / "question.json").read_text())
    (train / "trial9001" / "Question.json").write_text(mine := json.dumps(dict(list(own.items())[:2])))
    assert "about 6 stories" in explore("questions", task.root, "--out", train).stdout
    assert (train / "trial9001" / "Question.json").read_text() == mine
    assert len(json.loads((train / "trial9001" / "question_new.json").read_text())) == 2
    assert len(json.loads((train / "trial9002" / "question.json").read_text())) == 71
    assert "sketch" in (train / "trial9002" / "story.json").read_text()
    assert "files of 6 stories as they are" in explore("questions", task.root, "--out", train).stdout


@pytest.mark.slow
def test_the_best_rounds_files_are_handed_in_from_a_folder_that_has_moved(task, arena, tmp_path):
    task.script.write_text(f'cd "{ROOT}"; "{sys.executable}" -m tests.rounds.stand_in task "$OLDPWD"')
    (task.scripts / "inference.py").write_text("# The user's own.")
    for split in ("valid", "test"):
        (task.workspace / split).rename(tmp_path / split)
        (arena.workspace / split).rename(task.workspace / split)
    (task.workspace / "train").rename(tmp_path / "train")
    (arena.workspace / "train").rename(task.workspace / "train")
    del arena.config["target"]["weights"]
    arena.config["train"] = {"trust_script": True, "recipe": "cpu"}
    arena.config["play"]["workflows"] = ["direct", "rotate"]
    task.config.write_text(task.config.read_text().replace("max_steps: 3", "num_train_epochs: 2"))
    before = read_only_hashes(task)
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("GAINS", '{"round1": 4, "round2": -3}')
        explore("play", task.root, *arena.flags(), "--rounds", 1)
        assert read_only_hashes(task) == before
        task = TaskFolder(task.root.rename(tmp_path / "moved"))
        explore("play", task.root, *arena.flags(), "--rounds", 2)
        explore("play", task.root, *arena.flags(), "--rehearse")

    game = task.outputs / "game"
    report = json.loads(explore("report", game, "--json").stdout)
    assert [each["model"] for each in report["rounds"]] == [
        str(task.checkpoints / "Qwen2-7B-Instruct"),
        *(str(game / name / "train" / "model") for name in ("round1", "round2")),
    ]
    submitted = report["submitted"]
    assert (task.outputs / "test.json").read_bytes() == (
        game / f"test-{submitted['workflow']}.json"
    ).read_bytes()
    assert submitted["round"] == 1 and (task.outputs / "test-direct.json").exists()
    assert task.trained_file.read_bytes() == (game / "round1/train/data/training_data.jsonl").read_bytes()
    assert read_yaml(task.config)["model_name_or_path"] == str(task.checkpoints / "Qwen2-7B-Instruct")
    # The trainer goes once through the rows of both epochs, which hardly have a prompt in common.
    prompts = [json.loads(line)["input"] for line in task.trained_file.read_text().splitlines()]
    assert read_yaml(task.config)["num_train_epochs"] == 1 and len(prompts) == 2 * report["rounds"][1]["rows"]
    assert len(set(prompts)) > 0.98 * len(prompts)
    assert (task.scripts / "inference.py").read_text() == "# The user's own."
    assert (
        "'../../data/outputs/game/round1/train/model'" in (task.scripts / "explore_inference.py").read_text()
    )
    assert yaml.safe_load(task.config.with_suffix(".original.yaml").read_text())["max_samples"] == 1
