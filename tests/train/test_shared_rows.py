"""Shared rows and the launcher's loss, against a plain forward pass over each example alone."""

import asyncio
import json
import math
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from explore.config.loading import load_settings
from explore.prompts.render import Prompt, render_story
from explore.settings.schema import TrainSettings
from explore.stories.story import Story
from explore.train.base_model import TrainingTemplate, load_base
from explore.train.dataset import TrainingData, build_shared_dataset, build_stock_dataset
from explore.train.mix import Example, StoryExamples, make_plain_examples
from explore.train.recipe import MASKABLE, unroll_epochs
from explore.train.rows import Conversation
from tests.models.local.test_backend import LAPTOP, STORY, save_random, score, settings_for

pytestmark = pytest.mark.model

EXAMPLES = (
    Example("a", "Where is the coin?", "In the vase", ("Under the mat", "In the garden"), "hard"),
    Example("a", "Where is the coin?", "In the vase", ("Gone",), "published"),
    Example("b", "Where will Ana look?", "Under the mat", ("In the vase", "Nowhere"), "published"),
    Example("c", "Who moved it?", "Ben", ("Ana",), "rationale", "Ben moves it to the vase, so it is Ben."),
)
SHORT = [
    StoryExamples(Story.of_text("one", STORY), EXAMPLES),
    StoryExamples(Story.of_text("two", "Cy hides a coin. " * 60), EXAMPLES[1:3]),
]


@pytest.fixture(scope="module")
def base():
    return load_base(LAPTOP.model)


@pytest.fixture
def build(base):
    def build(by_story, scoring="letter", make=build_shared_dataset, tokens=None, conversations=(), **train):
        flags = {f"train.{name}": value for name, value in train.items()}
        settings = load_settings(None, {"target.scoring": scoring, **flags})
        layout = TrainingTemplate(asyncio.run(base.chat(settings.target)), "smollm2")
        shares = None if conversations else settings.train.mix.loss_shares
        return asyncio.run(make(TrainingData(by_story, conversations, shares, tokens), settings, layout))

    return build


def lines_of(dataset):
    return [row.line(dataset.weights).decode() for row in dataset.rows]


def network_of(folder, attention="sdpa"):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation=attention)


def launcher_loss(network, lines):
    from explore.train.launcher.explore_launcher.loss import collate, row_loss

    return row_loss(network, collate(lines), network.dtype)


def gradients(network, loss):
    import torch

    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(network.parameters()))])


def separate_loss(network, row):
    """Each reply is read back from the tree as a text of its own."""
    import torch

    loss = 0
    for reply in row["replies"]:
        last = dict(zip(row["depths"], row["tokens"][: reply["after"][0] + 1], strict=False))
        prompt = [last[depth] for depth in range(row["depths"][reply["after"][0]] + 1)]
        tokens, count = torch.tensor([prompt + reply["wanted"]]), len(reply["wanted"])
        logits = network(tokens, logits_to_keep=count + 1).logits[0, :-1]
        loss += reply["weight"] * torch.nn.functional.cross_entropy(
            logits, tokens[0, -count:], reduction="sum"
        )
    return loss


@pytest.mark.parametrize(
    ("family", "attention"), [*((each, "sdpa") for each in MASKABLE), ("qwen2", "eager"), ("qwen2", "cpu")]
)
def test_loss_and_gradients_equal_those_of_separate_rows(build, tmp_path, monkeypatch, family, attention):
    from explore.train.launcher.explore_launcher import cpu_kernels

    save_random(tmp_path, family, sliding_window=None, pad_token_id=0, bos_token_id=1, eos_token_id=2)
    network, lines = network_of(tmp_path, attention.replace("cpu", "sdpa")), lines_of(build(SHORT))
    expected = sum(separate_loss(network, json.loads(line)) for line in lines) / len(lines)
    expected_gradients = gradients(network, expected)
    if attention == "cpu":
        monkeypatch.setattr(cpu_kernels.ALL_ATTENTION_FUNCTIONS, "_local_mapping", {})
        monkeypatch.setattr(cpu_kernels, "_LEAST_WEIGHTS", 0)
        cpu_kernels.speed_up(network)
    found = launcher_loss(network, lines)
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    assert (gradients(network, found) - expected_gradients).norm() < 1e-4 * expected_gradients.norm()


@pytest.mark.parametrize("family", ["qwen2", "granite"])
def test_bfloat16_on_a_cpu_changes_only_the_rounding(build, tmp_path, monkeypatch, family):
    import torch

    from explore.train.launcher.explore_launcher import cpu_kernels

    save_random(tmp_path, family, initializer_range=0.15)
    network, lines = network_of(tmp_path), lines_of(build(SHORT))
    exact = gradients(network, launcher_loss(network, lines))

    def error():
        with torch.autocast("cpu", torch.bfloat16):
            loss = launcher_loss(network, lines)
        return (gradients(network, loss) - exact).norm() / exact.norm()

    with_torchs_kernels = error()
    monkeypatch.setattr(cpu_kernels.ALL_ATTENTION_FUNCTIONS, "_local_mapping", {})
    cpu_kernels.speed_up(network)
    assert error() < 1.5 * with_torchs_kernels < 0.2


@pytest.mark.parametrize(("dtype", "most"), [("float32", 1e-4), ("bfloat16", 0.1)])
def test_gradients_on_cuda_equal_those_of_separate_rows_on_a_cpu(build, tmp_path, dtype, most):
    import torch

    from explore.train.launcher.explore_launcher.loss import collate, row_loss

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    network = network_of(save_random(tmp_path, hidden_size=512, initializer_range=0.05))
    lines = lines_of(build(SHORT))
    expected = gradients(network, sum(separate_loss(network, json.loads(row)) for row in lines) / len(lines))
    network.to("cuda", getattr(torch, dtype)).train().gradient_checkpointing_enable({"use_reentrant": False})
    batch = {name: value if name == "rows" else value.cuda() for name, value in collate(lines).items()}
    found = gradients(network, row_loss(network, batch, network.dtype)).cpu()
    error = (found - expected).norm() / expected.norm()
    print(f"\n{dtype}: the gradient is off by {error:.1e} of its norm")
    assert error < most


@pytest.mark.parametrize("example", [EXAMPLES[0], replace(EXAMPLES[1], is_ranked=True)])
def test_the_listwise_loss_is_that_of_a_quarter_of_the_score_that_cloze_gives(build, tmp_path, example):
    story, model = SHORT[0].story, save_random(tmp_path, "llama")
    [row] = map(json.loads, lines_of(build([StoryExamples(story, (example,))], "cloze")))
    prompt = Prompt(render_story(story), example.question, (example.answer, *example.distractors))
    _, [scored] = score(settings_for(model, scoring="cloze"), [prompt])
    expected = math.log(sum(math.exp(each / 4) for each in scored.logprobs)) - scored.logprobs[0] / 4
    if example.is_ranked:
        expected = 0.6 * expected + separate_loss(network_of(model), row).item()
    assert launcher_loss(network_of(model), [json.dumps(row)]).item() == pytest.approx(expected, abs=1e-3)


def test_ranked_published_questions_divide_their_share_between_the_losses(build):
    many = replace(EXAMPLES[0], distractors=("Here", "There", "Gone", "Lost"))
    examples = (many, *(replace(each, is_ranked=True) for each in EXAMPLES[1:3]))
    shares = {"shares": {"published": 8, "hard": 2}}
    [row] = map(json.loads, lines_of(build([StoryExamples(SHORT[0].story, examples)], "cloze", mix=shares)))
    assert sum(each["weight"] * len(each["wanted"]) for each in row["replies"]) == pytest.approx(0.32)
    assert sorted(each["weight"] for each in row["rankings"]) == pytest.approx([0.2, 0.24, 0.24])
    assert sorted(len(each["asked"]) for each in row["rankings"]) == [2, 3, 3]


def test_plain_sft_has_the_same_losses_as_a_round(build, story):
    by_story = make_plain_examples([story], load_settings(None, {"target.scoring": "cloze"}))
    rankings = [json.loads(line)["rankings"] for line in lines_of(build(by_story, "cloze"))]
    assert sum(map(len, rankings)) == pytest.approx(len(by_story[0].examples) / 2, abs=1)


@pytest.mark.parametrize(("shares", "weight"), [(None, 1), ({"published": 2, "edge": 3}, 3)])
def test_stock_rows_have_the_items_and_weights_of_shared_rows_in_fresh_orders(build, shares, weight):
    options = ("Under the mat", "In the garden", "Gone", "Nowhere", "In the box")
    sources = ("published",) * 4 + ("edge",) * 2 + ("hard", "composed", "earlier")
    examples = (Example(str(at), "Where?", "In the vase", options, name) for at, name in enumerate(sources))
    by_story = [StoryExamples(Story.of_text("one", STORY), tuple(examples))]
    shared, stock = (
        build(by_story, make=partial(make, epochs=3), **{"mix.shares": shares})
        for make in (build_shared_dataset, build_stock_dataset)
    )
    copies = Counter(row.questions[0] for row in stock.rows)
    for at, source in enumerate(sources):
        beside = shared.weights[source, "imitation"] / shared.weights["published", "imitation"]
        assert copies[str(at)] / 3 == pytest.approx(beside) == (weight if source == "edge" else 1)
    assert stock.report.shares == pytest.approx(shared.report.shares)
    assert len({(row.questions, row.turns) for row in stock.rows}) >= len(stock.rows) - 1


def test_each_epoch_has_the_same_questions_with_options_in_other_orders(build, story):
    def plain(epochs):
        by_story = make_plain_examples([story], load_settings(None, {}))
        return build(by_story, make=partial(build_shared_dataset, epochs=epochs), cutoff=20_000)

    once, thrice = plain(1), plain(3)
    assert thrice.rows[0] == once.rows[0] and thrice.report == replace(once.report, epochs=3)
    assert [sorted(row.questions) for row in thrice.rows] == [sorted(once.rows[0].questions)] * 3
    assert len({row.tree for row in thrice.rows}) == 3


@pytest.mark.parametrize(
    ("chosen", "written", "passes"),
    [
        ({"num_train_epochs": 2}, 2, 1),
        ({"num_train_epochs": 1.5}, 2, 0.75),
        ({"num_train_epochs": 0.5}, 1, 0.5),
        ({"num_train_epochs": 100}, 1, 100),
        ({"num_train_epochs": 2, "max_steps": 9}, 1, 2),
        ({"num_train_epochs": 2, "max_samples": 9}, 1, 2),
        ({}, 3, 1),
    ],
)
@pytest.mark.parametrize("rows", ["shared", "stock"])
def test_written_epochs_are_gone_through_once(chosen, written, passes, rows):
    epochs, arguments = unroll_epochs(TrainSettings(rows=rows), chosen)
    assert (epochs, arguments["num_train_epochs"]) == (written, passes)
    assert arguments.get("disable_shuffling", False) == (written > 1 and rows == "shared")


def test_a_script_gets_several_epochs_rows_only_if_the_user_has_set_the_epochs():
    epochs = {"num_train_epochs": 2}
    assert unroll_epochs(TrainSettings(script="mine.sh"), epochs) == (1, epochs)
    assert unroll_epochs(TrainSettings(script="mine.sh", arguments=epochs), epochs)[0] == 2


@pytest.mark.parametrize("scoring", ["letter", "cloze"])
def test_each_source_has_its_share_of_the_weights_whatever_its_length(build, scoring):
    dataset = build(SHORT, scoring, mix={"shares": {"published": 5, "hard": 3, "rationale": 2}})
    assert dataset.report.shares == pytest.approx({"published": 0.5, "hard": 0.3, "rationale": 0.2})
    rows = list(map(json.loads, lines_of(dataset)))
    total = sum(each["weight"] * len(each["wanted"]) for row in rows for each in row["replies"])
    ranked = sum(each["weight"] for row in rows for each in row["rankings"])
    assert total + ranked == pytest.approx(len(rows))
    assert ranked / len(rows) == pytest.approx(0.3 if scoring == "cloze" else 0)


def test_a_story_is_split_evenly_at_the_cutoff_and_loses_no_question(build, story):
    plain = make_plain_examples([story], load_settings(None, {}))
    shared, stock = build(plain, cutoff=3000), build(plain, make=build_stock_dataset, cutoff=3000)
    sizes = [row.tokens for row in shared.rows]
    assert len(sizes) > 1 and 0.75 * max(sizes) < min(sizes) and max(sizes) <= 3000
    assert Counter(name for row in shared.rows for name in row.questions) == Counter(
        each.id for each in plain[0].examples
    )
    assert shared.report.asked == shared.report.askable == 71
    assert shared.report.tokens < stock.report.tokens / 3
    cutoff = sorted(row.tokens for row in stock.rows)[40]
    assert len(build(plain, cutoff=cutoff - 1).report.too_long) == sum(
        row.tokens > cutoff for row in stock.rows
    )


@pytest.mark.parametrize("make", [build_stock_dataset, build_shared_dataset])
def test_plain_sft_repeats_its_stories_until_it_has_the_tokens(build, story, make):
    dataset = build(
        make_plain_examples([story], load_settings(None, {})), "cloze", make, tokens=9000, cutoff=1500
    )
    assert abs(dataset.report.tokens - 9000) <= 750
    assert dataset.report.examples["published"] > 71 and dataset.report.shares == {"published": 1}


def test_a_story_that_is_too_long_counts_against_the_coverage(build, story):
    short = replace(story, id="short", scenarios=story.scenarios[:1])
    plain = make_plain_examples([short, story], load_settings(None, {}))
    report = build(plain, "cloze", cutoff=500).report
    assert (report.asked, report.askable) == (71, 142)


def test_conversations_fit_whole_or_not_at_all_and_share_their_beginnings(build):
    from transformers import AutoTokenizer

    start = (("The coin is in the vase. Step 1: [vase]", "+"),)
    conversations = [
        Conversation("one", "hash", "a", "true", (*start, ("Step 2: [mat]", "+"))),
        Conversation("one", "hash", "a", "sampled", (*start, ("Step 2: [vase]", "-"))),
        Conversation("one", "hash", "a", "planted", (*start, ("Step 2: [urn]", "+"), ("And " * 99, "-"))),
    ]
    dataset = build([], conversations=conversations, cutoff=120)
    assert dataset.report.examples == {"sampled": 1, "true": 1} and len(dataset.report.too_long) == 1
    [row] = map(json.loads, lines_of(dataset))
    taught = [AutoTokenizer.from_pretrained(LAPTOP.model).decode(each["wanted"]) for each in row["replies"]]
    assert Counter(each.split("<")[0].strip() for each in taught) == {"+": 2, "-": 1}
