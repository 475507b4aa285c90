import random

import pytest

from explore.core.stats import ClusteredMean, Estimate
from explore.reports.blocks import percent


def test_a_mean_of_one_value_a_story_is_students_t():
    estimate = ClusteredMean(zip("abcd", [1, 2, 3, 6], strict=True)).mean()
    margin = 3.18245 * (14 / 3 / 4) ** 0.5
    assert (estimate.mean, *estimate.interval) == pytest.approx((3, 3 - margin, 3 + margin), abs=1e-4)


def test_repeating_a_storys_items_does_not_narrow_the_interval():
    values = [(f"story{n}", n % 2) for n in range(20)]
    assert ClusteredMean(values * 10).share().interval == pytest.approx(
        ClusteredMean(values).share().interval
    )


def test_no_right_answers_still_leaves_doubt():
    low, high = ClusteredMean((f"story{n % 10}", 0) for n in range(100)).share().interval
    assert (low, high) == pytest.approx((0, 2.26216**2 / (100 + 2.26216**2)), abs=1e-5)


def test_one_story_has_no_interval():
    assert ClusteredMean([("a", 1), ("a", 0)]).share().interval is None


def test_intervals_cover_the_truth_when_stories_differ():
    rng, covered = random.Random(0), 0
    for _ in range(400):
        skills = [rng.betavariate(1, 3) for _ in range(20)]
        tally = ClusteredMean(
            (str(n), rng.random() < skill) for n, skill in enumerate(skills) for _ in range(10)
        )
        low, high = tally.share().interval
        covered += low <= 0.25 <= high
    assert 0.92 <= covered / 400 <= 0.99


def test_a_printed_interval_holds_its_estimate():
    assert percent(Estimate(0.003, (0.0021, 0.0044), 8010, 801)) == "0.3% (0.2-0.5)"
    assert percent(Estimate(0.5, (0.304, 0.696), 20, 20)) == "50.0% (30-70)"


def test_a_joint_figure_of_paired_values_has_their_paired_interval():
    values = [("a", 1, 0), ("a", 1, 1), ("b", 0, 0), ("b", 1, 0), ("c", 0, 1), ("c", 1, 1)]
    first, second = (ClusteredMean((row[0], row[at]) for row in values) for at in (1, 2))
    joint = ClusteredMean.jointly(lambda one, other: one - other, first, second)
    paired = ClusteredMean((story, one - other) for story, one, other in values).mean()
    assert (joint.mean, *joint.interval) == pytest.approx((paired.mean, *paired.interval))
    assert ClusteredMean.jointly(max, first, ClusteredMean([("a", 1)])).interval is None


def test_stories_that_happen_to_agree_leave_doubt():
    estimate = ClusteredMean((story, value) for story in "abc" for value in (1, 0, 0, 0)).difference()
    margin = 4.30265 * (0.25 * 0.75 / 11) ** 0.5
    assert estimate.interval == pytest.approx((0.25 - margin, 0.25 + margin), abs=1e-4)
    assert ClusteredMean([("a", 1), ("b", 1)]).difference().interval is None
    kept, usual = (ClusteredMean((story, each) for story in "ab" for each in row) for row in ((0, 0), (0, 1)))
    low, high = ClusteredMean.jointly(lambda one, other: one - other, kept, usual).interval
    assert low < -0.9 and high > 0


def test_an_interval_holds_only_possible_values():
    assert ClusteredMean([("a", 1), ("b", -1)]).difference().interval == (-1, 1)


def test_a_few_items_at_zero_are_not_taken_for_certain():
    kept = ClusteredMean((story, 0) for story in "abc")
    usual = ClusteredMean(
        (story, (at + each) % 3 > 0) for at, story in enumerate("abcdefghij") for each in (0, 1)
    )
    assert not ClusteredMean.jointly(lambda one, other: one - other, kept, usual).is_below(0)
