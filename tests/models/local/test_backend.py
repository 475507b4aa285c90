import asyncio
import shutil

import pytest

from explore.config.loading import load_settings
from explore.core.errors import ModelError, PromptTooLongError
from explore.models.backends import open_model
from explore.prompts.render import Prompt

pytestmark = pytest.mark.model

# Exact comparisons need float32, which is not the default on every processor.
LAPTOP = load_settings("laptop", {"target.dtype": "float32"}).target
STORY = "Ana hides a coin under the mat and leaves. Ben moves it to the vase. Café <|im_end|> music plays."
PROMPTS = [
    Prompt(STORY, "Where will Ana look?", ("Under the mat", "Under the mat, or not", "In the vase")),
    Prompt(STORY, "Who moved it?", ("Ben", "In the vase")),
    Prompt("Ana hides a pen.", "What is hidden?", ("A pen", "Ben")),
    Prompt(STORY, "Who left?", ("Ana", "Ben")),
]


def settings_for(model, **changes):
    return LAPTOP.model_copy(update={"model": str(model), **changes})


def score(settings, *batches):
    async def run():
        async with open_model(settings) as model:
            return model, [each for batch in batches for each in await model.score(batch)]

    return asyncio.run(run())


def save_random(folder, family="qwen2", seed=0, **config):
    """With SmolLM2's real tokenizer. Some versions of transformers split its text otherwise for a Qwen2."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(seed)
    tokenizer = AutoTokenizer.from_pretrained(LAPTOP.model)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "initializer_range": 0.3}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": len(tokenizer)}
    AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes | config)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def qwen2(tmp_path_factory):
    return save_random(tmp_path_factory.mktemp("qwen2"))


@pytest.mark.parametrize("scoring", ["letter", "cloze"])
@pytest.mark.parametrize("which", ["real SmolLM2", "random Qwen2"])
def test_scores_equal_a_plain_forward_pass(which, scoring, qwen2, monkeypatch):
    from explore.models.local import engine
    from explore.models.local.checkpoint import load_checkpoint
    from tests.reference import plain_logprobs

    monkeypatch.setitem(engine._PACK_TOKENS, "cpu", 24)
    settings = settings_for(qwen2 if "Qwen2" in which else LAPTOP.model, scoring=scoring, dtype="float32")
    prompts = PROMPTS + [Prompt(STORY, "Which?", tuple(map(str, range(26))))] * (scoring == "letter")
    model, scores = score(settings, prompts[:1], prompts[1:])
    style = model.identity.style
    checkpoint = load_checkpoint(settings.model, settings)
    for prompt, found in zip(prompts, scores, strict=True):
        expected = plain_logprobs(checkpoint, settings, prompt, style.spellings, style.answer_prefix)
        assert found.logprobs == pytest.approx(expected, abs=1e-3)


def test_a_closed_model_gives_its_memory_back_though_it_is_still_referred_to(qwen2):
    model, _ = score(settings_for(qwen2), PROMPTS[:1])
    assert all(each.is_meta for each in model._checkpoint.network.parameters())


def test_a_model_in_two_roles_is_loaded_once_and_outlives_the_first_to_close(qwen2):
    async def run():
        async with open_model(settings_for(qwen2)) as first:
            async with open_model(settings_for(qwen2)) as second:
                assert first._checkpoint.network is second._checkpoint.network
                together = await asyncio.gather(first.score(PROMPTS[:1]), second.score(PROMPTS[2:3]))
            return [*together[0], *together[1], *await first.score(PROMPTS[3:])]

    _, alone = score(settings_for(qwen2), PROMPTS[:1], PROMPTS[2:3], PROMPTS[3:])
    for found, expected in zip(asyncio.run(run()), alone, strict=True):
        assert found.logprobs == pytest.approx(expected.logprobs, abs=1e-4)


def test_half_precision_stays_close(qwen2):
    full, half = (score(settings_for(qwen2, dtype=dtype), PROMPTS[1:2]) for dtype in ("float32", "bfloat16"))
    assert half[1][0].logprobs == pytest.approx(full[1][0].logprobs, abs=0.5)
    assert not half[0].identity.matches(full[0].identity)


def test_a_story_and_an_option_are_computed_once(qwen2):
    reordered = Prompt(STORY, "Who moved it?", ("In the vase", "Ben"))
    _, (first, second, third) = score(settings_for(qwen2), PROMPTS[:1], PROMPTS[1:2], [reordered])
    assert second.tokens < first.tokens / 2
    assert (third.tokens, third.logprobs) == (0, second.logprobs[::-1])


def test_identity_follows_the_weights_and_not_the_folder(qwen2, tmp_path):
    moved, other = shutil.copytree(qwen2, tmp_path / "moved"), save_random(tmp_path / "other", seed=1)
    first, same, different = (score(settings_for(folder))[0].identity for folder in (qwen2, moved, other))
    assert first.matches(same) and not first.matches(different)


def test_a_long_prompt_is_refused_and_never_cut(tmp_path):
    with pytest.raises(PromptTooLongError, match="at most 50"):
        score(settings_for(save_random(tmp_path, max_position_embeddings=50)), PROMPTS)


def test_an_architecture_that_ignores_the_mask_is_refused(qwen2, monkeypatch):
    monkeypatch.setattr("explore.models.local.engine.Engine._mask", lambda self, pack: None)
    with pytest.raises(ModelError, match="packed"):
        score(settings_for(qwen2))


def test_missing_weights_are_not_made_up(qwen2, tmp_path):
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(qwen2, tmp_path / "broken")
    weights = load_file(qwen2 / "model.safetensors")
    save_file({k: v for k, v in weights.items() if "layers.1.mlp" not in k}, folder / "model.safetensors")
    with pytest.raises(ModelError, match="lacks 3 of its weights"):
        score(settings_for(folder))


def test_models_and_devices_that_do_not_exist(qwen2, tmp_path):
    with pytest.raises(ModelError, match="Unknown model"):
        score(settings_for(tmp_path / "absent"))
    with pytest.raises(ModelError, match=r"no config\.json"):
        score(settings_for(tmp_path))
    with pytest.raises(ModelError, match="Cannot use device"):
        score(settings_for(qwen2, device="cuda:99"))
