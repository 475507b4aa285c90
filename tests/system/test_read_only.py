import shutil

import pytest

from tests.cli.support import explore
from tests.rounds.task_folder import make_task
from tests.system.test_outputs import STORED

COMMANDS = [
    "search {stories} --target {url} --run {place}",
    "infer {stories} --model {url} --run {free} --out {place}.json",
    "infer {stories} --model {url} --out {free}.json --run {place}",
    "worlds search --target {url} --run {place}",
    "annotate {stories} --judge {url} --out {place}",
    "split {stories} --out {place}",
    "questions {stories} --out {place}",
    "export {run} --out {place}.jsonl",
    "export {run} --format hf --out {place}",
    "export {run} --format training --out {place}",
    "report {run} --html {place}.html",
    "report {run} --tables {place}",
    "review {run} --out {place}.html",
]


@pytest.fixture
def task(tmp_path):
    return make_task(tmp_path / "task")


@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_writes_in_a_read_only_folder(task, server, run, tmp_path, command):
    shutil.copytree(STORED / "search", run)
    before = set(task.root.rglob("*"))
    names = {"stories": task.workspace, "url": server.url, "run": run, "free": tmp_path / "free"}
    words = [word.format(place=task.checkpoints / "new" / "x", **names) for word in command.split()]
    assert "read-only" in explore(*words, status=1).stderr and set(task.root.rglob("*")) == before


def test_every_way_into_a_read_only_folder_is_refused(task, run, tmp_path, monkeypatch):
    shutil.copytree(STORED / "search", run)
    (tmp_path / "weights").mkdir()
    (task.checkpoints / "linked").symlink_to(tmp_path / "weights")
    (tmp_path / "shortcut").symlink_to(task.workspace / "valid")
    monkeypatch.chdir(task.workspace / "test")
    for folder in (".", "../reference", task.checkout, task.checkpoints / "linked", tmp_path / "shortcut"):
        assert "read-only" in explore("export", run, "--out", f"{folder}/items.jsonl", status=1).stderr
    explore("export", run, "--out", "../../outputs/items.jsonl")
    assert (task.outputs / "items.jsonl").exists()
