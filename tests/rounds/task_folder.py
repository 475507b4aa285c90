"""The folder in which users are handed the task, with the bundled stories cut short."""

import hashlib
import json
import shutil
from pathlib import Path

from explore.stories.corpus import EXAMPLES
from explore.stories.task import TaskFolder
from tests.cli.support import cut_down

ENTRY = {"file_name": "training_data.jsonl", "columns": {"prompt": "input", "response": "output"}}
SCRIPT = """#!/bin/bash
set -e
test $# = 0
cd task/repositories/LLaMA-Factory
llamafactory-cli train ../../scripts/training_config.yaml > /dev/null
"""
YAML = """### model
model_name_or_path: /workspace/data/checkpoints/Qwen2-7B-Instruct

### method
stage: sft
do_train: true
finetuning_type: full
deepspeed: examples/deepspeed/ds_z3_config.json

### dataset
dataset: tom
template: qwen
cutoff_len: 128
max_samples: 1
overwrite_cache: true

### output
output_dir: {output}
logging_steps: 1
save_steps: 2
save_only_model: true
overwrite_output_dir: true
report_to: none

### train
per_device_train_batch_size: 1
gradient_accumulation_steps: 1
learning_rate: 1e-4  # A comment of the user's.
max_steps: 3
bf16: true
disable_gradient_checkpointing: true
"""


def make_task(root, questions=3):
    """Without its models."""
    task = TaskFolder(root)
    shutil.copytree(EXAMPLES, task.workspace)
    for file in task.workspace.glob("*/*/story.json"):
        cut_down(file)
    for file in task.workspace.glob("*/*/question_new.json"):
        shortest = sorted(json.loads(file.read_text()).items(), key=lambda entry: len(str(entry)))
        file.write_text(json.dumps(dict(shortest[:questions])))
    for folder in (task.checkpoints, task.outputs, task.scripts, task.trained_file.parent):
        folder.mkdir(parents=True)
    task.trained_file.with_name("dataset_info.json").write_text(json.dumps({"tom": ENTRY}))
    task.script.write_text(SCRIPT)
    task.config.write_text(YAML.format(output=task.outputs / "saves"))
    return task


def add_checkpoint(task, model):
    from huggingface_hub import snapshot_download

    if not Path(model).is_dir():
        model = snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.jinja", "model*.safetensors"])
    shutil.copytree(model, task.checkpoints / "Qwen2-7B-Instruct")


def read_only_hashes(task):
    files = (file for file in task.root.rglob("*") if file.is_file() and task.is_read_only(file))
    return {file: hashlib.sha256(file.read_bytes()).digest() for file in files if file != task.trained_file}
