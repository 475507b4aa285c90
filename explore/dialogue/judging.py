"""Has the judge rate replies and choose between two, and tests it on pairs whose better reply is known."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from explore.core.errors import PromptTooLongError
from explore.core.stats import ClusteredMean, Difference, Estimate
from explore.dialogue.annotate import JobRunner
from explore.dialogue.chats import SUPPORTER, Exchange, draw_from_other_chats
from explore.dialogue.reply import SupportReply
from explore.dialogue.states import render_history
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
PREFERRED = "preferred by the judge"
ELSEWHERE, REPEATED = "planted: true over another chat's", "planted: true over a repeat"
_STAGE = "ratings/model"
_QUESTION = "Which is the better next reply for the supporter?"

# The keys are a turn's id and the reply's text, and then the quality.
ReplyRatings = dict[tuple[str, str], dict[str, float]]


@dataclass(frozen=True)
class ReplyPair:
    kind: str
    exchange: Exchange
    first: str
    second: str


async def rate_replies(replies: Sequence[SupportReply], runner: JobRunner) -> ReplyRatings:
    """A rating is from 1 to 3, weighted by the judge's probabilities."""
    written = ((reply.exchange.chat, reply) for reply in replies if reply.text)
    rated = await runner.map(_STAGE, runner.settings.judge, _rate, written, in_turn=True)
    return {key: qualities for ratings in rated for key, qualities in ratings.items()}


async def measure_preferences(
    pairs: Sequence[tuple[SupportReply, SupportReply]], runner: JobRunner
) -> dict[str, Difference]:
    """Returns, for each kind of pair, the judge's mean probability for the first reply and for the second."""
    asked = ((pair.exchange.chat, pair) for pair in _add_planted(pairs, runner.settings.seed))
    firsts: dict[str, ClusteredMean] = defaultdict(ClusteredMean)
    for pair, p_first in await runner.map(_STAGE, runner.settings.judge, _choose, asked, in_turn=True):
        if p_first is not None:
            firsts[pair.kind].add(pair.exchange.chat, p_first)
    kinds = (PREFERRED, ELSEWHERE, REPEATED)
    return {kind: _estimate_lead(firsts[kind].share()) for kind in kinds if kind in firsts}


async def _rate(reply: SupportReply, model: Model) -> ReplyRatings:
    """The scale is offered both ways up, so that a liking for early letters adds nothing."""
    context = "\n\n".join((*render_history(reply.exchange), f"Supporter: {reply.text}"))
    prompts = [
        Prompt(context, f"Rate the {quality} of the supporter's last reply.", scale[::way])
        for quality, scale in QUALITIES.items()
        for way in (1, -1)
    ]
    try:
        scores = await model.score(prompts)
    except PromptTooLongError as error:
        log.warning("%s is not rated. %s", reply.exchange.id, error)
        return {}
    if any(score.basis == "unanswered" for score in scores):
        log.warning("%s is not rated, as the judge named no rating.", reply.exchange.id)
        return {}
    ratings = {
        quality: (_weigh_ratings(up.logprobs) + _weigh_ratings(down.logprobs[::-1])) / 2
        for quality, up, down in zip(QUALITIES, scores[::2], scores[1::2], strict=True)
    }
    return {(reply.exchange.id, str(reply.text)): ratings}


def _weigh_ratings(logprobs: Sequence[float]) -> float:
    return sum(rating * math.exp(logprob) for rating, logprob in enumerate(logprobs, 1))


def _estimate_lead(first: Estimate) -> Difference:
    """It starts from a share, whose interval keeps its width when the judge always agrees."""
    interval = first.interval and (2 * first.interval[0] - 1, 2 * first.interval[1] - 1)
    return Difference(first.mean, 1 - first.mean, replace(first, mean=2 * first.mean - 1, interval=interval))


def _add_planted(pairs: Sequence[tuple[SupportReply, SupportReply]], seed: int) -> Iterator[ReplyPair]:
    yield from (ReplyPair(PREFERRED, a.exchange, a.text or "", b.text or "") for a, b in pairs)
    exchanges = [first.exchange for first, _ in pairs]
    for exchange, other in zip(exchanges, draw_from_other_chats(exchanges, seed), strict=True):
        true = exchange.turns[-1].text
        if other:
            yield ReplyPair(ELSEWHERE, exchange, true, other.turns[-1].text)
        if earlier := [turn.text for turn in exchange.history if turn.speaker == SUPPORTER]:
            yield ReplyPair(REPEATED, exchange, true, earlier[-1])


async def _choose(pair: ReplyPair, model: Model) -> tuple[ReplyPair, float | None]:
    """Both orders are offered, so that a liking for either place adds nothing. A missing reply loses."""
    if pair.first == pair.second:
        return pair, 0.5
    if not (pair.first and pair.second):
        return pair, float(bool(pair.first))
    context, texts = "\n\n".join(render_history(pair.exchange)), (pair.first, pair.second)
    try:
        ordered, swapped = await model.score([Prompt(context, _QUESTION, texts[::way]) for way in (1, -1)])
    except PromptTooLongError as error:
        log.warning("The replies to %s are not compared. %s", pair.exchange.id, error)
        return pair, None
    if "unanswered" in (ordered.basis, swapped.basis):
        log.warning("The judge named neither reply to %s, so that pair is left out.", pair.exchange.id)
        return pair, None
    return pair, (math.exp(ordered.logprobs[0]) + math.exp(swapped.logprobs[1])) / 2
