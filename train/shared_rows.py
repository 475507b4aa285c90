"""Puts many examples about a story in one row, as a tree of tokens, so that the story is read once.

Each token sees only its ancestors, and has its depth as its position. So each example is computed as if it
were a row of its own. `launcher/` trains on these rows.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, count, groupby
from typing import Any, NamedTuple

from explore.core.seeds import shuffled
from explore.models.local.packing import Pack, pack_all, shared_length
from explore.models.templates import Tokens, defused
from explore.prompts.render import NEUTRAL_QUESTION, as_text, render_story
from explore.runs.training import TooLong
from explore.settings.schema import Settings
from explore.train.layout import VERBATIM, Layout
from explore.train.mix import Example, StoryExamples
from explore.train.wording import Wording, cloze_prompt

_SEARCHED = ("hard", "earlier")


@dataclass(frozen=True)
class _Reply:
    prompt: Tokens
    tokens: Tokens

    @property
    def read(self) -> Tokens:
        return self.prompt + self.tokens[:-1]


@dataclass(frozen=True)
class _Encoded:
    """One reply to imitate, or a ranking: each option after the question, then after the neutral one."""

    example: Example
    replies: tuple[_Reply, ...]

    @property
    def is_ranking(self) -> bool:
        return len(self.replies) > 1

    @property
    def terms(self) -> int:
        return 1 if self.is_ranking else len(self.replies[0].tokens)


class Member(NamedTuple):
    """An example in a row. `replies` are numbers among the row's replies."""

    question: str
    source: str
    terms: int
    replies: tuple[int, ...]


@dataclass(frozen=True)
class SharedRow:
    """`tree` is the JSON of its tokens, their depths and its replies, which take far more room parsed."""

    story: str
    tokens: int
    tree: str
    members: tuple[Member, ...]

    @property
    def questions(self) -> tuple[str, ...]:
        return tuple(each.question for each in self.members)

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(each.source for each in self.members)

    def line(self, weights: Mapping[str, float]) -> bytes:
        """In a reply, token `wanted[i]` follows the place `after[i]`. A ranking has the answer first."""
        tree, rankings = json.loads(self.tree), []
        for _, source, _, replies in self.members:
            if half := len(replies) // 2:
                rankings.append(
                    {"weight": weights[source], "asked": replies[:half], "neutral": replies[half:]}
                )
            else:
                tree["replies"][replies[0]]["weight"] += weights[source]
        names = {"story": self.story, "questions": self.questions, "sources": self.sources}
        return json.dumps(names | tree | {"rankings": rankings}, separators=(",", ":")).encode() + b"\n"


@dataclass
class SharedRowMaker:
    settings: Settings
    layout: Layout
    rows: list[SharedRow] = field(default_factory=list)
    too_long: list[TooLong] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.wording = Wording(self.settings, self.layout.chat)

    async def add(self, story_examples: StoryExamples) -> None:
        story, context = story_examples.story.id, render_story(story_examples.story)
        rng, fitting = story_examples.rng(self.settings.seed), []
        for example in story_examples.examples:
            if self.wording.is_cloze and example.source in _SEARCHED:
                encoded = _Encoded(example, await self._ranking(context, example))
            else:
                encoded = _Encoded(example, (await self._reply(*self.wording.turn(context, example, rng)),))
            if (tokens := _size([encoded])) > self.settings.train.cutoff:
                self.too_long.append(TooLong(story, example.id, example.source, tokens))
            else:
                fitting.append(encoded)
        self.rows += (
            _row(story, each) for each in _split(shuffled(fitting, rng), self.settings.train.cutoff)
        )

    async def _reply(self, asked: str, reply: str) -> _Reply:
        """With the tokens and labels that LLaMA-Factory gives a row of its own."""
        layout, template = self.layout, self.layout.chat.template
        turns = [(await defused(template, asked), await defused(template, reply))]
        [texts] = await (
            layout.written(turns) if layout.template == VERBATIM else layout.chat.rendered(turns)
        )
        return _Reply(*await template.encode(texts))

    async def _ranking(self, context: str, example: Example) -> tuple[_Reply, ...]:
        """With the tokens by which cloze scores an option."""
        chat, template = self.layout.chat, self.layout.chat.template
        frame, (closing,) = await chat.frame(), await template.encode([await chat.closing()])
        asked = [cloze_prompt(context, each) for each in (example.question, NEUTRAL_QUESTION)]
        prompts = await template.encode([frame.wrap(await defused(template, each)) for each in asked])
        texts = [await defused(template, as_text(each)) for each in (example.answer, *example.distractors)]
        options = await template.encode(texts)
        return tuple(_Reply(prompt, option + closing[:1]) for prompt in prompts for option in options)


def _split(examples: Sequence[_Encoded], cutoff: int) -> list[list[_Encoded]]:
    """Into few rows of about one size, since each row reads the story again."""
    if not examples:
        return []
    reads = [reply.read for each in examples for reply in each.replies]
    story = shared_length(min(reads), max(reads))
    ends = list(accumulate(_size([each], story) + 1 for each in examples))
    for parts in count(max(1, -(-_size(examples, story) // max(1, cutoff - story)))):
        numbered = zip(((end - 1) * parts // ends[-1] for end in ends), examples, strict=True)
        rows = [[each for _, each in row] for _, row in groupby(numbered, key=lambda pair: pair[0])]
        if all(story + _size(row, story) <= cutoff for row in rows):
            break
    return rows


def _size(examples: Iterable[_Encoded], skipped: int = 0) -> int:
    """The tokens of their tree, past the first so many."""
    reads = sorted(reply.read[skipped:] for each in examples for reply in each.replies)
    return sum(len(read) - shared_length(last, read) for last, read in zip([(), *reads], reads, strict=False))


def _row(story: str, examples: Sequence[_Encoded]) -> SharedRow:
    distinct = dict.fromkeys(reply for each in examples for reply in each.replies)
    numbers = {reply: number for number, reply in enumerate(distinct)}
    reads = [reply.read for reply in numbers]
    [pack] = pack_all(reads, sum(map(len, reads)))
    members = tuple(
        Member(
            each.example.id, each.example.source, each.terms, tuple(map(numbers.__getitem__, each.replies))
        )
        for each in examples
    )
    return SharedRow(story, len(pack.tokens), json.dumps(_tree(pack, list(numbers))), members)


def _tree(pack: Pack, replies: Sequence[_Reply]) -> dict[str, Any]:
    targets = [
        {"after": pack.paths[number][len(reply.prompt) - 1 :], "wanted": reply.tokens, "weight": 0.0}
        for number, reply in enumerate(replies)
    ]
    return {"tokens": pack.tokens, "depths": pack.depths, "replies": targets}
