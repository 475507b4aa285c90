"""Puts many examples about a story in one row, as a tree of tokens, so that the story is read once.

Each token sees only its ancestors, and has its depth as its position. So each example is computed as if it
were a row of its own. `launcher/` trains on these rows.
"""

import json
import random
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, count, groupby, pairwise
from typing import Literal, NamedTuple

from explore.core.seeds import shuffled
from explore.models.chat import PromptAndReply, Tokens
from explore.models.packing import pack_all, shared_length
from explore.prompts.render import (
    NEUTRAL_QUESTION,
    Prompt,
    escape_control_tokens,
    render_question,
    render_story,
)
from explore.runs.trials import public_id
from explore.stories.story import Story
from explore.train.base_model import VERBATIM
from explore.train.mix import Example
from explore.train.rows import Conversation, RowMaker

_ITEMS = ("composed", "edge", "hard", "earlier", "worlds")
# A ranking reads each option twice, so more of them would leave room for fewer stories.
_RIVALS = 2

# A source's two losses. The first has a term for each token of a reply, and the second one for a question.
Loss = Literal["imitation", "ranking"]
TermWeights = Mapping[tuple[str, Loss], float]


@dataclass(frozen=True)
class _EncodedReply:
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
    imitated: _EncodedReply | None
    ranked: tuple[_EncodedReply, ...]

    @property
    def replies(self) -> tuple[_EncodedReply, ...]:
        return (self.imitated, *self.ranked) if self.imitated else self.ranked


class RowMember(NamedTuple):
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
    members: tuple[RowMember, ...]

    @property
    def questions(self) -> tuple[str, ...]:
        return tuple(member.question for member in self.members)

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(member.source for member in self.members)

    def line(self, weights: TermWeights) -> bytes:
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


class SharedRowMaker(RowMaker[SharedRow]):
    async def add(self, story: Story, examples: Sequence[Example], rng: random.Random) -> None:
        context, fitting = render_story(story), []
        for example in examples:
            encoded = await self._encode_example(context, example, rng)
            if self._admit(story.id, [(encoded.question, encoded.source)], _count_tokens([encoded])):
                fitting.append(encoded)
        # Examples of one question share its tokens, if they are in one row.
        order = shuffled(dict.fromkeys(encoded.question for encoded in fitting), rng)
        fitting.sort(key=lambda encoded: order.index(encoded.question))
        if fitting:
            self.rows += (_make_row(story.id, part) for part in _split_evenly(fitting, self.cutoff))

    async def add_conversations(self, story: str, conversations: Iterable[Conversation]) -> None:
        """A reply that several conversations come to in the same way counts once."""
        distinct: dict[_EncodedReply, _Encoded] = {}
        for conversation in conversations:
            name = (conversation.question, conversation.source)
            own = {
                reply: _Encoded(*name, reply, ()) for reply in await self._encode_turns(conversation.turns)
            }
            if self._admit(story, [name], _count_tokens(own.values())):
                distinct = own | distinct
        turns = [distinct[reply] for reply in sorted(distinct, key=lambda reply: reply.read)]
        while turns:  # They continue one another, so each row takes as many as it can.
            fitting = bisect_right(
                range(len(turns)), self.cutoff, key=lambda at: _count_tokens(turns[: at + 1])
            )
            self.rows.append(_make_row(story, turns[:fitting]))
            del turns[:fitting]

    async def _encode_example(self, context: str, example: Example, rng: random.Random) -> _Encoded:
        """Under letters, the loss on the letter already sets the answer against the distractors."""
        is_only_ranked, imitated = self.is_cloze and example.source in _ITEMS, None
        if not is_only_ranked:
            [imitated] = await self._encode_turns([self._word_turn(context, example, rng)])
        is_ranked = is_only_ranked or (self.is_cloze and example.is_ranked)
        ranked = await self._encode_ranking(context, example, rng) if is_ranked else ()
        return _Encoded(public_id(example), example.source, imitated, ranked)

    async def _encode_turns(self, turns: Sequence[PromptAndReply]) -> list[_EncodedReply]:
        """Gives the tokens and labels that LLaMA-Factory gives a row of its own."""
        render = self.layout.written if self.layout.template == VERBATIM else self.chat.rendered
        replies, before = [], Tokens()
        for texts in await render(await self._escape_turns(turns)):
            asked, reply = await self.chat.template.encode(texts)
            replies.append(_EncodedReply(before + asked, reply))
            before += asked + reply
        return replies

    async def _encode_ranking(
        self, context: str, example: Example, rng: random.Random
    ) -> tuple[_EncodedReply, ...]:
        """Gives the tokens by which cloze scores an option. The lure is always among the rivals."""
        rivals = sorted(shuffled(example.distractors, rng), key=lambda text: text != example.lure)[:_RIVALS]
        frame, encode = await self.chat.frame(), self.chat.template.encode
        questions = (example.question, NEUTRAL_QUESTION)
        asked = [render_question(Prompt(context, question, ()), "cloze") for question in questions]
        prompts = await encode([frame.wrap(await self._escape(text)) for text in asked])
        texts = [await self._escape(escape_control_tokens(text)) for text in (example.answer, *rivals)]
        closing, *options = await encode([await self.chat.closing(), *texts])
        return tuple(_EncodedReply(prompt, option + closing[:1]) for prompt in prompts for option in options)


def _split_evenly(examples: Sequence[_Encoded], cutoff: int) -> list[list[_Encoded]]:
    """Makes few parts of about one size, since each row reads the story again."""
    reads = [reply.read for example in examples for reply in example.replies]
    story = shared_length(min(reads), max(reads))
    ends = list(accumulate(_count_tokens([example], story) + 1 for example in examples))
    for parts in count(max(1, -(-_count_tokens(examples, story) // max(1, cutoff - story)))):
        numbered = zip(((end - 1) * parts // ends[-1] for end in ends), examples, strict=True)
        rows = [[example for _, example in row] for _, row in groupby(numbered, key=lambda pair: pair[0])]
        if all(story + _count_tokens(row, story) <= cutoff for row in rows):
            break
    return rows


def _count_tokens(examples: Iterable[_Encoded], skipped: int = 0) -> int:
    """Counts the tokens of their tree, past the first so many."""
    reads = sorted(reply.read[skipped:] for example in examples for reply in example.replies)
    return sum(len(read) - shared_length(last, read) for last, read in pairwise([(), *reads]))


def _make_row(story: str, examples: Sequence[_Encoded]) -> SharedRow:
    replies = list(dict.fromkeys(reply for example in examples for reply in example.replies))
    numbers = {reply: number for number, reply in enumerate(replies)}
    reads = [reply.read for reply in replies]
    [pack] = pack_all(reads, sum(map(len, reads)))
    targets = [
        {"after": pack.paths[number][len(reply.prompt) - 1 :], "wanted": reply.tokens, "weight": 0.0}
        for reply, number in numbers.items()
    ]
    members = tuple(
        RowMember(
            example.question,
            example.source,
            numbers[example.imitated] if example.imitated else None,
            len(example.imitated.tokens) if example.imitated else 0,
            tuple(numbers[reply] for reply in example.ranked),
        )
        for example in examples
    )
    tree = {"tokens": pack.tokens, "depths": pack.depths, "replies": targets}
    return SharedRow(story, len(pack.tokens), json.dumps(tree), members)
