import asyncio

import pytest

from explore.models.backends import open_model
from explore.prompts.render import GenerationRequest, Prompt
from explore.settings.schema import ModelSettings, Settings
from explore.train.base_model import TrainingTemplate, load_base
from explore.train.rows import StockRowMaker
from tests.models.local.test_backend import LAPTOP, save_random, score, settings_for

QUOTING, SPACED = "Ana typed <repo_name> in <b>.", "Ana typed < repo_name > in <b>."


@pytest.mark.model
@pytest.mark.parametrize("scoring", ["letter", "cloze"])
def test_a_tokenizers_own_tokens_stay_text_in_process(tmp_path, scoring):
    prompts = [Prompt(text, f"Who? {text}", (text, "Ben")) for text in (QUOTING, SPACED)]
    quoting, spaced = score(settings_for(save_random(tmp_path), scoring=scoring), prompts)[1]
    assert quoting.logprobs == pytest.approx(spaced.logprobs, abs=1e-4)


@pytest.mark.model
def test_and_in_training_rows():
    async def rows():
        maker = StockRowMaker(
            Settings(), TrainingTemplate(await load_base(LAPTOP.model).chat(LAPTOP), "smollm2")
        )
        await maker._add_row("story", [(QUOTING, QUOTING)], [("question", "hard")])
        return maker.rows

    assert asyncio.run(rows())[0].turns == ((SPACED, SPACED),)


def test_and_on_a_server_whose_replies_lose_them(server):
    async def ask():
        async with open_model(ModelSettings(model=server.url)) as model:
            await model.score([Prompt(QUOTING, "Who?", ("Ana", "Ben"))])
            return await model.generate([GenerationRequest(QUOTING, "Who?", 99)])

    plain = server.tokenize
    server.tokenize = lambda body: (
        (200, {"tokens": [3]}, {}) if body.get("prompt") == "<repo_name>" else plain(body)
    )
    server.write = lambda text, body: "<b>Ana<repo_name>"
    assert asyncio.run(ask())[0].text == "<b>Ana"
    assert [SPACED in text for text in server.prompts if "Ana typed" in text] == [True, True]
