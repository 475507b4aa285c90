"""Chooses what to train on from the stories of `explore worlds`, whose answers are proved."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from explore.core.errors import ExploreError
from explore.core.seeds import shuffled, stream
from explore.runs.records import Item, Paraphrase
from explore.runs.run import WORLDS, Run
from explore.runs.verdicts import Verdict
from explore.settings.schema import Settings
from explore.stories.story import Story
from explore.train.mix import Example, StoryExamples, make_example

# A run's place in the list, and a story's id.
_StoryKey = tuple[int, str]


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
            make_example(verdict.item, "worlds", verdict.rationale)
            for verdict in verdicts[key]
            if (key, verdict.item.id) in wanted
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
