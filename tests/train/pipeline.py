"""Run by the Python that has LLaMA-Factory. Prints, as the last line, what its own code makes of a config."""

import json
import sys
from pathlib import Path

from omegaconf import OmegaConf


def tokens(arguments):
    from llamafactory.data import get_dataset, get_template_and_fix_tokenizer
    from llamafactory.hparams import get_train_args
    from llamafactory.model import load_tokenizer

    model, data, training, _, _ = get_train_args(arguments)
    module = load_tokenizer(model)
    template = get_template_and_fix_tokenizer(module["tokenizer"], data)
    rows = get_dataset(template, model, data, training, "sft", **module)["train_dataset"]
    return [{"ids": row["input_ids"], "labels": row["labels"]} for row in rows]


def parsed(arguments):
    """What needs a GPU or DeepSpeed itself is taken out; LLaMA-Factory checks all the rest."""
    from llamafactory.hparams import get_train_args

    arguments.pop("deepspeed", None)
    _, data, training, tuning, _ = get_train_args(arguments | {"use_cpu": True})
    return [tuning.finetuning_type, data.template, training.learning_rate, training.bf16]


if __name__ == "__main__":
    task, *files = sys.argv[1:]
    configs = [OmegaConf.to_container(OmegaConf.load(Path(file))) for file in files]
    print(json.dumps(list(map({"tokens": tokens, "parsed": parsed}[task], configs))))
