"""The task's YAML and dataset entry, and what stops a training."""

import json
from pathlib import Path

import pytest

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.runs.run import Run
from explore.settings.schema import Settings, TrainSettings
from explore.system.reading import read_yaml
from explore.train import recipe
from explore.train.base_model import StartingModel
from explore.train.dataset import StockDataset
from explore.train.llamafactory import Nodes, StepWatch, make_servable, make_training_command
from explore.train.rows import StockRow
from explore.train.task import TaskTraining, read_users_arguments, write_arguments
from explore.train.training import Training
from tests.rounds.task_folder import ENTRY, YAML, make_task

ROWS = StockDataset([StockRow("s", (("Who?", "a"),), ("q",), ("hard",), 100)], "Be brief.", {}, None)


@pytest.fixture
def task(tmp_path):
    return make_task(tmp_path / "root")


def prepared(task, name="run", default_system=True):
    source = task.checkout / "src" / "llamafactory" / "hparams" / "data_args.py"
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text("default_system" * default_system)
    files = Run(task.outputs / name).training
    settings = Settings(train=TrainSettings(task=str(task.root), executable="none"))
    chosen = recipe.choose_arguments(settings.train, 8)[1]
    chosen = recipe.complete_arguments(chosen, settings, "qwen")
    base = StartingModel("base", task.root, None)
    arguments = Training(files, settings, base, None, "", chosen, 1, Nodes(), 8).arguments
    TaskTraining(task, files, settings.train).prepare(ROWS, arguments)
    return read_yaml(task.config), json.loads(task.trained_file.read_text())


def test_only_the_keys_that_must_change_do(task):
    before, (after, _) = read_yaml(task.config), prepared(task)
    assert {name for name in before | after if before.get(name) != after.get(name)} == {
        *("model_name_or_path", "dataset_dir", "cache_dir", "default_system"),
        *("overwrite_output_dir", "logging_nan_inf_filter", "save_only_model", "save_total_limit"),
    }
    assert read_users_arguments(task.config) == before and task.config.read_text().startswith("### model\n")


@pytest.mark.parametrize(
    ("lines", "saved"),
    [
        ("save_steps: 1000", (None, 200)),
        ("save_strategy: epoch", ("steps", 200)),
        ("save_strategy: 'no'", ("no", None)),
        ("save_steps: 1000\nload_best_model_at_end: true", (None, 1000)),
    ],
)
def test_checkpoints_are_saved_often_enough_to_resume(task, lines, saved):
    task.config.write_text(task.config.read_text().replace("save_steps: 2", lines))
    after, _ = prepared(task)
    assert (after.get("save_strategy"), after.get("save_steps")) == saved


@pytest.mark.parametrize(
    ("entry", "has_default", "dataset", "columns"),
    [
        (ENTRY, True, "tom", {}),
        ({"file_name": "training_data.jsonl"}, True, "tom", {"instruction": ""}),
        (
            ENTRY | {"columns": {"prompt": "q", "response": "r", "system": "s"}},
            False,
            "tom",
            {"q": "Who?", "r": "a", "s": "Be brief."},
        ),
        (ENTRY, False, "training_data", {}),
        (ENTRY | {"formatting": "sharegpt"}, True, "training_data", {}),
        (ENTRY | {"columns": {"prompt": "output", "response": "input"}}, True, "training_data", {}),
        (ENTRY | {"file_name": "other.json"}, True, "training_data", {}),
    ],
)
def test_the_checkouts_entry_is_followed_if_it_can_carry_the_rows(task, entry, has_default, dataset, columns):
    task.trained_file.with_name("dataset_info.json").write_text(json.dumps({"tom": entry}))
    arguments, row = prepared(task, default_system=has_default)
    assert (arguments["dataset_dir"] == str(task.trained_file.parent)) == (arguments["dataset"] == "tom")
    assert (
        arguments["dataset"] == dataset
        and row.items() >= (columns | {"input": "Who?", "output": "a"}).items()
    )
    assert ("default_system" in arguments) == (dataset == "tom" and has_default)


@pytest.mark.parametrize("place", ["saves/qwen", "{checkout}/saves", "{outputs}", "{scripts}"])
def test_an_output_folder_that_is_not_free_is_left_alone(task, place):
    places = {name: getattr(task, name) for name in ("checkout", "outputs", "scripts")}
    task.config.write_text(YAML.format(output=place.format(**places)))
    assert prepared(task)[0]["output_dir"] == str(task.outputs / "run" / "train" / "output")


def test_one_run_at_a_time_has_the_users_output_folder(task):
    folders = [prepared(task, name)[0]["output_dir"] for name in ("one", "two", "one")]
    assert folders == [str(task.outputs / each) for each in ("saves", "two/train/output", "saves")]
    (task.outputs / "saves" / "checkpoint-1").mkdir()
    old = (task.outputs / "one" / "train").rename(task.outputs / "one" / "train.old1")
    assert prepared(task, "one")[0]["output_dir"] == folders[0]
    assert [*task.outputs.rglob("checkpoint-1")] == [old / "output" / "checkpoint-1"]


def test_the_users_evaluation_set_is_found_from_our_own_entry_too(task):
    info = task.trained_file.with_name("dataset_info.json")
    info.write_text(json.dumps({"check": {"file_name": "check.json"}}))
    task.config.write_text(task.config.read_text() + "eval_dataset: check")
    arguments = prepared(task)[0]
    ours = json.loads(Path(arguments["dataset_dir"], info.name).read_text())
    assert ours[arguments["eval_dataset"]]["file_name"] == str(info.with_name("check.json"))


@pytest.mark.parametrize(
    "text",
    [
        "a: 1\nb: [x, y]\nc: 3",
        "\ufeff# Mine\r\na: 1 # one\r\nb:\r\n  - x\r\n  - y\r\n# Last\r\nc: 3\r\n",
        "{a: 1, b: [x, y], c: 3}",
        "---\n'a': &one 1\nb: [x, y]\nd: *one\nc: 3\n...\n",
    ],
)
def test_edits_survive_any_layout_and_the_users_later_ones(tmp_path, text):
    (file := tmp_path / "c.yaml").write_bytes(text.encode())
    theirs = read_yaml(file)
    write_arguments(file, wanted := {"a": 2, "c": 3, "e": "x: y", "rate": 1e-5})
    assert read_yaml(file) == wanted and read_users_arguments(file) == theirs
    file.write_text(file.read_text().replace("c: 3", "c: 4").replace(": 2", ": 7", 1))
    write_arguments(file, read_users_arguments(file) | {"a": 8})
    assert read_users_arguments(file) == theirs | {"a": 7, "c": 4}
    assert (tmp_path / "c.original.yaml").read_bytes() == text.encode()


@pytest.mark.parametrize(
    ("line", "folder"),
    [
        ("cd task/repositories/LLaMA-Factory; x ../../scripts/training_config.yaml", ""),
        ("# cd data\nx training_config.yaml", "task/scripts"),
        ("x ../../scripts/training_config.yaml", "task/repositories/LLaMA-Factory"),
        ("cd ../..; x task/scripts/training_config.yaml", "task/scripts"),
        ("D=../repositories/LLaMA-Factory; cd $D", "task/scripts"),
        ('echo "Using training_config.yaml..."\ncd task/scripts', ""),
        ('x "$(dirname "$0")/training_config.yaml"', ""),
    ],
)
def test_the_script_runs_where_its_paths_lead_somewhere(task, run, line, folder):
    task.script.write_text(line)
    command = make_training_command(TrainSettings(task=str(task.root)), Run(run).training, {}, Nodes())
    assert (command.arguments, command.folder) == (("bash", str(task.script)), task.root / folder)


@pytest.mark.parametrize("loss", ["NaN", "Infinity"])
def test_a_loss_that_is_not_finite_stops_training(tmp_path, loss):
    watch = StepWatch(tmp_path, Progress())
    line = f'{{"loss": {loss}, "current_steps": 4, "total_steps": 9, "remaining_time": "0:00:01"}}\n'
    (tmp_path / "trainer_log.jsonl").write_text(line)
    with pytest.raises(ExploreError, match="at step 4"):
        watch.look()


def test_an_old_server_finds_the_precision_under_its_old_name(tmp_path):
    for name, text in {
        "config.json": '{"dtype": "bfloat16"}',
        "tokenizer_config.json": "{}",
        "a.safetensors": "",
    }.items():
        (tmp_path / name).write_text(text)
    make_servable(tmp_path, tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["torch_dtype"] == "bfloat16"


def test_the_users_training_data_is_kept_once_and_outside_the_checkout(task):
    for file, text in zip(task.data_files, ("Their first.", "Their second."), strict=True):
        file.write_text(text)
        file.chmod(0o600)
    prepared(task, "one")
    prepared(task, "two", default_system=False)
    backups = sorted(task.root.rglob("training_data.old*"))
    assert [file.read_text() for file in backups] == ["Their first.", "Their second."]
    assert {file.parent for file in backups} == {task.outputs}
    assert {file.stat().st_mode & 0o777 for file in (*backups, *task.data_files)} == {0o600}


def test_a_private_yaml_stays_private_in_every_copy(task):
    task.config.write_text(original := task.config.read_text() + "hf_hub_token: hf_secret\n")
    task.config.chmod(0o600)
    prepared(task, "one")
    task.config.write_text(edited := task.config.read_text() + "# Edited since.\n")
    prepared(task, "two")
    prepared(task, "three")
    copies = [file for file in task.root.rglob("*") if file.is_file() and b"hf_secret" in file.read_bytes()]
    assert {file.stat().st_mode & 0o777 for file in copies} == {0o600}
    assert sorted(file.read_text() for file in copies if file != task.config) == sorted([original, edited])
