"""The model that training starts from: where it is, its tokenizer, and LLaMA-Factory's template for it."""

import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from explore.errors import ExploreError, ModelError, PromptTooLongError
from explore.models.identity import Identity, hash_model_files
from explore.models.loading import is_url, urls_of
from explore.models.origin import read_origin
from explore.models.replicas import first_answering
from explore.models.server import ServedTokenizer
from explore.settings import ModelSettings, Settings
from explore.stories.corpus import read_json
from explore.train.rows import Messages, Ruler

log = logging.getLogger(__name__)

# Given a system prompt, these three templates all render this.
_CHATML_TEMPLATES = ("qwen", "smollm2", "chatml")
_TURNS = [{"role": role, "content": role.upper()} for role in ("system", "user", "assistant")]
_CHATML = "".join(f"<|im_start|>{turn['role']}\n{turn['content']}<|im_end|>\n" for turn in _TURNS)


@dataclass(frozen=True)
class Base:
    name: str
    folder: Path
    tokenizer: Any

    async def measure(self, messages: Messages) -> int:
        return len(self.tokenizer.encode(self._render(messages), add_special_tokens=False))

    def identity(self) -> Identity:
        """A hub model's weights may not be downloaded yet, but its folder is named after the revision."""
        is_local = Path(self.name).is_dir()
        return Identity(
            self.name, hash_model_files(self.folder) if is_local else f"revision:{self.folder.name}"
        )

    def parameters(self) -> int:
        """Roughly, for a dense decoder such as Qwen2."""
        config, (heads, shared) = self._config(), self.heads()
        width = config["hidden_size"]
        layer = width * (2 * width * (1 + shared / heads) + 3 * config["intermediate_size"])
        embeddings = config["vocab_size"] * width * (1 if config.get("tie_word_embeddings") else 2)
        return int(config["num_hidden_layers"] * layer + embeddings)

    def heads(self) -> tuple[int, int]:
        """The attention heads, and those for keys and values."""
        config = self._config()
        heads = config["num_attention_heads"]
        return heads, config.get("num_key_value_heads") or heads

    def _config(self) -> dict[str, Any]:
        config = read_json(self.folder / "config.json")
        for name in (
            "hidden_size",
            "intermediate_size",
            "num_hidden_layers",
            "num_attention_heads",
            "vocab_size",
        ):
            config.get(name)
        return dict(config.value)

    def template(self, wanted: str | None) -> str:
        is_chatml = self._render(_TURNS) == _CHATML
        if wanted is None and not is_chatml:
            raise ExploreError(f"Set train.template to LLaMA-Factory's template for {self.name}.")
        if wanted is None:
            return "smollm2" if "SmolLM" in self.tokenizer.chat_template else "qwen"
        if wanted in _CHATML_TEMPLATES and not is_chatml:
            raise ExploreError(
                f"{self.name} does not chat in the template '{wanted}'. Correct train.template."
            )
        if wanted not in _CHATML_TEMPLATES:
            log.warning(
                "Check that LLaMA-Factory's '%s' renders what this model's own template does.", wanted
            )
        return wanted

    def _render(self, messages: Messages) -> str:
        try:
            return str(self.tokenizer.apply_chat_template(messages, tokenize=False))
        except Exception as error:  # A template may raise anything.
            raise ModelError(f"The chat template of {self.name} cannot render our turns: {error}") from error


def base_name(settings: Settings) -> str:
    target = settings.target
    name = settings.train.model or (target.weights if is_url(target.model or "") else target.model)
    if name is None or is_url(name):
        raise ExploreError(
            "Training needs weights, not a server. Give their folder or hub name as target.weights, or to "
            "`train --model`."
        )
    return name


def check_is_searched(name: str, searched: Identity) -> None:
    """A folder may have been trained again since it was searched."""
    if searched.tuning and (origin := read_origin(name)):
        is_same = origin.weights == searched.tuning
    else:
        is_known = searched.weights and Path(name).is_dir()
        is_same = not is_known or str(searched.weights).startswith(hash_model_files(Path(name)))
    if not is_same:
        raise ExploreError(
            f"{name} no longer holds the weights that were searched. Say where those are with --model, or "
            "name this folder there to train it anyway."
        )


def load_base(name: str) -> Base:
    # Without this, transformers announces on import that torch is missing, which is fine here.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    from transformers import AutoTokenizer
    from transformers.utils.hub import cached_file

    try:
        folder = Path(str(cached_file(name, "config.json"))).parent
        if not (folder / "config.json").is_file():
            raise FileNotFoundError(name)
        return Base(name, folder, AutoTokenizer.from_pretrained(name))
    except Exception as error:  # Each file format and library has errors of its own.
        raise ModelError(
            f"Cannot read the config and tokenizer of '{name}', as a folder or from the Hugging Face hub. "
            "Check that name, which comes from a flag, or from a model or weights in the config."
        ) from error


@asynccontextmanager
async def any_ruler(settings: Settings) -> AsyncIterator[Ruler]:
    """For data that is trained on elsewhere. A server that is still up saves the need for local files."""
    async with AsyncExitStack() as stack:
        ruler = None
        if settings.train.model is None and is_url(settings.target.model or ""):
            try:
                ruler = await _served_ruler(settings.target, stack)
            except ModelError:
                log.info("The target's server does not answer, so rows are measured with its tokenizer.")
        yield ruler or load_base(base_name(settings)).measure


async def _served_ruler(target: ModelSettings, stack: AsyncExitStack) -> Ruler:
    connection, name, root = await stack.enter_async_context(first_answering(urls_of(target.model), target))
    if root and target.weights and root != target.weights:
        raise ModelError("Another model is served there now.")
    tokenizer = ServedTokenizer(connection, name)

    async def measure(messages: Messages) -> int:
        try:
            return len(await tokenizer.encode(messages=messages, add_generation_prompt=False))
        except PromptTooLongError:
            return sys.maxsize

    return measure
