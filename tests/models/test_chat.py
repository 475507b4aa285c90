"""Chat templates, dates, thoughts and spellings, through both backends."""

import asyncio
from datetime import date

import pytest
from pydantic import ValidationError

from explore.config.loading import load_settings
from explore.core.errors import ModelError
from explore.models import chat as chat_module
from explore.models.backends import open_model
from explore.models.protocol import Completion
from explore.prompts.render import (
    PLAIN_SYSTEM_PROMPT,
    QWEN_SYSTEM_PROMPT,
    GenerationRequest,
    StepQuery,
    TurnFormat,
)
from explore.settings.schema import ModelSettings
from tests.chat_templates import ChatServer, with_template
from tests.models.local import test_backend as test_local
from tests.models.served.test_vllm import PROMPTS, score
from tests.simulated import SimulatedTarget

EMPTY_THOUGHT = "<think>\n\n</think>\n\n"
ASKED, REPLY = "<system>Be brief.\n<user>", "\n<assistant>\n"
FRAMES = [
    ("plain", "Be brief.", TurnFormat(ASKED, REPLY)),
    ("plain", "", TurnFormat("<user>", REPLY)),
    ("dated", "Be brief.", TurnFormat(f"Today is 04 March 2021.\n{ASKED}", REPLY)),
    ("dated by default", "Be brief.", TurnFormat(ASKED, REPLY)),
    ("dated by default", "", TurnFormat("Today is 04 March 2021.\n<user>", REPLY)),
    ("switch", "Be brief.", TurnFormat(ASKED, REPLY + EMPTY_THOUGHT)),
    ("always thinks", "Be brief.", TurnFormat(ASKED, REPLY + EMPTY_THOUGHT)),
    ("channels", "Be brief.", TurnFormat(ASKED, REPLY + "<final>")),
    ("refuses system", "Be brief.", TurnFormat("<user>Be brief.\n\n", REPLY)),
    ("drops system", "Be brief.", TurnFormat("<user>Be brief.\n\n", REPLY)),
]
each_frame = pytest.mark.parametrize(("template", "system", "frame"), FRAMES)


def serving(template="plain"):
    return ChatServer(SimulatedTarget(), template)


def using(settings, call):
    async def run():
        async with open_model(settings) as model:
            return await call(model)

    return asyncio.run(run())


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return test_local.save_random(tmp_path_factory.mktemp("tiny"), "llama")


@each_frame
def test_a_served_template_is_adapted(template, system, frame):
    with serving(template) as server:
        model, _ = score(server, PROMPTS[:1], system_prompt=system, date=date(2021, 3, 4))
    assert server.prompts[-1].startswith(f"{frame.before}A story.")
    assert server.prompts[-1].endswith(f"letter only.{frame.after}")
    assert (model.identity.style.date is not None) == ("Today" in frame.before)


@pytest.mark.model
@each_frame
def test_a_template_in_this_process_is_adapted_alike(tiny, template, system, frame):
    settings = test_local.settings_for(
        with_template(tiny, template), system_prompt=system, date=date(2021, 3, 4)
    )
    model, _ = test_local.score(settings)
    assert model.frame == frame
    assert (model.identity.style.date is not None) == ("Today" in frame.before)


@pytest.mark.parametrize("template", ["switch", "always thinks", "drops system"])
def test_a_template_can_be_used_as_it_is(template):
    with serving(template) as server:
        score(server, PROMPTS[:1], system_prompt="Be brief.", chat_template="as-is")
    assert "</think>" not in server.prompts[-1]
    assert ("Be brief." in server.prompts[-1]) == (template != "drops system")


def test_every_turn_of_a_review_has_thinking_off():
    with serving("switch") as server:
        settings = ModelSettings(model=server.url)

        async def review(model):
            server.next_logits = lambda text: ChatServer.next_logits(server, server.prompts[0])
            return await model.review([StepQuery("A story.", ("One.", "Two."))])

        using(settings, review)
    assert server.prompts[-1].endswith(f"One.{REPLY}{EMPTY_THOUGHT}+\n<user>Two.{REPLY}{EMPTY_THOUGHT}")


@pytest.mark.parametrize(
    ("root", "given", "sent"),
    [
        ("/models/Qwen2-7B-Instruct", {}, QWEN_SYSTEM_PROMPT),
        ("/models/granite", {}, PLAIN_SYSTEM_PROMPT),
        ("/models/base", {"qwen_prompt": True}, QWEN_SYSTEM_PROMPT),
    ],
)
def test_only_a_qwen_is_told_that_it_is_one(server, root, given, sent):
    server.models[0]["root"] = root
    score(server, **given)
    assert server.prompts[-1].startswith(f"<system>{sent}\n")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Today Date: 09 May 2030", "Today Date: 04 March 2021"),
        ("Today's Date: May 09, 2030.", "Today's Date: March 04, 2021."),
        ("It is Thursday, May 9, 2030", "It is Thursday, March 4, 2021"),
        ("Friday, 2030-05-10 there", "Thursday, 2021-03-04 there"),
        (
            "Up to 2023-10-01. 2030-05-09 follows 2030-05-08",
            "Up to 2023-10-01. 2021-03-04 follows 2021-03-03",
        ),
        ("Cutoff: May 2030, or 19 May 2030", "Cutoff: May 2030, or 19 May 2030"),
    ],
)
def test_a_servers_date_is_replaced(monkeypatch, text, expected):
    monkeypatch.setattr(chat_module, "today", lambda: date(2030, 5, 9))
    assert chat_module.shift_dates(text, date(2021, 3, 4)) == expected


def test_a_date_in_the_system_prompt_is_left_alone(server):
    system = f"The exam is on {chat_module.today()}."
    model, _ = score(server, system_prompt=system, date=date(2021, 3, 4))
    assert system in server.prompts[-1] and model.identity.style.date is None


@pytest.mark.parametrize(
    ("text", "said", "complete"),
    [
        (" As it is. ", " As it is. ", True),
        ("<think>\nHm.\n</think>\n\nYes.", "Yes.", True),
        ("Hm.</think>Yes.", "Yes.", True),
        ("One. <think>Hm.</think> Two. [THINK]Hm.[/THINK]", "One. Two.", True),
        ("<think>Hm.</think><response>Yes.</response>", "Yes.", True),
        ("<think>Hm, and", "", False),
        ("Yes. <think>Or", "Yes.", False),
    ],
)
def test_thoughts_are_taken_out(text, said, complete):
    assert Completion(text, True, 3).spoken() == Completion(said, complete, 3)


@pytest.mark.parametrize(
    ("use", "written", "said"),
    [
        ("adapted", "<think>Hm.</think>Yes.<|end|>", "Yes."),
        ("as-is", "Hm.</think>Yes.", "Yes."),
        ("as-is", "Hm", ""),
    ],
)
def test_a_servers_thoughts_reach_no_reply(use, written, said):
    with serving("always thinks") as server:
        server.write = lambda text, body: written
        settings = ModelSettings(model=server.url, chat_template=use)
        [reply] = using(settings, lambda model: model.generate([GenerationRequest("", "Well?", 50)]))
    assert (reply.text, reply.complete) == (said, bool(said))
    assert server.requests[-1]["skip_special_tokens"] is False


@pytest.mark.model
def test_thoughts_between_special_tokens_reach_no_reply(tmp_path, monkeypatch):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(test_local.save_random(tmp_path, "llama", vocab_size=49160))
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    tokenizer.save_pretrained(tmp_path)
    tokens = iter(tokenizer.encode("<think>Hm.</think>Yes<|im_start|>.<|im_end|>"))
    monkeypatch.setattr("explore.models.local.engine.Sampler._pick", lambda self, logits: next(tokens))
    [reply] = using(
        test_local.settings_for(tmp_path), lambda model: model.generate([GenerationRequest("", "Well?", 50)])
    )
    assert (reply.text, reply.complete) == ("Yes.", True)


@pytest.mark.parametrize("version", ["current", "old"])
def test_capitals_are_summed_on_every_version(version):
    with serving() as server:
        server.version, server.capitals = version, 0.7
        model, scores = score(server)
    assert (model.identity.style.spellings, model.identity.style.answer_prefix) == (("A", "a"), "")
    for found, expected in zip(scores, asyncio.run(server.target.score(PROMPTS)), strict=True):
        assert found.logprobs == pytest.approx(expected.logprobs)
        assert found.mass > 0.9


@pytest.mark.parametrize(("capitals", "ids"), [(0, 26), (0.7, 52)])
def test_a_batch_is_one_request_for_only_the_spellings_in_use(capitals, ids):
    with serving() as server:
        server.capitals = capitals
        score(server, before=server.requests.clear)
    assert [len(body["logprob_token_ids"]) for body in server.requests] == [ids]


@pytest.mark.parametrize(
    ("needs", "prefix"),
    [("", ""), ("Answer:", "Answer:"), ("option is", "The correct option is"), ("never", "")],
)
def test_a_prefix_is_used_only_where_it_helps(needs, prefix):
    with serving() as server:
        server.needs = needs
        model, scores = score(server)
    assert model.identity.style.answer_prefix == prefix and server.prompts[-1].endswith(REPLY + prefix)
    assert (scores[-1].mass > 0.9) == (needs != "never")


def test_choices_that_are_set_are_kept_or_refused(server):
    model, _ = score(server, answer_prefix="Letter: ", spellings=("A", "a"))
    assert model.identity.style.reply("c") == "Letter:C" and server.prompts[-1].endswith("\nLetter:")
    with pytest.raises(ModelError, match="Leave answer_prefix and spellings unset"):
        score(server, spellings=(" a",))
    with pytest.raises(ValidationError, match="each once"):
        ModelSettings(spellings=("a", "a"))


def test_a_config_keeps_the_case_and_spaces_of_spellings(tmp_path):
    (tmp_path / "config.yaml").write_text(
        "target: {spellings: [' A', A], date: 2021-03-04, system_prompt: ''}"
    )
    target = load_settings(str(tmp_path / "config.yaml"), {}).target
    assert (target.spellings, target.date, target.system_prompt) == ((" A", "A"), date(2021, 3, 4), "")


def test_replicas_follow_the_first_ones_choices():
    with serving() as first, serving() as second:
        first.capitals = 0.5
        settings = ModelSettings(model=f"{first.url},{second.url}")
        second.capitals = 0.001
        using(settings, lambda model: model.check())
    assert len(second.requests[-1]["logprob_token_ids"]) == len(first.requests[-1]["logprob_token_ids"]) == 12
