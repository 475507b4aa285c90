"""A SIMULATED target that is fitted to the reference model's replies. For tests and benchmarks only.

`python -m benchmarks.fit_target` gives its figures.
"""

from functools import lru_cache

import numpy as np

from explore.models.protocol import Score
from explore.questions import features
from explore.questions.types import TYPES
from explore.search.candidates import estimate_tokens
from tests.simulated import generator, meanings

ALTERED = ("recombined", "other_character")
# What each step of a reference takes from the answer. This is assumed, and not fitted.
STEP = 0.5
FIT = {
    "spreads": {"words": 2.14, "text": 1.04, "question": 0.86, "margin": 1.19, "company": 1.24, "order": 2.0},
    "weights": {
        "type_a_what": 5.19,
        "type_c_how": 1.16,
        "type_d_why": 0.96,
        "type_d_whether": 1.59,
        "type_d_how": 0.25,
        "length": 1.04,
        "in story": 0.25,
        "place": 0.4,
        "guess": 0.43,
        "altered": -1.16,
    },
    "letters": [1.76, 1.31, 0.67, 3.34, 4.08, 1.85],
}


def traits(candidate):
    """What may draw a reader to each option in any story. The answer is last."""
    options, every = candidate.options, candidate.options.all
    guesses = np.array(candidate.pool.guesses or np.ones(every.size))
    return {
        **{kind: (every[0] == every.size - 1) * (kind == candidate.question.type) for kind in TYPES},
        "length": np.log(features.length(options, every)[0]),
        "in story": features.share_in_story(options, every)[0],
        "place": features.place_in_story(options, every)[0],
        "guess": np.log(guesses + 1e-3),
        "altered": np.array([*(each.kind in ALTERED for each in candidate.pool.distractors), False]),
    }


@lru_cache(maxsize=200_000)
def normal(*keys):
    return generator(*keys).standard_normal()


class FittedTarget:
    """Answers one story's drafts. `taste` is the share of its liking for words that holds in any story.

    `noise` scales all that the search takes for noise: order, company and the question put.
    """

    def __init__(self, story, candidates, seed=0, taste=0.0, noise=1.0):
        self._keys, self._taste = (seed, story.id), taste
        self._candidates = {candidate.question.text: candidate for candidate in candidates}
        self._meanings = meanings(story)
        self._strengths = {}
        self._noise = {name: noise * FIT["spreads"][name] for name in ("question", "company", "order")}
        self._bias = noise * np.array([*FIT["letters"], *[np.mean(FIT["letters"])] * 26])

    def _liking(self, kind, parts):
        words = sorted(features.place_words(parts))
        anywhere = sum(normal(*word) for word in words)
        here = sum(normal(*self._keys, kind, *word) for word in words)
        return (self._taste**0.5 * anywhere + (1 - self._taste) ** 0.5 * here) / len(words) ** 0.5

    def strengths(self, question):
        if question not in self._strengths:
            candidate, keys, spreads = self._candidates[question], self._keys, FIT["spreads"]
            values = sum(FIT["weights"][name] * each for name, each in traits(candidate).items())
            values[-1] += spreads["margin"] * normal(*keys, question)
            self._strengths[question] = {
                text: value
                + spreads["words"] * self._liking(candidate.question.type, parts)
                + spreads["text"] * normal(*keys, candidate.question.type, text)
                + self._noise["question"] * normal(*keys, question, text)
                for text, parts, value in zip(
                    candidate.options.texts, candidate.options.parts, values, strict=True
                )
            }
        return self._strengths[question]

    def in_company(self, question, options):
        """It is not fitted to published-style options, so those that no pool holds are of no strength."""
        asked, reference = self._meanings[question]
        question, company = asked.text, sorted(options)
        known = self.strengths(question)
        if reference:
            known = {
                text: known.get(text, 0)
                + self._noise["question"] * normal(*self._keys, question, reference, text)
                - STEP * abs(reference.steps) * (text == asked.answer)
                for text in options
            }
        sway = generator(*self._keys, question, *company).standard_normal(len(options))
        return np.array([known.get(o, 0) + self._noise["company"] * sway[company.index(o)] for o in options])

    def reply(self, prompt):
        count = len(prompt.options)
        noise = generator(*self._keys, "order", prompt.question, *prompt.options).standard_normal(count)
        logits = self.in_company(prompt.question, prompt.options) + self._bias[:count]
        tokens = estimate_tokens(prompt.question, prompt.options)
        return Score.of(
            (logits + self._noise["order"] * noise).tolist(), tokens=round(tokens), are_logprobs=False
        )

    async def score(self, prompts):
        return list(map(self.reply, prompts))

    def truth(self, question, options, orders=400):
        """The accuracy and p_correct over all orders, which no strategy gets to see. The answer is first."""
        rng, count = generator("truth"), len(options)
        logits = self.in_company(question, options) + rng.permuted(
            np.tile(self._bias[:count], (orders, 1)), axis=1
        )
        weights = np.exp(logits + self._noise["order"] * rng.standard_normal(logits.shape))
        return float((weights.argmax(1) == 0).mean()), float((weights[:, 0] / weights.sum(1)).mean())
