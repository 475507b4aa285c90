"""Text from the in-process backend."""

import asyncio
import json

import pytest

from explore.models.backends import open_model
from explore.prompts.render import GenerationRequest, render_turn
from tests.models.local.test_backend import LAPTOP, PROMPTS, STORY

pytestmark = pytest.mark.model

SCHEMA = {
    "type": "object",
    "properties": {"who": {"enum": ["Ana", "Ben"]}, "sure": {"type": "boolean"}},
    "required": ["who", "sure"],
    "additionalProperties": False,
}


def using_model(work):
    async def run():
        async with open_model(LAPTOP) as model:
            return await work(model)

    return asyncio.run(run())


def test_batched_text_equals_that_of_transformers_own_generate():
    from explore.models.local.checkpoint import load_checkpoint

    requests = [
        GenerationRequest(STORY, "Who left? One word.", 24),
        GenerationRequest(STORY, "Retell the story at length.", 9),
        GenerationRequest("Ana hides a pen.", "What is hidden?", 16),
        GenerationRequest(STORY, "Where is the coin?", 16),
    ]

    async def work(model):
        before = await model.score(PROMPTS[:1])
        written = await asyncio.gather(*(model.generate([request]) for request in requests))
        return model, before, [each for [each] in written], await model.score(PROMPTS[2:3] + PROMPTS[:1])

    model, before, written, after = using_model(work)
    assert after[1].logprobs == pytest.approx(before[0].logprobs, abs=1e-3)
    checkpoint = load_checkpoint(LAPTOP.model, LAPTOP)
    for request, completion in zip(requests, written, strict=True):
        text = model.frame.wrap(render_turn(request.context, request.task))
        inputs = checkpoint.tokenizer(text, return_tensors="pt", add_special_tokens=False)
        made = checkpoint.network.generate(**inputs, max_new_tokens=request.max_tokens, do_sample=False)
        reply = made[0, inputs["input_ids"].shape[1] :]
        assert completion.text == checkpoint.tokenizer.decode(reply, skip_special_tokens=True)
        assert completion.complete == (reply[-1] == checkpoint.tokenizer.eos_token_id)
    assert {each.complete for each in written} == {True, False}


def test_a_schema_is_enforced_and_a_seed_decides_a_sample():
    requests = [GenerationRequest(STORY, "Tell me more.", 8, 1.0, seed) for seed in (1, 2, 1)]
    held = GenerationRequest(STORY, "Write a poem.", 30, schema=json.dumps(SCHEMA))
    first, second, again, filled = using_model(lambda model: model.generate([*requests, held]))
    assert first.text == again.text != second.text
    assert filled.complete and json.loads(filled.text)["who"] in ("Ana", "Ben")
