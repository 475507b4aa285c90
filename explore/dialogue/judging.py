"""The judge's ratings of replies from 1 to 3, weighted by its probabilities.

Has the judge choose between two replies, and tests it on pairs whose better one is known.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from explore.core.errors import PromptTooLongError
from explore.core.stats import ClusteredMean, Difference, Estimate
from explore.dialogue.annotate import JobRunner
from explore.dialogue.chats import SUPPORTER, Exchange, from_other_chats
from explore.dialogue.reply import Reply
from explore.dialogue.states import ChatContext
from explore.models.protocol import Model
from explore.prompts.render import Prompt

log = logging.getLogger(__name__)


QUALITIES = {
    "supportiveness": (
        "It does not support the seeker",
        "It supports the seeker a little",
        "It supports the seeker well",
    ),
    "naturalness": ("It sounds unnatural", "It sounds partly natural", "It sounds just like a person"),
    "coherence": (
        "It does not follow from the chat",
        "It partly follows from the chat",
        "It follows well from the chat",
    ),
}

# By a turn's id and the reply's text, and then by quality.
ReplyRatings = dict[tuple[str, str], dict[str, float]]


async def rate_replies(replies: Sequence[Reply], runner: JobRunner) -> ReplyRatings:
    chats: dict[str, list[Reply]] = defaultdict(list)
    for each in (each for each in replies if each.text):
        chats[each.exchange.chat].append(each)
    jobs = {name: partial(_rate, each) for name, each in chats.items()}
    runner.run.require_run_or_empty_folder()
    with runner.run.locked():
        rated = await runner.map("ratings/model", runner.settings.judge, jobs, per_model=True)
    return {key: value for each in rated.values() for key, value in each.items()}


async def _rate(replies: Sequence[Reply], model: Model) -> ReplyRatings:
    """The scale is offered both ways up, so that a liking for early letters adds nothing."""
    ratings: ReplyRatings = {}
    for reply in replies:
        chat = ChatContext.of(reply.exchange.history)
        context = "\n\n".join((chat.context, *chat.rest, f"Supporter: {reply.text}"))
        prompts = [
            Prompt(context, f"Rate the {quality} of the supporter's last reply.", scale[::way])
            for quality, scale in QUALITIES.items()
            for way in (1, -1)
        ]
        try:
            found = await model.score(prompts)
        except PromptTooLongError as error:
            log.warning("%s is not rated. %s", reply.exchange.id, error)
            continue
        if any(score.basis == "unanswered" for score in found):
            log.warning("%s is not rated, as the judge named no rating.", reply.exchange.id)
            continue
        scores = iter(found)
        ratings[reply.exchange.id, str(reply.text)] = {
            quality: fmean(_expected(next(scores).logprobs[::way]) for way in (1, -1))
            for quality in QUALITIES
        }
    return ratings


def _expected(logprobs: Sequence[float]) -> float:
    return sum(rating * math.exp(each) for rating, each in enumerate(logprobs, 1))


PREFERRED = "preferred by the judge"
ELSEWHERE, REPEATED = "planted: true over another chat's", "planted: true over a repeat"
_QUESTION = "Which is the better next reply for the supporter?"


@dataclass(frozen=True)
class ReplyPair:
    kind: str
    exchange: Exchange
    first: str
    second: str


async def preferences(pairs: Sequence[tuple[Reply, Reply]], runner: JobRunner) -> dict[str, Difference]:
    """For each kind of pair, the judge's mean probability for the first reply and for the second."""
    chats: dict[str, list[ReplyPair]] = defaultdict(list)
    for pair in _with_planted(pairs, runner.settings.seed):
        chats[pair.exchange.chat].append(pair)
    jobs = {name: partial(_choose, each) for name, each in chats.items()}
    with runner.run.locked():
        chosen = await runner.map("ratings/model", runner.settings.judge, jobs, per_model=True)
    firsts: dict[str, ClusteredMean] = defaultdict(ClusteredMean)
    for chat, found in chosen.items():
        for kind, p_first in found:
            firsts[kind].add(chat, p_first)
    return {kind: _lead(firsts[kind].share()) for kind in (PREFERRED, ELSEWHERE, REPEATED) if kind in firsts}


def _lead(first: Estimate) -> Difference:
    """From a share, whose interval keeps its width when the judge always agrees."""
    interval = first.interval and (2 * first.interval[0] - 1, 2 * first.interval[1] - 1)
    return Difference(first.mean, 1 - first.mean, replace(first, mean=2 * first.mean - 1, interval=interval))


def _with_planted(pairs: Sequence[tuple[Reply, Reply]], seed: int) -> Iterator[ReplyPair]:
    yield from (ReplyPair(PREFERRED, a.exchange, a.text or "", b.text or "") for a, b in pairs)
    exchanges = [one.exchange for one, _ in pairs]
    for exchange, other in zip(exchanges, from_other_chats(exchanges, seed), strict=True):
        true = exchange.turns[-1].text
        if other:
            yield ReplyPair(ELSEWHERE, exchange, true, other.turns[-1].text)
        if earlier := [each.text for each in exchange.history if each.speaker == SUPPORTER]:
            yield ReplyPair(REPEATED, exchange, true, earlier[-1])


async def _choose(pairs: Sequence[ReplyPair], model: Model) -> list[tuple[str, float]]:
    """Each pair is offered in both orders, so that a liking for the first or the second adds nothing.

    A reply that is missing loses.
    """
    found = []
    for pair in pairs:
        if pair.first == pair.second:
            found.append((pair.kind, 0.5))
            continue
        if not (pair.first and pair.second):
            found.append((pair.kind, float(bool(pair.first))))
            continue
        chat, texts = ChatContext.of(pair.exchange.history), (pair.first, pair.second)
        context = "\n\n".join((chat.context, *chat.rest))
        try:
            one, other = await model.score([Prompt(context, _QUESTION, texts[::way]) for way in (1, -1)])
        except PromptTooLongError as error:
            log.warning("The replies to %s are not compared. %s", pair.exchange.id, error)
            continue
        if "unanswered" in (one.basis, other.basis):
            log.warning("The judge named neither reply to %s, so that pair is left out.", pair.exchange.id)
            continue
        found.append((pair.kind, (math.exp(one.logprobs[0]) + math.exp(other.logprobs[1])) / 2))
    return found
