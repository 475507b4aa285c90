"""Real LLaMA-Factory on the CPU. `make test-train` installs it."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from explore.config.loading import load_settings
from explore.models.backends import open_model
from explore.prompts.render import Prompt, render_question, render_story
from explore.runs.run import Run
from explore.system.processes import find_executable
from explore.train import recipe
from explore.train.llamafactory import write_config
from tests.chat_templates import with_template
from tests.cli.support import brief, config, explore, spawn
from tests.fake_vllm import parse
from tests.models.local.test_backend import LAPTOP, PROMPTS, save_random, score, settings_for

pytestmark = pytest.mark.train

LETTERS = "answer_prefix: 'Answer:', spellings: [' A', ' a']"


def through_llamafactory(task, folder, *configs):
    files = [folder / f"{number}.yaml" for number in range(len(configs))]
    for file, arguments in zip(files, configs, strict=True):
        write_config(file, arguments)
    python = find_executable("llamafactory-cli", "train").with_name("python")
    command = [python, "-P", Path(__file__).with_name("pipeline.py"), task, *files]
    environment = os.environ | {"HF_DATASETS_CACHE": str(folder / "cache"), "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Qwen2's architecture with random weights, and SmolLM2's real tokenizer."""
    return save_random(tmp_path_factory.mktemp("tiny"))


def searched(run, model, scoring, mix="{shares: {published: 0}}"):
    target = f"target: {{system_prompt: '{LAPTOP.system_prompt}', {LETTERS}}}"
    settings = config(run.parent, f"{target}\ntrain: {{mix: {mix}}}")
    explore(
        "search",
        "--target",
        model,
        "--scoring",
        scoring,
        "--limit",
        1,
        "--budget",
        20,
        "--run",
        run,
        *settings,
    )
    explore("judge", run, "--judge", "none")
    return run


def sent_at_inference(model, scoring, prompts):
    """The tokens that the in-process backend really gives its engine, up to where the reply starts."""

    settings = settings_for(model, scoring=scoring, answer_prefix="Answer:", spellings=(" A", " a"))

    async def spy():
        async with open_model(settings) as backend:
            sent = []
            backend._engine.read = lambda _, readings: (
                sent.append(readings[0]) or [list(range(-len(each.wanted), 0)) for each in readings]
            )
            for prompt in prompts:
                await backend.score([prompt])
            return backend, [list(reading.tokens[: reading.after[0] + 1]) for reading in sent]

    return asyncio.run(spy())


@pytest.mark.parametrize("scoring", ["letter", "cloze"])
def test_training_sees_the_tokens_that_inference_sends(tiny, run, tmp_path, story, scoring):
    searched(run, tiny, scoring)
    real_tokenizer = config(tmp_path, f"train: {{model: {LAPTOP.model}}}")
    done = explore("export", run, "--format", "training", "--out", tmp_path / "data", *real_tokenizer)
    rows = list(map(json.loads, (tmp_path / "data" / "training_data.jsonl").read_text().splitlines()))
    common = {
        "model_name_or_path": LAPTOP.model,
        "stage": "sft",
        "do_train": True,
        "use_cpu": True,
        "cutoff_len": 4096,
    }
    common |= {
        "dataset": "training_data",
        "dataset_dir": str(tmp_path / "data"),
        "output_dir": str(tmp_path / "out"),
    }
    smollm2, qwen = through_llamafactory(
        "tokens", tmp_path, common | {"template": "smollm2"}, common | {"template": "qwen"}
    )

    turns = [[*row.get("history", []), [row["input"], row["output"]]] for row in rows]
    prompts = [
        parse(f"<user>{asked}")
        if scoring == "letter"
        else Prompt(render_story(story), asked.rpartition("Question: ")[2], (reply,))
        for (asked, reply), *_ in turns
    ]
    model, sent = sent_at_inference(LAPTOP.model, scoring, prompts)
    decode = model._checkpoint.tokenizer.decode
    assert len(sent) == (2 if scoring == "letter" else 1)
    for prompt, tokens, row, other, said in zip(prompts, sent, smollm2, qwen, turns, strict=True):
        start = next(at for at, label in enumerate(row["labels"]) if label != -100)
        assert row["ids"][: len(tokens)] == tokens
        assert decode(tokens[start:]) == ("Answer:" if scoring == "letter" else "")
        assert decode(other["ids"]).startswith(
            model.frame.wrap(render_question(prompt, scoring)) + said[0][1]
        )
        assert decode([at for at in row["labels"] if at != -100]) == "".join(
            f"{reply}<|im_end|>\n" for _, reply in said
        )
    assert f"{sum(len(row['ids']) for row in smollm2):,} tokens" in done.stdout


@pytest.mark.release
@pytest.mark.parametrize(("template", "name"), [("granite", "granite3"), ("thinking", "empty")])
def test_other_templates_train_on_the_tokens_that_inference_sends(run, tmp_path, template, name):
    model = with_template(save_random(tmp_path / "model", "llama"), template)
    searched(run, model, "letter")
    done = explore("export", run, "--format", "training", "--out", tmp_path / "data")
    assert f"template: {name}" in done.stdout
    arguments = {"model_name_or_path": str(model), "stage": "sft", "do_train": True, "use_cpu": True}
    arguments |= {"dataset": "training_data", "dataset_dir": str(tmp_path / "data"), "cutoff_len": 4096}
    [rows] = through_llamafactory(
        "tokens", tmp_path, arguments | {"template": name, "output_dir": str(tmp_path / "out")}
    )
    lines = (tmp_path / "data" / "training_data.jsonl").read_text().splitlines()
    asked = [json.loads(line)["input"] for line in lines]
    prompts = [parse("<user>" + text[text.index("Characters: ") :]) for text in asked]
    backend, sent = sent_at_inference(model, "letter", prompts)
    for row, tokens in zip(rows, sent, strict=True):
        assert row["ids"][: len(tokens)] == tokens
        assert row["labels"][len(tokens)] in backend._letters.tokens[" A"]


def test_the_gpu_recipes_pass_llamafactorys_parser(run, tmp_path):
    configs = []
    for name in ("full", "lora"):
        settings = load_settings("qwen2-8gpu", {"train.recipe": name})
        _, chosen = recipe.choose_arguments(settings.train, 8)
        paths = {"model_name_or_path": settings.target.weights, "dataset": "data", "output_dir": str(run)}
        configs.append(recipe.complete_arguments(chosen, settings, settings.train.template) | paths)
    assert json.loads(Path(configs[0]["deepspeed"]).read_text())["zero_optimization"]["stage"] == 3
    assert through_llamafactory("parsed", tmp_path, *configs) == [
        ["full", "qwen", 1e-5, True],
        ["lora", "qwen", 1e-4, True],
    ]


@pytest.mark.parametrize("name", [pytest.param("cpu", marks=pytest.mark.release), "cpu-lora"])
def test_a_few_steps_change_a_models_scores(short_corpus, tmp_path, name):
    # LoRA keeps SmolLM2's bfloat16, which most CPUs take minutes over.
    base = LAPTOP.model if name == "cpu" else save_random(tmp_path / "base", "llama", rope_theta=100000)
    run, search = (
        tmp_path / "a run, with spaces",
        (short_corpus, "--limit", 1, "--budget", 10, *brief(tmp_path)),
    )
    explore("search", *search, "--target", base, "--scoring", "cloze", "--run", run)
    explore("judge", run, "--judge", "none")
    (tmp_path / "mine.yaml").write_text("max_steps: 3\nlearning_rate: 3e-4\ndataset: alpaca_en\n")
    done = explore("train", run, "--recipe", name, "--overlay", tmp_path / "mine.yaml")
    assert "yours are ignored: dataset" in done.stderr and "3/3 steps, loss" in done.stderr
    model = run / "train" / "model"
    assert json.loads((model / "config.json").read_text())["rope_theta"] == 100000
    assert not list((run / "train" / "output").glob("checkpoint-*"))
    before, after = (score(settings_for(each), PROMPTS)[1] for each in (base, model))
    gaps = [
        abs(x - y)
        for b, a in zip(before, after, strict=True)
        for x, y in zip(b.logprobs, a.logprobs, strict=True)
    ]
    assert 0.01 < max(gaps) < 20
    assert "cloze scoring" in explore("search", *search, "--target", model, "--run", tmp_path / "next").stdout


@pytest.mark.release
def test_killed_training_resumes_to_the_same_weights(tiny, run, tmp_path):
    from safetensors.torch import load_file

    whole = shutil.copytree(searched(run, tiny, "letter", "{}"), tmp_path / "whole")
    flags = config(
        tmp_path, "train: {cutoff: 1400, arguments: {max_steps: 8, save_steps: 2, save_total_limit: 9}}"
    )
    process = spawn("train", run, *flags)
    output = run / "train" / "output"
    while not (output / "checkpoint-2" / "trainer_state.json").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    (output / "checkpoint-7").mkdir()
    assert "learning_rate was" in explore("train", run, "--recipe", "cpu-lora", status=1).stderr
    done = explore("train", run, *flags)
    assert "Resuming from" in done.stderr and "Removing checkpoint-7" in done.stderr
    steps = [
        json.loads(line)["current_steps"] for line in (output / "trainer_log.jsonl").read_text().splitlines()
    ]
    assert steps.count(1) == 1
    explore("train", whole, *flags)
    resumed, straight = (load_file(each / "train" / "model" / "model.safetensors") for each in (run, whole))
    assert max(float((resumed[name] - straight[name]).abs().max()) for name in straight) < 1e-5


def test_shared_rows_on_two_processes_take_the_step_of_stock_rows(short_corpus, run, tmp_path, monkeypatch):
    from safetensors.torch import load_file

    base = save_random(tmp_path / "base", "llama")
    flags = brief(
        tmp_path,
        f"target: {{{LETTERS}, dtype: float32}}\ntrain: {{mix: {{learned: true, shares: {{published: 0}}}}}}",
    )
    explore("search", short_corpus, "--target", base, "--limit", 2, "--budget", 40, "--run", run, *flags)
    explore("judge", run, "--judge", "none")
    stock = shutil.copytree(run, tmp_path / "stock")
    step = "optim: sgd, learning_rate: 1, max_grad_norm: 0, lr_scheduler_type: constant"

    def train(run, rows, arguments):
        flags = config(tmp_path, f"train: {{rows: {rows}, arguments: {{{step}, {arguments}}}}}")
        explore("train", run, *flags)
        files = Run(run).training
        loss = json.loads((files.output / "train_results.json").read_text())["train_loss"]
        return json.loads(files.report.read_text()), loss, load_file(files.model / "model.safetensors")

    one, loss, expected = train(stock, "stock", "gradient_accumulation_steps: 8")
    for name, value in {"FORCE_TORCHRUN": "1", "NPROC_PER_NODE": "2", "GLOO_SOCKET_IFNAME": "lo"}.items():
        monkeypatch.setenv(name, value)
    other, shared_loss, found = train(
        run, "shared", "disable_gradient_checkpointing: false, ddp_backend: gloo"
    )
    assert (one["rows"], other["rows"]) == (8, 2) and other["tokens"] < one["tokens"]
    assert "world size: 2" in (run / "train" / "log.txt").read_text()
    assert shared_loss == pytest.approx(loss, rel=1e-5)
    for name, before in load_file(base / "model.safetensors").items():
        assert (found[name] - expected[name]).norm() < 1e-3 * (expected[name] - before).norm()


def test_llamafactorys_own_error_is_shown(tiny, run, tmp_path):
    searched(run, tiny, "cloze")
    done = explore("train", run, *config(tmp_path, "train: {arguments: {lerning_rate: 1}}"), status=1)
    assert "ValueError" in done.stderr and "lerning_rate" in done.stderr
