"""The training stage around a stand-in script, which needs no LLaMA-Factory."""

import json
import os
import shutil
import signal
import subprocess
import time
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from explore.settings.schema import TrainSettings
from explore.system.processes import visible_gpus
from explore.train.base_model import load_base
from explore.train.recipe import choose_arguments
from tests.cli.support import explore, spawn
from tests.models.local.test_backend import LAPTOP

SAVING = """cp "$1" "$EXPLORE_DATASET_DIR/seen.yaml"; test -s "$EXPLORE_DATA" || exit 9
mkdir -p "$EXPLORE_OUTPUT_DIR"; cd "$EXPLORE_OUTPUT_DIR"
echo '{"rope_parameters": {"rope_theta": 7}}' > config.json; echo $$ > model.safetensors"""


@pytest.fixture
def command(search, run, tmp_path):
    search("--limit", 1)
    explore("judge", run, "--judge", "none")

    def command(script):
        (tmp_path / "my train.sh").write_text(script)
        return "train", run, "--model", LAPTOP.model, "--script", tmp_path / "my train.sh"

    return command


@pytest.mark.model
def test_a_users_script_makes_the_model_once(command, run):
    explore(*command(SAVING))
    model = run / "train" / "model"
    assert yaml.safe_load((run / "train" / "data" / "seen.yaml").read_text())["template"] == "smollm2"
    assert json.loads((model / "config.json").read_text())["rope_theta"] == 7
    assert list(json.loads((model / "explore.json").read_text())["stories"].values()) == ["trial9001"]
    first = (model / "model.safetensors").read_text()
    explore(*command("exit 1"))
    assert "--afresh" in explore(*command(SAVING), "--seed", 1, status=1).stderr
    explore(*command(SAVING), "--seed", 1, "--afresh")
    assert (run / "train.old1" / "model" / "model.safetensors").read_text() == first
    assert (model / "model.safetensors").read_text() != first


@pytest.mark.model
def test_a_failure_shows_its_cause_and_can_be_mended(command):
    done = explore(*command("echo 'OSError: disk is full'; seq 100; exit 3"), status=1)
    assert "status 3" in done.stderr and "disk is full" in done.stderr
    assert "without saving a model" in explore(*command("true"), status=1).stderr
    explore(*command(SAVING), "--seed", 1)


@pytest.mark.model
def test_a_model_inside_the_stage_is_not_moved_from_under_its_own_training(command, run):
    explore(*command("exit 3"), status=1)
    inside = shutil.copytree(load_base(LAPTOP.model).folder, run / "train" / "left")
    assert "own result" in explore(*command(SAVING), "--model", inside, status=1).stderr
    assert inside.is_dir()


@pytest.mark.model
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_command(command, tmp_path, number):
    pid = tmp_path / "pid"
    process = spawn(*command(f"sleep 600 & echo $! > '{pid}.new'; mv '{pid}.new' '{pid}'; wait"))
    while not pid.exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (-number if number == signal.SIGKILL else 130)
    for _ in range(600):
        state = subprocess.run(
            ["ps", "-o", "stat=", "-p", pid.read_text().strip()], capture_output=True
        ).stdout
        if state.strip()[:1] in (b"", b"Z"):
            return
        time.sleep(0.1)
    pytest.fail("the script's own child is still running")


@pytest.mark.model
def test_a_further_node_only_launches(command, run, tmp_path, monkeypatch):
    monkeypatch.setenv("NNODES", "2")
    monkeypatch.setenv("NODE_RANK", "1")
    script = command('echo "$FORCE_TORCHRUN $NODE_RANK"')
    assert "MASTER_ADDR, MASTER_PORT" in explore(*script, status=1).stderr
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", "1")
    explore(*script)
    assert (run / "train-node1.log").read_text() == "1 1\n" and not (run / "train").exists()


@pytest.mark.parametrize(
    ("gpus", "theirs", "name"),
    [
        (0, {}, "cpu"),
        (0, {"finetuning_type": "lora"}, "cpu-lora"),
        (1, {}, "lora"),
        (8, {}, "full"),
        (8, {"finetuning_type": "lora"}, "lora"),
    ],
)
def test_the_default_recipe(gpus, theirs, name):
    assert choose_arguments(TrainSettings(arguments=theirs), gpus)[0] == name


def test_an_overlay_finds_its_deepspeed_file_from_the_checkouts_root(tmp_path):
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples" / "ds.json").write_text("{}")
    (tmp_path / "examples" / "mine.yaml").write_text("deepspeed: examples/ds.json")
    _, arguments = choose_arguments(TrainSettings(overlay=str(tmp_path / "examples" / "mine.yaml")), 8)
    assert arguments["deepspeed"] == str(tmp_path / "examples" / "ds.json")


@pytest.mark.parametrize(("visible", "ids"), [(None, "012"), ("", ""), ("2,0", "20"), ("1,-1,2", "1")])
def test_visible_gpus(tmp_path, monkeypatch, visible, ids):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nfor n in 0 1 2; do echo $n, GPU-$n, 81920; done")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [(gpu.id, gpu.gib) for gpu in visible_gpus()] == [(each, 80) for each in ids]


@pytest.mark.model
def test_a_rerun_deletes_nothing_that_a_script_saved(command, run):
    explore(*command(f"{SAVING}; mkdir checkpoint-5; exit 3"), status=1)
    explore(*command("true"))
    assert (run / "train" / "output" / "checkpoint-5").is_dir()


def test_the_train_extra_excludes_the_transformers_that_crashes_flash_attention():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    [wanted] = (
        each
        for each in map(Requirement, project["optional-dependencies"]["train"])
        if each.name == "transformers"
    )
    assert "5.6.0" not in wanted.specifier and "5.5.4" in wanted.specifier
