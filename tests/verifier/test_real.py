"""The verifier on real models, and through real LLaMA-Factory."""

import asyncio
import json
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from explore.models.backends import open_model
from explore.models.identity import read_provenance
from explore.prompts.render import VERIFIER_SYSTEM_PROMPT, GenerationRequest, StepQuery, render_turns
from explore.prompts.traces import make_step_queries
from tests.cli.support import config, explore
from tests.models.local.test_backend import LAPTOP, STORY, save_random, settings_for
from tests.models.test_writing import using_model
from tests.train.test_real_llamafactory import through_llamafactory

REVIEWS = [
    *make_step_queries(STORY, ("Step 1: [mat]", "Step 2: [vase]", "Final Answer: [<|im_end|>]")),
    *make_step_queries(STORY, ("Step 1: [mat]", "Step 2: [mat]"))[1:],
    *make_step_queries("Ana hides a pen.", ("Step 1: [pen]",)),
]
VERDICTS = [
    StepQuery(context, (claim,), ("Yes", "No"))
    for context in (STORY, "Ana hides a pen.")
    for claim in ("Is a pen hidden?", "Is it raining?")
]


def reviewed(model, reviews=REVIEWS):
    async def run():
        settings = settings_for(model, scoring="letter", system_prompt=VERIFIER_SYSTEM_PROMPT)
        async with open_model(settings) as backend:
            return await backend.review(reviews)

    return asyncio.run(run())


@pytest.mark.model
@pytest.mark.parametrize(("reviews", "computed"), [(REVIEWS, 0.4), (VERDICTS, 0.6)])
def test_reviews_equal_a_plain_forward_pass_and_share_their_beginnings(reviews, computed):
    import torch

    from explore.models.local.checkpoint import load_checkpoint

    checkpoint, scores, lengths = load_checkpoint(LAPTOP.model, LAPTOP), reviewed(LAPTOP.model, reviews), []
    for review, score in zip(reviews, scores, strict=True):
        messages = [{"role": "system", "content": VERIFIER_SYSTEM_PROMPT}]
        for turn in render_turns(review.context, review.turns):
            messages += [{"role": "user", "content": turn}, {"role": "assistant", "content": "+"}]
        ids = checkpoint.tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"]
        with torch.inference_mode():
            logits = checkpoint.network(torch.tensor([ids])).logits[0, -1]
        marks = checkpoint.tokenizer.convert_tokens_to_ids(list(review.marks))
        assert score.logprobs == pytest.approx(logits[marks].log_softmax(-1).tolist(), abs=1e-3)
        lengths.append(len(ids))
    assert sum(score.tokens for score in scores) < computed * sum(lengths)


@pytest.mark.model
def test_equal_samples_are_computed_once_and_others_as_if_alone():
    requests = [GenerationRequest(STORY, "Tell me more.", 10, 0.7, seed) for seed in (1, 1, 1, 2, 3)]

    async def work(model):
        alone = [each for request in requests[2:] for each in await model.generate([request])]
        return alone, await model.generate(requests)

    alone, together = using_model(work)
    assert [each.text for each in together] == [alone[0].text] * 2 + [each.text for each in alone]
    assert sum(each.tokens for each in together) <= sum(each.tokens for each in alone[1:]) + alone[1].tokens


@pytest.mark.model
def test_a_request_that_goes_on_from_the_last_reads_only_what_is_new():
    known = "Ana believes that the coin is under the mat. " * 10

    async def work(model):
        return [
            (await model.generate([GenerationRequest(STORY, known + end, 1)]))[0] for end in ("Who?", "Why?")
        ]

    first, second = using_model(work)
    assert first.tokens > 100 and second.tokens < 15


@pytest.mark.train
@pytest.mark.parametrize("rows", [pytest.param("stock", marks=pytest.mark.release), "shared"])
def test_llamafactory_trains_on_the_tokens_that_are_scored(tmp_path, monkeypatch, rows):
    monkeypatch.chdir(tmp_path)
    tiny = save_random(tmp_path / "tiny", "llama")
    settings = config(tmp_path, f"verifier: {{questions: 2}}\ntrain: {{rows: {rows}}}")
    explore("verifier", "data", "--out", "v", "--stories", 3, *settings)
    assert "1 unseen story" in " ".join(explore("verifier", "train", "v", "--model", tiny).stdout.split())

    async def sent(turns):
        settings = settings_for("v/train/model", system_prompt=VERIFIER_SYSTEM_PROMPT)
        async with open_model(settings) as model:
            seen = []
            model._engine.read = lambda _, readings, nested: (
                seen.extend(readings) or [[-1, -2]] * len(readings)
            )
            await model.review(make_step_queries("", turns))
            return seen

    scored = {}
    for line in lines_in("v/conversations/train.jsonl"):
        texts = [each["content"] for each in line["conversations"][1:]]
        for reading, mark in zip(asyncio.run(sent(texts[::2])), texts[1::2], strict=True):
            scored[reading.tokens] = reading.wanted["+-".index(mark)]
    assert len(set(scored.values())) == 2
    if rows == "stock":
        assert dict(stock_marks(tmp_path)) == scored
    else:
        assert sorted(shared_marks()) == sorted(scored.items())
    assert "already trained" in explore("verifier", "train", "v", "--model", tiny).stderr


@pytest.mark.train
def test_contrasts_train_a_start_and_leave_the_verifier_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explore("verifier", "data", "--out", "v", "--stories", 3, *config(tmp_path, "verifier: {questions: 2}"))
    command = ("verifier", "train", "v", "--contrasts", "--model", save_random(tmp_path / "tiny", "llama"))
    assert "give one" in explore(*command, "--writer", status=2).stderr
    said = " ".join(explore(*command).stdout.split())
    assert "4 contrast" in said and f"--model {Path.cwd() / 'v/contrasts/train/model'}" in said
    assert read_provenance("v/contrasts/train/model").system_prompt == VERIFIER_SYSTEM_PROMPT
    assert not Path("v/train").exists()


def lines_in(file):
    return list(map(json.loads, Path(file).read_text().splitlines()))


def stock_marks(folder):
    """What comes before each reply that has a loss, and its first token."""
    arguments = yaml.safe_load(Path("v/train/llamafactory.yaml").read_text()) | {"output_dir": "out"}
    [rows] = through_llamafactory("tokens", folder, arguments)
    for row in rows:
        for at, (before, label) in enumerate(pairwise(row["labels"]), 1):
            if before < 0 <= label:
                yield tuple(row["ids"][:at]), label


def shared_marks():
    for row in lines_in("v/train/data/training_data.jsonl"):
        for reply in row["replies"]:
            path = dict(zip(row["depths"], row["tokens"][: reply["after"][0] + 1], strict=False))
            yield (
                tuple(path[depth] for depth in range(row["depths"][reply["after"][0]] + 1)),
                reply["wanted"][0],
            )
