"""Chooses what to train on from stories whose answers a tracker proved."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from explore.core.errors import ExploreError
from explore.core.seeds import shuffled, stream
from explore.runs.records import Item, Paraphrase, Prose
from explore.runs.run import WORLDS, Run
from explore.runs.verdicts import Verdict
from explore.settings.schema import Settings
from explore.stories.story import Story
from explore.train.mix import Example, StoryExamples

# A run's place, and a story's id.
Key = tuple[int, str]


def find_proved_runs(runs: Sequence[Run], settings: Settings) -> list[Run]:
    """Those among `runs`, those that rounds made inside them, and those that the settings name."""
    named = [Run.open(Path(path)) for path in settings.train.worlds]
    for run in named:
        if not run.kind.is_proved:
            raise ExploreError(f"train.worlds names {run.path}, which `explore worlds search` did not make.")
        run.require_proved_to_be_finished()
    used = runs if settings.train.mix.takes("earlier") else runs[:1]
    found = [*used, *(Run(run.path / WORLDS) for run in used), *named]
    return list({run.path.resolve(): run for run in found if run.kind.is_proved}.values())


def proved_examples(runs: Sequence[Run], settings: Settings, limit: int | None) -> Iterator[StoryExamples]:
    """`limit` is for the first run."""
    results = {
        (at, name): run.results[name]
        for at, run in enumerate(runs)
        for name in list(run.results)[: limit if at == 0 else None]
    }
    verdicts = {key: runs[key[0]].verdicts(result) for key, result in results.items()}
    mix = settings.train.mix
    # A cloze prompt shows no options, so there is no letter for a rationale to end in.
    has_rationales = settings.target.scoring != "cloze" and mix.takes("rationale")
    wanted = _in_proportion(verdicts, settings)
    for (at, name), result in results.items():
        own = [_example(each) for each in verdicts[at, name] if ((at, name), each.item.id) in wanted]
        # Every run numbers its stories from 1, so all but the first add their place.
        plain = replace(result.story, id=f"{name}.{at}" if at else name)
        paraphrase = result.paraphrase if settings.train.paraphrase else None
        for story, asked in _worded(plain, own, runs[at].prose.get(name), paraphrase):
            reasoned = [replace(example, source="rationale") for example in asked] if has_rationales else []
            if asked and mix.takes("worlds"):
                yield StoryExamples(story, (*asked, *reasoned), plain=plain)


def paraphrased_examples(
    name: str, examples: Sequence[Example], paraphrase: Paraphrase
) -> list[tuple[Story, list[Example]]]:
    """The story's, and then its counterfactual's."""
    reworded = [replace(each, question=paraphrase.questions[each.id]) for each in examples]
    moved = paraphrase.rationales
    parts = {
        paraphrase.text: [each for each in reworded if each.id not in moved],
        paraphrase.counterfactual: [replace(e, rationale=moved[e.id]) for e in reworded if e.id in moved],
    }
    return [(Story.of_text(name, text), own) for text, own in parts.items() if own]


def _worded(
    story: Story, examples: list[Example], prose: Prose | None, paraphrase: Paraphrase | None
) -> list[tuple[Story, list[Example]]]:
    if prose:
        return [(Story.of_text(story.id, prose.text), examples)]
    return paraphrased_examples(story.id, examples, paraphrase) if paraphrase else [(story, examples)]


def _in_proportion(stories: Mapping[Key, Sequence[Verdict]], settings: Settings) -> set[tuple[Key, str]]:
    """As many as can be had with the set share needing theory of mind. The least fitting go first."""
    share = settings.train.mix.tom
    beliefs = [each.item for verdicts in stories.values() for each in verdicts if each.item.order]
    # Where these have the share already, thinning would only drop the questions of fact.
    if sum(bool(item.needs_tom) for item in beliefs) == share * len(beliefs):
        return {(key, each.item.id) for key, verdicts in stories.items() for each in verdicts}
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


def _example(verdict: Verdict) -> Example:
    item = verdict.item
    wrong = tuple(text for at, text in enumerate(item.texts) if at != item.answer)
    return Example(item.id, item.question, item.texts[item.answer], wrong, "worlds", verdict.rationale)
