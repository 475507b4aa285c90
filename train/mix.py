"""Chooses what to train on: kept items, earlier runs' items, published-style questions and rationales.

`explore worlds` builds stories whose answers are proved. Their items are chosen by `choose_proved_examples`.
"""

import logging
import random
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from explore.core.errors import ExploreError
from explore.core.seeds import shuffled, stream
from explore.questions.composing import Reference
from explore.questions.pools import NO_FEEDBACK, JudgeFeedback
from explore.questions.question_file import make_published_questions
from explore.runs.lineage import carried_over, feedback_for
from explore.runs.records import Item, Paraphrase
from explore.runs.run import WORLDS, Run
from explore.runs.verdicts import Judgement, Verdict
from explore.settings.schema import Settings, Source
from explore.stories.corpus import natural_order
from explore.stories.story import Story

log = logging.getLogger(__name__)
T = TypeVar("T")
# The share of published-style questions that are ranked. Ranking all costs more tokens than it is worth.
RANKED_SHARE = 0.5
# A run's place in the list, and a story's id.
_StoryKey = tuple[int, str]


@dataclass(frozen=True)
class Example:
    """`is_ranked` marks a published-style example whose distractors are to teach under cloze too.

    A composed example has a `reference`, and the id of its plain question. Its `lure` is the distractor
    that the target preferred to the answer.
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
        versions: dict[object, tuple[Story, list[Judgement], list[Judgement]]] = {}
        for at, run in enumerate(used):
            if story_id in judged[at] and (judgement := run.judgement(story_id)):
                story = run.results[story_id].story
                _, own, earlier = versions.setdefault((story.text_hash(), story.given), (story, [], []))
                (earlier if at else own).append(judgement)
        for story, own, earlier in versions.values():
            if story.given:
                earlier += carried_over(story, story.given, older_tables)
            mixed = _mix_story(story, own, earlier, feedback_for(story, runs), settings)
            if examples := tuple(example for example in mixed if settings.train.mix.takes(example.source)):
                yield StoryExamples(story, examples)


def make_plain_examples(stories: Sequence[Story], settings: Settings) -> list[StoryExamples]:
    """Makes plain SFT's data, which is each story's published-style questions."""
    seed = settings.seed
    return [StoryExamples(story, tuple(_published_examples(story, NO_FEEDBACK, seed))) for story in stories]


def _make_example(verdict: Verdict, source: Source) -> Example:
    item = verdict.item
    answer, wrong = _split_options(item.texts, item.answer)
    return Example(item.id, item.question, answer, wrong, source, verdict.rationale, reference=item.reference)


def _mix_story(
    story: Story, own: list[Judgement], older: list[Judgement], feedback: JudgeFeedback, settings: Settings
) -> Iterator[Example]:
    """Yields the examples of every source, whatever its share. An item that was found twice counts once."""
    is_cloze, judgements = settings.target.scoring == "cloze", (*own, *older)

    def key(example: Example) -> object:
        return example.id, example.reference, None if is_cloze else frozenset(example.distractors)

    verdicts = [verdict for judgement in own for verdict in judgement.verdicts]
    searched = list(_accepted_examples(verdicts, "hard", feedback))
    seen = {key(example): example for example in searched}
    earlier = _accepted_examples(_drop_overruled(judgements)[len(verdicts) :], "earlier", feedback)
    searched += [example for example in earlier if seen.setdefault(key(example), example) is example]
    yield from searched
    published, ranked = list(_published_examples(story, feedback, settings.seed)), set[Example]()
    if is_cloze:  # Its prompt shows no options, so there is no letter for a rationale to end in.
        rng = stream(settings.seed, story.id, "mix")
        rng.getrandbits(128)  # Without this draw, a seed's rows would differ from those of stored runs.
        ranked = set(resample(published, RANKED_SHARE, rng))
    else:
        rationales = ChainMap(*(judgement.rationales for judgement in judgements))
        explained = searched + [replace(asked, rationale=rationales.get(asked.id)) for asked in published]
        yield from (replace(example, source="rationale") for example in explained if example.rationale)
    yield from (replace(example, is_ranked=example in ranked) for example in published)


def _published_examples(story: Story, feedback: JudgeFeedback, seed: int) -> Iterator[Example]:
    for asked in make_published_questions(story, seed):
        example = Example(
            asked.id, asked.question, *_split_options(asked.options, asked.answer or 0), "published"
        )
        if allowed := _drop_barred(example, feedback):
            yield allowed


def _accepted_examples(
    verdicts: Sequence[Verdict], source: Source, feedback: JudgeFeedback
) -> Iterator[Example]:
    """What a reviewer has upheld stands, whatever any judge has ruled."""
    for verdict in (verdict for verdict in verdicts if verdict.accepted):
        item, whole = verdict.item, _make_example(verdict, source)
        if example := whole if verdict.is_reviewed else _drop_barred(whole, feedback):
            offered = (option for option in item.options if option.text in example.distractors)
            best = max(offered, key=lambda option: option.p)
            yield replace(example, lure=best.text if item.reference and best.p > item.p_correct else None)


def _drop_barred(example: Example, feedback: JudgeFeedback) -> Example | None:
    """Drops the distractors that any judge has ruled against, or the whole example."""
    wrong = tuple(text for text in example.distractors if not feedback.bars(example.id, text))
    has_bad_anchor = example.reference and example.reference.anchor.clause in feedback.anchors
    if not wrong or has_bad_anchor or example.id in feedback.unsupported:
        return None
    return replace(example, distractors=wrong)


def _split_options(options: Sequence[str], answer: int) -> tuple[str, tuple[str, ...]]:
    return options[answer], (*options[:answer], *options[answer + 1 :])


def _drop_overruled(judgements: Sequence[Judgement]) -> list[Verdict]:
    """The newest judgement comes first. A reviewer's decision on a question replaces its older items."""
    standing: list[Verdict] = []
    for judgement in judgements:
        decided = [verdict for verdict in standing if verdict.is_reviewed]
        standing += [old for old in judgement.verdicts if not any(_replaces(new, old) for new in decided)]
    return standing


def _replaces(newer: Verdict, older: Verdict) -> bool:
    """Another reference makes another question, but the two share their answer."""
    is_about_both = newer.denies_sketch or older.denies_sketch or newer.item.reference == older.item.reference
    return newer.item.id == older.item.id and is_about_both


def resample(examples: Sequence[T], factor: float, rng: random.Random) -> list[T]:
    """Repeats or thins out the examples, to `factor` times as many. The count is rounded by chance."""
    extra = factor % 1 * len(examples)
    return [*examples] * int(factor) + rng.sample(examples, int(extra) + (rng.random() < extra % 1))


def find_proved_runs(runs: Sequence[Run], settings: Settings) -> list[Run]:
    """Finds the proved runs that are among `runs`, inside them, or named by the settings."""
    named = [Run.open(Path(path)) for path in settings.train.worlds]
    for run in named:
        if not run.kind.is_proved:
            raise ExploreError(f"train.worlds names {run.path}, which `explore worlds search` did not make.")
        run.require_proved_to_be_finished()
    used = runs if settings.train.mix.takes("earlier") else runs[:1]
    candidates = [*used, *(Run(run.path / WORLDS) for run in used), *named]
    return list({run.path.resolve(): run for run in candidates if run.kind.is_proved}.values())


def choose_proved_examples(
    runs: Sequence[Run], settings: Settings, limit: int | None
) -> Iterator[StoryExamples]:
    """Chooses from stories whose answers a tracker proved. `limit` is for the first run."""
    results = {
        (at, name): run.results[name]
        for at, run in enumerate(runs)
        for name in list(run.results)[: limit if at == 0 else None]
    }
    verdicts = {key: runs[key[0]].verdicts(result) for key, result in results.items()}
    mix = settings.train.mix
    # A cloze prompt shows no options, so there is no letter for a rationale to end in.
    has_rationales = settings.target.scoring != "cloze" and mix.takes("rationale")
    wanted = _balance_tom(verdicts, settings) if mix.takes("worlds") else set()
    for key, result in results.items():
        at, name = key
        own = [
            _make_example(verdict, "worlds") for verdict in verdicts[key] if (key, verdict.item.id) in wanted
        ]
        # Every run numbers its stories from 1, so all but the first add their place.
        plain = replace(result.story, id=f"{name}.{at}" if at else name)
        worded = [(plain, own)]
        if prose := runs[at].prose.get(name):
            worded = [(Story.of_text(plain.id, prose.text), own)]
        elif result.paraphrase and settings.train.paraphrase:
            worded = paraphrase_examples(plain.id, own, result.paraphrase)
        for story, asked in worded:
            reasoned = [replace(example, source="rationale") for example in asked] if has_rationales else []
            if asked:
                yield StoryExamples(story, (*asked, *reasoned), plain=plain)


def paraphrase_examples(
    name: str, examples: Sequence[Example], paraphrase: Paraphrase
) -> list[tuple[Story, list[Example]]]:
    """Divides the reworded examples between the story and its counterfactual."""
    reworded = [replace(example, question=paraphrase.questions[example.id]) for example in examples]
    rationales = paraphrase.rationales
    kept = [example for example in reworded if example.id not in rationales]
    moved = [replace(asked, rationale=rationales[asked.id]) for asked in reworded if asked.id in rationales]
    parts = {paraphrase.text: kept, paraphrase.counterfactual: moved}
    return [(Story.of_text(name, text), own) for text, own in parts.items() if own]


def _balance_tom(stories: Mapping[_StoryKey, Sequence[Verdict]], settings: Settings) -> set[object]:
    """Keeps as many items as can be had with the set share needing theory of mind, by story and id."""
    share = settings.train.mix.tom
    items = [(key, verdict.item) for key, verdicts in stories.items() for verdict in verdicts]
    beliefs = [item for _, item in items if item.order]
    # Where these have the share already, thinning would only drop the questions of fact.
    if sum(bool(item.needs_tom) for item in beliefs) == share * len(beliefs):
        return {(key, item.id) for key, item in items}
    units = [(key, unit) for key, verdicts in stories.items() for unit in _pair_yes_with_no(verdicts)]
    units = shuffled(units, stream(settings.seed, "share"))

    def excess(unit: Sequence[Item]) -> float:
        return sum(bool(item.needs_tom) for item in unit) - share * len(unit)

    left = sum(excess(unit) for _, unit in units)
    sign = 1 if left > 0 else -1
    units.sort(key=lambda keyed: sign * excess(keyed[1]) / len(keyed[1]))  # The least fitting go first.
    while units and abs(left - excess(units[-1][1])) < abs(left):
        left -= excess(units.pop()[1])
    return {(key, item.id) for key, unit in units for item in unit}


def _pair_yes_with_no(verdicts: Sequence[Verdict]) -> Iterator[Sequence[Item]]:
    """A yes and a no stay together. Only a no needs theory of mind, so thinning by that would teach no."""
    pairs: dict[object, tuple[list[Item], list[Item]]] = defaultdict(lambda: ([], []))
    for item in (verdict.item for verdict in verdicts):
        if sorted(item.texts) == ["No", "Yes"]:
            pairs[item.type, item.order][item.texts[item.answer] == "Yes"].append(item)
        else:
            yield [item]
    for sides in pairs.values():
        yield from zip(*sides, strict=False)
