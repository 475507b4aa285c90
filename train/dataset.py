"""Builds a training's rows, for a stock trainer or for our launcher, with each source's share of the loss."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby
from pathlib import Path

from explore.core.errors import ExploreError
from explore.core.seeds import stream
from explore.questions.types import questions_of
from explore.runs.training import DataReport
from explore.settings.schema import Settings
from explore.stories.json_fields import Field, read_json
from explore.stories.story import Story
from explore.system.files import output_file, replacing, write_json_output
from explore.train.base_model import TrainingTemplate
from explore.train.mix import Example, StoryExamples, resample
from explore.train.rows import Conversation, LossTerms, StockRow, StockRowMaker
from explore.train.shared_rows import Loss, SharedRow, SharedRowMaker, TermWeights

INFO_FILE = "dataset_info.json"
# How a source that has both losses divides its share.
_PARTS: dict[Loss, float] = {"imitation": 0.4, "ranking": 0.6}
_Maker = StockRowMaker | SharedRowMaker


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
class StockDataset:
    """Rows that any trainer can read. `stories` maps each story's text hash to its id."""

    rows: list[StockRow]
    system_prompt: str
    stories: dict[str, str]
    report: DataReport

    @property
    def columns(self) -> dict[str, str]:
        """The names of our columns, by their roles in LLaMA-Factory."""
        columns = {"prompt": "input", "response": "output", "system": "system"}
        return columns | ({"history": "history"} if any(len(row.turns) > 1 for row in self.rows) else {})

    def lines(self, copies: Mapping[str, str | None] | None = None) -> Iterator[bytes]:
        """Each of `copies` is a further column, which repeats one of ours or is empty."""
        has_history = "history" in self.columns
        for row in self.rows:
            *history, (asked, reply) = row.turns
            line: dict[str, object] = {"input": asked, "output": reply, "system": self.system_prompt}
            line |= {"history": history} if has_history else {}
            line |= {"story": row.story, "questions": row.questions, "sources": row.sources}
            line |= {name: line[ours] if ours else "" for name, ours in (copies or {}).items()}
            yield json.dumps(line).encode() + b"\n"

    def write(self, file: Path) -> None:
        """Also lists the file under its name in `dataset_info.json`, whose other entries are kept."""
        entries = {name: entry.value for name, entry in read_entries_beside(file)}
        self.write_rows(file)
        if entries.get(file.stem) != (entry := {"file_name": file.name, "columns": self.columns}):
            write_json_output(file.with_name(INFO_FILE), entries | {file.stem: entry})

    def write_rows(self, file: Path, copies: Mapping[str, str | None] | None = None) -> None:
        with output_file(file) as out:
            out.writelines(self.lines(copies))


@dataclass(frozen=True)
class SharedDataset:
    """Rows that only our launcher can read. `weights` weigh one token or ranking, by source and loss."""

    rows: list[SharedRow]
    weights: TermWeights
    stories: dict[str, str]
    report: DataReport

    def lines(self) -> Iterator[bytes]:
        return (row.line(self.weights) for row in self.rows)

    def write(self, file: Path) -> None:
        with replacing(file) as out:
            out.writelines(self.lines())


async def build_stock_dataset(
    data: TrainingData, settings: Settings, layout: TrainingTemplate, epochs: int = 1
) -> StockDataset:
    makers = [StockRowMaker(own, layout) for own in _seed_epochs(settings, epochs)]
    stories, report = await _make_epochs(makers, data)
    rows = [row for maker in makers for row in maker.rows]
    return StockDataset(rows, layout.system_prompt, stories, replace(report, shares=makers[0].terms.shares()))


async def build_shared_dataset(
    data: TrainingData, settings: Settings, layout: TrainingTemplate, epochs: int = 1
) -> SharedDataset:
    makers = [SharedRowMaker(own, layout) for own in _seed_epochs(settings, epochs)]
    stories, report = await _make_epochs(makers, data)
    rows = [row for maker in makers for row in maker.rows]
    weights, shares = _weigh_terms(rows, data.shares)
    report = replace(report, shares=shares if data.by_story else {}, has_shared_rows=True)
    return SharedDataset(rows, weights, stories, report)


def read_entries_beside(file: Path) -> list[tuple[str, Field]]:
    info = file.with_name(INFO_FILE)
    return read_json(info).entries() if info.exists() else []


def _seed_epochs(settings: Settings, epochs: int) -> list[Settings]:
    seeds = (stream(settings.seed, f"epoch{epoch}").getrandbits(32) for epoch in range(1, epochs))
    return [settings, *(settings.replace(seed=seed) for seed in seeds)]


async def _make_epochs(makers: Sequence[_Maker], data: TrainingData) -> tuple[dict[str, str], DataReport]:
    """Each maker gets one epoch's rows, with the options drawn afresh. The report is of the first epoch.

    With one fixed order, a model can learn each question's letter by heart.
    """
    stories, report = await _make_rows(makers[0], data)
    for maker in makers[1:]:
        stories |= (await _make_rows(maker, data))[0]
    return stories, replace(report, epochs=len(makers))


async def _make_rows(maker: _Maker, data: TrainingData) -> tuple[dict[str, str], DataReport]:
    """Fills the maker with shuffled rows. Returns their stories' ids by text hash, and the report."""
    if data.shares and isinstance(maker, StockRowMaker):
        data = replace(data, by_story=await _resample_to_shares(maker, data))
    taken = await _add_stories(maker, data)
    for story, own in groupby(data.conversations, lambda conversation: conversation.story):
        await maker.add_conversations(story, own)
    rows, too_long, cutoff = maker.rows, tuple(maker.too_long), maker.cutoff
    if not rows:
        least = min(example.tokens for example in too_long)
        raise ExploreError(f"No row fits in {cutoff} tokens; the shortest has {least}. Raise train.cutoff.")
    # A user's `max_samples` or `val_size` then takes a fair sample.
    stream(maker.settings.seed, "row order").shuffle(rows)
    used = {row.story for row in rows}
    offered = {text.text_hash(): examples.story.id for examples in taken for text in examples.texts}
    offered |= {conversation.text_hash: conversation.story for conversation in data.conversations}
    sources = Counter(source for row in rows for source in row.sources)
    if data.conversations:  # A shared row lists a source for each reply.
        sources = Counter(conversation.source for conversation in data.conversations)
        sources -= Counter(conversation.source for conversation in too_long)
    tokens, counts = sum(row.tokens for row in rows), dict(sorted(sources.items()))
    asked, askable = _count_asked(maker, (examples.story for examples in taken))
    report = DataReport(len(used), len(rows), tokens, cutoff, counts, too_long, asked=asked, askable=askable)
    written = sum(bool(examples.story.writer) and examples.story.id in used for examples in taken)
    seen = {text: story for text, story in offered.items() if story in used}
    return seen, replace(report, written_stories=written)


async def _add_stories(maker: _Maker, data: TrainingData) -> Sequence[StoryExamples]:
    """Returns the stories that it took. Given `tokens`, it stops at the row that comes nearest to them."""
    total = 0
    for use in count():
        for number, examples in enumerate(data.by_story, 1):
            made, story = len(maker.rows), examples.story
            await maker.add(
                story, examples.examples, stream(maker.settings.seed, story.id, f"rows{use or ''}")
            )
            total += sum(row.tokens for row in maker.rows[made:])
            if data.tokens is not None and total >= data.tokens:
                while len(maker.rows) > 1 and total - data.tokens > maker.rows[-1].tokens / 2:
                    total -= maker.rows.pop().tokens
                return data.by_story if use else data.by_story[:number]
        if data.tokens is None or not maker.rows:
            break
    return data.by_story


def _count_asked(maker: _Maker, stories: Iterable[Story]) -> tuple[int, int]:
    """Counts the stories' published-style questions that the rows ask, and all that there are."""
    used = {row.story for row in maker.rows} | {example.story for example in maker.too_long}
    stories = [story for story in stories if (story.sketch or story.given) and story.id in used]
    askable = {(story.id, question.id) for story in stories for question in questions_of(story)}
    asked = {(row.story, question) for row in maker.rows for question in row.questions}
    return len(asked & askable), len(askable)


def _weigh_terms(
    rows: list[SharedRow], shares: Mapping[str, float] | None
) -> tuple[TermWeights, dict[str, float]]:
    """Also returns the shares reached. The average row weighs 1, like a stock trainer's mean over tokens."""
    terms, by_loss = LossTerms(), Counter[tuple[str, Loss]]()
    for member in (member for row in rows for member in row.members):
        terms.add(member.source, sum(member.terms.values()))
        by_loss.update(member.terms)
    reached, losses = terms.shares(terms.weights(shares)), Counter(source for source, _ in by_loss)
    return {
        (source, loss): len(rows) * reached[source] * (_PARTS[loss] if losses[source] > 1 else 1) / count
        for (source, loss), count in by_loss.items()
    }, reached


async def _resample_to_shares(maker: StockRowMaker, data: TrainingData) -> list[StoryExamples]:
    """A stock trainer weighs all tokens alike, so examples are repeated or thinned out."""
    terms, places = LossTerms(), defaultdict[str, list[tuple[int, int]]](list)
    chosen: list[tuple[int, int]] = []
    for number, story in enumerate(data.by_story):
        keeps_rationales = maker.settings.train.mix.keeps_rationales and not story.is_built
        for at, example in enumerate(story.examples):
            if keeps_rationales and example.source == "rationale":
                chosen.append((number, at))
                continue
            terms.add(example.source, await maker.count_loss_tokens(example))
            places[example.source].append((number, at))
    for source, weight in terms.weights(data.shares).items():
        chosen += resample(places[source], weight, stream(maker.settings.seed, source, "shares"))
    kept = defaultdict[int, list[Example]](list)
    for number, at in sorted(chosen):
        kept[number].append(data.by_story[number].examples[at])
    return [replace(data.by_story[number], examples=tuple(own)) for number, own in kept.items()]
