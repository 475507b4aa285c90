"""Two very small rounds with real LLaMA-Factory, and real vLLM servers that `play` manages."""

import json
import shutil
import socket

import numpy as np
import pytest
import yaml

from explore.models.identity import PROBES
from explore.runs.run import Run
from explore.stories.corpus import EXAMPLES
from tests.cli.support import config, cut_down, explore
from tests.models.test_local import LAPTOP, save_random, score, settings_for
from tests.real_vllm import ENVIRONMENT, PYTHON, free_port

pytestmark = pytest.mark.vllm


@pytest.fixture
def workspace(tmp_path):
    folder = shutil.copytree(EXAMPLES, tmp_path / "workspace")
    for file in folder.glob("*/*/story.json"):
        cut_down(file)
    for file in folder.glob("*/*/question_new.json"):
        file.write_text(json.dumps(dict(list(json.loads(file.read_text()).items())[-6:])))
    return folder


def test_round_2_is_answered_by_round_1s_weights(workspace, run, tmp_path):
    # A tiny Llama with random weights. vLLM needs heads of at least this size.
    sizes = {"hidden_size": 64, "num_attention_heads": 2, "tie_word_embeddings": True}
    port, base = free_port(), str(save_random(tmp_path / "base", "llama", **sizes))
    target = {"model": f"http://127.0.0.1:{port}/v1", "weights": base, "dtype": "float32"}
    target |= {"system_prompt": LAPTOP.system_prompt, "serve_arguments": ["--enforce-eager"]}
    command = [str(PYTHON), "-m", "vllm.entrypoints.openai.api_server", "--model"]
    settings = {
        "target": target,
        "search": {
            "budget": 10,
            "types": {"type_a_what": 1},
            "kind_limits": {"other_story": 0},
            "shortcut_proof": False,
        },
        "train": {"recipe": "cpu", "arguments": {"max_steps": 3, "learning_rate": 1e-3}},
        "serve": {"manage": True, "command": command, "environment": ENVIRONMENT, "max_model_len": 2048},
    }
    flags = (workspace, "--run", run, "--rounds", 2, *config(tmp_path, yaml.safe_dump(settings)))
    assert "'smollm2' renders what the model's own template does" in explore("doctor", *flags).stdout
    done = explore("play", *flags, "--limit", 1, "--patience", 2)
    print(done.stderr, done.stdout)
    socket.create_server(("127.0.0.1", port)).close()

    tuned = {number: run / f"round{number}" / "train" / "model" for number in (1, 2)}
    searched = Run(run / "round2").manifest().stages["search"].model.answers
    gaps = {}
    for number, model in {0: base, **tuned}.items():
        here = score(settings_for(model, scoring="letter", dtype="float32"), PROBES)[1]
        gaps[number] = np.abs(np.concatenate([each.logprobs for each in here]) - searched).max()
    print("Largest gap between round 2's search and each round's weights:", gaps)
    assert gaps[1] < 2e-3 and min(gaps[0], gaps[2]) > 0.05

    explore(
        "infer",
        workspace / "valid",
        "--model",
        tuned[1],
        "--out",
        tmp_path / "here.json",
        "--run",
        tmp_path / "here",
    )
    assert (tmp_path / "here.json").read_text() == (run / "round1" / "valid-direct.json").read_text()
    card = json.loads(explore("score", run / "test.json", "--answers", workspace, "--json").stdout)
    assert card["groups"]["all"]["accuracy"]["count"] == 6
