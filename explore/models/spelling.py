"""Finds the tokens in which a model gives an option's letter, and the answer prefix that it needs."""

import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import get_args

import numpy as np

from explore.core.errors import ModelError
from explore.models.chat import Chat, Style, Template, Tokens, spell_letter
from explore.models.identity import PROBES
from explore.prompts.render import Prompt, StepQuery, TurnFormat, render_question
from explore.questions.question import LETTERS
from explore.settings.fields import Spelling
from explore.settings.schema import ModelSettings

log = logging.getLogger(__name__)

_PREFIXES = ("", "Answer:", "The correct option is", "Answer: **")
# The probes are short and easy, so letters must hold far more there than the half that a run warns below.
_ENOUGH_MASS, _LEAST_GAIN = 0.9, 0.1
# Each spelling that is counted makes a server's replies longer, so those that the model never uses are not.
_LEAST_SHARE = 0.002


@dataclass(frozen=True)
class Choices:
    """The tokens that answer a prompt. Each answer has `width` of them in a row, one for each spelling."""

    ids: Tokens
    width: int = 1

    def ids_of(self, answers: int) -> Tokens:
        return self.ids[: answers * self.width]

    def sum_spellings(self, logprobs: list[float]) -> list[float]:
        """Turns each token's log-probability into each answer's."""
        if self.width == 1:
            return logprobs
        with np.errstate(invalid="ignore"):  # The score reports a NaN.
            sums: list[float] = np.logaddexp.reduce(np.reshape(logprobs, (-1, self.width)), axis=1).tolist()
        return sums


# Gives the log-probabilities of that many answers' tokens after each text.
Peek = Callable[[Sequence[str], Choices, int], Awaitable[list[list[float]]]]


@dataclass(frozen=True)
class Letters:
    """How a question is put to one model, and its answer read."""

    frame: TurnFormat
    prefix: str
    tokens: dict[Spelling, Tokens]

    def text(self, prompt: Prompt) -> str:
        return self.frame.wrap(render_question(prompt, "letter")) + self.prefix

    @cached_property
    def choices(self) -> Choices:
        ids = tuple(token for tokens in zip(*self.tokens.values(), strict=True) for token in tokens)
        return Choices(ids, len(self.tokens))

    def record_in(self, style: Style) -> Style:
        return replace(style, answer_prefix=self.prefix, spellings=tuple(self.tokens))


class Marks:
    """How reviews are put to one model, and their marks read. Each is looked up when it is first needed."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._choices: dict[tuple[str, ...], Choices] = {}

    async def texts(self, reviews: Sequence[StepQuery]) -> list[str]:
        has_history = any(len(review.turns) > 1 for review in reviews)
        frame = await (self._chat.marked_frame() if has_history else self._chat.frame())
        return list(map(frame.wrap_review, reviews))

    async def choices(self, marks: tuple[str, ...]) -> Choices:
        if marks not in self._choices:
            text = (await self._chat.frame()).wrap("?")
            plain, *answered = await self._chat.template.encode([text, *(text + mark for mark in marks)])
            ids = [row[len(plain)] for row in answered if row[: len(plain)] == plain and row != plain]
            if len(set(ids)) < len(marks):
                raise ModelError(
                    f"To this model the replies {' and '.join(marks)} do not start with tokens of their "
                    "own. Use another model."
                )
            self._choices[marks] = Choices(tuple(ids))
        return self._choices[marks]


async def find_letters(chat: Chat, settings: ModelSettings, peek: Peek) -> Letters:
    async def probe(letters: Letters) -> list[list[float]]:
        return await peek(list(map(letters.text, PROBES)), letters.choices, len(PROBES[0].options))

    spell = partial(tokenize_letters, chat.template, await chat.frame(), wanted=settings.spellings)
    return await choose_letters(spell, probe, settings)


async def choose_letters(
    spell: Callable[[str], Awaitable[Letters | None]],
    probe: Callable[[Letters], Awaitable[list[list[float]]]],
    settings: ModelSettings,
) -> Letters:
    """What the settings leave open is chosen by how the model answers the probes.

    `spell` gives the letters after a prefix, if the model can be asked so. `probe` peeks at the probes.
    """
    prefixes = _PREFIXES if settings.answer_prefix is None else (settings.answer_prefix,)
    best, most = None, -math.inf
    for prefix in prefixes:
        letters = await spell(prefix)
        if letters is None:
            continue
        if len(prefixes) == 1 and settings.spellings:
            return letters
        mass, shares = _measure_mass(letters, await probe(letters))
        if mass >= most + _LEAST_GAIN:
            best, most = letters if settings.spellings else _keep_used_spellings(letters, shares), mass
        if most >= _ENOUGH_MASS:
            break
    if best is None:
        raise ModelError(
            f"To {settings.model} an option's letter is not one token of its own. Leave answer_prefix and "
            "spellings unset, or load the model in-process and set the scoring to cloze."
        )
    if best.prefix and len(prefixes) > 1:
        log.info("Answers start with %r, after which letters hold %.0f%% or more.", best.prefix, 100 * most)
    return best


async def tokenize_letters(
    template: Template, frame: TurnFormat, prefix: str, wanted: Sequence[Spelling] | None
) -> Letters | None:
    """Tokenizes the `wanted` spellings, or else all that make every letter a token of its own."""
    tokens: dict[Spelling, Tokens] = {}
    for spelling in wanted or get_args(Spelling):
        replies = [spell_letter(letter, spelling) for letter in LETTERS]
        ids = await _reply_tokens(template, frame.wrap("?") + prefix, replies)
        # A tokenizer that ignores case or spaces gives the same tokens again.
        if ids and len(set(ids).difference(*tokens.values())) == len(LETTERS):
            tokens[spelling] = ids
        elif wanted:
            return None
    return Letters(frame, prefix, tokens) if tokens else None


async def _reply_tokens(template: Template, text: str, replies: Sequence[str]) -> Tokens | None:
    plain, *answered = await template.encode([text, text + replies[0]])
    if answered[0][:-1] == plain:
        answered += await template.encode([text + reply for reply in replies[1:]])
    if any(tokens[:-1] != plain for tokens in answered):
        return None
    return tuple(tokens[-1] for tokens in answered)


def _measure_mass(letters: Letters, logprobs: list[list[float]]) -> tuple[float, dict[Spelling, float]]:
    """Returns the least that letters hold of a probe's next token, and each spelling's share of them."""
    masses = np.nan_to_num(np.exp(logprobs)).reshape(len(PROBES), -1, len(letters.tokens)).sum(1)
    shares = masses.sum(0) / (masses.sum() or 1)
    return float(masses.sum(1).min()), dict(zip(letters.tokens, shares.tolist(), strict=True))


def _keep_used_spellings(letters: Letters, shares: dict[Spelling, float]) -> Letters:
    """The model's favourite spelling comes first."""
    first, *others = sorted(shares, key=lambda spelling: -shares[spelling])
    used = [first, *(spelling for spelling in others if shares[spelling] >= _LEAST_SHARE)]
    return replace(letters, tokens={spelling: letters.tokens[spelling] for spelling in used})
