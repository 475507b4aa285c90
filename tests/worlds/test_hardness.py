"""What the report says of simulated targets whose true hardness is known."""

import asyncio
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, field
from statistics import fmean

import pytest
from scipy.stats import binom

from explore.config.loading import load_settings
from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.models.identity import Provenance
from explore.prompts.render import PLAIN_SYSTEM_PROMPT
from explore.reports.report import build_report
from explore.runs.run import Run
from explore.worlds.objective import WorldObjective
from explore.worlds.stage import search_worlds
from tests.simulated import Coin, SimulatedTarget, generator

pytestmark = pytest.mark.slow

STRATEGIES = ["astar", "filter", "random"]
SEEDS = {"astar": 20, "filter": 20, "random": 60}


@dataclass
class Literal(SimulatedTarget):
    """Errs on second-order questions about stories with a secret watcher, and is fairly sure elsewhere."""

    items: dict = field(default_factory=dict)

    def strengths(self, prompt):
        item = self.items[prompt.context, prompt.question]
        is_lost = "secretly" in prompt.context and item.order == 2
        lead = (-2 if is_lost else 2) + generator(prompt.context, prompt.question).standard_normal()
        return [lead * (option == item.texts[item.answer]) for option in prompt.options]


@pytest.fixture
def literal(monkeypatch):
    target, measured = Literal(), WorldObjective.measure_items

    def telling(self, text, items):
        target.items |= {(text, item.question): item for item in items}
        return measured(self, text, items)

    monkeypatch.setattr(WorldObjective, "measure_items", telling)
    return target


@pytest.fixture
def searched(monkeypatch, tmp_path_factory):
    def searched(target, flags=(), **request):
        target.check_cost = 0
        monkeypatch.setattr("explore.runner.pool.open_model", lambda _: nullcontext(target))
        flags = {f"worlds.{name}": value for name, value in request.items()} | dict(flags)
        run = Run(tmp_path_factory.mktemp("worlds"))
        asyncio.run(search_worlds(load_settings(None, flags), run, Progress()))
        return run

    return searched


def is_called_harder(report):
    [verdict] = [text for text in report["findings"]["weak"] if "clearly harder" in text]
    return "not clearly harder" not in verdict


def excludes(estimate, value):
    low, high = estimate["interval"] or (0, 1)
    return not low <= value <= high


# Each budget leaves enough choice that figures from the choosing replies would fail this.
@pytest.mark.parametrize("scoring", ["letter", "cloze"])
@pytest.mark.parametrize(
    ("strategy", "budget", "questions"), [("astar", 28, 2), ("filter", 72, 4), ("random", 24, 6)]
)
def test_a_target_that_guesses_shows_no_effect_in_any_table(searched, strategy, budget, questions, scoring):
    alarms, overall = defaultdict(list), []
    for seed in range(SEEDS[strategy]):
        flags = {"seed": seed, "target.scoring": scoring}
        run = searched(
            Coin(seed, scoring=scoring),
            flags,
            strategy=strategy,
            stories=5,
            budget=budget,
            questions=questions,
        )
        report = build_report(run).as_json()
        alarms["headline"].append(is_called_harder(report))
        alarms["weakest"].append(any("worst on" in text for text in report["findings"]["weak"]))
        for table, rows in report["tables"].items():
            for row in rows:
                for column in ("accuracy", "p_correct", "chosen"):
                    if row.get(column):
                        alarms[table, row.get("items"), column].append(excludes(row[column], row["chance"]))
        overall += [item.accuracy for result in run.results.values() for item in result.kept]
    assert {key[0] for key in alarms if key[1] == "kept"} == {"by_type", "by_order", "by_tom"}
    # Intervals are of 95%. A count that so rare an error would reach once in a thousand times is too many.
    assert not {
        key: sum(found) for key, found in alarms.items() if sum(found) > binom.isf(1e-3, len(found), 0.05)
    }
    assert fmean(overall) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(("strategy", "stories", "budget"), [("astar", 12, 72), ("filter", 20, 300)])
def test_a_real_weakness_is_found(searched, literal, strategy, stories, budget):
    report = build_report(searched(literal, strategy=strategy, stories=stories, budget=budget)).as_json()
    assert is_called_harder(report)


def test_random_stories_show_a_real_weakness_and_are_not_called_harder(searched, literal):
    report = build_report(searched(literal, strategy="random", stories=150)).as_json()
    rows = {row["order"]: row["accuracy"] for row in report["tables"]["by_order"] if row["items"] == "kept"}
    assert rows["order 2"]["interval"][1] < rows["order 1"]["interval"][0] and not is_called_harder(report)


def test_astar_learns_what_the_target_misses_and_beats_filter(searched, literal):
    runs = (searched(literal, strategy=name, stories=8, budget=96) for name in ("astar", "filter"))
    astar, filtered = (
        fmean(item.p_correct for found in run.results.values() for item in found.kept) for run in runs
    )
    assert astar < filtered - 0.15


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_figures_come_from_the_stored_text_which_chose_nothing(searched, strategy):
    for seed in range(4):
        target = SimulatedTarget()
        [result] = searched(
            target, {"seed": seed}, strategy=strategy, stories=1, budget=72, rooms=2
        ).results.values()
        stored = [
            (story.scenarios[0].background, item.question)
            for story, items in ((result.story, result.kept), (result.ordinary_story, result.unsearched))
            for item in items
        ]
        choosing, last = target.asked[: -2 * len(stored)], target.asked[-2 * len(stored) :]
        assert [(prompt.context, prompt.question) for prompt in last[::2]] == stored
        assert bool(choosing) == (strategy != "random") and not result.ordinary
        people = result.script["setting"]["people"]
        assert not {name for prompt in choosing for name in prompt.context.replace(".", "").split()} & {
            *people
        }
        kept, unsearched = (
            sorted((item.type, item.order, item.needs_tom) for item in items)
            for items in (result.kept, result.unsearched)
        )
        assert kept == unsearched


def test_filter_keeps_the_hardest_pairs_of_a_story_and_not_random_ones(searched, literal):
    results = list(searched(literal, strategy="filter", stories=12, budget=120, questions=2).results.values())
    watched = [result for result in results if "secretly" in result.story.scenarios[0].background]
    assert len(watched) > 3 and all(item.order == 2 for result in watched for item in result.kept)


def trained_on(folder, hashes):
    Provenance("base", "0" * 16, "letter", PLAIN_SYSTEM_PROMPT, dict.fromkeys(hashes, "world")).save(folder)
    return {"target.model": str(folder)}


def hashes_in(run):
    return {
        story.text_hash()
        for result in run.results.values()
        for story in (result.story, result.ordinary_story)
    }


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_story_that_the_target_was_trained_on_is_used_again(searched, strategy, tmp_path):
    request = {"strategy": strategy, "stories": 4, "budget": 48}
    first = hashes_in(searched(SimulatedTarget(), **request))
    assert hashes_in(searched(SimulatedTarget(), **request)) == first
    later = searched(SimulatedTarget(), trained_on(tmp_path, first), **request)
    assert len(list(later.results)) == 4 and not hashes_in(later) & first


def test_a_target_that_was_trained_on_every_story_is_refused(searched, tmp_path, monkeypatch):
    monkeypatch.setattr("explore.stories.story.Story.text_hash", lambda _: "seen")
    monkeypatch.setattr("explore.worlds.stage._TRIES_LATER", 2)
    with pytest.raises(ExploreError, match="new to the target"):
        searched(SimulatedTarget(), trained_on(tmp_path, ["seen"]), stories=1)
