"""The search's effect is measured fairly: against unsearched items, on fresh prompts and unseen stories."""

import asyncio
import json
import math
import re
import shutil
from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest
from scipy.stats import binom

from explore.audit.items import make_audit_items
from explore.audit.model_checks import measure_carry_over
from explore.models.identity import Provenance
from explore.models.protocol import Score
from explore.reports import hardness
from explore.reports.blocks import Grid
from explore.reports.summary import ALL, Summary
from explore.runs.manifest import TABLE
from explore.runs.run import Run
from explore.search.candidates import list_candidates
from explore.search.objective import Prompting
from explore.search.story import search_story
from explore.search.strategies import STRATEGIES
from explore.settings.schema import SearchSettings
from explore.stories.corpus import EXAMPLES, find_trials_to_search, load_story_to_search
from tests.cli.support import explore, read_items
from tests.fake_vllm import FakeVllm
from tests.simulated import Coin, SimulatedTarget

SEEDS = range(30)


@pytest.fixture
def empty_summary(search, run):
    search("--limit", 1)
    return lambda: Summary.empty(Run(run))


def searches(stories, corpus_index, settings, target_of, scoring="letter"):
    """For each seed, the results of all the stories."""
    candidates = [list_candidates(story, corpus_index, settings, 0) for story in stories]
    for seed in SEEDS:
        target = target_of(seed)
        yield [
            asyncio.run(search_story(story, own, target, settings, seed, prompting=Prompting(scoring)))
            for story, own in zip(stories, candidates, strict=True)
        ]


def within_error_rate(errors, tries, rate=0.05):
    return errors <= binom.ppf(0.999, tries, rate)


def misses_of_chance(summary):
    """For each table, whether each row's interval leaves out what a coin should get."""
    blocks = (
        *hardness.present_hardness(summary),
        *hardness.present_distractors(summary),
        *hardness.present_position(summary, "letter"),
    )
    for grid in (block for block in blocks if isinstance(block, Grid)):
        for row in grid.as_json():
            figure, fair = row.get("accuracy") or row.get("chosen"), row.get("chance") or row.get("expected")
            if figure and figure["interval"]:
                yield (grid.key, row.get("items")), not figure["interval"][0] <= fair <= figure["interval"][1]


def assert_no_effect(results_by_seed, empty_summary):
    pooled, claims, rows, misses = empty_summary(), Counter(), Counter(), Counter()
    for seed, results in enumerate(results_by_seed):
        summary = empty_summary()
        for result in results:
            summary.add(result, result.kept)
            pooled.add(
                replace(result, story=replace(result.story, id=f"{seed} {result.story.id}")), result.kept
            )
        said = " ".join(note.text for note in hardness.assess_hardness(summary))
        claims.update(
            claim for claim in ("are clearly harder", "falls most", "clearly better") if claim in said
        )
        for table, is_miss in misses_of_chance(summary):
            rows[table] += 1
            misses[table] += is_miss
    assert all(within_error_rate(count, len(SEEDS)) for count in claims.values()), claims
    assert rows and all(within_error_rate(misses[table], rows[table]) for table in rows), (misses, rows)
    kept, unsearched = pooled.kept[ALL], pooled.unsearched[ALL]
    for figures in (kept, unsearched):
        low, high = figures.accuracy.share(0.999).interval
        assert low < figures.chance.mean().mean < high


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "scoring"),
    [*((name, "letter") for name in STRATEGIES), ("astar", "cloze"), ("filter", "cloze")],
)
def test_a_coin_shows_no_effect_in_any_table(stories, corpus_index, empty_summary, strategy, scoring):
    settings = SearchSettings(budget=50, strategy=strategy)
    found = searches(stories, corpus_index, settings, lambda seed: Coin(seed, scoring=scoring), scoring)
    assert_no_effect(found, empty_summary)


@pytest.mark.slow
@pytest.mark.parametrize("scoring", ["letter", "cloze"])
def test_a_coin_shows_no_effect_on_a_table_of_questions(corpus_index, empty_summary, scoring):
    tables = list(map(load_story_to_search, find_trials_to_search(EXAMPLES / "questions.csv", {})))
    settings = SearchSettings(budget=50, keep=2)
    found = searches(tables, corpus_index, settings, lambda seed: Coin(seed, scoring=scoring), scoring)
    assert_no_effect(found, lambda: replace(empty_summary(), kind=TABLE))


def marked(results, name):
    items = [(result.story, item) for result in results for item in getattr(result, name)]
    return [(make_audit_items(story, [item])[0], item.accuracy) for story, item in items]


@pytest.mark.slow
def test_hardness_carries_over_to_a_related_model_and_to_no_other(stories, corpus_index):
    def target_of(seed, **changes):
        return SimulatedTarget(seed, **changes).learn(*stories)

    shares = {"related": [], "unrelated": []}
    for seed, results in enumerate(searches(stories, corpus_index, SearchSettings(), target_of)):
        unsearched, hard = marked(results, "unsearched"), marked(results, "kept")
        # The related model likes the same options, and has another skill, bias and noise.
        # If steps misled the unrelated ones too, some hardness would truly carry over to them.
        others = [
            ("related", target_of(seed, margin=2.5, bias=0.3, noise=1)),
            *(("unrelated", target_of(seed + offset, step_cost=0)) for offset in (100, 200, 300)),
        ]
        for name, other in others:
            right = {
                item: other.logits(item.prompt).argmax() == item.answer for item, _ in (*unsearched, *hard)
            }
            shares[name].append(measure_carry_over(name, right, unsearched, hard).carried)
    related, unrelated = ([share for share in found if share] for found in shares.values())
    assert min(len(related), len(unrelated)) >= 20
    assert abs(fmean(share.mean for share in unrelated)) < 0.1 < 0.7 < fmean(share.mean for share in related)
    assert within_error_rate(
        sum(share.is_above(0) or share.is_below(0) for share in unrelated), len(unrelated)
    )
    assert sum(share.is_above(0) for share in related) >= 0.8 * len(related)


def test_each_kept_item_has_a_partner_that_leaves_with_it(story, corpus_index):
    settings, target = SearchSettings(), SimulatedTarget().learn(story)
    result = asyncio.run(
        search_story(story, list_candidates(story, corpus_index, settings, 0), target, settings, 0)
    )
    forms = [[item.type for item in items] for items in (result.kept, result.unsearched)]
    assert forms[0] == forms[1] and len({item.id for item in result.unsearched}) == 10
    assert result.prompts == len(target.asked) <= 100
    assert result.unsearched_beside(result.kept[1:]) == list(result.unsearched[1:])


@pytest.mark.parametrize("strategy", ["astar", "filter"])
def test_no_reply_bears_on_which_items_are_unsearched(stories, corpus_index, strategy):
    settings = SearchSettings(strategy=strategy)
    for story in stories[:2]:
        candidates = list_candidates(story, corpus_index, settings, 0)
        first, second = (
            asyncio.run(search_story(story, candidates, SimulatedTarget(seed).learn(story), settings, 0))
            for seed in range(2)
        )
        assert {item.id for item in first.kept} != {item.id for item in second.kept}
        drawn = [
            {(item.question, *sorted(item.texts)) for item in each.unsearched} for each in (first, second)
        ]
        assert drawn[0] == drawn[1]


def test_more_options_alone_are_no_effect(story, corpus_index, empty_summary):
    settings, summary = SearchSettings(), empty_summary()
    result = asyncio.run(
        search_story(story, list_candidates(story, corpus_index, settings, 0), Coin(), settings, 0)
    )
    item = next(each for each in result.kept if len(each.options) == 6)

    def at_chance(count):
        return replace(item, options=item.options[:count], answer=0, choices=tuple(range(count)), letters=())

    for name in "abc":
        own = replace(result, story=replace(story, id=name), kept=(at_chance(6),), unsearched=(at_chance(3),))
        summary.add_briefly(own, own.kept, lambda _: [ALL])
    said = " ".join(note.text for note in hardness.assess_hardness(summary))
    assert re.search(r"Allowing for chance, the difference is [-+]?0\.0 ", said)


def tuned_on(folder, stories):
    folder.mkdir()
    Provenance(
        "base", "weights", "letter", "Be brief.", {story.text_hash(): story.id for story in stories}
    ).save(folder)
    return str(folder)


def report(run):
    return json.loads(explore("report", run, "--json").stdout)


def test_unseen_stories_come_first_and_only_they_are_counted(search, run, server, stories, tmp_path):
    server.models[0]["root"] = tuned_on(tmp_path / "tuned", stories[:4])
    assert "trained on 4 of these 6 stories. The other 2 come first" in search("--limit", 2).stderr
    assert list(Run(run).results) == [story.id for story in stories[4:]]
    before = report(run)["tables"]
    assert "No accuracy here counts the 4 stories that the target was trained on" in " ".join(
        search().stdout.split()
    )
    after = report(run)["tables"]
    marks = {item["story"]: item["excluded"] for item in read_items(run)}
    assert list(marks.values()) == ["trained_on"] * 4 + [None] * 2
    assert all(after[name] == before[name] for name in ("by_type", "by_state", "distractors", "letters"))


def test_a_target_that_saw_every_story_gets_no_hardness_figure(search, run, server, stories, tmp_path):
    server.models[0]["root"] = tuned_on(tmp_path / "tuned", stories)
    assert "this run has no hardness figure" in " ".join(search().stdout.split())
    assert not {"by_type", "distractors"} & report(run)["tables"].keys()
    explore("export", run, "--format", "hf", "--out", tmp_path / "hub")
    assert "The target gets" not in (tmp_path / "hub" / "README.md").read_text()
    assert "no score that counts" in explore("compare", run, "--model", server.url, status=1).stderr


def test_compare_leaves_out_what_another_model_was_trained_on(search, run, stories, tmp_path):
    search()
    with FakeVllm(SimulatedTarget(1).learn(*stories)) as tuned:
        tuned.models[0]["root"] = tuned_on(tmp_path / "some", stories[:2])
        rows = json.loads(explore("compare", run, "--model", tuned.url, "--json").stdout)["models"]
        assert [row["accuracy"]["stories"] for row in rows[:2]] == [4, 4]
        tuned.models[0]["root"] = tuned_on(tmp_path / "all", stories)
        assert "trained on all" in explore("compare", run, "--model", tuned.url, status=1).stderr


def test_a_copy_of_a_story_is_not_counted_as_another(search, run, corpus):
    shutil.copytree(corpus / "trial9001", corpus / "trial9999")
    assert "is a copy of trial9001" in search().stderr
    assert report(run)["tables"]["by_type"][-1]["accuracy"]["stories"] == 6


def test_a_reply_that_names_no_option_is_wrong(story, corpus_index, empty_summary):
    class Silent:
        async def score(self, prompts):
            return [Score((-math.log(len(p.options)),) * len(p.options), basis="unanswered") for p in prompts]

    settings, summary = SearchSettings(), empty_summary()
    result = asyncio.run(
        search_story(story, list_candidates(story, corpus_index, settings, 0), Silent(), settings, 0)
    )
    summary.add(result, result.kept)
    assert {item.accuracy for item in (*result.kept, *result.unsearched, *result.ordinary)} == {0}
    assert {rate.cells()[2].mean for rate in summary.kinds.values()} == {0} and not summary.letters


def test_a_model_that_trained_on_the_kept_worlds_is_no_second_model(run, server, tmp_path):
    explore("worlds", "search", "--target", server.url, "--stories", 2, "--budget", 40, "--run", run)
    with FakeVllm(SimulatedTarget(1)) as tuned:
        tuned.models[0]["root"] = tuned_on(
            tmp_path / "tuned", [each.story for each in Run(run).results.values()]
        )
        refusal = explore("audit", run, "--target", "none", "--second", tuned.url, status=1).stderr
    assert "trained on all" in " ".join(refusal.split())
