"""A learner that trains on all of DynToM in seconds. It is no language model, so it only gives directions.

A frozen sentence encoder embeds a story's lines and option texts once. A small head then scores a text by its
likeness to the scenario in question and to the two beside it. The learner is told that scenario and the kind
of question, and never reads the question, so it knows nothing of composed ones.
"""

import re
import zlib
from itertools import product
from typing import NamedTuple

import torch
from sentence_transformers import SentenceTransformer
from torch import nn
from torch.nn import functional

from explore.core.seeds import shuffled, stream
from explore.models.protocol import Score
from explore.questions.composing import list_wordings
from explore.questions.similarity import roots, shorten_name
from explore.questions.types import questions_of
from explore.stories.story import STATES

TYPES = ("type_a_what", "type_c_how", "type_d_why")
ENCODER, EMBEDDING = "sentence-transformers/all-MiniLM-L6-v2", 384
KINDS = {kind: number for number, kind in enumerate(product(TYPES, STATES))}
CUES, MATCHES, HIDDEN, PLACES, MASKS = 12, 24, 48, 9, 16
STORIES_IN_A_STEP, RATE = 4, 6e-3


class Embedder:
    """Keeps every text's vector in a file, since embedding takes far longer than training."""

    def __init__(self, file):
        self._file, self._encoder = file, None
        self._vectors = torch.load(file) if file.exists() else {}
        self._saved = len(self._vectors)

    def embed(self, texts):
        if new := sorted(set(texts) - self._vectors.keys()):
            self._encoder = self._encoder or SentenceTransformer(ENCODER, device="cpu")
            found = self._encoder.encode(new, convert_to_tensor=True, normalize_embeddings=True)
            self._vectors.update(zip(new, (vector.half().numpy().tobytes() for vector in found), strict=True))
        joined = bytearray().join(self._vectors[text] for text in texts)
        return torch.frombuffer(joined, dtype=torch.float16).view(-1, EMBEDDING).float()

    def save(self):
        if len(self._vectors) > self._saved:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            torch.save(self._vectors, self._file)


class Reading:
    """What the learner has of one story. Texts are added as they come.

    A question with one of the `wrong_keys` is told of another scenario than its answer's.
    """

    def __init__(self, story, embedder, wrong_share=0.0):
        self.story, self._embedder, self.rows = story, embedder, {}
        questions, count = [each for each in questions_of(story) if each.type in TYPES], len(story.scenarios)
        rng = stream(0, story.id, "wrong keys")
        self.wrong_keys = frozenset(each.id for each in questions if rng.random() < wrong_share)
        moves = [rng.randrange(1, count) if each.id in self.wrong_keys else 0 for each in questions]
        self.scenarios = torch.tensor(
            [(each.at + move) % count for each, move in zip(questions, moves, strict=True)]
        )
        self.kinds = torch.tensor([KINDS[each.type, each.state] for each in questions])
        self.numbers = {
            text: number
            for number, each in enumerate(questions)
            for text in list_wordings(each, story.main_character)
        }
        name, self._lines = shorten_name(story.main_character), []
        for scenario in story.scenarios:
            own = [turn.line for turn in scenario.dialogue if name in turn.speaker]
            others = [turn.line for turn in scenario.dialogue if name not in turn.speaker]
            parts = (re.split(r"(?<=[.!?])\s+", scenario.background), own, others)
            self._lines.append([embedder.embed(part or [""]) for part in parts])
        self._words = [set(roots(scenario.words())) for scenario in story.scenarios]
        means = torch.stack([torch.cat(parts).mean(0) for parts in self._lines])
        self.gists = functional.normalize(means - means.mean(0), dim=-1)
        self.vectors, self.cues = torch.empty(0, EMBEDDING), torch.empty(0, count, CUES)
        self.masks = torch.empty(0, dtype=torch.long)

    def add(self, texts):
        if new := [text for text in dict.fromkeys(texts) if text not in self.rows]:
            self.rows |= {text: row for row, text in enumerate(new, len(self.rows))}
            vectors = self._embedder.embed(new)
            nearest = [
                torch.stack([(vectors @ part.T).amax(1) for part in parts], 1) for parts in self._lines
            ]
            cues = torch.cat(
                [torch.stack(nearest, 1), torch.tensor(list(map(self._overlaps, new)))[..., None]], -1
            )
            cues = torch.cat([cues, cues - cues.mean(1, keepdim=True), cues - cues.amax(1, keepdim=True)], -1)
            self.vectors, self.cues = torch.cat([self.vectors, vectors]), torch.cat([self.cues, 4 * cues])
            self.masks = torch.tensor([zlib.crc32(text.encode()) % MASKS for text in self.rows])

    def _overlaps(self, text):
        """A word counts for more, the fewer scenarios have it."""
        words = {word: sum(word in own for own in self._words) for word in roots(text)}
        return [
            sum(1 / count for word, count in words.items() if word in own) / max(1, len(words))
            for own in self._words
        ]

    def encode(self, examples, weights):
        """`weights` are by source. Examples of other types are left out."""
        known = [each for each in examples if each.question in self.numbers]
        options = [(each.answer, *each.distractors) for each in known]
        self.add(text for own in options for text in own)
        rows = [torch.tensor([self.rows[text] for text in own]) for own in options]
        return Lesson(
            self,
            torch.tensor([self.numbers[each.question] for each in known]),
            nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1),
            torch.tensor([float(weights[each.source]) for each in known]),
        )


class Lesson(NamedTuple):
    """A story's examples. Each row of `options` has the answer first, and is filled up with -1."""

    reading: Reading
    questions: torch.Tensor
    options: torch.Tensor
    weights: torch.Tensor


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.text, self.key, self.gist = (nn.Linear(EMBEDDING, size) for size in (HIDDEN, MATCHES, MATCHES))
        self.window, self.dropout = nn.Conv1d(CUES + 4, HIDDEN, 3, padding=1), nn.Dropout(0.2)
        self.kind, self.place = nn.Embedding(len(KINDS), 2 * HIDDEN), nn.Embedding(PLACES, 2 * HIDDEN)
        for table in (self.kind, self.place):
            nn.init.normal_(table.weight, std=0.15)

    def forward(self, reading, questions, options):
        """Gives the score of each option of each question."""
        # Masks that do not depend on the texts give two ways of training the same luck.
        masks = self.dropout(torch.full((MASKS + 1, EMBEDDING), 8.0))
        vectors, gists = masks[reading.masks] * reading.vectors, masks[-1] * reading.gists
        matches = (self.key(vectors)[:, None] * self.gist(gists)).unflatten(-1, (4, -1)).sum(-1)
        cues = torch.cat([reading.cues, matches], -1).transpose(1, 2)
        hidden = self.window(cues).transpose(1, 2) + self.text(vectors)[:, None]
        scenarios = reading.scenarios[questions]
        places = (scenarios * (PLACES - 1) / (len(gists) - 1)).round().long()
        shift, weight = (self.kind(reading.kinds[questions]) + self.place(places))[:, None].split(HIDDEN, -1)
        scores = ((hidden[options, scenarios[:, None]] + shift).relu() * weight).sum(-1)
        return scores.masked_fill(options < 0, -1e4)


def train(head, lessons, steps, rng):
    order = []
    while len(order) < steps * STORIES_IN_A_STEP:
        order += shuffled(lessons, rng)
    torch.manual_seed(rng.getrandbits(32))
    optimizer = torch.optim.AdamW(head.train().parameters(), RATE, weight_decay=0.1, fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = RATE * min((step + 1) / 5, 1 - step / steps)
        for *asked, weights in order[step * STORIES_IN_A_STEP : (step + 1) * STORIES_IN_A_STEP]:
            (-(head(*asked).log_softmax(1)[:, 0] @ weights) / weights.sum() / STORIES_IN_A_STEP).backward()
        nn.utils.clip_grad_norm_(head.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    return head.eval()


class Target:
    """Lets the search ask a head about one story."""

    def __init__(self, head, reading):
        self._head, self._reading = head, reading

    async def score(self, prompts):
        reading = self._reading
        reading.add(text for prompt in prompts for text in prompt.options)
        rows = [torch.tensor([reading.rows[text] for text in prompt.options]) for prompt in prompts]
        questions = torch.tensor([reading.numbers[prompt.question] for prompt in prompts])
        with torch.no_grad():
            scores = self._head(reading, questions, nn.utils.rnn.pad_sequence(rows, True, -1)).tolist()
        return [
            Score.of(own[: len(row)], tokens=0, are_logprobs=False)
            for own, row in zip(scores, rows, strict=True)
        ]
