"""Chat templates with the habits of real ones, and a fake server that renders them."""

import jinja2
import numpy as np

from explore.models import chat as chat_module
from tests.fake_vllm import FakeVllm, refusal

_TURNS = "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}"
_REPLY = "{% if add_generation_prompt %}<assistant>\nOPENING{% endif %}"
_CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
_CHATML_REPLY = "{% if add_generation_prompt %}<|im_start|>assistant\nOPENING{% endif %}"
_DATE = "Today is {{ strftime_now('%d %B %Y') }}.\n"
_SWITCH = "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
_NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
_PLAIN = _TURNS + _REPLY.replace("OPENING", "")

TEMPLATES = {
    "plain": _PLAIN,
    "dated": _DATE + _PLAIN,
    "dated by default": "{% if messages[0].role != 'system' %}" + _DATE + "{% endif %}" + _PLAIN,
    "switch": _TURNS + _REPLY.replace("OPENING", _SWITCH),
    "always thinks": _TURNS + _REPLY.replace("OPENING", "<think>\n"),
    "channels": _PLAIN.replace("{{ m.content }}", "{{ '\n<final>' * (m.role == 'assistant') + m.content }}"),
    "refuses system": _NO_SYSTEM + _PLAIN,
    "drops system": _PLAIN.replace("in messages", "in messages if m.role != 'system'"),
    "thinking": _DATE + _CHATML + _CHATML_REPLY.replace("OPENING", _SWITCH),
    "awkward": _NO_SYSTEM + _DATE + _CHATML + _CHATML_REPLY.replace("OPENING", _SWITCH),
    "granite": (
        "{% for m in messages %}<|start_of_role|>{{ m.role }}<|end_of_role|>{{ m.content }}<|end_of_text|>\n"
        "{% endfor %}{% if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}"
    ),
}


def with_template(folder, name):
    (folder / "chat_template.jinja").write_text(TEMPLATES[name])
    return folder


def _raise(message):
    raise jinja2.TemplateError(message)


class ChatServer(FakeVllm):
    """`capitals` is the share of each letter that goes to its capital. With `needs`, the model starts a
    sentence unless the prompt ends in that."""

    def __init__(self, target, template):
        super().__init__(target)
        self.template, self.capitals, self.needs = jinja2.Template(TEMPLATES[template]), 0, ""

    def tokenize(self, body):
        if "messages" not in body:
            return super().tokenize(body)
        tools = {"strftime_now": chat_module.today().strftime, "raise_exception": _raise}
        try:
            text = self.template.render(body | body.get("chat_template_kwargs", {}) | tools)
        except jinja2.TemplateError as error:
            return refusal(400, str(error))
        return super().tokenize({"prompt": text})

    def next_logits(self, text):
        logits = super().next_logits(text)
        logits[ord("0") : ord("9") + 1] -= 8
        if self.capitals:
            letters = logits[ord("a") : ord("z") + 1]
            logits[ord("A") : ord("Z") + 1] = letters + np.log(self.capitals)
            letters += np.log(1 - self.capitals)
        if not text.endswith(self.needs):
            logits[ord("!")] = 8
        return logits
