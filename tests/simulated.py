"""A simulated target whose true hardness can be computed. For tests and benchmarks only."""

import hashlib
import re
import zlib
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from explore.models.identity import Identity
from explore.models.protocol import Score
from explore.prompts.render import Prompt, render_story
from explore.questions.composing import Composer, list_wordings, reword_question
from explore.questions.similarity import ParaphraseFilter
from explore.questions.types import TYPES, questions_of


def generator(*keys):
    return np.random.default_rng(zlib.crc32("\0".join(map(str, keys)).encode()))


@lru_cache(maxsize=100_000)
def traits(seed, story, question, option):
    """An option's strength, its family, and the two vectors by which it sways and is swayed by others."""
    return generator(seed, story, question, option).standard_normal(10)


def meanings(story):
    """For every wording of every form, its question and its reference."""
    if (key := repr(story)) not in _MEANINGS:
        questions = questions_of(story, TYPES)
        composer = Composer(ParaphraseFilter(story), questions)
        _MEANINGS[key] = {
            text: (question, reference)
            for question in questions
            for reference in (None, *composer.references(question))
            for text in list_wordings(question, story.main_character, reference)
        }
    return _MEANINGS[key]


_MEANINGS = {}


@dataclass
class SimulatedTarget:
    """Each option has a fixed strength; the answer's is higher by a margin that varies with the question.

    Each question has likes of its own, and each of its references sways them and takes from the margin.
    On top come a bias for each letter and fresh noise for each order. With `interaction`, options of one
    family crowd each other out, and every option, the answer too, is swayed by the company it is in.
    With `taste`, it leans to long options, the story's own texts, near misses and certain words,
    which are the same for every seed.
    """

    seed: int = 0
    bias: float = 0.7
    noise: float = 0.5
    interaction: float = 0.0
    margin: float = 3.0
    taste: float = 0.0
    step_cost: float = 0.1
    concurrency: int = 4
    answers: dict = field(default_factory=dict)
    asked: list = field(default_factory=list)
    sketches: dict = field(default_factory=dict)
    forms: dict = field(default_factory=dict)

    def __post_init__(self):
        self.letter_bias = self.bias * generator(self.seed, "bias").standard_normal(26)
        self.identity = Identity("simulated", f"simulated-{self.seed}")

    def learn(self, *stories):
        for story in stories:
            context = render_story(story)
            self.sketches[context] = str(story.sketch)
            self.forms[context] = forms = meanings(story)
            self.answers |= {(context, text): question.answer for text, (question, _) in forms.items()}
        return self

    def strengths(self, prompt):
        asked, reference = self.forms.get(prompt.context, {}).get(prompt.question, (None, None))
        question = asked.text if asked else prompt.question.removeprefix(reword_question(""))
        story = zlib.crc32(prompt.context.encode())
        rows = np.array([traits(self.seed, story, question, option) for option in prompt.options])
        answer = self.answers.get((prompt.context, question))
        is_answer = np.array([option == answer for option in prompt.options])
        values = 1.2 * rows[:, 0] + self.margin * is_answer
        if reference:
            sway = [traits(self.seed, story, (question, reference), option)[0] for option in prompt.options]
            cost = self.step_cost * (1 + abs(reference.steps))
            values += 0.6 * np.array(sway) - cost * self.margin * is_answer
        if self.taste and answer:
            values += self.taste * np.array([self.appeal(prompt, each, answer) for each in prompt.options])
        if self.interaction:
            family = np.where(is_answer, -1, np.digitize(rows[:, 1], [-0.67, 0, 0.67]))
            crowding = 0.5 * np.log((family[:, None] == family).sum(1))
            sway = rows[:, 2:6] @ rows[:, 6:].T / 2
            np.fill_diagonal(sway, 0)
            values += self.interaction * (0.6 * sway.sum(1) / np.sqrt(len(rows) - 1) - crowding)
        return values

    def appeal(self, prompt, option, answer):
        mine, right = (re.split(" -> | to (?=[A-Z])", text) for text in (option, answer))
        near = sum(map(str.__eq__, mine, right)) / len(right) if option != answer else 0.5
        words = [f"{at} {word}" for at, part in enumerate(mine) for word in part.split()]
        liking = sum(hashlib.md5(word.encode()).digest()[0] / 74 - 1.72 for word in words) / len(words) ** 0.5
        return np.log(len(option)) + 2 * near + 2 * (option in self.sketches[prompt.context]) + liking

    def logits(self, prompt):
        count = len(prompt.options)
        noise = generator(self.seed, prompt.context, prompt.question, *prompt.options).standard_normal(count)
        return self.strengths(prompt) + self.letter_bias[:count] + self.noise * noise

    async def score(self, prompts):
        self.asked += prompts
        return [Score.of(self.logits(prompt).tolist(), tokens=1, are_logprobs=False) for prompt in prompts]

    def truth(self, context, question, options, orders=400):
        """The accuracy and p_correct over all orders and noise, which no strategy gets to see."""
        options = tuple(sorted(options))
        rng = generator("truth")
        bias = rng.permuted(np.tile(self.letter_bias[: len(options)], (orders, 1)), axis=1)
        noise = self.noise * rng.standard_normal(bias.shape)
        weights = np.exp(self.strengths(Prompt(context, question, options)) + bias + noise)
        key = options.index(self.answers[context, question])
        return float((weights.argmax(1) == key).mean()), float((weights[:, key] / weights.sum(1)).mean())


@dataclass
class Coin(SimulatedTarget):
    """Answers at random, and the same prompt always alike. Under cloze the order is no part of a prompt."""

    scoring: str = "letter"

    def logits(self, prompt):
        if self.scoring == "cloze":
            return np.array(
                [coin(self.seed, prompt.context, prompt.question, text) for text in prompt.options]
            )
        return np.array(
            [
                coin(self.seed, prompt.context, prompt.question, *prompt.options, at)
                for at in range(len(prompt.options))
            ]
        )


def coin(*keys):
    return 6 * int.from_bytes(hashlib.md5(repr(keys).encode()).digest()[:4]) / 2**32
