"""In-process scoring on a CPU: plain float32 beside the default, and beside the processor's matrix speed.

Both arms score the same questions about the start of one story. Each loads the model in a process of its
own, one after the other. A model's work counts its linear layers only, so its share is a lower bound.
"""

import asyncio
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.common import check, chosen_stories, parser
from explore.config.loading import load_settings
from explore.models.backends import open_model
from explore.models.local.checkpoint import OneDnnLinear, has_bfloat16
from explore.prompts.render import Prompt, render_story
from explore.questions.question_file import make_published_questions

SHARE, SPEED_UP_WITH_BFLOAT16 = 0.7, 3
STORY_CHARACTERS, CHARACTERS_A_TOKEN = 1600, 4
MATRIX, ROWS = (8192, 2048), (128, 512, 1024)


@dataclass(frozen=True)
class Arm:
    dtype: str
    tokens: int
    seconds: float
    weights: int
    gigabytes: float
    probabilities: list

    @property
    def rate(self):
        return self.tokens / self.seconds

    @property
    def gflops(self):
        return 2 * self.weights * self.rate / 1e9


def questions(story, seed, tokens):
    context = render_story(story)[:STORY_CHARACTERS]
    room, prompts = CHARACTERS_A_TOKEN * tokens - len(context), []
    for entry in make_published_questions(story, seed):
        prompts.append(Prompt(context, entry.question, entry.options))
        if (room := room - len(entry.question) - sum(len(each) + 12 for each in entry.options)) <= 0:
            break
    return prompts


async def timed(settings, prompts):
    async with open_model(settings) as model:
        # Weights that are mapped from a file are read at their first use.
        await model.score([Prompt("", "Ready?", ("Yes", "No"))])
        start = time.perf_counter()
        scores = await model.score(prompts)
        seconds, network = time.perf_counter() - start, model._checkpoint.network
    # The output layer runs at one place in a prompt, and so is left out.
    layers = [each for each in network.base_model.modules() if isinstance(each, torch.nn.Linear)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    return Arm(
        str(network.dtype).removeprefix("torch."),
        sum(score.tokens for score in scores),
        seconds,
        sum(layer.weight.numel() for layer in layers),
        peak,
        [np.exp(score.logprobs) for score in scores],
    )


def measure(settings, prompts, is_plain):
    with patch("explore.models.local.checkpoint.speed_up") if is_plain else nullcontext():
        return asyncio.run(timed(settings, prompts))


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


@torch.inference_mode()
def matrix_speed(kind, dtype):
    """The best GFLOPS of one large linear layer."""
    layer, best = kind(*MATRIX[::-1], bias=False, dtype=dtype), 0
    for rows in ROWS:
        batch = torch.randn(rows, MATRIX[1], dtype=dtype)
        for _ in range(4):
            start = time.perf_counter()
            layer(batch)
            best = max(best, 2 * rows * layer.weight.numel() / (time.perf_counter() - start) / 1e9)
    return best


def matrix_speeds():
    ways = {"float32": (torch.nn.Linear, torch.float32)}
    if torch.backends.mkldnn.is_available():
        ways["float32 through oneDNN"] = (OneDnnLinear, torch.float32)
    if has_bfloat16():
        ways["bfloat16"] = (torch.nn.Linear, torch.bfloat16)
    return {name: matrix_speed(*way) for name, way in ways.items()}


def report(plain, default, speeds):
    best = max(speeds.values())
    print("Matrix products, GFLOPS: " + ", ".join(f"{name} {speed:.0f}" for name, speed in speeds.items()))
    for name, arm in (("plain", plain), ("default", default)):
        print(
            f"{name} ({arm.dtype}): {arm.tokens} tokens at {arm.rate:.1f}/s, {arm.gflops:.0f} GFLOPS, "
            f"{arm.gflops / best:.0%} of the best matrix speed, peak memory {arm.gigabytes:.1f} GB"
        )
    pairs = list(zip(plain.probabilities, default.probabilities, strict=True))
    print(
        f"{default.rate / plain.rate:.2f} times plain; largest difference in a letter's probability "
        f"{max(np.abs(one - other).max() for one, other in pairs):.1e}; the same choice on "
        f"{sum(one.argmax() == other.argmax() for one, other in pairs)} of {len(pairs)} questions"
    )
    results = [check(default.gflops >= SHARE * best, f"{SHARE:.0%} of the processor's matrix speed")]
    if has_bfloat16():
        times = SPEED_UP_WITH_BFLOAT16
        results.append(check(default.rate >= times * plain.rate, f"{times} times plain float32"))
    return all(results)


def main():
    options = parser(__doc__, stories=1)
    options.add_argument("--config", default="granite")
    options.add_argument("--model", help="a hub name or folder, in place of the config's target")
    options.add_argument("--tokens", type=int, default=1000, help="roughly, for each arm and story")
    arguments = options.parse_args()
    stories, _ = chosen_stories(arguments)
    prompts = [each for story in stories for each in questions(story, arguments.seed, arguments.tokens)]
    flags = {"target.model": arguments.model, "target.scoring": "letter", "target.device": "cpu"}
    target = load_settings(arguments.config, flags).target
    print(f"{target.model}, {torch.get_num_threads()} threads")
    plain = in_new_process(target.replace(dtype="float32"), prompts, True)
    default = in_new_process(target.replace(dtype="auto"), prompts, False)
    sys.exit(not report(plain, default, matrix_speeds()))


if __name__ == "__main__":
    main()
