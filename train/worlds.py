"""Chooses what to train on from stories whose answers a tracker proved."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from explore.errors import ExploreError
from explore.runs.run import WORLDS, Run
from explore.runs.verdicts import Verdict
from explore.seeds import shuffled, stream
from explore.settings import Settings
from explore.stories.story import Story
from explore.train.mix import Example, Material, times


def world_runs(runs: Sequence[Run], settings: Settings) -> list[Run]:
    """Those among `runs`, those that rounds made inside them, and those that the settings name."""
    named = [Run.open(Path(path)) for path in settings.train.worlds]
    for run in named:
        if not run.is_of_worlds():
            raise ExploreError(f"train.worlds names {run.path}, which `explore worlds search` did not make.")
    used = runs if settings.train.mix.earlier else runs[:1]
    found = [*used, *(Run(run.path / WORLDS) for run in used), *named]
    return list({run.path.resolve(): run for run in found if run.is_of_worlds()}.values())


def world_material(runs: Sequence[Run], settings: Settings, limit: int | None) -> Iterator[Material]:
    """`limit` is for the first run."""
    stories = {
        (at, result.story.id): (_text(run, result.story, at), run.verdicts(result))
        for at, run in enumerate(runs)
        for result in map(run.result, run.story_ids()[: limit if at == 0 else None])
    }
    mix, rng = settings.train.mix, stream(settings.seed, "worlds")
    wanted = _in_proportion([(key, each) for key, (_, found) in stories.items() for each in found], settings)
    for key, (story, verdicts) in stories.items():
        examples = times(
            [_example(each) for each in verdicts if (key, each.item.id) in wanted], mix.worlds, rng
        )
        # A cloze prompt shows no options, so there is no letter for a rationale to end in.
        reasoned = [] if settings.target.scoring == "cloze" else times(examples, mix.rationale, rng)
        if examples:
            yield Material(story, (*examples, *(replace(each, source="rationale") for each in reasoned)))


def _in_proportion(verdicts: Sequence[tuple[object, Verdict]], settings: Settings) -> set[tuple[object, str]]:
    """As many as can be had with the set share needing theory of mind."""
    share, rng = settings.train.mix.tom, stream(settings.seed, "share")
    sides = [
        (part, shuffled([(key, each.item.id) for key, each in verdicts if each.item.needs_tom == needs], rng))
        for needs, part in ((True, share), (False, 1 - share))
    ]
    total = min(len(items) / part for part, items in sides if part)
    return {item for part, items in sides for item in items[: round(part * total)]}


def _text(run: Run, story: Story, place: int) -> Story:
    """Every run numbers its stories from 1, so all but the first add their `place`."""
    prose, name = run.prose(story.id), f"{story.id}.{place}" if place else story.id
    return Story.of_text(name, prose.text) if prose else replace(story, id=name)


def _example(verdict: Verdict) -> Example:
    item = verdict.item
    wrong = tuple(text for at, text in enumerate(item.texts) if at != item.answer)
    return Example(item.id, item.question, item.texts[item.answer], wrong, "worlds", verdict.rationale)
