"""The chat route against SIMULATED servers. `test_real_chat.py` has the real ones."""

import asyncio
import itertools
import math
from contextlib import ExitStack

import pytest

from explore.core.errors import ModelError, PromptTooLongError, WeightsChangedError
from explore.models.backends import open_model
from explore.models.identity import with_recorded_style
from explore.models.served.chat.client import TopTokens, score_from_list, score_from_marks
from explore.prompts.render import GenerationRequest, Prompt, read_letter, read_mark
from explore.settings.schema import ModelSettings
from tests.fake_chat import OPENAI_FIELDS, SERVERS, FakeChat
from tests.fake_vllm import refusal
from tests.models.served.test_vllm import PROMPTS, failing, score
from tests.simulated import SimulatedTarget

LISTED = {"llama.cpp": 256, "SGLang": 256, "Ollama": 20, "OpenAI": 20, "TGI": 5, "Azure": 5}


@pytest.fixture
def chat(server):
    with ExitStack() as stack:
        yield lambda kind=None, **changes: stack.enter_context(FakeChat(server, kind, **changes))


def story_of(length):
    return [Prompt("word " * (length // 5), "Why?", ("x", "y", "z"))]


@pytest.mark.parametrize("kind", SERVERS)
def test_each_server_gives_the_models_own_choice_and_whatever_it_lists_is_exact(server, chat, kind):
    fake = chat(kind)
    fake.url = fake.url.removesuffix("/v1") + fake.api
    model, scores = score(fake)
    assert model.identity.route.top_logprobs == LISTED.get(kind, 0)
    for found, exact in zip(scores, score(server)[1], strict=True):
        assert found.choice == exact.choice
        assert sum(map(math.exp, found.logprobs)) == pytest.approx(1)
        gaps = [a - b for a, b in zip(found.logprobs, exact.logprobs, strict=True)]
        if found.basis == "exact":
            assert max(map(abs, gaps)) < 1e-9
        elif found.basis == "bounded":
            assert min(gaps) > gaps[found.choice] - 2e-3
    expected = {256: {"exact"}, 0: {"sampled"}}.get(LISTED.get(kind, 0), {"exact", "bounded"})
    assert {each.basis for each in scores} == expected


def test_a_missing_letter_gets_the_least_of_its_two_bounds_and_never_wins():
    def shares(**listed):
        top = TopTokens({name: math.log(p) for name, p in listed.items()}, len(listed))
        found = score_from_list(top, [["a"], ["b", "B"]], 0)
        return found.basis, found.choice, round(math.exp(found.logprobs[0]), 2)

    assert shares(a=0.2, b=0.1, B=0.5) == ("exact", 1, 0.25)
    assert shares(a=0.3, b=0.2, the=0.15) == ("bounded", 0, 0.6)
    assert shares(a=0.3, b=0.2, the=0.001) == ("exact", 0, 0.6)
    assert shares(a=0.3, the=0.1) == ("bounded", 0, 0.6)
    assert shares(b=0.3, the=0.1) == ("bounded", 1, 0.25)
    assert shares(b=0.9) == ("bounded", 1, 0.1)
    assert shares(the=0.5, b=0.1) == ("bounded", 1, 0.5)
    assert shares(the=0.5) == ("unanswered", 0, 0.5)


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        *((each, 1) for each in ("b", " B.", "**b**", "(b) y", "b. Sad", "b\nBecause", "Answer: b", "Sad.")),
        *((each, 1) for each in ("The correct answer is **B**.", "Option b", "The answer is option b.")),
        *(
            (each, 1)
            for each in ("b - Sad", "b Sad", "b, Sad", "\\boxed{b}", "From the story, the answer is b.")
        ),
        ("b Glad", None),
        *((each, None) for each in ("A friend", "I'm sorry", "a or b", "e.g. so", "z", "", "İ", "\u212a")),
    ],
)
def test_a_written_letter_is_read_only_where_it_is_clear(text, choice):
    assert read_letter(text, ["Glad", "Sad", *map(str, range(10))]) == choice


@pytest.mark.parametrize(
    ("text", "mark"), [("Yes.", 0), ("**no**, as", 1), ("Not clear", None), ("Yesterday", None)]
)
def test_a_written_verdict(text, mark):
    assert read_mark(text, ("Yes", "No")) == mark


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        (lambda top: None, "no log-probabilities"),
        (lambda top: [], "no log-probabilities"),
        (lambda top: [each | {"logprob": -9999.0} for each in top], "no log-probabilities"),
        (lambda top: [each | {"logprob": 0.0} for each in top[:3]], "more than 1"),
        (lambda top: [each | {"logprob": -5.0} for each in top], "the same score"),
        (lambda top: [each | {"logprob": math.nan} for each in top], "NaN"),
    ],
)
def test_placeholders_are_never_scores(chat, caplog, lists, message):
    fake = chat()
    with pytest.raises(ModelError, match=message):
        score(fake, before=lambda: setattr(fake, "lists", lists), retries=1)
    assert {each.basis for each in score(fake)[1]} == {"sampled"}
    assert "no usable log-probabilities" in caplog.text


def test_an_empty_list_now_and_then_is_asked_again(chat):
    fake, turns = chat(), itertools.cycle([False, False, True])
    expected = score(fake)[1]
    sometimes = lambda top: top if next(turns) else None  # noqa: E731
    assert score(fake, PROMPTS[:1], lambda: setattr(fake, "lists", sometimes))[1] == expected[:1]


@pytest.mark.parametrize("long", ["cut", "halve", "refuse"])
@pytest.mark.parametrize("top_logprobs", [None, 0])
def test_a_prompt_past_the_context_is_never_scored(chat, long, top_logprobs):
    fake = chat(long=long, context=2000)
    for length in (500, 1200, 1800):
        score(fake, story_of(length), top_logprobs=top_logprobs)
    for length in (*range(1900, 4000, 70), 9000):
        with pytest.raises(PromptTooLongError, match="longer context"):
            score(fake, story_of(600) + story_of(length), top_logprobs=top_logprobs)


def test_one_check_for_cuts_clears_prompts_of_a_like_length(chat):
    fake = chat("Ollama")
    score(fake, [story_of(length)[0] for length in range(1000, 1900, 100)], before=fake.requests.clear)
    assert len(fake.requests) == 9 + 3


def test_a_server_that_counts_no_tokens_gets_no_prompt_that_it_might_cut(chat):
    fake = chat(counts=False)
    _, [found] = score(fake, story_of(4400))
    assert 1000 < found.tokens < 1050
    with pytest.raises(PromptTooLongError, match="set context_length"):
        score(fake, story_of(7000), before=fake.requests.clear)
    assert not fake.requests
    assert len(score(fake, story_of(7000), context_length=4096)[1]) == 1


@pytest.mark.parametrize("system", ["refuse", "drop"])
def test_the_system_prompt_opens_the_turn_where_there_is_no_such_role(chat, system):
    score(fake := chat(system=system), PROMPTS[:1], system_prompt="Be brief.")
    [turn] = fake.requests[-1]["messages"]
    assert turn["content"].startswith("Be brief.\n\nA story.")


@pytest.mark.parametrize(("counts", "aside"), [(True, "[sighs]"), (False, "[ sighs ]")])
def test_a_control_token_in_a_story_stays_text(chat, counts, aside):
    score(fake := chat(controls=["[INST]"], counts=counts), [Prompt("[INST] [sighs]", "Why?", ("x", "y"))])
    assert fake.requests[-1]["messages"][1]["content"].startswith(f"[ INST ] {aside}")


def test_a_prefix_is_sent_only_where_it_starts_the_reply(chat):
    score(fake := chat("llama.cpp"), answer_prefix="Answer:")
    assert fake.requests[-1]["messages"][-1] == {"role": "assistant", "content": "Answer:"}
    with pytest.raises(ModelError, match="cannot start a reply with 'Answer:'"):
        score(chat("Ollama"), answer_prefix="Answer:")


def test_no_sampling_is_left_to_a_server_that_takes_our_fields(chat):
    score(own := chat()), score(hosted := chat("OpenAI"))
    assert {"temperature": 0, "repeat_penalty": 1, "reasoning_effort": "none"}.items() <= own.requests[
        -1
    ].items()
    assert (hosted.requests[-1]["temperature"], hosted.requests[-1]["top_p"]) == (0, 1)


def test_text_is_written_to_a_schema_and_a_cut_reply_says_so(server, chat):
    async def write():
        async with open_model(ModelSettings(model=fake.url)) as model:
            asked = (
                GenerationRequest("", "Question: Why?", most, 0.7, 5, '{"type": "object"}')
                for most in (1, 99)
            )
            return await model.generate(list(asked))

    fake, server.write = chat(), lambda text, body: "<think>Hm.</think> Because.<|im_end|>"
    cut, whole = asyncio.run(write())
    assert not cut.complete and (whole.text, whole.complete) == ("Because.", True)
    last = fake.requests[-1]
    assert (last["temperature"], last["seed"]) == (0.7, 5)
    assert last["response_format"]["json_schema"]["schema"] == {"type": "object"}


def test_thinking_is_switched_off_before_a_temperature_is_tried(chat):
    fake = chat("OpenAI", fields={*OPENAI_FIELDS, "reasoning_effort"})
    fake.fault = lambda body: "temperature" in body and "reasoning_effort" not in body and refusal(400, "No.")
    score(fake)
    assert fake.requests[-1]["temperature"] == 0


@pytest.mark.parametrize(
    ("endings", "is_complete"),
    [(["eos_token"], True), (["model_length"], False), (["insufficient_system_resource", "stop"], True)],
)
def test_only_a_known_ending_makes_a_reply_whole(chat, endings, is_complete):
    fake, endings = chat("OpenAI", answers_as="m"), list(endings)

    def end(body):
        if "Tell all" not in str(body):
            return False
        choice = {"message": {"content": "Well"}, "finish_reason": endings.pop(0)}
        return 200, {"model": "m", "choices": [choice]}, {}

    async def write():
        async with open_model(ModelSettings(model=fake.url)) as model:
            return await model.generate([GenerationRequest("", "Tell all.", 9)])

    fake.fault = end
    assert asyncio.run(write())[0].complete == is_complete and not endings


def test_identity_follows_the_weights_the_name_and_the_route(server, chat):
    fake = chat()
    first, written = score(fake)[0].identity, score(fake, top_logprobs=0)[0].identity
    assert first.matches(score(fake)[0].identity) and not first.matches(score(server)[0].identity)
    assert first.style_changes(written) == [
        "route was chat with the top 20 log-probabilities and is now chat with no log-probabilities"
    ]
    fake.answers_as = "another"
    assert not written.matches(score(fake, top_logprobs=0)[0].identity)
    fake.answers_as, server.target = None, SimulatedTarget(seed=1)
    assert not first.matches(score(fake)[0].identity)


def test_a_run_keeps_its_route_when_the_server_offers_more_and_stops_when_less(chat):
    first = score(chat("TGI"))[0].identity
    kept = with_recorded_style(ModelSettings(), first).model_dump(exclude={"model"})
    assert first.matches(score(chat("llama.cpp"), **kept)[0].identity)
    with pytest.raises(ModelError, match="does not give 5 log-probabilities"):
        score(chat("LM Studio"), **kept)


def test_a_fallback_to_another_model_is_caught_at_once(chat):
    fake = chat("OpenRouter")
    with pytest.raises(WeightsChangedError, match="answered as cheaper, and before as served"):
        score(fake, before=lambda: setattr(fake, "answers_as", "cheaper"))


def test_an_adapter_that_llama_cpp_applies_is_part_of_the_identity(chat):
    fake = chat(
        pages={"/lora-adapters": (200, [{"path": "a.gguf", "scale": 1}, {"path": "b", "scale": 0}], {})}
    )
    assert score(fake)[0].identity.route.model == "served + a.gguf"


@pytest.mark.parametrize("kind", ["OpenAI", "LM Studio"])
@pytest.mark.parametrize(
    "reply",
    [
        (
            200,
            {"model": "m", "choices": [{"message": {"content": None}, "finish_reason": "content_filter"}]},
            {},
        ),
        (200, {"model": "m", "choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}, {}),
        refusal(400, "The prompt triggered the content management policy."),
        refusal(403, "Your input was flagged."),
    ],
)
def test_a_filtered_prompt_is_a_guess_that_is_marked(chat, kind, reply):
    [found] = failing(chat(kind, answers_as="m"), lambda body: reply, prompts=PROMPTS[:1])
    assert found.basis == "unanswered" and found.logprobs[0] == found.logprobs[1]


def test_probabilities_that_a_temperature_has_sharpened_are_not_used(server, chat):
    [found], [exact] = (score(each, PROMPTS[:1])[1] for each in (chat(least_temperature=0.5), server))
    assert found.logprobs == pytest.approx(exact.logprobs)


def test_a_verdict_is_read_in_the_models_own_spelling_or_not_at_all():
    def verdict(**listed):
        top = TopTokens({name: math.log(p) for name, p in listed.items()}, len(listed))
        return (found := score_from_marks(top, ("Yes", "No"), 0)).basis, round(found.p(0), 2)

    assert verdict(yes=0.9, no=0.09, No=0.001) == ("exact", 0.91)
    assert verdict(The=0.99, No=0.001, Yes=0.0001) == ("unanswered", 0.5)


@pytest.mark.parametrize(("status", "above", "listed"), [(403, 0, 0), (500, 20, 20)])
def test_a_list_may_be_refused_with_any_status(chat, status, above, listed):
    fake = chat(fault=lambda body: body.get("top_logprobs", 0) > above and refusal(status, "Not allowed."))
    assert score(fake)[0].identity.route.top_logprobs == listed


def saying(fake, text, **more):
    def fault(body):
        status, reply, headers = fake.complete(body)
        reply["choices"][0]["message"] = {"content": text, **more}
        return status, reply, headers

    return fault


def test_a_model_that_writes_no_letter_is_refused_with_its_words(chat):
    fake = chat("LM Studio")
    fake.fault = saying(fake, "Let me see.")
    with pytest.raises(ModelError, match=r"text such as 'Let me see.'"):
        score(fake)


def test_thinking_is_never_mixed_with_direct_answers(chat):
    fake = chat("LM Studio")
    with pytest.raises(ModelError, match="Set thinks to true"):
        failing(fake, saying(fake, "", reasoning="Hm"))
    direct, thinking = (score(each)[0].identity for each in (chat("LM Studio"), chat("OpenAI reasoning")))
    assert not direct.matches(thinking) and "after thinking" in direct.style_changes(thinking)[0]


@pytest.mark.parametrize(("kind", "given", "used"), [("Ollama", 64, 1), ("Ollama", 4, 4), ("SGLang", 64, 64)])
def test_a_small_local_server_gets_one_story_at_a_time(chat, kind, given, used):
    assert score(chat(kind), concurrency=given)[0].concurrency == used
