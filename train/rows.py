"""Turns examples into the rows of a stock trainer, which fit the cutoff."""

import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from explore.core.errors import PromptTooLongError
from explore.models.chat import Turn, defused
from explore.prompts.render import render_story
from explore.runs.training import TooLong
from explore.runs.trials import public_id
from explore.settings.schema import Settings
from explore.train.base_model import TrainingTemplate
from explore.train.mix import Example, StoryExamples
from explore.train.terms import Terms
from explore.train.wording import Wording


@dataclass(frozen=True)
class TrainingRow:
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


@dataclass
class RowMaker:
    """LLaMA-Factory would cut a long row without a word, and train on what is left."""

    settings: Settings
    layout: TrainingTemplate
    rows: list[TrainingRow] = field(default_factory=list)
    too_long: list[TooLong] = field(default_factory=list)
    terms: Terms = field(default_factory=Terms)

    def __post_init__(self) -> None:
        self.wording = Wording(self.settings, self.layout.chat)

    async def add(self, story_examples: StoryExamples) -> None:
        story, context = story_examples.story.id, render_story(story_examples.story)
        rng = story_examples.rng(self.settings.seed)
        if not self.wording.is_cloze:
            for example in story_examples.examples:
                await self._keep(story, [self.wording.turn(context, example, rng)], [example])
            return
        for examples in _without_repeats(rng.sample(story_examples.examples, len(story_examples.examples))):
            await self._converse(story, context, examples, rng)

    async def _converse(
        self, story: str, context: str, examples: Sequence[Example], rng: random.Random
    ) -> None:
        """Each part of a split conversation opens with the story again."""
        filler = ("?", "!")
        filler_tokens, cutoff = await self._measure([filler]), self.settings.train.cutoff
        turns: list[Turn] = []
        members: list[Example] = []
        tokens = 0
        for example in examples:
            following = self.wording.turn("", example, rng)
            tokens += await self._measure([filler, following]) - filler_tokens
            if turns and tokens > cutoff:
                await self._keep(story, turns, members)
                turns, members = [], []
            turns.append(following if turns else self.wording.turn(context, example, rng))
            members.append(example)
            if len(turns) == 1:
                tokens = await self._measure(turns)
        await self._keep(story, turns, members)

    async def _keep(self, story: str, turns: Sequence[Turn], examples: Sequence[Example]) -> None:
        if await self.keep(story, turns, [(public_id(example), example.source) for example in examples]):
            for example in examples:
                self.terms.add(example.source, await self.wording.loss_tokens(example))

    async def keep(self, story: str, turns: Sequence[Turn], names: Sequence[tuple[str, str]]) -> bool:
        """Whether it fits. `names` has the question and the source of each example."""
        template = self.layout.chat.template
        turns = [(await defused(template, asked), await defused(template, reply)) for asked, reply in turns]
        tokens = await self._measure(turns)
        if tokens <= self.settings.train.cutoff:
            questions, sources = zip(*names, strict=True)
            self.rows.append(
                TrainingRow(story, tuple(await self.layout.written(turns)), questions, sources, tokens)
            )
        else:
            self.too_long += [TooLong(story, question, source, tokens) for question, source in names]
        return tokens <= self.settings.train.cutoff

    async def _measure(self, turns: Sequence[Turn]) -> int:
        chat = self.layout.chat
        text = "".join(asked + reply for asked, reply in await chat.rendered(turns))
        try:
            return len((await chat.template.encode([text]))[0])
        except PromptTooLongError:
            return sys.maxsize


def _without_repeats(examples: Sequence[Example]) -> Iterator[list[Example]]:
    """A question's second use, plain or composed, goes in another conversation, so it cannot be copied."""
    uses = Counter[str]()
    conversations: dict[int, list[Example]] = defaultdict(list)
    for example in examples:
        conversations[uses[example.id]].append(example)
        uses[example.id] += 1
    yield from conversations.values()
