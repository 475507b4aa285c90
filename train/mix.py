"""Chooses what to train on. Every published-style question is trained on, and items come on top.

Which items depends on the model that was searched. If it had not learned the task, they are unsearched
composed ones. If it had, they are those at its edge, and the hardest that a trusted judge has verified. The
hardest collect the sketch's wrong keys, so none of them trains unchecked.
"""

import logging
import random
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from explore.core.seeds import stream
from explore.questions.composing import Reference
from explore.questions.pools import NO_FEEDBACK, JudgeFeedback
from explore.questions.question_file import make_published_questions
from explore.runs.lineage import JudgedStory, carried_over, feedback_for, read_judged
from explore.runs.records import Item
from explore.runs.run import Run
from explore.runs.verdicts import Verdict
from explore.settings.schema import Mix, Settings, Source
from explore.stories.corpus import natural_order
from explore.stories.story import Story

log = logging.getLogger(__name__)
T = TypeVar("T")
# The share of published-style questions that are ranked. Ranking all costs more tokens than it is worth.
RANKED_SHARE = 0.5


@dataclass(frozen=True)
class Example:
    """`is_ranked` marks a published-style example whose distractors are to teach under cloze too.

    A composed example has a `reference`, and the id of its plain question. A searched one has a `lure`: the
    distractor that draws the target most.
    """

    id: str
    question: str
    answer: str
    distractors: tuple[str, ...]
    source: Source
    rationale: str | None = None
    is_ranked: bool = False
    reference: Reference | None = None
    lure: str | None = None


@dataclass(frozen=True)
class StoryExamples:
    story: Story
    examples: tuple[Example, ...]
    # A built story's own text, which the model has as good as seen if it was trained on other words for it.
    plain: Story | None = None

    @property
    def is_built(self) -> bool:
        return self.plain is not None

    @property
    def texts(self) -> tuple[Story, ...]:
        return (self.plain, self.story) if self.plain else (self.story,)


def gather_examples(runs: Sequence[Run], settings: Settings) -> Iterator[StoryExamples]:
    """`runs` are the run to train, then those that it came after. Of tables, the newest one's keys count."""
    used = runs if settings.train.mix.takes("earlier") else runs[:1]
    older_tables = [run for run in used if run.table_sources()][1:]
    for run in older_tables:
        log.info(
            "Items of %s are used only where the newest table still has their question and key.", run.path
        )
    used = [run for run in used if run not in older_tables]
    judged = [set(list(run.judged)[: None if at else settings.limit]) for at, run in enumerate(used)]
    for story_id in sorted(set().union(*judged), key=natural_order):
        # Two corpora may use one id for different stories.
        versions: dict[object, tuple[Story, list[JudgedStory], list[JudgedStory]]] = {}
        for at, run in enumerate(used):
            if story_id in judged[at] and (found := read_judged(run, story_id)):
                story = found.result.story
                _, own, earlier = versions.setdefault((story.text_hash(), story.given), (story, [], []))
                (earlier if at else own).append(found)
        for story, own, earlier in versions.values():
            if story.given:
                earlier += carried_over(story, story.given, older_tables)
            if (mixed := mix_story(story, own, earlier, feedback_for(story, runs), settings)).examples:
                yield mixed


def make_plain_examples(stories: Sequence[Story], settings: Settings) -> list[StoryExamples]:
    """Makes plain SFT's data, which is each story's published-style questions."""
    return [
        StoryExamples(story, tuple(_published_examples(story, NO_FEEDBACK, settings))) for story in stories
    ]


def mix_story(
    story: Story,
    own: Sequence[JudgedStory],
    earlier: Sequence[JudgedStory],
    feedback: JudgeFeedback,
    settings: Settings,
) -> StoryExamples:
    """The newest findings come first. An item that was found twice counts once."""
    mix, is_cloze = settings.train.mix, settings.target.scoring == "cloze"
    items: dict[object, Example] = {}
    explained: dict[object, Example] = {}
    for at, found in enumerate(_drop_overruled([*own, *earlier])):
        for example in _list_items(found, feedback, mix):
            key = example.id, example.reference, None if is_cloze else frozenset(example.distractors)
            if mix.takes(example.source):
                items.setdefault(key, example if at < len(own) else replace(example, source="earlier"))
            if example.rationale:
                explained.setdefault(key, example)
    published, reasoned = _published_examples(story, feedback, settings), list[Example]()
    if not is_cloze:  # Its prompt shows no options, so there is no letter for a rationale to end in.
        rationales = ChainMap(*(found.judgement.rationales for found in (*own, *earlier)))
        asked = (
            *explained.values(),
            *(replace(plain, rationale=rationales.get(plain.id)) for plain in published),
        )
        reasoned = [replace(example, source="rationale") for example in asked if example.rationale]
    examples = (*items.values(), *reasoned, *published)
    return StoryExamples(story, tuple(example for example in examples if mix.takes(example.source)))


def make_example(item: Item, source: Source, rationale: str | None = None) -> Example:
    answer, wrong = _split_options(item.texts, item.answer)
    return Example(item.id, item.question, answer, wrong, source, rationale, reference=item.reference)


def _list_items(found: JudgedStory, feedback: JudgeFeedback, mix: Mix) -> Iterator[Example]:
    """What a reviewer has upheld stands, whatever the target was and whatever any judge has ruled."""
    result, takes_searched = found.result, mix.takes_searched(found.result.target_is_tuned)

    def with_lure(example: Example, item: Item) -> Example:
        offered = (option for option in item.options if option.text in example.distractors)
        has_lure = takes_searched and result.is_searched
        return replace(example, lure=max(offered, key=lambda option: option.p).text) if has_lure else example

    for verdict in (verdict for verdict in found.judgement.verdicts if verdict.is_verified):
        whole = make_example(verdict.item, "hard", verdict.rationale)
        if verdict.is_reviewed:
            yield with_lure(whole, verdict.item)
        elif takes_searched and (example := _drop_barred(whole, feedback)):
            yield with_lure(example, verdict.item)
    for item in result.edge if takes_searched else (item for item in result.unsearched if item.reference):
        if example := _drop_barred(make_example(item, "edge" if takes_searched else "composed"), feedback):
            yield with_lure(example, item)


def _published_examples(story: Story, feedback: JudgeFeedback, settings: Settings) -> list[Example]:
    every = (
        Example(asked.id, asked.question, *_split_options(asked.options, asked.answer or 0), "published")
        for asked in make_published_questions(story, settings.seed)
    )
    examples = [allowed for example in every if (allowed := _drop_barred(example, feedback))]
    if settings.target.scoring != "cloze":
        return examples
    ranked = set(resample(examples, RANKED_SHARE, stream(settings.seed, story.id, "mix")))
    return [replace(example, is_ranked=example in ranked) for example in examples]


def _drop_barred(example: Example, feedback: JudgeFeedback) -> Example | None:
    """Drops the distractors that any judge has ruled against, or the whole example."""
    wrong = tuple(text for text in example.distractors if not feedback.bars(example.id, text))
    has_bad_anchor = example.reference and example.reference.anchor.clause in feedback.anchors
    if not wrong or has_bad_anchor or example.id in feedback.unsupported:
        return None
    return replace(example, distractors=wrong)


def _split_options(options: Sequence[str], answer: int) -> tuple[str, tuple[str, ...]]:
    return options[answer], (*options[:answer], *options[answer + 1 :])


def _drop_overruled(findings: Sequence[JudgedStory]) -> Iterator[JudgedStory]:
    """The newest findings come first. A reviewer's decision on a question replaces its older items."""
    decided: list[Verdict] = []
    for result, judgement in findings:
        standing = tuple(old for old in judgement.verdicts if not any(_replaces(new, old) for new in decided))
        decided += [verdict for verdict in standing if verdict.is_reviewed]
        yield JudgedStory(result, replace(judgement, verdicts=standing))


def _replaces(newer: Verdict, older: Verdict) -> bool:
    """Another reference makes another question, but the two share their answer."""
    is_about_both = newer.denies_sketch or older.denies_sketch or newer.item.reference == older.item.reference
    return newer.item.id == older.item.id and is_about_both


def resample(examples: Sequence[T], factor: float, rng: random.Random) -> list[T]:
    """Repeats or thins out the examples, to `factor` times as many. The count is rounded by chance."""
    extra = factor % 1 * len(examples)
    return [*examples] * int(factor) + rng.sample(examples, int(extra) + (rng.random() < extra % 1))
