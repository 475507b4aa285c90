"""Records a real model's replies, and fits the simulated target of tests/fitted.py to them.

A recording is a JSON Lines file with a row for each prompt. A rerun adds only the stories that it lacks.
"""

import asyncio
import json
import pprint
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag, helmert
from scipy.optimize import minimize

from benchmarks.common import chosen_stories, parser
from explore.config.loading import load_settings
from explore.models.backends import open_model, resolve_model
from explore.prompts.render import Prompt, render_story
from explore.questions import features
from explore.questions.types import TYPES
from explore.search.candidates import list_candidates
from tests.fitted import ALTERED

SPREADS = ("words", "text", "question", "margin", "company", "order")
WEIGHTS = (*TYPES, "length", "in story", "place", "guess", "altered")
LETTERS = 6
# Keeps weights that the replies say nothing of at zero.
RIDGE = 0.02


def planned(candidates, rng):
    """For two like questions of each type: a set in two orders, an overlapping set, and both together."""
    for kind in TYPES:
        state = rng.choice(("emotion", "intention", "action"))
        alike = [
            d for d in candidates if (d.question.type, d.question.state) == (kind, state) and d.slots >= 4
        ]
        for candidate in rng.sample(alike, min(2, len(alike))):
            pool = list(zip(candidate.pool.distractors, candidate.pool.guesses, strict=False))
            drawn = [(each.text, each.kind, guess) for each, guess in rng.sample(pool, min(8, len(pool)))]
            answer = (candidate.question.answer, "answer", candidate.pool.guesses[-1])
            for wrong in (drawn[:4], drawn[:4], drawn[-4:], drawn):
                options, kinds, guesses = zip(*rng.sample([answer, *wrong], len(wrong) + 1), strict=True)
                yield {
                    "type": kind,
                    "question": candidate.question.text,
                    "options": options,
                    "kinds": kinds,
                    "guesses": guesses,
                }


async def record(stories, corpus_index, settings, path):
    async with open_model(await resolve_model(settings.target)) as model:
        for story in stories:
            rows = list(
                planned(list_candidates(story, corpus_index, settings.search, 0), random.Random(story.id))
            )
            prompts = [Prompt(render_story(story), row["question"], row["options"]) for row in rows]
            for row, score in zip(rows, await model.score(prompts), strict=True):
                row |= {"story": story.id, "logprobs": score.logprobs}
            with path.open("a") as file:
                file.writelines(json.dumps(row) + "\n" for row in rows)


def likeness(options):
    """The cosine between the placed words of each two options."""
    words = list(map(features.place_words, options))
    index = {word: at for at, word in enumerate(sorted(set().union(*words)))}
    vectors = np.zeros((len(words), len(index)))
    for vector, each in zip(vectors, words, strict=True):
        vector[[index[word] for word in each]] = len(each) ** -0.5
    return vectors @ vectors.T


def equations(rows, story):
    """For one story and type: the traits, the replies and each spread's covariance, within prompts."""
    texts = list(dict.fromkeys(text for row in rows for text in row["options"]))
    options = features.Options("", texts, features.StoryWords.of(story))
    told, place = (
        measure(options, options.all)[0] for measure in (features.share_in_story, features.place_in_story)
    )
    traits, keys = [], []
    for row in rows:
        for letter, (text, kind, guess) in enumerate(
            zip(row["options"], row["kinds"], row["guesses"], strict=True)
        ):
            at, margins = texts.index(text), [kind == "answer" and row["type"] == each for each in TYPES]
            letters = np.arange(LETTERS) == letter
            traits.append(
                [
                    *margins,
                    np.log(len(text)),
                    told[at],
                    place[at],
                    np.log(guess + 1e-3),
                    kind in ALTERED,
                    *letters,
                ]
            )
            keys.append((at, hash(row["question"]), hash(frozenset(row["options"])), kind == "answer"))
    at, *_, is_answer = columns = np.array(keys).T
    text, question, company, _ = (column[:, None] == column for column in columns)
    words, margin = (
        likeness(options.parts)[np.ix_(at, at)],
        np.outer(is_answer, is_answer) * question,
    )
    covariances = (words, text, text & question, margin, text & question & company, np.eye(len(at)))
    within = block_diag(*(helmert(len(row["options"])) for row in rows))
    replies = np.concatenate([row["logprobs"] for row in rows])
    return (
        within @ np.array(traits, float),
        within @ replies,
        np.array([within @ each @ within.T for each in covariances]),
    )


def deviance(spreads, groups):
    """Restricted maximum likelihood. Returns it with the weights."""
    square, pull, total = RIDGE * np.eye(len(WEIGHTS) + LETTERS), 0, 0
    for traits, replies, covariances in groups:
        covariance = np.tensordot(spreads**2 + 1e-6, covariances, 1)
        inverse = np.linalg.inv(covariance)
        square, pull = square + traits.T @ inverse @ traits, pull + traits.T @ inverse @ replies
        total += replies @ inverse @ replies + np.linalg.slogdet(covariance)[1]
    weights = np.linalg.solve(square, pull)
    return total - pull @ weights + np.linalg.slogdet(square)[1], weights


def fit(rows, corpus_index):
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["story"], row["type"]].append(row)
    groups = [equations(group, corpus_index.story(story)) for (story, _), group in grouped.items()]
    spreads = np.abs(minimize(lambda each: deviance(each, groups)[0], np.ones(len(SPREADS))).x)
    weights = deviance(spreads, groups)[1].round(2).tolist()
    return {
        "spreads": dict(zip(SPREADS, spreads.round(2).tolist(), strict=True)),
        "weights": dict(zip(WEIGHTS, weights, strict=False)),
        "letters": weights[len(WEIGHTS) :],
    }


def main():
    options = parser(__doc__, stories=10)
    options.add_argument("--recording", type=Path, required=True)
    options.add_argument("--config", default="granite")
    arguments = options.parse_args()
    (path := arguments.recording).touch()
    stories, corpus_index = chosen_stories(arguments)
    done = {json.loads(line)["story"] for line in path.read_text().splitlines()}
    if missing := [story for story in stories if story.id not in done]:
        asyncio.run(record(missing, corpus_index, load_settings(arguments.config, {}), path))
    rows = list(map(json.loads, path.read_text().splitlines()))
    print(f"{len(rows)} prompts about {len({row['story'] for row in rows})} stories")
    pprint.pprint(fit(rows, corpus_index), sort_dicts=False, width=110, compact=True)


if __name__ == "__main__":
    main()
