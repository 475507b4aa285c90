"""The judge's ratings of replies from 1 to 3, weighted by its probabilities."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from explore.dialogue.jobs import Desk
from explore.dialogue.reply import Reply
from explore.dialogue.states import Scene
from explore.errors import PromptTooLongError
from explore.models.protocol import Model
from explore.prompts import Prompt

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
Ratings = dict[tuple[str, str], dict[str, float]]


async def rate_replies(replies: Sequence[Reply], desk: Desk) -> Ratings:
    chats: dict[str, list[Reply]] = defaultdict(list)
    for each in (each for each in replies if each.text):
        chats[each.exchange.chat].append(each)
    jobs = {name: partial(_rate, each) for name, each in chats.items()}
    desk.run.check("ratings", {})
    with desk.run.locked():
        rated = await desk.work("ratings/model", desk.settings.judge, jobs, shared=True)
    return {key: value for each in rated.values() for key, value in each.items()}


async def _rate(replies: Sequence[Reply], model: Model) -> Ratings:
    """The scale is offered both ways up, so that a liking for early letters adds nothing."""
    ratings: Ratings = {}
    for reply in replies:
        scene = Scene.of(reply.exchange.history)
        context = "\n\n".join((scene.context, *scene.rest, f"Supporter: {reply.text}"))
        prompts = [
            Prompt(context, f"Rate the {quality} of the supporter's last reply.", scale[::way])
            for quality, scale in QUALITIES.items()
            for way in (1, -1)
        ]
        try:
            scores = iter(await model.score(prompts))
        except PromptTooLongError as error:
            log.warning("%s is not rated. %s", reply.exchange.id, error)
            continue
        ratings[reply.exchange.id, str(reply.text)] = {
            quality: fmean(_expected(next(scores).logprobs[::way]) for way in (1, -1))
            for quality in QUALITIES
        }
    return ratings


def _expected(logprobs: Sequence[float]) -> float:
    return sum(rating * math.exp(each) for rating, each in enumerate(logprobs, 1))
