"""SIMULATED chat servers, in the shapes and with the faults that the real ones are known for."""

import json

import numpy as np

from tests.fake_vllm import TURN, VOCABULARY, refusal
from tests.loopback import Loopback
from tests.scripted import VERDICT

OPENAI_FIELDS = {
    *("model", "messages", "max_tokens", "temperature", "top_p", "seed", "presence_penalty"),
    *("frequency_penalty", "logprobs", "top_logprobs", "response_format"),
}
REASONING_FIELDS = {"model", "messages", "max_completion_tokens", "seed", "response_format"}
NOT_FOUND = 404, b"404 page not found", {}
# Each is laid over the defaults of `FakeChat`.
SERVERS = {
    "llama.cpp": {
        "cap": VOCABULARY,
        "over_cap": "clamp",
        "prefills": True,
        "pages": {"/tokenize": (200, {"tokens": []}, {}), "/lora-adapters": (200, [], {})},
    },
    "Ollama": {"models": [{"id": "served:latest", "owned_by": "library"}], "long": "cut"},
    "SGLang": {
        "cap": VOCABULARY,
        "over_cap": "clamp",
        "prefills": True,
        "models": [{"id": "served", "root": "weights", "owned_by": "sglang"}],
        "pages": {"/tokenize": (200, {"tokens": [1]}, {}), "/detokenize": (200, {"text": "?"}, {})},
    },
    "TGI": {
        "cap": 5,
        "bad_request": 422,
        "after_temperature": True,
        "elsewhere": refusal(422, "missing inputs"),
    },
    "LM Studio": {"lists": lambda top: None, "elsewhere": (200, {"error": "Unexpected endpoint"}, {})},
    "OpenAI": {
        "fields": OPENAI_FIELDS,
        "lists": lambda top: [each | {"logprob": -9999.0} if each["logprob"] < -11 else each for each in top],
        "answers_as": "served-2030-01-01",
    },
    "OpenAI reasoning": {"fields": REASONING_FIELDS, "thought": 300},
    "Azure": {"fields": OPENAI_FIELDS, "cap": 5, "over_cap": "clamp", "elsewhere": refusal(401, "no access")},
    "OpenRouter": {"lists": lambda top: [], "long": "halve", "elsewhere": (200, b"<html>", {})},
    "LiteLLM": {"lists": lambda top: None, "api": ""},
}


class FakeChat(Loopback):
    """`brain` is a fake vLLM that need not run, and a token is a character. `lists` alters the top tokens.

    `long` is what becomes of a prompt past `context`. `fault(body)` may give a reply in place of the usual.
    """

    cap, over_cap, bad_request = 20, "refuse", 400
    api, elsewhere, key = "/v1", NOT_FOUND, None
    fields, prefills, after_temperature = None, False, False
    context, long = 100_000, "refuse"
    system, controls = "read", ()
    thought, counts, answers_as, least_temperature = 0, True, None, 1

    def __init__(self, brain, kind=None, **changes):
        self.brain, self.requests, self.pages = brain, [], {}
        self.models = [{"id": "served"}]
        self.lists, self.fault = lambda top: top, lambda body: False
        vars(self).update(SERVERS.get(kind, {}) | changes)

    @property
    def about_stories(self):
        return [
            body
            for body in self.requests
            if "Scenario " in json.dumps(body) and "Question" in json.dumps(body)
        ]

    def answer(self, path, body, headers):
        if self.key and headers["Authorization"] != f"Bearer {self.key}":
            return refusal(401, "wrong key")
        if path == f"{self.api}/models":
            return 200, {"data": self.models}, {}
        if path != f"{self.api}/chat/completions":
            return self.pages.get(path, self.elsewhere)
        self.requests.append(body)
        faulty = self.fault(body)
        return self.refusal_of(body) or self.complete(body) if faulty is False else faulty

    def refusal_of(self, body):
        if self.fields and (unknown := body.keys() - self.fields):
            return refusal(self.bad_request, f"Unsupported parameter: {min(unknown)}")
        if body.get("top_logprobs", 0) > self.cap and self.over_cap == "refuse":
            return refusal(self.bad_request, f"top_logprobs must be between 0 and {self.cap}")
        if self.system == "refuse" and body["messages"][0]["role"] == "system":
            return refusal(self.bad_request, "System role not supported")
        if self.long == "refuse" and len(self.render(body)) > self.context:
            return refusal(self.bad_request, "The request exceeds the available context size")
        return None

    def render(self, body):
        turns = [each for each in body["messages"] if each["role"] != "system" or self.system == "read"]
        prefix = turns.pop()["content"] if self.prefills and turns[-1]["role"] == "assistant" else ""
        text = "".join(f"<{each['role']}>{each['content']}\n" for each in turns) + f"<assistant>\n{prefix}"
        for control in self.controls:
            text = text.replace(control, "\0")
        return text

    def complete(self, body):
        text = self.render(body)
        logits, names = self.next_tokens(text)
        is_choice = "letter only" in text or VERDICT.search(text)
        said = names[int(logits.argmax())] if is_choice else self.write(text, body)
        room = 4 * max(0, (body.get("max_tokens") or body["max_completion_tokens"]) - self.thought)
        choice = {
            "message": {"role": "assistant", "content": said[:room]},
            "finish_reason": "stop" if len(said) <= room else "length",
            "logprobs": self.logprobs(logits, names, body) if body.get("logprobs") else None,
        }
        usage = {"prompt_tokens": self.read(len(text)), "completion_tokens": 1 + self.thought}
        reply = {"model": self.answers_as or body["model"], "choices": [choice]}
        return 200, reply | ({"usage": usage} if self.counts else {}), {}

    def read(self, length):
        while self.long == "halve" and length > self.context:
            length -= self.context // 2
        return min(length, self.context)

    def next_tokens(self, text):
        names = list(map(chr, range(VOCABULARY)))
        if text.count("letter only") > 1:  # It is a prompt twice over.
            text = ""
        if VERDICT.search(text):
            names[ord("Y")], names[ord("N")] = "Yes", "No"
        elif not TURN.search(text):
            return -np.arange(VOCABULARY, dtype=float), names
        return self.brain.next_logits(text), names

    def write(self, text, body):
        if "Question: " in text:
            return self.brain.write(text, body)
        return '{"word": "zq7"}' if "response_format" in body else "Hello."

    def logprobs(self, logits, names, body):
        logits = logits / max(self.least_temperature, body.get("temperature", 1))
        logprobs = logits - np.logaddexp.reduce(logits)
        shown = np.argsort(-logprobs, kind="stable")[: min(self.cap, body["top_logprobs"])]
        top = [{"token": names[at], "logprob": float(logprobs[at])} for at in shown]
        if self.after_temperature and body.get("temperature") == 0:
            top = [top[0] | {"logprob": 0.0}, *(each | {"logprob": None} for each in top[1:])]
        return None if (top := self.lists(top)) is None else {"content": [{"top_logprobs": top}]}
