"""Builds a training's rows, for a stock trainer or for our launcher, with each source's share of the loss."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby
from pathlib import Path

from explore.core.errors import ExploreError
from explore.core.seeds import shuffled, stream
from explore.questions.types import questions_of
from explore.runs.training import DataReport
from explore.settings.schema import Settings
from explore.stories.json_fields import read_json
from explore.stories.story import Story
from explore.system.files import output_file, replacing, write_json_output
from explore.train.base_model import TrainingTemplate
from explore.train.mix import StoryExamples, resample
from explore.train.rows import Conversation, RowMaker, Terms, TrainingRow, Wording
from explore.train.shared_rows import Loss, SharedRow, SharedRowMaker, Weights

INFO_FILE = "dataset_info.json"
# How a source that has both losses divides its share.
_PARTS: dict[Loss, float] = {"imitation": 0.4, "ranking": 0.6}


@dataclass(frozen=True)
class TrainingData:
    """Examples that are still to be worded, or conversations that are worded already, story by story.

    With no `shares` of the loss, all tokens weigh alike. With `tokens`, the stories are gone through, and
    gone through again, until the rows come to that many.
    """

    by_story: Sequence[StoryExamples] = ()
    conversations: Sequence[Conversation] = ()
    shares: Mapping[str, float] | None = None
    tokens: int | None = None


@dataclass(frozen=True)
class Dataset:
    """`stories` maps each story's text hash to its id."""

    rows: list[TrainingRow]
    system_prompt: str
    stories: dict[str, str]
    report: DataReport

    def digest(self) -> str:
        return _digest(self._lines({}))

    def write(self, file: Path) -> None:
        """The entry is named after the file. Others in the same `dataset_info.json` are kept."""
        info = file.with_name(INFO_FILE)
        entries = {name: each.value for name, each in read_json(info).entries()} if info.exists() else {}
        self.write_rows(file, {})
        if entries.get(file.stem) != (entry := {"file_name": file.name, "columns": self.columns}):
            write_json_output(info, entries | {file.stem: entry})

    def write_rows(self, file: Path, copies: Mapping[str, str | None]) -> None:
        """Each of `copies` is a further column, which repeats one of ours or is empty."""
        with output_file(file) as out:
            out.writelines(self._lines(copies))

    @property
    def columns(self) -> dict[str, str]:
        """Ours, by their roles in LLaMA-Factory."""
        columns = {"prompt": "input", "response": "output", "system": "system"}
        return columns | ({"history": "history"} if self._has_history else {})

    @property
    def _has_history(self) -> bool:
        return any(len(row.turns) > 1 for row in self.rows)

    def _lines(self, copies: Mapping[str, str | None]) -> Iterator[bytes]:
        has_history = self._has_history
        for row in self.rows:
            *history, (asked, reply) = row.turns
            line = {
                "input": asked,
                "output": reply,
                "system": self.system_prompt,
                **({"history": history} if has_history else {}),
                "story": row.story,
                "questions": row.questions,
                "sources": row.sources,
            }
            line |= {name: line[ours] if ours else "" for name, ours in copies.items()}
            yield json.dumps(line).encode() + b"\n"


@dataclass(frozen=True)
class SharedDataset:
    """For our launcher. `weights` are those of one term."""

    rows: list[SharedRow]
    weights: Weights
    stories: dict[str, str]
    report: DataReport

    def digest(self) -> str:
        return _digest(row.line(self.weights) for row in self.rows)

    def write(self, file: Path) -> None:
        with replacing(file) as out:
            out.writelines(row.line(self.weights) for row in self.rows)


def _digest(lines: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for line in lines:
        digest.update(line)
    return digest.hexdigest()[:16]


async def build_dataset(data: TrainingData, settings: Settings, layout: TrainingTemplate) -> Dataset:
    maker = RowMaker(settings, layout)
    if data.shares:
        data = replace(
            data, by_story=await in_shares(data.by_story, data.shares, settings.seed, maker.wording)
        )
    stories, report = await _make_rows(maker, data)
    return Dataset(maker.rows, layout.system_prompt, stories, replace(report, shares=maker.terms.shares()))


async def build_shared_dataset(
    data: TrainingData, settings: Settings, layout: TrainingTemplate, epochs: int = 1
) -> SharedDataset:
    """It has the rows of each epoch in turn, with options drawn afresh. The report is of the first epoch."""
    first = SharedRowMaker(settings, layout)
    stories, report = await _make_rows(first, data)
    rows, rng = list(first.rows), stream(settings.seed, "epochs")
    for epoch in range(1, epochs):
        if data.conversations:  # They have no options to draw.
            rows += shuffled(first.rows, rng)
            continue
        seed = stream(settings.seed, f"epoch{epoch}").getrandbits(32)
        maker = SharedRowMaker(settings.replace(seed=seed), layout)
        stories |= (await _make_rows(maker, data))[0]
        rows += maker.rows
    weights, shares = row_weights(rows, data.shares)
    report = replace(report, shares=shares if data.by_story else {}, has_shared_rows=True)
    return SharedDataset(rows, weights, stories, report)


async def _make_rows(
    maker: RowMaker | SharedRowMaker, data: TrainingData
) -> tuple[dict[str, str], DataReport]:
    """Fills the maker with shuffled rows. Returns their stories' ids by text hash, and the report."""
    taken, conversations = await _add_stories(maker, data), list[Conversation]()
    for story, own in groupby(data.conversations, lambda conversation: conversation.story):
        conversations += await maker.add_conversations(story, own)
    rows, cutoff = maker.rows, maker.settings.train.cutoff
    if not rows:
        shortest = min(example.tokens for example in maker.too_long)
        raise ExploreError(
            f"No row fits in {cutoff} tokens; the shortest has {shortest}. Raise train.cutoff."
        )
    # A user's `max_samples` or `val_size` then takes a fair sample.
    stream(maker.settings.seed, "row order").shuffle(rows)
    used = {row.story for row in rows}
    offered = {text.text_hash(): examples.story.id for examples in taken for text in examples.texts}
    offered |= {conversation.text_hash: conversation.story for conversation in data.conversations}
    sources = [kept.source for kept in conversations] or [source for row in rows for source in row.sources]
    asked, askable = _count_asked(maker, (examples.story for examples in taken))
    report = DataReport(
        stories=len(used),
        rows=len(rows),
        tokens=sum(row.tokens for row in rows),
        cutoff=cutoff,
        examples=dict(sorted(Counter(sources).items())),
        too_long=tuple(maker.too_long),
        asked=asked,
        askable=askable,
    )
    return {text: story for text, story in offered.items() if story in used}, report


async def _add_stories(maker: RowMaker | SharedRowMaker, data: TrainingData) -> list[StoryExamples]:
    """Returns the stories that it took. Given `tokens`, it stops at the row that comes nearest to them."""
    taken, total = list[StoryExamples](), 0
    for use in count():
        for examples in data.by_story:
            made = len(maker.rows)
            await maker.add(replace(examples, use=use))
            taken.append(examples)
            total += sum(row.tokens for row in maker.rows[made:])
            if data.tokens is not None and total >= data.tokens:
                while len(maker.rows) > 1 and total - data.tokens > maker.rows[-1].tokens / 2:
                    total -= maker.rows.pop().tokens
                return taken
        if data.tokens is None or not maker.rows:
            break
    return taken


def _count_asked(maker: RowMaker | SharedRowMaker, stories: Iterable[Story]) -> tuple[int, int]:
    """How many of the stories' published-style questions the rows ask, and how many there are."""
    used = {row.story for row in maker.rows} | {example.story for example in maker.too_long}
    stories = [story for story in stories if (story.sketch or story.given) and story.id in used]
    askable = {(story.id, question.id) for story in stories for question in questions_of(story)}
    asked = {(row.story, question) for row in maker.rows for question in row.questions}
    return len(asked & askable), len(askable)


def row_weights(
    rows: Sequence[SharedRow], shares: Mapping[str, float] | None
) -> tuple[Weights, dict[str, float]]:
    """Also returns the shares that they reach.

    The average row weighs 1, so the loss has the size of a stock trainer's mean over tokens.
    """
    terms, by_loss = Terms(), Counter[tuple[str, Loss]]()
    for member in (member for row in rows for member in row.members):
        terms.add(member.source, sum(member.terms.values()))
        by_loss.update(member.terms)
    reached, losses = terms.shares(terms.weights(shares)), Counter(source for source, _ in by_loss)
    return {
        (source, loss): len(rows) * reached[source] * (_PARTS[loss] if losses[source] > 1 else 1) / count
        for (source, loss), count in by_loss.items()
    }, reached


async def in_shares(
    by_story: Sequence[StoryExamples], shares: Mapping[str, float], seed: int, wording: Wording
) -> list[StoryExamples]:
    """A stock trainer weighs all tokens alike, so examples are repeated or thinned out."""
    terms = Terms()
    for example in (example for each in by_story for example in each.examples):
        terms.add(example.source, await wording.loss_tokens(example))
    kept = Counter(_resampled(by_story, terms.weights(shares), seed))
    resampled = (
        replace(
            each, examples=tuple(e for at, e in enumerate(each.examples) for _ in range(kept[number, at]))
        )
        for number, each in enumerate(by_story)
    )
    return [each for each in resampled if each.examples]


def _resampled(
    by_story: Sequence[StoryExamples], weights: Mapping[str, float], seed: int
) -> Iterator[tuple[int, int]]:
    """The places of the story and of the example, once for each copy."""
    for source, weight in weights.items():
        places = [
            (number, at)
            for number, each in enumerate(by_story)
            for at, example in enumerate(each.examples)
            if example.source == source
        ]
        yield from resample(places, weight, stream(seed, source, "shares"))
