"""What every backend offers, and what wrappers and stages may rely on."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, Protocol

from explore.core.errors import ModelError
from explore.models.identity import Identity
from explore.prompts.render import GenerationRequest, Prompt, StepQuery
from explore.prompts.replies import ends_in_thought, without_thoughts

log = logging.getLogger(__name__)

# Half precision ties a few options now and then, but never this many.
FLAT_OPTIONS = 10
_LEAST_LETTER_MASS = 0.5

# What a score rests on. Only a chat server gives any but the first.
Basis = Literal["exact", "bounded", "sampled", "unanswered"]
_INEXACT: dict[Basis, str] = {
    "bounded": "the server's list of likeliest tokens lacked an offered answer, or a spelling of one that "
    "could matter. A missing answer was given the most that it could have had.",
    "sampled": "the server gave one written answer and no probabilities. So any p_correct is only a share of "
    "right answers.",
    "unanswered": "the model gave none of the offered answers. Each counts as wrong.",
}


@dataclass(frozen=True)
class Score:
    """The log-probability of each offered option, normalised over those options.

    `mass` is the share of the model's next token that went to the offered letters, where that is known.
    `tokens` counts the prompt tokens that a server was sent, or that were computed in-process.
    """

    logprobs: tuple[float, ...]
    mass: float | None = None
    tokens: int = 0
    basis: Basis = "exact"

    @staticmethod
    def of(values: Sequence[float], *, tokens: int, are_logprobs: bool) -> "Score":
        """Normalises a backend's raw values, and refuses those that only a fault can produce."""
        if fault := find_fault(values):
            raise ModelError(f"The model {fault}. Check its weights and dtype.")
        top = max(values)
        total = top + math.log(sum([math.exp(value - top) for value in values]))
        mass = math.exp(min(total, 0)) if are_logprobs and total < 0.01 else None
        return Score(tuple([value - total for value in values]), mass, tokens)

    def p(self, option: int) -> float:
        """A written answer gives the others nothing, though their logarithms must be finite."""
        return float(option == self.choice) if self.basis == "sampled" else math.exp(self.logprobs[option])

    @property
    def choice(self) -> int:
        """The likeliest option, or the first of tied ones."""
        return self.logprobs.index(max(self.logprobs))

    @property
    def answer(self) -> int | None:
        """The choice, if the model made one."""
        return None if self.basis == "unanswered" else self.choice


@dataclass(frozen=True)
class Completion:
    """`complete` is false for text that was cut off. `tokens` counts the prompt's and the reply's."""

    text: str
    complete: bool
    tokens: int = 0

    def spoken(self) -> "Completion":
        """Removes the thoughts. A text that ends inside a thought is not complete."""
        is_complete = self.complete and not ends_in_thought(self.text)
        return Completion(without_thoughts(self.text), is_complete, self.tokens)


class Scorer(Protocol):
    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        """Returns one score a prompt, in order. A failure raises `ModelError`; it is never a score."""


class Model(Scorer, Protocol):
    async def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        """Returns one completion a request, in order. Calls that overlap in time may share a batch."""

    async def review(self, reviews: Sequence[StepQuery]) -> list[Score]:
        """Returns one score a review, over its marks."""


class Backend(Model, Protocol):
    @property
    def identity(self) -> Identity: ...

    @property
    def concurrency(self) -> int:
        """How many stories to work on at once."""

    @property
    def check_cost(self) -> int:
        """The number of prompts that `check` takes."""

    async def check(self) -> None:
        """Raises `WeightsChangedError` unless the weights are still those of `identity`."""


def find_fault(values: Sequence[float]) -> str | None:
    if not math.isfinite(sum(values)):
        return "scored an option as NaN or infinite"
    if len(values) >= FLAT_OPTIONS and values.count(values[0]) == len(values):
        return f"gave {len(values)} options the same score"
    return None


def mean_mass(scores: Sequence[Score]) -> float | None:
    masses = [score.mass for score in scores if score.mass is not None]
    return fmean(masses) if masses else None


def count_inexact(scores: Iterable[Score]) -> Counter[Basis]:
    return Counter(score.basis for score in scores if score.basis != "exact")


def inexact_warnings(counts: Mapping[Basis, int], prompts: int) -> Iterator[str]:
    for basis, text in _INEXACT.items():
        if count := counts.get(basis):
            yield f"In {count:,} of {prompts:,} prompts ({count / prompts:.0%}), {text}"


def warn_of_inexact(bases: Counter[Basis]) -> None:
    """`bases` must count the exact scores too."""
    for text in inexact_warnings(bases, bases.total()):
        log.warning("%s", text)


def low_mass_warning(mass: float) -> str | None:
    if mass >= _LEAST_LETTER_MASS:
        return None
    return (
        f"The offered letters held only {mass:.0%} of the model's next token, so it was mostly about to "
        "reply with something else."
    )


def split_evenly(tokens: int, prompts: int) -> list[int]:
    """Shares the tokens of a batch among its prompts."""
    share, rest = divmod(tokens, prompts)
    return [share + 1] * rest + [share] * (prompts - rest)
