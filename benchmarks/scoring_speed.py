"""In-process scoring beside lm-evaluation-harness's `hf` backend: same weights, prompts and threads.

Both score every published-style question of the same stories, unless --cloze-every thins the harness's
share of the cloze run, which takes it about 25 minutes a story on two cores.
"""

import asyncio
import sys
import time
from dataclasses import replace

import numpy as np
import torch
from lm_eval.models.huggingface import HFLM

from benchmarks.common import check, chosen_stories, parser
from explore.config.loading import load_settings
from explore.models.local.backend import open_checkpoint
from explore.models.local.checkpoint import load_checkpoint
from explore.prompts.render import NEUTRAL_QUESTION, Prompt, render_question, render_story
from explore.questions.question import LETTERS
from explore.questions.question_file import make_published_questions
from tests.reference import plain_logprobs

SPEED_UP = {"letter": 4, "cloze": 25}
TOLERANCE = 1e-3


def harness_requests(model, prompts, scoring):
    """Distinct (context, continuation) pairs, so the harness too scores a neutral option only once."""
    if scoring == "letter":
        pairs = [(prompt, LETTERS[at]) for prompt in prompts for at in range(len(prompt.options))]
    else:
        end = "<|im_end|>"
        pairs = [
            (replace(prompt, question=question), option + end)
            for prompt in prompts
            for question in (prompt.question, NEUTRAL_QUESTION)
            for option in prompt.options
        ]
    return list(dict.fromkeys((model.frame.wrap(render_question(p, scoring)), reply) for p, reply in pairs))


def time_harness(harness, model, pairs):
    """Requests go in as tokens. Its text entry moves the template's last newline into the continuation,
    which makes a letter two tokens and costs it one forward pass for each option."""
    start = time.perf_counter()
    contexts, replies = (model.encode(texts) for texts in zip(*pairs, strict=True))
    requests = [(pair, list(c), list(r)) for pair, c, r in zip(pairs, contexts, replies, strict=True)]
    harness._loglikelihood_tokens(requests, disable_tqdm=True)
    return time.perf_counter() - start


async def time_ours(checkpoint, settings, prompts):
    async with open_checkpoint(checkpoint, settings) as model:
        start = time.perf_counter()
        return model, await model.score(prompts), time.perf_counter() - start


def compare(checkpoint, settings, prompts, arguments):
    scoring = settings.scoring
    model, scores, ours = asyncio.run(time_ours(checkpoint, settings, prompts))

    pairs = harness_requests(model, prompts, scoring)
    timed = pairs[:: arguments.cloze_every] if scoring == "cloze" else pairs
    harness = HFLM(checkpoint.network, tokenizer=checkpoint.tokenizer, batch_size=arguments.batch_size)
    theirs = time_harness(harness, model, timed) * len(pairs) / len(timed)

    checked = list(zip(prompts, scores, strict=True))[:: len(prompts) // arguments.checked]
    gap = max(
        np.abs(plain_logprobs(checkpoint, settings, prompt) - score.logprobs).max()
        for prompt, score in checked
    )
    print(
        f"{scoring}: {len(prompts)} questions; explore {len(prompts) / ours:.2f}/s, harness "
        f"{len(prompts) / theirs:.4f}/s ({len(timed)} of {len(pairs)} requests timed); "
        f"{theirs / ours:.1f} times; largest gap from a plain pass {gap:.1e} on {len(checked)} questions"
    )
    return [
        check(theirs / ours >= SPEED_UP[scoring], f"{SPEED_UP[scoring]} times the harness with {scoring}"),
        check(gap <= TOLERANCE, f"within {TOLERANCE} of a plain forward pass with {scoring}"),
    ]


def main():
    options = parser(__doc__, stories=2)
    options.add_argument("--batch-size", type=int, default=1, help="the harness's; 1 is its fastest on a CPU")
    options.add_argument("--cloze-every", type=int, default=1, help="time every Nth cloze request, and scale")
    options.add_argument("--checked", type=int, default=5, help="questions to check against a plain pass")
    arguments = options.parse_args()
    stories, _ = chosen_stories(arguments)
    prompts = [
        Prompt(render_story(story), entry.question, entry.options)
        for story in stories
        for entry in make_published_questions(story, arguments.seed)
    ]
    as_the_harness = {"target.dtype": "float32", "target.answer_prefix": "", "target.spellings": ["a"]}
    target = load_settings("laptop", as_the_harness).target
    checkpoint = load_checkpoint(target.model, target)
    print(f"{target.model}, {torch.get_num_threads()} threads, stories {[story.id for story in stories]}")
    results = [
        met
        for scoring in SPEED_UP
        for met in compare(checkpoint, target.replace(scoring=scoring), prompts, arguments)
    ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
