import json
import os
import sys

import pytest

from explore.core.errors import DataError
from explore.rounds.preflight import read_eval_items
from tests.cli.support import explore
from tests.rounds.conftest import save_base

QWEN2_72B = {"hidden_size": 8192, "intermediate_size": 29568, "num_hidden_layers": 80}
QWEN2_72B |= {"num_attention_heads": 64, "num_key_value_heads": 8}


@pytest.fixture
def node(arena, tmp_path, monkeypatch):
    """Eight pretended GPUs, and configs of the two Qwen2 models' sizes."""
    (tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\nfor n in 0 1 2 3 4 5 6 7; do echo $n, GPU-$n, 81920; done"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    # It has no Python beside it, so the doctor does not import torch to try a real GPU.
    (tmp_path / "vllm").touch(0o755)
    arena.config["serve"]["command"] = [str(tmp_path / "vllm"), "serve"]
    arena.config["judge"] |= {
        "model": arena.url(),
        "weights": save_base(tmp_path / "72B", **QWEN2_72B),
        "gpus": 4,
    }
    arena.config["target"]["model"] = ",".join(arena.url() for _ in range(4))
    return arena


def findings(arena, *flags):
    lines = explore(*arena.command("doctor", "--rounds", 2000, *flags), status=1).stdout.splitlines()
    return {line[8:].partition(":")[0]: line for line in lines}


def test_the_judge_takes_four_gpus_and_replicas_the_rest(node):
    judge, *replicas = (
        line
        for role in ("judge", "target")
        for line in explore("serve", role, *node.flags(), "--dry-run").stdout.splitlines()
    )
    assert judge.startswith("CUDA_VISIBLE_DEVICES=0,1,2,3 ") and "--tensor-parallel-size 4" in judge
    assert [line.split()[0][-2:] for line in replicas] == ["=4", "=5", "=6", "=7"]
    assert all(
        "--host 127.0.0.1" in line and "--generation-config vllm" in line for line in (judge, *replicas)
    )


def test_gpus_that_a_scheduler_names_by_uuid_reach_vllm_as_numbers(node, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(f"GPU-{7 - number}" for number in range(8)))
    line = explore("serve", "judge", *node.flags(), "--dry-run").stdout
    assert line.startswith("CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=7,6,5,4 ")


@pytest.mark.parametrize(("version", "is_told"), [("0.8.5", True), ("0.10.0", True), ("0.32.0", False)])
def test_an_old_vllm_is_told_not_to_log_each_prompt(node, monkeypatch, version, is_told):
    monkeypatch.setattr("explore.rounds.serving.vllm_version", lambda _: version)
    line = explore("serve", "judge", *node.flags(), "--dry-run").stdout
    assert ("--disable-log-requests" in line) == is_told


@pytest.mark.slow
def test_doctor_on_a_full_node(node):
    found = findings(node)
    assert "7.62 billion" in found["weights"] and "3 train, 2 valid, 1 test" in found["data"]
    assert found["judge"].startswith("ok") and "about 34 of" in found["judge"]
    assert [name for name, line in found.items() if line.startswith("failed")] == ["disk"]


@pytest.mark.parametrize(
    ("part", "change", "check", "message"),
    [
        ("judge", {"gpus": 1}, "judge", "about 135 of"),
        ("judge", {"gpus": 3}, "judge", "cannot share"),
        ("judge", {"gpus": 8}, "target", "but 8 are visible"),
        ("target", {"scoring": "cloze"}, "target", "only score letters"),
        ("serve", {"command": ["no-such-vllm"]}, "vLLM", "Cannot find"),
        ("serve", {"manage": False}, "target", "No usable answer"),
        ("train", {"script": None, "executable": "no-such-factory"}, "LLaMA-Factory", "Cannot find"),
        ("train", {"arguments": {"deepspeed": None}}, "training GPUs", "about 113 of"),
        ("play", {"forgetting": "no-such.csv"}, "data", "cannot be read"),
    ],
)
@pytest.mark.slow
def test_doctor_finds(node, part, change, check, message):
    node.config[part] |= change
    line = findings(node)[check]
    assert line.startswith("failed") and message in line


@pytest.mark.slow
def test_doctor_finds_a_folder_without_weights(node):
    (node.folder / "72B" / "model.safetensors").unlink()
    assert "no weights" in findings(node)["judge"]


def test_doctor_shows_how_the_forgetting_file_is_read(arena):
    (arena.folder / "a.csv").write_text("Which?,x,y,B")
    assert "'Which?', keyed 'y'" in findings(arena, "--forgetting", arena.folder / "a.csv")["data"]


def test_commands_for_the_users_own_replicas_name_their_gpus(node):
    assert "CUDA_VISIBLE_DEVICES=7" in node.play("--own-servers", status=3).stdout


def test_doctor_reports_a_servers_abilities(arena, server):
    server.version, server.constraint = "old", "guided_json"
    arena.config["target"]["model"], arena.config["serve"]["manage"] = server.url, False
    assert (
        "served: completions with every letter's log-probability (forced, guided_json)"
        in findings(arena)["target"]
    )


def test_with_no_gpu_here_a_dry_run_still_places_each_server(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = explore("serve", "target", "--config", "qwen2-8gpu", "--dry-run")
    assert [line.split()[0][-1] for line in done.stdout.splitlines()] == list("4567")


def test_a_dry_run_starts_and_writes_nothing(node):
    text = node.play("--dry-run", "--rounds", 2, "--control").stdout
    assert "CUDA_VISIBLE_DEVICES=7" in text and "never measured" in " ".join(text.split())
    assert next(line.split()[2] for line in text.splitlines() if line.startswith("round2 search")) == "40"
    assert "time limit" not in text and "time limit" in node.play("--dry-run", "--time-limit", "1s").stdout
    assert "control2 train" in text and not node.run.exists() and not node.events()


def test_a_dry_run_counts_built_stories(node):
    def prompts(*flags):
        lines = node.play("--dry-run", "--rounds", 2, *flags).stdout.splitlines()
        rows = [line.replace(",", "").split() for line in lines if line.startswith("round")]
        return {(name, step): int(count) for name, step, count, *_ in rows}

    node.config["train"] = {"recipe": "cpu", "executable": node.config["serve"]["command"][0]}
    node.config["worlds"] = {"stories": 7, "budget": 100, "questions": 4}
    without, with_worlds = prompts(), prompts("--worlds")
    assert with_worlds["round2", "worlds"] == 700 and ("round2", "worlds") not in without
    # Two rounds' stories, each question with and without a rationale.
    assert with_worlds["round2", "train"] - without["round2", "train"] == 2 * 7 * 4 * 2


ROW = {"question": "Which?", "choices": ["x, y", 2, "z"], "answer": "b"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'Which?,"x, y",2,z,B\r\n\r\n'),
        ("a.csv", '\ufeffquestion,A,B,C,D,Answer\nWhich?,"x, y",2,z,,b\n'),
        ("a.csv", ',question,subject,A,B,C,answer\n0,Which?,maths,"x, y",2,z,B'),
        ("a.csv", 'answer,question,option_1,option_2,option_3\noption_2,Which?,"x, y",2,z'),
        ("a.csv", "C;answer;A;B;question\nz;b;x, y;2;Which?"),
        ("a.tsv", "Which?\tx, y\t2\tz\tB"),
        ("a.jsonl", json.dumps(ROW) + "\n"),
        ("a.json", json.dumps([ROW | {"answer": "B"}], indent=2)),
    ],
)
def test_forms_of_the_forgetting_file(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    [(_, asked)] = read_eval_items(tmp_path / name)
    assert (asked.question, asked.options, asked.answer) == (
        "Which?",
        ("x, y", "2", "z"),
        1,
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "Which?/x/y/A", "line 1: should be a question"),
        ("a.csv", "Which?,x,y,C", "line 1 > answer"),
        ("a.jsonl", json.dumps(ROW | {"answer": 1}), "places from 1 or as places from 0"),
        ("a.csv", "0,Which?,x,y,B", "index column"),
        ("a.csv", "question,A,B,answer\nOne, or two?,x,y,B", "line 2: has 5 cells"),
        ("a.csv", "question,choices,answer\nWhich?,[x y],B", "give each option a column"),
        ("a.jsonl", json.dumps(ROW | {"choices": ["2", "1", "0"], "answer": "2"}), "texts or as places"),
        ("a.jsonl", "", "is empty"),
    ],
)
def test_bad_forgetting_files(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=message):
        read_eval_items(tmp_path / name)


@pytest.mark.parametrize(
    ("packages", "check", "message"),
    [
        ({"deepspeed": ("0.18.4", "raise OSError('no nvcc')")}, "DeepSpeed", "no nvcc"),
        ({"deepspeed": ("0.18.4", "")}, "DeepSpeed", "NaN weights"),
        ({"torch": ("2.14.1", "raise RuntimeError('driver too old')")}, "CUDA", "driver too old"),
    ],
)
def test_doctor_tries_the_trainers_environment(node, tmp_path, packages, check, message):
    (folder := tmp_path / "environment").mkdir()
    for name, (version, code) in (
        {"llamafactory": ("0.9.5", ""), "torch": ("2.14.1", "")} | packages
    ).items():
        (folder / f"{name}.py").write_text(code)
        (folder / f"{name}-{version}.egg-info").write_text(f"Name: {name}\nVersion: {version}\n")
    for name in ("python", "llamafactory-cli"):
        (folder / name).write_text(f'#!/bin/sh\nPYTHONPATH="{folder}" exec "{sys.executable}" -S "$@"')
        (folder / name).chmod(0o755)
    overlapping = {"deepspeed": {"zero_optimization": {"stage": 3}}}
    node.config["train"] = {"executable": str(folder / "llamafactory-cli"), "arguments": overlapping}
    node.config["serve"]["command"] = ["none"]
    line = findings(node)[check]
    assert line.startswith("failed") and message in line
