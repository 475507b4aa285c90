"""Words examples as search and inference do, and makes a stock trainer's rows of them, within the cutoff."""

import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from explore.core.errors import PromptTooLongError
from explore.core.seeds import stream
from explore.models.chat import PromptAndReply, escape_for_template
from explore.prompts.render import (
    Prompt,
    escape_control_tokens,
    render_question,
    render_reasoned_reply,
    render_reasoning_task,
    render_story,
    render_turn,
)
from explore.prompts.replies import without_thoughts
from explore.questions.question import LETTERS
from explore.runs.training import TooLong
from explore.runs.trials import public_id
from explore.settings.schema import Settings
from explore.stories.story import Story
from explore.train.base_model import TrainingTemplate
from explore.train.mix import Example

RowT = TypeVar("RowT")
# A handful of examples would otherwise carry a whole share, and be learned by heart.
_HEAVIEST = 5


@dataclass
class LossTerms:
    """Counts each source's examples, and their terms in the loss. A term is a token, or a ranking."""

    examples: Counter[str] = field(default_factory=Counter)
    terms: Counter[str] = field(default_factory=Counter)

    def add(self, source: str, terms: int) -> None:
        self.examples[source] += 1
        self.terms[source] += terms

    def weights(self, shares: Mapping[str, float] | None) -> dict[str, float]:
        """Weighs a term of each source. A published term, or else one of the largest share, weighs 1.

        An example of a source with no share weighs as much as a published one.
        """
        if shares is None or not self.terms:
            return dict.fromkeys(self.terms, 1.0)
        anchor = max(self.terms, key=lambda source: (source == "published", shares.get(source, 0)))
        weights = {}
        for source, terms in self.terms.items():
            part = self.examples[source] / self.examples[anchor]
            if source in shares:
                part = min(shares[source] / shares[anchor], _HEAVIEST * part)
            # A weight just under a whole number would cost stock rows an example.
            weights[source] = round(part * self.terms[anchor] / terms, 9)
        return weights

    def shares(self, weights: Mapping[str, float] | None = None) -> dict[str, float]:
        weighed = {source: terms * (weights or {}).get(source, 1) for source, terms in self.terms.items()}
        return {source: weighed[source] / sum(weighed.values()) for source in sorted(weighed)}


@dataclass(frozen=True)
class Conversation:
    """A row that is worded already. `text_hash` is its story's."""

    story: str
    text_hash: str
    question: str
    source: str
    turns: tuple[PromptAndReply, ...]


@dataclass(frozen=True)
class StockRow:
    """`questions` and `sources` have an entry for each example in the row."""

    story: str
    turns: tuple[PromptAndReply, ...]
    questions: tuple[str, ...]
    sources: tuple[str, ...]
    tokens: int


class RowMaker(Generic[RowT]):
    """Words examples for both kinds of row, and notes those that pass the cutoff."""

    def __init__(self, settings: Settings, layout: TrainingTemplate) -> None:
        self.settings, self.layout, self.chat = settings, layout, layout.chat
        self.is_cloze, self.cutoff = settings.target.scoring == "cloze", settings.train.cutoff
        self.rows: list[RowT] = []
        self.too_long: list[TooLong] = []
        self._letter_rng = stream(settings.seed, "letters")
        self._unused_places: dict[tuple[bool, int], list[int]] = defaultdict(list)

    def _word_turn(self, context: str, example: Example, rng: random.Random) -> PromptAndReply:
        """Draws the answer's place without replacement, so that each letter is right equally often."""
        if self.is_cloze:
            return render_question(Prompt(context, example.question, ()), "cloze"), self._word_reply(example)
        options = rng.sample(example.distractors, len(example.distractors))
        is_reasoned, option_count = example.source == "rationale", len(options) + 1
        if not (unused := self._unused_places[is_reasoned, option_count]):
            unused += self._letter_rng.sample(range(option_count), option_count)
        options.insert(place := unused.pop(), example.answer)
        prompt = Prompt(context, example.question, tuple(options))
        if _usable_rationale(example):
            return render_turn(context, render_reasoning_task(prompt)), self._word_reply(example, place)
        return render_question(prompt, "letter"), self._word_reply(example, place)

    def _word_reply(self, example: Example, place: int = 0) -> str:
        if self.is_cloze:
            return escape_control_tokens(example.answer)
        if rationale := _usable_rationale(example):
            return render_reasoned_reply(rationale, place)
        return self.chat.style.reply(LETTERS[place])

    async def _escape(self, text: str) -> str:
        return await escape_for_template(self.chat.template, text)

    async def _escape_turns(self, turns: Sequence[PromptAndReply]) -> list[PromptAndReply]:
        return [(await self._escape(asked), await self._escape(reply)) for asked, reply in turns]

    def _admit(self, story: str, names: Sequence[tuple[str, str]], tokens: int) -> bool:
        """Tells whether examples fit. LLaMA-Factory would cut a long row, and train on what is left."""
        if tokens > self.cutoff:
            self.too_long += [TooLong(story, question, source, tokens) for question, source in names]
        return tokens <= self.cutoff


class StockRowMaker(RowMaker[StockRow]):
    def __init__(self, settings: Settings, layout: TrainingTemplate) -> None:
        super().__init__(settings, layout)
        self.terms = LossTerms()

    async def add(self, story: Story, examples: Sequence[Example], rng: random.Random) -> None:
        """Makes a row of each example, or under cloze a conversation of many."""
        context = render_story(story)
        if not self.is_cloze:
            for example in examples:
                await self._keep(story.id, [self._word_turn(context, example, rng)], [example])
            return
        # A question's second use, plain or composed, goes in another conversation, so it cannot be copied.
        uses, conversations = Counter[str](), defaultdict[int, list[Example]](list)
        for example in rng.sample(examples, len(examples)):
            conversations[uses[example.id]].append(example)
            uses[example.id] += 1
        for asked in conversations.values():
            await self._converse(story.id, context, asked, rng)

    async def add_conversations(self, story: str, conversations: Iterable[Conversation]) -> None:
        for conversation in conversations:
            await self._add_row(story, conversation.turns, [(conversation.question, conversation.source)])

    async def count_loss_tokens(self, example: Example) -> int:
        [tokens] = await self.chat.template.encode([self._word_reply(example) + await self.chat.closing()])
        return len(tokens)

    async def _converse(self, story: str, context: str, examples: list[Example], rng: random.Random) -> None:
        """Each part of a split conversation opens with the story again."""
        filler = ("?", "!")
        filler_tokens, tokens = await self._measure([filler]), 0
        turns: list[PromptAndReply] = []
        members: list[Example] = []
        for example in examples:
            following = self._word_turn("", example, rng)
            tokens += await self._measure([filler, following]) - filler_tokens
            if turns and tokens > self.cutoff:
                await self._keep(story, turns, members)
                turns, members = [], []
            turns.append(following if turns else self._word_turn(context, example, rng))
            members.append(example)
            if len(turns) == 1:
                tokens = await self._measure(turns)
        await self._keep(story, turns, members)

    async def _keep(self, story: str, turns: Sequence[PromptAndReply], examples: Sequence[Example]) -> None:
        if await self._add_row(story, turns, [(public_id(example), example.source) for example in examples]):
            for example in examples:
                self.terms.add(example.source, await self.count_loss_tokens(example))

    async def _add_row(
        self, story: str, turns: Sequence[PromptAndReply], names: Sequence[tuple[str, str]]
    ) -> bool:
        """Tells whether the row fits. `names` has the question and the source of each example."""
        turns = await self._escape_turns(turns)
        if fits := self._admit(story, names, tokens := await self._measure(turns)):
            questions, sources = zip(*names, strict=True)
            written = tuple(await self.layout.written(turns))
            self.rows.append(StockRow(story, written, questions, sources, tokens))
        return fits

    async def _measure(self, turns: Sequence[PromptAndReply]) -> int:
        text = "".join(asked + reply for asked, reply in await self.chat.rendered(turns))
        try:
            return len((await self.chat.template.encode([text]))[0])
        except PromptTooLongError:
            return sys.maxsize


def _usable_rationale(example: Example) -> str:
    """A stored rationale may be nothing but thoughts, and its question is then asked directly."""
    return without_thoughts(example.rationale or "") if example.source == "rationale" else ""
