import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from explore.questions.question import LETTERS
from tests.cli.support import explore
from tests.real_vllm import free_port
from tests.rounds.stand_in import save_skill

ROOT = Path(__file__).parents[2]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
QWEN2_7B = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28, "vocab_size": 152064}
QWEN2_7B |= {"num_attention_heads": 28, "num_key_value_heads": 4}


def save_base(folder, skill=0.5, **config):
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder.mkdir()
    tokenizer = Tokenizer(
        models.WordLevel({word: at for at, word in enumerate(f"?{LETTERS}")}, unk_token="?")
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    tokenizer_config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    (folder / "config.json").write_text(json.dumps(QWEN2_7B | config))
    save_skill(folder, skill)
    return str(folder)


def is_alive(pid):
    return subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout.strip()[
        :1
    ] not in (b"", b"Z")


class Arena:
    """A workspace and a config, with stand-in programs."""

    def __init__(self, folder, corpus):
        self.folder, self.run, self.workspace = folder, folder / "game", folder / "workspace"
        explore("split", corpus, "--out", self.workspace, "--valid", 2, "--test", 1, "--reference", 0)
        script = folder / "train.sh"
        script.write_text(f'exec "{sys.executable}" -m tests.rounds.stand_in train "$1"')
        self.config = {
            "limit": 2,
            "target": {"model": self.url(), "weights": save_base(folder / "base"), "retries": 0},
            "judge": {"model": "none", "planted": 4, "retries": 0},
            "search": {"budget": 20},
            "train": {"script": str(script)},
            "serve": {"manage": True, "command": [sys.executable, "-m", "tests.rounds.stand_in", "serve"]},
            # It would be one more training in every game. test_schedule.py plays with it.
            "play": {"sft_first": False},
        }

    def url(self):
        return f"http://127.0.0.1:{free_port()}/v1"

    def add_judge(self):
        self.config["judge"] |= {"model": self.url(), "weights": self.config["target"]["weights"]}

    def flags(self):
        (self.folder / "game.yaml").write_text(yaml.safe_dump(self.config))
        return "--config", self.folder / "game.yaml"

    def command(self, name, *flags):
        return name, self.workspace, "--run", self.run, *self.flags(), *flags

    def play(self, *flags, **expected):
        return explore(*self.command("play", *flags), **expected)

    def report(self):
        return json.loads(explore("report", self.run, "--json").stdout)

    def events(self, start=""):
        file = self.folder / "events"
        return [
            line
            for line in (file.read_text().splitlines() if file.exists() else [])
            if line.startswith(start)
        ]

    def names(self, kind):
        return [line.split()[1] for line in self.events(kind)]

    def wait_for(self, start, process):
        while not self.events(start):
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)

    def wait_until_gone(self):
        while self.survivors():
            time.sleep(0.05)

    def survivors(self):
        return [line for line in self.events("serve") + self.events("train") if is_alive(line.split()[2])]


def open_arena(folder, corpus, monkeypatch):
    monkeypatch.setenv("GAME", str(folder))
    monkeypatch.setenv("GAINS", "{}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    return Arena(folder, corpus)


@pytest.fixture
def arena(tmp_path, corpus, monkeypatch):
    return open_arena(tmp_path, corpus, monkeypatch)
