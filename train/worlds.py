"""Chooses what to train on from stories whose answers a tracker proved."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from explore.core.errors import ExploreError
from explore.core.seeds import shuffled, stream
from explore.runs.records import Item
from explore.runs.run import WORLDS, Run
from explore.runs.verdicts import Verdict
from explore.settings.schema import Settings
from explore.stories.story import Story
from explore.train.mix import Example, StoryExamples, times

# A run's place, and a story's id.
Key = tuple[int, str]


def world_runs(runs: Sequence[Run], settings: Settings) -> list[Run]:
    """Those among `runs`, those that rounds made inside them, and those that the settings name."""
    named = [Run.open(Path(path)) for path in settings.train.worlds]
    for run in named:
        if not run.is_of_worlds():
            raise ExploreError(f"train.worlds names {run.path}, which `explore worlds search` did not make.")
        run.check_worlds_finished()
    used = runs if settings.train.mix.earlier else runs[:1]
    found = [*used, *(Run(run.path / WORLDS) for run in used), *named]
    return list({run.path.resolve(): run for run in found if run.is_of_worlds()}.values())


def world_examples(runs: Sequence[Run], settings: Settings, limit: int | None) -> Iterator[StoryExamples]:
    """`limit` is for the first run."""
    stories = {
        (at, result.story.id): (_text(run, result.story, at), run.verdicts(result))
        for at, run in enumerate(runs)
        for result in map(run.result, run.story_ids()[: limit if at == 0 else None])
    }
    mix, rng = settings.train.mix, stream(settings.seed, "worlds")
    wanted = _in_proportion({key: verdicts for key, (_, verdicts) in stories.items()}, settings)
    for key, (story, verdicts) in stories.items():
        examples = times(
            [_example(each) for each in verdicts if (key, each.item.id) in wanted], mix.worlds, rng
        )
        # A cloze prompt shows no options, so there is no letter for a rationale to end in.
        reasoned = [] if settings.target.scoring == "cloze" else times(examples, mix.rationale, rng)
        if examples:
            yield StoryExamples(story, (*examples, *(replace(each, source="rationale") for each in reasoned)))


def _in_proportion(stories: Mapping[Key, Sequence[Verdict]], settings: Settings) -> set[tuple[Key, str]]:
    """As many as can be had with the set share needing theory of mind. The least fitting go first."""
    share = settings.train.mix.tom
    units = [(key, unit) for key, verdicts in stories.items() for unit in _units(verdicts)]
    units = shuffled(units, stream(settings.seed, "share"))

    def excess(unit: Sequence[Item]) -> float:
        return sum(bool(item.needs_tom) for item in unit) - share * len(unit)

    left = sum(excess(unit) for _, unit in units)
    sign = 1 if left > 0 else -1
    units.sort(key=lambda each: sign * excess(each[1]) / len(each[1]))
    while units and abs(left - excess(units[-1][1])) < abs(left):
        left -= excess(units.pop()[1])
    return {(key, item.id) for key, unit in units for item in unit}


def _units(verdicts: Sequence[Verdict]) -> Iterator[Sequence[Item]]:
    """A yes and a no stay together. Only a no needs theory of mind, so thinning by that would teach no."""
    pairs: dict[object, tuple[list[Item], list[Item]]] = defaultdict(lambda: ([], []))
    for item in (each.item for each in verdicts):
        if sorted(item.texts) == ["No", "Yes"]:
            pairs[item.type, item.order][item.texts[item.answer] == "Yes"].append(item)
        else:
            yield [item]
    for sides in pairs.values():
        yield from zip(*sides, strict=False)


def _text(run: Run, story: Story, place: int) -> Story:
    """Every run numbers its stories from 1, so all but the first add their `place`."""
    prose, name = run.prose(story.id), f"{story.id}.{place}" if place else story.id
    return Story.of_text(name, prose.text) if prose else replace(story, id=name)


def _example(verdict: Verdict) -> Example:
    item = verdict.item
    wrong = tuple(text for at, text in enumerate(item.texts) if at != item.answer)
    return Example(item.id, item.question, item.texts[item.answer], wrong, "worlds", verdict.rationale)
