"""The model that training starts from, and the template in which LLaMA-Factory trains it.

The template is chosen so that training sees exactly the text that the model is later sent.
"""

import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from explore.core.errors import ExploreError, ModelError
from explore.models.backends import is_served, urls_of
from explore.models.chat import Chat, LocalTemplate, PromptAndReply, open_chat
from explore.models.identity import Identity, hash_model_files, read_provenance, with_trained_style
from explore.models.served.replicas import connect_to_any_replica
from explore.models.served.vllm import ServedTemplate
from explore.prompts.replies import without_thoughts
from explore.settings.schema import ModelSettings, Settings
from explore.stories.json_fields import Field, read_json

log = logging.getLogger(__name__)

# It adds nothing to a row, so rows can hold the model's own template, rendered.
VERBATIM = "empty"
_CHATML = "<|im_start|>{}\n{}<|im_end|>\n"
# How each template renders a turn, given a system prompt.
_TURNS = {
    "qwen": _CHATML,
    "smollm2": _CHATML,
    "chatml": _CHATML,
    "granite3": "<|start_of_role|>{}<|end_of_role|>{}<|end_of_text|>\n",
}
# We can tell whether these render what the model's own template does.
CHECKED_TEMPLATES = (*_TURNS, VERBATIM)


@dataclass(frozen=True)
class StartingModel:
    name: str
    folder: Path
    tokenizer: Any

    @cached_property
    def _config(self) -> Field:
        return read_json(self.folder / "config.json")

    @property
    def family(self) -> str | None:
        return cast(str | None, self._config.value.get("model_type"))

    @property
    def has_sliding_window(self) -> bool:
        config = self._config.value
        return bool(config.get("sliding_window") and config.get("use_sliding_window", True))

    async def chat(self, target: ModelSettings) -> Chat:
        template = LocalTemplate(self.name, self.tokenizer)
        return await open_chat(template, with_trained_style(target, self.name), self.name, self.family)

    def identity(self) -> Identity:
        """A hub model's weights may not be downloaded yet, but its folder is named after the revision."""
        is_local = Path(self.name).is_dir()
        weights = hash_model_files(self.folder) if is_local else f"revision:{self.folder.name}"
        return Identity(self.name, weights)

    def parameters(self) -> int:
        """Counts them roughly, as for a dense decoder such as Qwen2."""
        names = ("hidden_size", "intermediate_size", "num_hidden_layers", "vocab_size")
        width, inner_width, layers, vocabulary = (self._config.get(name).value for name in names)
        heads, shared = self._count_heads()
        layer = width * (2 * width * (1 + shared / heads) + 3 * inner_width)
        embeddings = vocabulary * width * (1 if self._config.value.get("tie_word_embeddings") else 2)
        return int(layers * layer + embeddings)

    def can_split(self, gpus: int) -> bool:
        """Tells whether vLLM can share its heads among so many GPUs."""
        heads, shared = self._count_heads()
        return heads % gpus == 0 and (shared % gpus == 0 or gpus % shared == 0)

    def _count_heads(self) -> tuple[int, int]:
        """Counts the attention heads, and the heads for keys and values."""
        heads = self._config.get("num_attention_heads").value
        return heads, self._config.value.get("num_key_value_heads") or heads


def base_name(settings: Settings) -> str:
    target = settings.target
    name = settings.train.model or (target.weights if is_served(target.model) else target.model)
    if name is None or is_served(name):
        raise ExploreError(
            "Training needs weights, not a server. Give their folder or hub name as target.weights, or to "
            "`train --model`."
        )
    return name


def check_is_searched(name: str, searched: Identity) -> None:
    """A folder may have been trained again since it was searched."""
    if searched.tuning and (provenance := read_provenance(name)):
        is_same = provenance.weights == searched.tuning
    else:
        is_known = searched.weights and Path(name).is_dir()
        is_same = not is_known or str(searched.weights).startswith(hash_model_files(Path(name)))
    if not is_same:
        raise ExploreError(
            f"{name} no longer holds the weights that were searched. Say where those are with --model, or "
            "name this folder there to train it anyway."
        )


def load_base(name: str) -> StartingModel:
    # Without this, transformers announces on import that torch is missing, which is fine here.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    from transformers import AutoTokenizer
    from transformers.utils.hub import cached_file

    try:
        folder = Path(str(cached_file(name, "config.json"))).parent
        if not (folder / "config.json").is_file():
            raise FileNotFoundError(name)
        return StartingModel(name, folder, AutoTokenizer.from_pretrained(name))
    except Exception as error:  # Each file format and library has errors of its own.
        raise ModelError(
            f"Cannot read the config and tokenizer of '{name}', as a folder or from the Hugging Face hub. "
            "Check that name, which comes from a flag, or from a model or weights in the config."
        ) from error


@asynccontextmanager
async def open_export_chat(settings: Settings) -> AsyncIterator[Chat]:
    """Opens a chat for an export. A server that is still up saves the need for local files."""
    target = settings.target
    async with AsyncExitStack() as stack:
        chat = None
        if settings.train.model is None and urls_of(target.model):
            with suppress(ModelError):
                chat = await _open_served_chat(target, stack)
            if chat is None:
                log.info("The target's server gives no template, so rows are measured with its tokenizer.")
        yield chat or await load_base(base_name(settings)).chat(target)


async def _open_served_chat(target: ModelSettings, stack: AsyncExitStack) -> Chat | None:
    connecting = connect_to_any_replica(urls_of(target.model), target)
    connection, listed = await stack.enter_async_context(connecting)
    is_another_model = listed.root and target.weights and listed.root != target.weights
    if is_another_model or not await (template := ServedTemplate(connection, listed.name)).is_given_out():
        return None
    return await open_chat(template, target, listed.name, listed.root)


@dataclass(frozen=True)
class TrainingTemplate:
    """`template` is None for data whose user will choose one."""

    chat: Chat
    template: str | None

    @property
    def system_prompt(self) -> str:
        return "" if self.template == VERBATIM else self.chat.system_prompt

    async def written(self, turns: Sequence[PromptAndReply]) -> Sequence[PromptAndReply]:
        if self.template != VERBATIM:
            return turns
        # LLaMA-Factory tokenizes the two apart, and a blank line may split otherwise when text follows it.
        prefix = self.chat.style.answer_prefix
        return [
            (asked + prefix, reply.removeprefix(prefix)) if reply.startswith(prefix) else (asked, reply)
            for asked, reply in await self.chat.rendered(turns)
        ]


async def choose_training_template(
    chat: Chat, wanted: str | None, preferred: str | None = None
) -> TrainingTemplate:
    """Unless one is `wanted`, the `preferred` template is used if it fits."""
    fitting = await _find_fitting_templates(chat)
    if wanted is None:
        return TrainingTemplate(chat, preferred if preferred in fitting else next(iter(fitting), VERBATIM))
    if wanted in _TURNS and wanted not in fitting:
        raise ExploreError(
            f"With this system prompt, the model does not chat in the template '{wanted}'. Correct "
            f"train.template, or set it to '{VERBATIM}' to have rows rendered in the model's own."
        )
    if wanted not in CHECKED_TEMPLATES:
        log.warning("Check that LLaMA-Factory's '%s' renders what this model's own template does.", wanted)
    return TrainingTemplate(chat, wanted)


async def choose_export_template(chat: Chat, wanted: str | None) -> TrainingTemplate:
    """Rows stay bare turns, unless they need what a template of LLaMA-Factory's would not reproduce."""
    after = (await chat.frame()).after
    is_plain = chat.system_prompt and chat.has_system_role and without_thoughts(after) == after
    if is_plain and not chat.style.date and not await _find_fitting_templates(chat):
        return TrainingTemplate(chat, wanted)
    return await choose_training_template(chat, wanted)


async def _find_fitting_templates(chat: Chat) -> list[str]:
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
