"""The gate's error rates, on simulated judges."""

import random

import pytest

from explore.judge.claims import Evidence, PlantedEvidence, calibrate, margin
from explore.judge.gate import FEWEST_PLANTED, find_passable_types
from explore.questions.types import TYPES
from explore.runs.verdicts import Gate, GateItemResult

KINDS = ("control", "wrong_key", "second_right")
SEEDS = range(200)


def gate_of(false_alarms, planted, seed, stories=30):
    """Of a judge that catches every fault. `false_alarms` has its share of them for each type."""
    rng = random.Random(seed)
    return Gate(
        tuple(
            GateItemResult(str(place % stories), "q", kind, kind != "control" or rng.random() >= share, name)
            for name, share in false_alarms.items()
            for kind in KINDS
            for place in range(planted)
        )
    )


@pytest.mark.parametrize("planted", [4, 10, 30])
def test_a_judge_that_rejects_most_sound_items_never_passes(planted):
    assert not any(gate_of(dict.fromkeys(TYPES, 0.7), planted, seed).passed for seed in SEEDS)


@pytest.mark.parametrize(("planted", "most"), [(4, 0.025), (5, 0.05), (10, 0.01), (30, 0)])
@pytest.mark.parametrize("name", TYPES)
def test_nor_is_it_trusted_with_the_one_type_in_which_it_does_so(name, planted, most):
    seeds = (f"{name} {seed}" for seed in SEEDS)
    gates = [gate_of(dict.fromkeys(TYPES, 0) | {name: 0.7}, planted, seed) for seed in seeds]
    assert all(gate.passed for gate in gates)
    assert sum(gate.trusts(name) for gate in gates) <= most * len(gates)


def test_a_judge_with_few_false_alarms_is_trusted():
    gates = [gate_of(dict.fromkeys(TYPES, 0.15), 30, seed) for seed in SEEDS]
    assert sum(gate.trusts(name) for gate in gates for name in TYPES) >= 0.97 * len(gates) * len(TYPES)


def test_the_fewest_planted_items_are_those_on_which_a_perfect_judge_passes():
    for planted in range(1, 31):
        for stories in range(1, planted + 1):
            plants = gate_of({"given": 1}, planted, 0, stories).plants
            assert bool(find_passable_types(plants)) == (planted >= FEWEST_PLANTED)


@pytest.mark.parametrize("misread", [0.1, 0.3, 0.45])
def test_thresholds_keep_false_alarms_under_a_third_on_other_items(misread):
    """The judge takes that share of sound keys, and of distractors, for faults. So the thresholds with the
    best balanced accuracy would rule against 19%, 51% and 70% of the sound items."""

    def planted(kind):
        key = -2 if kind == "wrong_key" or rng.random() < misread else 3
        rivals = {1: rng.gauss(0 if kind == "second_right" or rng.random() < misread else -4, 0.7)}
        twin = 1 if kind == "second_right" else None
        return PlantedEvidence("t", kind, Evidence(rng.gauss(key, 0.7), rivals), twin)

    shares = []
    for seed in range(40):
        rng = random.Random(seed)
        thresholds = calibrate(map(planted, KINDS * 30), 0).thresholds["t"]
        shares.append(sum(margin(planted("control").evidence, thresholds) < 0 for _ in range(300)) / 300)
    assert sum(share < 1 / 3 for share in shares) >= 0.9 * len(shares)
