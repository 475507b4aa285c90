"""Takes the place of `llamafactory-cli train`, with other rows and their loss, and all else as it is."""

import os
from pathlib import Path
from typing import Any

import torch
from llamafactory import launcher
from llamafactory.train import tuner
from llamafactory.train.sft import workflow

from . import cpu_kernels
from .loss import collate, row_loss


class SharedRowTrainer(workflow.CustomSeq2SeqTrainer):  # type: ignore[misc]
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments | {"data_collator": collate})
        self._in_bfloat16 = False
        if self.args.device.type == "cpu":
            self._in_bfloat16 = cpu_kernels.has_bfloat16() and os.getenv("EXPLORE_DTYPE") != "float32"
            if not self._in_bfloat16:
                # Under LoRA, the base is loaded in the precision of its files.
                self.model.float()
            cpu_kernels.speed_up(self.model)

    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> Any:
        """The batch has no `labels`, so the trainer averages this over accumulation steps and devices."""
        with torch.autocast("cpu", torch.bfloat16, enabled=self._in_bfloat16):
            return row_loss(model, inputs, self.model.get_input_embeddings().weight.dtype)


def _rows(_template: Any, _model_args: Any, data_args: Any, *_: Any, **__: Any) -> dict[str, list[str]]:
    """Lines are parsed as they are used, since lists of numbers take ten times the memory."""
    file = Path(data_args.dataset_dir) / f"{data_args.dataset[0]}.jsonl"
    return {"train_dataset": file.read_text().splitlines()}


def main() -> None:
    workflow.get_dataset, workflow.CustomSeq2SeqTrainer = _rows, SharedRowTrainer
    if os.environ.get("EXPLORE_IS_WORKER"):
        tuner.run_exp()
        return
    os.environ["EXPLORE_IS_WORKER"] = "1"
    # For several devices, LLaMA-Factory puts this in torchrun's command, which it then splits on spaces.
    launcher.__file__ = f"--module {__package__}"
    launcher.launch()


if __name__ == "__main__":
    main()
