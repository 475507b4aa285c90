"""Chooses LLaMA-Factory's template, so that it trains on exactly the text that the model is later sent."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from explore.core.errors import ExploreError
from explore.models.chat import Chat, Turn
from explore.models.thoughts import without_thoughts

log = logging.getLogger(__name__)

# It adds nothing to a row, so rows can hold the model's own template, rendered.
VERBATIM = "empty"
_CHATML = "<|im_start|>{}\n{}<|im_end|>\n"
# How each renders a turn, given a system prompt.
_TURNS = {
    "qwen": _CHATML,
    "smollm2": _CHATML,
    "chatml": _CHATML,
    "granite3": "<|start_of_role|>{}<|end_of_role|>{}<|end_of_text|>\n",
}


@dataclass(frozen=True)
class Layout:
    """`template` is None for data whose user will choose one."""

    chat: Chat
    template: str | None

    @property
    def system_prompt(self) -> str:
        return "" if self.template == VERBATIM else self.chat.system_prompt

    @property
    def is_checked(self) -> bool:
        """Whether the template is known to render what the model's own does."""
        return self.template in (*_TURNS, VERBATIM)

    async def written(self, turns: Sequence[Turn]) -> Sequence[Turn]:
        if self.template != VERBATIM:
            return turns
        # LLaMA-Factory tokenizes the two apart, and a blank line may split otherwise when text follows it.
        prefix = self.chat.style.answer_prefix
        return [
            (asked + prefix, reply.removeprefix(prefix)) if reply.startswith(prefix) else (asked, reply)
            for asked, reply in await self.chat.rendered(turns)
        ]


async def training_layout(chat: Chat, wanted: str | None, preferred: str | None = None) -> Layout:
    """Unless one is `wanted`, the `preferred` template is used if it fits."""
    fitting = await _fitting(chat)
    if wanted is None:
        return Layout(chat, preferred if preferred in fitting else next(iter(fitting), VERBATIM))
    if wanted in _TURNS and wanted not in fitting:
        raise ExploreError(
            f"With this system prompt, the model does not chat in the template '{wanted}'. Correct "
            f"train.template, or set it to '{VERBATIM}' to have rows rendered in the model's own."
        )
    if wanted not in (*_TURNS, VERBATIM):
        log.warning("Check that LLaMA-Factory's '%s' renders what this model's own template does.", wanted)
    return Layout(chat, wanted)


async def export_layout(chat: Chat, wanted: str | None) -> Layout:
    """Rows stay bare turns, unless they need what a template of LLaMA-Factory's would not reproduce."""
    after = (await chat.frame()).after
    is_plain = chat.system_prompt and chat.has_system_role and without_thoughts(after) == after
    if is_plain and not chat.style.date and not await _fitting(chat):
        return Layout(chat, wanted)
    return await training_layout(chat, wanted)


async def _fitting(chat: Chat) -> list[str]:
    """Given no system prompt, LLaMA-Factory may put in one of its own."""
    if not chat.system_prompt:
        return []
    [(asked, reply)] = await chat.rendered([("USER", "REPLY")])
    turns = (("system", chat.system_prompt), ("user", "USER"), ("assistant", "REPLY"))
    texts = {name: "".join(form.format(*turn) for turn in turns) for name, form in _TURNS.items()}
    names = [name for name, text in texts.items() if text == asked + reply]
    if "smollm2" in names and "SmolLM" in (await replace(chat, system_prompt="").frame()).before:
        return ["smollm2", *names]
    return names
