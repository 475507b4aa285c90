"""Puts many examples about a story in one row, as a tree of tokens, so that the story is read once.

Each token sees only its ancestors, and has its depth as its position. So each example is computed as if it
were a row of its own. `launcher/` trains on these rows.
"""

import json
import random
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, count, groupby
from typing import Any, Literal, NamedTuple

from explore.core.seeds import shuffled
from explore.models.chat import Tokens, Turn, escape_for_template
from explore.models.local.engine import Pack, pack_all, shared_length
from explore.prompts.render import NEUTRAL_QUESTION, escape_control_tokens, render_story
from explore.runs.training import TooLong
from explore.runs.trials import public_id
from explore.settings.schema import Settings
from explore.train.base_model import VERBATIM, TrainingTemplate
from explore.train.mix import Example, StoryExamples
from explore.train.rows import Conversation, Wording, cloze_prompt

_SEARCHED = ("hard", "earlier", "worlds")
# A ranking reads each option twice, so more of them would leave room for fewer stories.
_RIVALS = 2

# A source's two losses. The first has a term for each token of a reply, and the second one for a question.
Loss = Literal["imitation", "ranking"]
Weights = Mapping[tuple[str, Loss], float]


@dataclass(frozen=True)
class _Reply:
    prompt: Tokens
    tokens: Tokens

    @property
    def read(self) -> Tokens:
        return self.prompt + self.tokens[:-1]


@dataclass(frozen=True)
class _Encoded:
    """`ranked` has each option after the question, then each after the neutral one. The answer is first."""

    question: str
    source: str
    imitated: _Reply | None
    ranked: tuple[_Reply, ...]

    @property
    def replies(self) -> tuple[_Reply, ...]:
        return (self.imitated, *self.ranked) if self.imitated else self.ranked


class Member(NamedTuple):
    """An example in a row, with numbers among the row's replies. `tokens` are those of the imitated one."""

    question: str
    source: str
    imitated: int | None
    tokens: int
    ranked: tuple[int, ...]

    @property
    def terms(self) -> dict[tuple[str, Loss], int]:
        counts: dict[Loss, int] = {"imitation": self.tokens, "ranking": int(bool(self.ranked))}
        return {(self.source, loss): count for loss, count in counts.items() if count}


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

    def line(self, weights: Weights) -> bytes:
        """In a reply, token `wanted[i]` follows the place `after[i]`. A ranking has the answer first."""
        tree, rankings = json.loads(self.tree), []
        for _, source, imitated, _, ranked in self.members:
            if imitated is not None:
                tree["replies"][imitated]["weight"] += weights[source, "imitation"]
            if half := len(ranked) // 2:
                weight = weights[source, "ranking"]
                rankings.append({"weight": weight, "asked": ranked[:half], "neutral": ranked[half:]})
        names = {"story": self.story, "questions": self.questions, "sources": self.sources}
        return json.dumps(names | tree | {"rankings": rankings}, separators=(",", ":")).encode() + b"\n"


@dataclass
class SharedRowMaker:
    settings: Settings
    layout: TrainingTemplate
    rows: list[SharedRow] = field(default_factory=list)
    too_long: list[TooLong] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.wording = Wording(self.settings, self.layout.chat)

    async def add(self, story_examples: StoryExamples) -> None:
        story, context = story_examples.story.id, render_story(story_examples.story)
        rng = story_examples.rng(self.settings.seed)
        fitting = []
        for example in story_examples.examples:
            if self._fits(story, [encoded := await self._encoded(context, example, rng)]):
                fitting.append(encoded)
        # Examples of one question share its tokens, if they are in one row.
        order = shuffled(list(dict.fromkeys(each.question for each in fitting)), rng)
        fitting.sort(key=lambda each: order.index(each.question))
        self.rows += (_row(story, each) for each in _split(fitting, self.settings.train.cutoff))

    async def add_conversations(
        self, story: str, conversations: Iterable[Conversation]
    ) -> list[Conversation]:
        """Returns those that fit. A reply that several of them come to in the same way counts once."""
        found, kept = dict[_Reply, _Encoded](), []
        for each in conversations:
            replies = await self._replies(each.turns)
            own = {reply: _Encoded(each.question, each.source, reply, ()) for reply in replies}
            if self._fits(story, list(own.values())):
                found = own | found
                kept.append(each)
        in_order = [found[reply] for reply in sorted(found, key=lambda reply: reply.read)]
        self.rows += (_row(story, each) for each in _filled(in_order, self.settings.train.cutoff))
        return kept

    def _fits(self, story: str, parts: Sequence[_Encoded]) -> bool:
        """If these parts of one question do not, that is noted."""
        if (tokens := _size(parts)) > self.settings.train.cutoff:
            self.too_long.append(TooLong(story, parts[0].question, parts[0].source, tokens))
        return tokens <= self.settings.train.cutoff

    async def _encoded(self, context: str, example: Example, rng: random.Random) -> _Encoded:
        """Under letters, the loss on the letter already sets the answer against the distractors."""
        is_searched = self.wording.is_cloze and example.source in _SEARCHED
        reply = None if is_searched else (await self._replies([self.wording.turn(context, example, rng)]))[0]
        ranked: tuple[_Reply, ...] = ()
        if is_searched or (self.wording.is_cloze and example.is_ranked):
            rivals = sorted(shuffled(example.distractors, rng), key=lambda text: text != example.lure)
            ranked = await self._ranking(context, example, rivals[:_RIVALS])
        return _Encoded(public_id(example), example.source, reply, ranked)

    async def _replies(self, turns: Sequence[Turn]) -> list[_Reply]:
        """With the tokens and labels that LLaMA-Factory gives a row of its own."""
        layout, template = self.layout, self.layout.chat.template
        turns = [
            (await escape_for_template(template, asked), await escape_for_template(template, reply))
            for asked, reply in turns
        ]
        written = await (
            layout.written(turns) if layout.template == VERBATIM else layout.chat.rendered(turns)
        )
        replies, before = [], Tokens()
        for texts in written:
            asked, reply = await template.encode(texts)
            replies.append(_Reply(before + asked, reply))
            before += asked + reply
        return replies

    async def _ranking(self, context: str, example: Example, rivals: Sequence[str]) -> tuple[_Reply, ...]:
        """With the tokens by which cloze scores an option."""
        chat, template = self.layout.chat, self.layout.chat.template
        frame, (closing,) = await chat.frame(), await template.encode([await chat.closing()])
        asked = [cloze_prompt(context, each) for each in (example.question, NEUTRAL_QUESTION)]
        prompts = await template.encode(
            [frame.wrap(await escape_for_template(template, each)) for each in asked]
        )
        texts = [
            await escape_for_template(template, escape_control_tokens(each))
            for each in (example.answer, *rivals)
        ]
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


def _filled(turns: Sequence[_Encoded], cutoff: int) -> Iterator[Sequence[_Encoded]]:
    """Turns continue one another, so each row takes as many as it can."""
    while turns:
        fitting = bisect_right(range(1, len(turns) + 1), cutoff, key=lambda end: _size(turns[:end]))
        yield turns[:fitting]
        turns = turns[fitting:]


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
            each.question,
            each.source,
            numbers[each.imitated] if each.imitated else None,
            len(each.imitated.tokens) if each.imitated else 0,
            tuple(numbers[reply] for reply in each.ranked),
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
