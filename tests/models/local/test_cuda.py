"""The in-process backend on a GPU, against the CPU and plain forward passes. `-s` shows the gaps."""

import asyncio
import json

import numpy as np
import pytest

from explore.models.backends import open_model
from explore.prompts.render import GenerationRequest, Prompt, render_story, render_turn
from explore.questions.question_file import make_published_questions
from tests.models.local.test_backend import PROMPTS, save_random, score, settings_for
from tests.models.test_writing import SCHEMA

pytestmark = pytest.mark.model


@pytest.fixture(scope="module")
def qwen2(tmp_path_factory):
    """Its heads are as wide as the 7B model's, since their width decides which attention kernel runs."""
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "initializer_range": 0.06}
    return save_random(tmp_path_factory.mktemp("qwen2"), **sizes)


def scored(settings, prompts):
    """Every option's log-probability, by the backend and by one plain pass for each sequence."""
    from explore.models.local.checkpoint import shared_checkpoint
    from tests.reference import plain_logprobs

    with shared_checkpoint(settings.model, settings) as checkpoint:
        assert checkpoint.network.device.type == settings.device
        model, scores = score(settings, prompts[:1], prompts[1:])
        style = model.identity.style
        plain = [
            plain_logprobs(checkpoint, settings, prompt, style.spellings, style.answer_prefix)
            for prompt in prompts
        ]
    return np.concatenate([found.logprobs for found in scores]), np.concatenate(plain)


def prompts_about(story):
    questions = make_published_questions(story, 0)[::6]
    return [*(Prompt(render_story(story), asked.question, asked.options) for asked in questions), *PROMPTS]


@pytest.mark.parametrize("scoring", ["letter", "cloze"])
def test_scores_equal_the_cpus_and_a_plain_pass_but_for_rounding(qwen2, story, scoring):
    prompts, common = prompts_about(story), {"scoring": scoring, "device": "cuda"}
    _, on_cpu = score(settings_for(qwen2, scoring=scoring, device="cpu"), prompts)
    on_cpu = np.concatenate([found.logprobs for found in on_cpu])
    full, plain = scored(settings_for(qwen2, **common), prompts)
    half, plain_half = scored(settings_for(qwen2, **common, dtype="bfloat16"), prompts)
    from_cpu, from_plain = abs(full - on_cpu).max(), abs(full - plain).max()
    rounding, plain_rounding = abs(half - plain).mean(), abs(plain_half - plain).mean()
    print(f"\n{scoring}, {len(full)} options of {len(prompts)} questions, spread {plain.std():.2f}")
    print(f"float32, largest gap: {from_cpu:.1e} from the CPU, {from_plain:.1e} from a plain pass")
    print(f"bfloat16, mean gap from float32: {rounding:.3f}, and {plain_rounding:.3f} for a plain pass")
    assert from_cpu < 1e-3 and from_plain < 1e-3
    assert rounding < 1.5 * plain_rounding < plain.std() / 5


def written(settings, requests):
    async def run():
        async with open_model(settings) as model:
            return model, await model.generate(requests)

    return asyncio.run(run())


def test_text_equals_the_cpus_and_that_of_transformers_own_generate(qwen2, story):
    from explore.models.local.checkpoint import load_checkpoint

    context, settings = render_story(story), settings_for(qwen2, device="cuda")
    greedy = [GenerationRequest(context, "Who left?", 24), GenerationRequest(context, "Retell it.", 9)]
    model, completions = written(settings, greedy)
    _, on_cpu = written(settings_for(qwen2, device="cpu"), greedy)
    checkpoint = load_checkpoint(settings.model, settings)
    for request, completion, other in zip(greedy, completions, on_cpu, strict=True):
        text = model.frame.wrap(render_turn(request.context, request.task))
        inputs = checkpoint.tokenizer(text, return_tensors="pt", add_special_tokens=False).to("cuda")
        made = checkpoint.network.generate(**inputs, max_new_tokens=request.max_tokens, do_sample=False)
        reply = checkpoint.tokenizer.decode(made[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        assert completion.text == other.text == reply != ""


def test_the_default_is_bfloat16_in_which_a_seed_decides_a_sample_and_a_schema_holds(qwen2, story):
    context = render_story(story)
    requests = [GenerationRequest(context, "Tell me more.", 8, 1.0, seed) for seed in (1, 2, 1)]
    held = GenerationRequest(context, "Write a poem.", 60, schema=json.dumps(SCHEMA))
    model, (first, second, again, filled) = written(settings_for(qwen2, dtype="auto"), [*requests, held])
    assert model.identity.matches(score(settings_for(qwen2, device="cuda", dtype="bfloat16"))[0].identity)
    assert first.text == again.text != second.text
    assert filled.complete and json.loads(filled.text)["who"] in ("Ana", "Ben")
