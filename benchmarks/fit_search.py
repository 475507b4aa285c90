"""Fits the variances of search/estimates.py to a real model's replies, by maximum likelihood.

The replies are those of A*'s own prompts. They are stored, so a rerun asks only what is new.
"""

import asyncio
import pprint
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag, helmert
from scipy.optimize import minimize

from benchmarks import strategies
from benchmarks.common import chosen_stories, parser
from explore.config.loading import load_settings
from explore.models.backends import open_model, settled
from explore.models.wrappers import Cached
from explore.runs.reply_cache import open_replies
from explore.search.candidates import candidates_of
from explore.search.effects import Effects
from explore.search.estimates import VARIANCES, Measurements

NAMES = list(VARIANCES["letter"])
LEAST = 1e-3


def equations(candidates, replies):
    """One story's surprises and each variance's covariance, in differences within prompts."""
    effects = Effects([candidate for candidate in candidates if candidate.slots])
    seen = Measurements(
        effects, replies, [effects.index(r.query.candidate, r.query.reference) for r in replies]
    )
    within = block_diag(*(helmert(len(reply.query.order)) for reply in replies))
    keys = seen.groups | {"order": np.arange(len(seen.rows))}

    def covariance(name):
        if name in keys:
            return keys[name][:, None] == keys[name]
        design = effects.matrix({each: float(each == name) for each in NAMES})[seen.rows]
        return (design @ design.T).toarray()

    surprises = within @ (seen.scores - effects.expected()[seen.rows])
    return surprises, np.array([within @ covariance(name) @ within.T for name in NAMES])


def deviance(variances, stories):
    """With its gradient."""
    total, slopes = 0, 0
    for surprises, covariances in stories:
        covariance = np.tensordot(variances, covariances, 1)
        inverse = np.linalg.inv(covariance)
        weights = inverse @ surprises
        total += surprises @ weights + np.linalg.slogdet(covariance)[1]
        slopes += np.tensordot(covariances, inverse - np.outer(weights, weights))
    return total, slopes


def fitted(stories):
    found = minimize(
        deviance, np.full(len(NAMES), 0.1), (stories,), jac=True, bounds=[(LEAST, None)] * len(NAMES)
    )
    return dict(zip(NAMES, found.x.round(3).tolist(), strict=True))


async def recorded(stories, corpus_index, settings, folder):
    settings, found = settings.model_copy(update={"target": await settled(settings.target)}), []
    async with open_model(settings.target) as backend:
        for story in stories:
            candidates = candidates_of(story, corpus_index, settings.search, settings.seed)
            with open_replies(folder / f"{story.id}.jsonl") as stored:
                _, replies = await strategies.run(
                    "astar", story, candidates, Cached(backend, stored), settings
                )
            found.append(equations(candidates, replies))
    return found


def main():
    options = parser(__doc__, stories=10)
    options.add_argument("--config")
    options.add_argument("--target")
    options.add_argument("--replies", type=Path, required=True, help="a folder for this one model's replies")
    arguments = options.parse_args()
    settings = load_settings(arguments.config, {"target.model": arguments.target, "seed": arguments.seed})
    stories = asyncio.run(recorded(*chosen_stories(arguments), settings, arguments.replies))
    pprint.pprint(fitted(stories), sort_dicts=False)


if __name__ == "__main__":
    main()
