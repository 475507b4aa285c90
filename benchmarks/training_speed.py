"""Trains on the same lettered questions in stock rows and in shared rows, through real LLaMA-Factory."""

import asyncio
import json
import tempfile
from pathlib import Path

from benchmarks.common import check, chosen_stories, parser
from explore.config.loading import load_settings
from explore.core.progress import Progress
from explore.runs.run import Run
from explore.train.dataset import TrainingData
from explore.train.mix import make_plain_examples
from explore.train.stage import fine_tune


async def questions_a_second(rows, stories, folder):
    """By the trainer's own clock, which leaves out loading the model."""
    flags = {"target.scoring": "letter", "train.rows": rows, "train.arguments": {"save_strategy": "no"}}
    settings, files = load_settings(None, flags), Run(folder / rows).training
    examples = make_plain_examples(stories, settings)
    await fine_tune(Run(files.run_folder), TrainingData(examples), settings, Progress())
    data = files.read_report()
    seconds = json.loads((files.output / "train_results.json").read_text())["train_runtime"]
    print(f"{rows}: {data.asked} questions in {data.rows} rows, {data.tokens:,} tokens, {seconds:.0f} s")
    return data.asked / seconds


if __name__ == "__main__":
    stories, _ = chosen_stories(parser(__doc__, stories=1).parse_args())
    with tempfile.TemporaryDirectory() as folder:
        stock, shared = (
            asyncio.run(questions_a_second(rows, stories, Path(folder))) for rows in ("stock", "shared")
        )
    print(f"Questions a second: {stock:.3f} and {shared:.3f}, or {shared / stock:.1f} times as many.")
    raise SystemExit(not check(shared >= 4 * stock, "4 times as many questions a second"))
