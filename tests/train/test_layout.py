import asyncio
import random
from datetime import date

import pytest

from explore.core.errors import ExploreError
from explore.settings.schema import ModelSettings, Settings
from explore.train.base_model import choose_training_template, load_base
from explore.train.mix import Example
from explore.train.rows import StockRowMaker
from tests.chat_templates import with_template
from tests.rounds.conftest import save_base


@pytest.fixture
def layout(tmp_path):
    def layout(template, wanted=None, system="Be brief."):
        base = load_base(save_base(tmp_path / "base"))
        if template != "chatml":
            base = load_base(str(with_template(tmp_path / "base", template)))
        chat = asyncio.run(base.chat(ModelSettings(system_prompt=system, date=date(2021, 3, 4))))
        return asyncio.run(choose_training_template(chat, wanted))

    return layout


@pytest.mark.parametrize(
    ("template", "system", "name"),
    [
        ("chatml", "Be brief.", "qwen"),
        ("granite", "Be brief.", "granite3"),
        ("chatml", "", "empty"),
        ("thinking", "Be brief.", "empty"),
        ("refuses system", "Be brief.", "empty"),
    ],
)
def test_llamafactorys_template_is_used_only_where_it_renders_the_same(layout, template, system, name):
    assert layout(template, system=system).template == name


def test_a_template_that_renders_otherwise_is_refused(layout):
    with pytest.raises(ExploreError, match="does not chat in the template 'qwen'"):
        layout("thinking", "qwen")


def test_a_rendered_conversation_has_only_replies_in_its_loss(layout):
    opening = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    assert asyncio.run(layout("awkward").written([("One?", "1"), ("Two?", "2")])) == [
        (f"Today is 04 March 2021.\n<|im_start|>user\nBe brief.\n\nOne?{opening}", "1<|im_end|>\n"),
        (f"<|im_start|>user\nTwo?{opening}", "2<|im_end|>\n"),
    ]


@pytest.mark.parametrize(
    ("rationale", "start"), [("<think>Hm.</think>She saw.", "She saw.\nAnswer: "), ("<think>Hm", "")]
)
def test_a_stored_thought_reaches_no_row(layout, story, rationale, start):
    maker = StockRowMaker(Settings(), layout("chatml"))
    example = Example(
        id="q", question="Who?", answer="Ana", distractors=("Ben",), source="rationale", rationale=rationale
    )
    asyncio.run(maker.add(story, [example], random.Random(0)))
    [(_, reply)] = maker.rows[0].turns
    assert reply in (f"{start}a", f"{start}b")
