"""Model-written chats, and a scripted annotator that fills in whatever schema it is sent."""

import json
import zlib
from pathlib import Path

import pytest

from tests.fake_vllm import FakeVllm
from tests.simulated import SimulatedTarget

WORDS = (
    "anchor",
    "barley",
    "cobalt",
    "dune",
    "ember",
    "fjord",
    "gravel",
    "heron",
    "ivory",
    "juniper",
    "kelp",
)


def chat(number, roles=("seeker", "supporter")):
    seeker, supporter = roles
    turns = [
        (seeker, "Hello.\n", {}),
        (seeker, f"I lost job {number}.", {}),
        (supporter, "I am here.", {"strategy": "Other"}),
        (seeker, "I cannot sleep.", {"feedback": "4"}),
        (supporter, f"That sounds hard, {WORDS[number]}.", {"strategy": "Reflection of feelings"}),
        (supporter, "Since when?", {"strategy": "Question"}),
        (seeker, "Since May.", {}),
        (supporter, f"Try a long walk, {WORDS[number]}.", {"strategy": "Providing Suggestions"}),
        (seeker, "Thanks.", {}),
    ]
    return {"dialog": [{"speaker": who, "content": text, "annotation": notes} for who, text, notes in turns]}


def lines(path):
    return list(map(json.loads, Path(path).read_text().splitlines()))


class Annotator(FakeVllm):
    """Sadness and fear are 2 and joy is 1. Every other rating that it is asked for is 0, or 3 if mixed."""

    def __init__(self):
        super().__init__(SimulatedTarget())
        self.write = self.fill
        self.change = lambda text, fields: fields

    def fill(self, text, body):
        if "structured_outputs" not in body:
            return "Supporter: Try a short walk." if "from these states" in text else "Oh dear."
        names, fields = body["structured_outputs"]["json"]["properties"], {}
        for name, kind in names.items():
            code = zlib.crc32(f"{name}{text}".encode())
            rating = {"sadness": 2, "fear": 2, "joy": 1}.get(name, 0 if "joy" in names else 3)
            words = f"{WORDS[code % 11]}{code % 997} {WORDS[code // 11 % 11]}{code % 991}"
            fields[name] = words if kind["type"] == "string" else rating
        return json.dumps(self.change(text, fields))

    @property
    def asked(self):
        return [
            text for text in self.prompts if "Answer with the option" not in text and "Say hello" not in text
        ]


@pytest.fixture
def annotator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("chats.json").write_text(json.dumps([chat(0), chat(1, ("speaker", "listener")), chat(2)]))
    with Annotator() as fake:
        yield fake
