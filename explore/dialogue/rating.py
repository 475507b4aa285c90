"""The judge's ratings of replies from 1 to 3, weighted by its probabilities."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from explore.core.errors import PromptTooLongError
from explore.dialogue.jobs import JobRunner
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
    runner.run.check("ratings", {})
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
