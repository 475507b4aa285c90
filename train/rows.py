"""Words examples as search and inference do, and makes a stock trainer's rows of them, within the cutoff."""

import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from explore.core.errors import PromptTooLongError
from explore.core.seeds import stream
from explore.models.chat import Chat, Turn, escape_for_template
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
from explore.train.base_model import TrainingTemplate
from explore.train.mix import Example, StoryExamples

# A handful of examples would otherwise carry a whole share, and be learned by heart.
_HEAVIEST = 5


@dataclass
class Terms:
    """By source: the examples, and the terms that they add to the loss. A term is a token, or a ranking."""

    examples: Counter[str] = field(default_factory=Counter)
    terms: Counter[str] = field(default_factory=Counter)

    def add(self, source: str, terms: int) -> None:
        self.examples[source] += 1
        self.terms[source] += terms

    def weights(self, shares: Mapping[str, float] | None) -> dict[str, float]:
        """For a term of each source. Those of the plain set, or else of the largest share, weigh 1."""
        if shares is None or not self.terms:
            return dict.fromkeys(self.terms, 1.0)
        anchor = max(self.terms, key=lambda source: (source == "published", shares[source]))
        found = {}
        for source, terms in self.terms.items():
            wanted, most = (
                shares[source] / shares[anchor],
                _HEAVIEST * self.examples[source] / self.examples[anchor],
            )
            found[source] = min(wanted, most) * self.terms[anchor] / terms
        return found

    def shares(self, weights: Mapping[str, float] | None = None) -> dict[str, float]:
        weighed = {source: terms * (weights or {}).get(source, 1) for source, terms in self.terms.items()}
        return {source: weighed[source] / sum(weighed.values()) for source in sorted(weighed)}


class Wording:
    """Draws the answer's place without replacement, so that each letter is right equally often."""

    def __init__(self, settings: Settings, chat: Chat) -> None:
        self.is_cloze = settings.target.scoring == "cloze"
        self._chat, self._rng = chat, stream(settings.seed, "letters")
        self._places: dict[tuple[bool, int], list[int]] = defaultdict(list)

    def turn(self, context: str, example: Example, rng: random.Random) -> Turn:
        if self.is_cloze:
            return cloze_prompt(context, example.question), self.reply(example)
        options = rng.sample(example.distractors, len(example.distractors))
        place = self._deal(example.source == "rationale", len(options) + 1)
        options.insert(place, example.answer)
        prompt = Prompt(context, example.question, tuple(options))
        if example.source == "rationale":
            return render_turn(context, render_reasoning_task(prompt)), self.reply(example, place)
        return render_question(prompt, "letter"), self.reply(example, place)

    def reply(self, example: Example, place: int = 0) -> str:
        if self.is_cloze:
            return escape_control_tokens(example.answer)
        if example.source == "rationale":
            return render_reasoned_reply(without_thoughts(example.rationale or ""), place)
        return self._chat.style.reply(LETTERS[place])

    async def loss_tokens(self, example: Example) -> int:
        text = self.reply(example) + await self._chat.closing()
        return len((await self._chat.template.encode([text]))[0])

    def _deal(self, reasoned: bool, option_count: int) -> int:
        unused = self._places[reasoned, option_count]
        if not unused:
            unused += self._rng.sample(range(option_count), option_count)
        return unused.pop()


def cloze_prompt(context: str, question: str) -> str:
    return render_question(Prompt(context, question, ()), "cloze")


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

    async def add_conversations(
        self, story: str, conversations: Iterable[Conversation]
    ) -> list[Conversation]:
        """Returns the conversations that fit."""
        return [
            row
            for row in conversations
            if await self._add_row(story, row.turns, [(row.question, row.source)])
        ]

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
        if await self._add_row(story, turns, [(public_id(example), example.source) for example in examples]):
            for example in examples:
                self.terms.add(example.source, await self.wording.loss_tokens(example))

    async def _add_row(self, story: str, turns: Sequence[Turn], names: Sequence[tuple[str, str]]) -> bool:
        """Whether it fits. `names` has the question and the source of each example."""
        template = self.layout.chat.template
        turns = [
            (await escape_for_template(template, asked), await escape_for_template(template, reply))
            for asked, reply in turns
        ]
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
