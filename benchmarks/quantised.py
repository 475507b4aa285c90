"""A model in this process beside its quantised copies under real llama.cpp: speed and agreement.

Every arm scores the same published-style questions, with the first arm's answer prefix and spellings, one arm
after the other. Run `make setup-chat` first. The GGUF files are kept in --work.
"""

import asyncio
import multiprocessing
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import chosen_stories, interval, parser
from explore.config.loading import load_settings
from explore.core.seeds import stream
from explore.core.stats import ClusteredMean
from explore.models.backends import open_model
from explore.models.chat import with_style
from explore.prompts.render import Prompt, render_story
from explore.questions.question_file import make_published_questions
from explore.reports.blocks import percent
from tests.real_servers import PROGRAMS, converted, llama_server


async def timed(settings, prompts):
    async with open_model(settings) as model:
        # Weights that are mapped from a file are read at their first use.
        await model.score([Prompt("", "Ready?", ("Yes", "No"))])
        start = time.perf_counter()
        scores = await model.score(prompts)
        return scores, time.perf_counter() - start, model.identity.style


def measure(settings, prompts):
    return asyncio.run(timed(settings, prompts))


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def quantised(model, work, kind):
    whole, file = (work / f"{Path(model).name}-{each}.gguf" for each in ("bf16", kind))
    if not file.exists():
        source = whole if whole.exists() else converted(model, whole, "bf16")
        subprocess.run([PROGRAMS / "llama-quantize", source, file, kind], check=True, capture_output=True)
    return file


def report(name, scores, seconds, first, asked):
    """`first` has the first arm's scores and seconds."""
    stories, pairs = [story.id for story, _ in asked], list(zip(scores, first[0], strict=True))
    same = ClusteredMean(zip(stories, (a.choice == b.choice for a, b in pairs), strict=True))
    moved = (np.abs(np.exp(a.logprobs) - np.exp(b.logprobs)).sum() / 2 for a, b in pairs)
    right = ClusteredMean((s.id, each.choice == q.answer) for (s, q), each in zip(asked, scores, strict=True))
    cells = (f"{seconds:.0f}", f"{first[1] / seconds:.2f}", percent(same.share()))
    moved = interval(ClusteredMean(zip(stories, moved, strict=True)).mean())
    print(f"| {name} | {' | '.join(cells)} | {moved} | {percent(right.share())} |", flush=True)


def main():
    options = parser(__doc__, stories=5)
    options.add_argument("--config", default="granite")
    options.add_argument("--questions", type=int, default=6, help="for each story")
    options.add_argument("--dtypes", nargs="+", default=["auto"], help="of the arms in this process")
    options.add_argument(
        "--kinds", nargs="*", default=["Q8_0", "Q4_K_M"], help="as llama-quantize names them"
    )
    options.add_argument("--work", type=Path, required=True)
    given = options.parse_args()
    target = load_settings(given.config, {"target.scoring": "letter", "target.device": "cpu"}).target
    given.work.mkdir(parents=True, exist_ok=True)
    files = {kind: quantised(target.model, given.work, kind) for kind in given.kinds}
    asked = [
        (story, question)
        for story in chosen_stories(given)[0]
        for question in stream(given.seed, story.id).sample(
            make_published_questions(story, given.seed), given.questions
        )
    ]
    prompts = [Prompt(render_story(story), each.question, each.options) for story, each in asked]
    chance, threads = np.mean([1 / len(each.options) for each in prompts]), str(torch.get_num_threads())
    print(f"{target.model}, {threads} threads, {len(prompts)} questions, chance {chance:.1%}")
    print("| Backend | Seconds | Speed | The same choice | Probability moved | Accuracy |")
    first = None
    for dtype in given.dtypes:
        *found, style = in_new_process(target.replace(dtype=dtype), prompts)
        first, target = first or found, with_style(target, style)
        report(f"In-process, {dtype}", *found, first, asked)
    for kind, file in files.items():
        with llama_server(file, given.work / "server.log", "--ctx-size", "8192", "--threads", threads) as url:
            *found, _ = measure(target.replace(model=url), prompts)
        report(f"llama.cpp, {kind}", *found, first, asked)


if __name__ == "__main__":
    main()
