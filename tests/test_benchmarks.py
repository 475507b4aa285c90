"""The benchmarks' own servers and statistics. Nothing is timed here, and all marks are SIMULATED."""

import random

import pytest

from benchmarks import chat_precision, throughput, training
from benchmarks.common import method_lead, model_lead
from explore.stories.corpus import EXAMPLES


@pytest.mark.slow
def test_the_instant_server_can_be_searched():
    with throughput.Instant(None) as server:
        assert 20 < throughput.search(EXAMPLES, 2, server.url, budget=20).prompts <= 40


@pytest.mark.slow
def test_every_kind_of_chat_server_is_compared(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["chat_precision", "--stories", "2", "--budgets", "20"])
    chat_precision.main()
    rows = [line.split(" | ")[0] for line in capsys.readouterr().out.splitlines()[-5:]]
    assert rows == [f"| {name}" for name in (*chat_precision.ARMS, "No search")]


def marks_at(accuracy):
    """The same accuracy in every story, so that only the seeds differ."""
    return {(story, at): at < round(500 * accuracy) for story in range(20) for at in range(500)}


def test_a_methods_interval_includes_its_seeds():
    ours = [marks_at(0.5 + gain) for gain in (0.072, 0.026, 0.048)]
    assert method_lead(ours, [marks_at(0.5)] * 3).interval == pytest.approx((-0.008, 0.106), abs=0.001)
    assert method_lead(ours[:1], [marks_at(0.5)]).interval is None


def test_equal_methods_are_seldom_told_apart_though_their_models_often_are():
    def models(rng):
        by_story = [rng.gauss(0, 0.1) for _ in range(15)]
        return [
            {(at, n): rng.random() < skill + luck for at, luck in enumerate(by_story) for n in range(20)}
            for skill in [rng.gauss(0.5, 0.1) for _ in range(3)]
        ]

    pairs = [(models(rng), models(rng)) for rng in map(random.Random, range(100))]
    of_methods = [method_lead(*pair) for pair in pairs]
    of_models = [model_lead(firsts[0], seconds[0]) for firsts, seconds in pairs]
    assert sum(lead.is_above(0) or lead.is_below(0) for lead in of_methods) <= 5
    assert sum(lead.is_above(0) or lead.is_below(0) for lead in of_models) > 25


@pytest.mark.parametrize(
    ("hard", "published", "transfer", "is_met"),
    [
        ((0.03, 0.04, 0.05), (0.01, 0.02, 0.01), (0.01, -0.02, 0), True),
        ((0.3,), (0.3,), (0,), False),
        ((-0.01, 0.1, 0.2), (0.01, 0.02, 0.01), (0, 0, 0), False),
        ((0.01, 0.02, 0.03), (0.01, 0.02, 0.01), (0, 0, 0), False),
        ((0.1, 0.11, 0.12), (0.038, 0.014, -0.002), (0, 0, 0), False),
        ((0.1, 0.11, 0.12), (0.01, 0.02, 0.01), (-0.02, -0.02, 0), False),
    ],
)
def test_training_meets_its_targets_only_in_every_seed(hard, published, transfer, is_met):
    leads = {"hard": {"unsearched": hard}, "published": {"plain": published}, "transfer": {"plain": transfer}}
    assert training.meets_targets(leads) == is_met


@pytest.mark.model
def test_the_fast_learner_plays_every_kind_of_game(tmp_path, monkeypatch, capsys):
    from benchmarks import fast_learner

    monkeypatch.setattr("sys.argv", ["fast_learner", "--seeds", "1", "--cache", str(tmp_path / "cache.pt")])
    assert fast_learner.main() == 1  # One seed shows nothing.
    said = capsys.readouterr().out
    assert (
        all(f"default minus {way}:" in said for way in ("unjudged", "unsearched", "plain"))
        and "MISSED" in said
    )
