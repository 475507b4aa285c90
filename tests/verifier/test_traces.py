import json
import random
from dataclasses import replace

import pytest

from explore.config.loading import load_settings
from explore.prompts.traces import Trace, TraceStep, add_step_headings, count_steps, read_trace, render_steps
from explore.stories.corpus import EXAMPLES
from explore.verifier.traces import generate_cases, label_sample, make_contrast, plant_fault, read_cases

OPTIONS = ("green_box", "red_box", "a")
SETTINGS = load_settings(None, {})
HITOM = {
    "sample_id": 1,
    "question_order": 1,
    "story": "1 Ann and Bo entered the hall.\n2 The fig is in the red_box.\n3 Ann exited the hall.\n"
    "4 Bo moved the fig to the green_box.\n5 Bo exited the hall.\n"
    "6 Bo privately told Ann that the fig is in the blue_box now.",
    "question": "Where does Ann really think the fig is?",
    "choices": "A. red_box, B. green_box, C. blue_box",
    "answer": "blue_box",
}


@pytest.mark.parametrize(
    ("text", "values", "answer"),
    [
        (
            "## Step 1 ##\nIt [was] here.\n[Null]\n## Step 2 ##\n[red_box]\nFinal Answer: [red_box]",
            2,
            "red_box",
        ),
        ("Sure.\n**Step 1:** x [y]\n**Final answer:** The green box.", 1, "green_box"),
        ("Scenario 1: x [y]\nFinal Answer: [B]", 1, "red_box"),
        ("Step 1: [y]\nFinal Answer: [b. red box]", 1, "red_box"),
        ("Step 1: [y]\nFinal Answer: [a]", 1, "a"),
        ("Step 1: [y]\nFinal Answer: [a. red box]", 0, None),
        ("Step 1: [y]\nFinal Answer: [d]", 0, None),
        ("Step 1: [y]\nFinal Answer: [red_box]\nFinal Answer: [green_box]", 1, "green_box"),
        (
            "Step 1:\nScenario 1 has the final answer: [x]\nFinal Answer: It is in the [red_box].",
            1,
            "red_box",
        ),
        ("Step 1: [y]\nStep 2: no value\nFinal Answer: [red_box]", 0, None),
        ("Final Answer: [red_box]", 0, None),
        ("Step 1: [red_box]\nFinal Answer: [re", 0, None),
    ],
)
def test_reading(text, values, answer):
    trace = read_trace(text, OPTIONS)
    assert ((len(trace.steps), trace.answer) if trace else (0, None)) == (values, answer)


@pytest.fixture
def hitom(tmp_path):
    disputed = HITOM | {"sample_id": 2, "question": "Where is the fig really?"}
    (tmp_path / "hitom.json").write_text(json.dumps({"data": [HITOM, disputed]}))
    [case] = read_cases(tmp_path / "hitom.json", SETTINGS, [])
    return case


def test_a_true_trace_worked_by_hand(hitom):
    [problem] = hitom.problems
    assert [step.value for step in problem.trace.steps] == ["unknown", *["red_box"] * 4, "blue_box"]
    assert "\n6 Bo privately told Ann that the fig is in the blue_box now.\nPeople see" in render_steps(
        hitom.story
    )


@pytest.mark.parametrize(
    ("values", "answer", "marks"),
    [
        ("Null red_box red_box red_box red_box blue_box", "blue_box", "+++++++"),
        ("Null red_box red_box red_box red_box blue_box", "red_box", "++++++-"),
        ("Null red_box red_box green_box red_box blue_box", "blue_box", "+++-"),
        ("Null red_box", "blue_box", "++-"),
        ("Null a in_the_red_box b", "blue_box", "+++-"),
        ("Null red_box not_red_box", "blue_box", "++"),
        ("Null red_box attic", "blue_box", "++-"),
        ("Null red_box red_box red_box red_box blue_box blue_box", "blue_box", "++++++-"),
    ],
)
def test_sampled_traces_are_marked_up_to_their_first_fault(hitom, values, answer, marks):
    trace = Trace(tuple(TraceStep(at, "", each) for at, each in enumerate(values.split(), 1)), answer)
    assert "".join(label_sample(hitom.problems[0], hitom.story, trace).marks) == marks


def test_a_skipped_step_is_wrong(hitom):
    truth = hitom.problems[0].trace
    skipping = replace(truth, steps=truth.steps[:2] + truth.steps[3:])
    assert label_sample(hitom.problems[0], hitom.story, skipping).marks == ("+", "+", "-")


def test_free_text_is_marked_only_where_it_can_be_told():
    case = next(read_cases(EXAMPLES / "train" / "trial9001", SETTINGS, []))
    problem = next(each for each in case.problems if each.entry.id == "type_d_how_2")

    def marks(*values):
        trace = Trace(
            tuple(TraceStep(at, "", each) for at, each in enumerate(values, 1)), problem.trace.answer
        )
        marked = label_sample(problem, case.story, trace)
        return marked and "".join(marked.marks)

    assert [step.value for step in problem.trace.steps][:2] == ["Feels furious", "Feels ashamed"]
    assert marks("angry", "ashamed", "relieved") == "++-"
    assert marks("angry", "red in the face") == "+"
    assert marks("not angry") is None and marks("angry and happy") is None


def test_yes_or_no_may_start_as_unknown():
    cases = generate_cases(load_settings(None, {"verifier.stories": 5}))
    case, problem = next((c, each) for c in cases for each in c.problems if each.trace.answer == "Yes")
    steps = tuple(
        replace(each, value="unknown") if each.value == "No" else each for each in problem.trace.steps
    )
    assert label_sample(problem, case.story, Trace(steps, "Yes")).ends_right
    never = tuple(replace(each, value="unknown") for each in steps)
    assert (
        len(label_sample(problem, case.story, Trace(never, "Yes")).marks)
        == [e.value for e in steps].index("Yes") + 1
    )


def test_true_traces_end_in_the_answer_and_planted_ones_in_a_fault():
    worlds = {"worlds.rooms": 2, "worlds.actions": 5, "worlds.questions": 16, "verifier.stories": 15}
    cases = [*generate_cases(load_settings(None, worlds)), *read_cases(EXAMPLES, SETTINGS, [])]
    rng, kinds = random.Random(0), set()
    for case, problem in ((each, problem) for each in cases for problem in each.problems):
        trace, planted = problem.trace, plant_fault(problem, rng)
        kinds.add(problem.entry.id.rpartition("_")[0])
        assert len(trace.steps) == count_steps(case.story)
        assert case.story.sketch or trace.steps[-1].value == trace.answer
        assert read_trace(trace.text(), problem.entry.options) == trace
        lines = [turn.rpartition("\n")[2] for turn in planted.turns]
        assert [line == true for line, true in zip(lines, trace.lines(), strict=False)] == [
            mark == "+" for mark in planted.marks
        ]
    assert len(kinds) == 11


def test_the_real_hi_tom_has_a_trace_wherever_the_tracker_agrees(dyntom):
    cases = list(read_cases(dyntom.with_name("hitom") / "Hi-ToM_data.json", SETTINGS, []))
    assert sum(len(case.problems) for case in cases) == 435
    assert all(len(each.trace.steps) == count_steps(case.story) for case in cases for each in case.problems)


def test_a_contrast_is_the_last_step_that_could_change_the_answer(hitom):
    [problem] = hitom.problems
    told = "Step 6: Bo privately told Ann that the fig is in the blue_box now."
    assert [(*each.turns, *each.marks) for each in make_contrast(problem, random.Random(0))] == [
        (f"Question: {HITOM['question']}\n{told} [blue_box]", "+"),
        (f"Question: {HITOM['question']}\n{told} [red_box]", "-"),
    ]


def test_a_contrast_is_at_the_move_whether_or_not_that_was_seen():
    settings = load_settings("benchmarks/verifier.yaml", {"verifier.stories": 20})
    is_new = []
    for problem in (each for case in generate_cases(settings) for each in case.problems):
        right, wrong = (each.turns[0].rpartition(" [") for each in make_contrast(problem, random.Random(0)))
        assert right[0] == wrong[0] and " moved " in right[0]
        assert right[2] == f"{problem.trace.answer}]" != wrong[2]
        is_new.append(right[0].endswith(f"to the {problem.trace.answer}."))
    assert 0.4 < sum(is_new) / len(is_new) < 0.6


def test_a_sketchs_contrast_is_at_the_scenario_that_is_asked_about():
    problems = next(read_cases(EXAMPLES, SETTINGS, [])).problems
    changes = [each for each in problems if "from scenario 2 to scenario 3" in each.entry.question]
    turns = [one.turns[0] for each in changes for one in make_contrast(each, random.Random(0))]
    assert turns and all("\nStep 3: " in each for each in turns)


@pytest.mark.parametrize(
    "heading", ["Step 2:", "2.", "2", "**2)**", "2. Step 2:", "2. **Step 2:**", "1. A plan\nStep 2:"]
)
def test_a_numbered_list_is_read_as_steps(heading):
    trace = read_trace(add_step_headings(f"{heading} Bo left. [red_box]\nFinal Answer: [red_box]"), OPTIONS)
    assert trace.steps == (TraceStep(2, "Bo left.", "red_box"),)
