"""Turns examples into rows that fit the cutoff, with the same renderer that search and inference use."""

import random
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field

from explore.prompts import (
    Prompt,
    as_text,
    reasoned_reply,
    reasoning_task,
    render_question,
    render_story,
    render_turn,
)
from explore.questions.question import LETTERS
from explore.runs.training import TooLong
from explore.seeds import stream
from explore.settings import Settings
from explore.train.mix import Example, Material

Turn = tuple[str, str]
Messages = list[dict[str, str]]
# The number of tokens in a conversation under the model's chat template.
Ruler = Callable[[Messages], Awaitable[int]]


@dataclass(frozen=True)
class Row:
    """`questions` and `sources` have an entry for each example in the row."""

    story: str
    turns: tuple[Turn, ...]
    questions: tuple[str, ...]
    sources: tuple[str, ...]
    tokens: int


@dataclass(frozen=True)
class Conversation:
    """A row that is worded already. `text_hash` is its story's."""

    story: str
    text_hash: str
    question: str
    source: str
    turns: tuple[Turn, ...]


class _Decks:
    """Deals the answer's place from a shuffled deck, so that each letter is right equally often."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._decks: dict[tuple[bool, int], list[int]] = defaultdict(list)

    def deal(self, reasoned: bool, option_count: int) -> int:
        deck = self._decks[reasoned, option_count]
        if not deck:
            deck += self._rng.sample(range(option_count), option_count)
        return deck.pop()


@dataclass
class RowMaker:
    """LLaMA-Factory would cut a long row without a word, and train on what is left."""

    settings: Settings
    ruler: Ruler
    rows: list[Row] = field(default_factory=list)
    too_long: list[TooLong] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._decks = _Decks(stream(self.settings.seed, "letters"))

    async def add(self, material: Material) -> None:
        story, context = material.story.id, render_story(material.story)
        rng = stream(self.settings.seed, story, "rows")
        if self.settings.target.scoring == "letter":
            for example in material.examples:
                await self._keep(story, [self._lettered(context, example, rng)], [example])
            return
        for examples in _without_repeats(rng.sample(material.examples, len(material.examples))):
            await self._converse(story, context, examples)

    def _lettered(self, context: str, example: Example, rng: random.Random) -> Turn:
        options = rng.sample(example.distractors, len(example.distractors))
        place = self._decks.deal(example.source == "rationale", len(options) + 1)
        options.insert(place, example.answer)
        prompt = Prompt(context, example.question, tuple(options))
        if example.source == "rationale" and example.rationale:
            return render_turn(context, reasoning_task(prompt)), reasoned_reply(example.rationale, place)
        return render_question(prompt, "letter"), LETTERS[place]

    async def _converse(self, story: str, context: str, examples: Sequence[Example]) -> None:
        """Each part of a split conversation opens with the story again."""
        filler = ("?", "!")
        filler_tokens, cutoff = await self._measure([filler]), self.settings.train.cutoff
        turns: list[Turn] = []
        members: list[Example] = []
        tokens = 0
        for example in examples:
            following = _cloze_turn("", example)
            tokens += await self._measure([filler, following]) - filler_tokens
            if turns and tokens > cutoff:
                await self._keep(story, turns, members)
                turns, members = [], []
            turns.append(following if turns else _cloze_turn(context, example))
            members.append(example)
            if len(turns) == 1:
                tokens = await self._measure(turns)
        await self._keep(story, turns, members)

    async def _keep(self, story: str, turns: Sequence[Turn], examples: Sequence[Example]) -> None:
        await self.keep(story, turns, [(example.id, example.source) for example in examples])

    async def keep(self, story: str, turns: Sequence[Turn], names: Sequence[tuple[str, str]]) -> None:
        """`names` has the question and the source of each example."""
        tokens = await self._measure(turns)
        if tokens <= self.settings.train.cutoff:
            questions, sources = zip(*names, strict=True)
            self.rows.append(Row(story, tuple(turns), questions, sources, tokens))
        else:
            self.too_long += [TooLong(story, question, source, tokens) for question, source in names]

    async def _measure(self, turns: Sequence[Turn]) -> int:
        messages = [{"role": "system", "content": self.settings.target.system_prompt}]
        for asked, reply in turns:
            messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": reply}]
        return await self.ruler(messages)


def _cloze_turn(context: str, example: Example) -> Turn:
    return render_question(Prompt(context, example.question, ()), "cloze"), as_text(example.answer)


def _without_repeats(examples: Sequence[Example]) -> Iterator[list[Example]]:
    """A question's second use goes in a second conversation, where its answer cannot be copied."""
    uses = Counter[str]()
    conversations: dict[int, list[Example]] = defaultdict(list)
    for example in examples:
        conversations[uses[example.id]].append(example)
        uses[example.id] += 1
    yield from conversations.values()
