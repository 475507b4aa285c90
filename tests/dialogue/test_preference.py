import json
from pathlib import Path

import pytest

from explore.dialogue.chats import ANNOTATIONS_FILE
from explore.dialogue.judging import ELSEWHERE, PREFERRED, REPEATED
from tests.cli.support import explore
from tests.dialogue.conftest import WORDS, chat, lines

pytestmark = pytest.mark.slow


def reply(annotator, flag, out, source="all.jsonl", **expected):
    return explore("reply", source, "--model", annotator.url, flag, "--out", out, **expected)


@pytest.fixture
def annotated(annotator):
    Path("chats.json").write_text(json.dumps(list(map(chat, range(10)))))
    explore("annotate", "chats.json", "--judge", annotator.url, "--out", "out")
    unseen = (json.dumps(each | {"split": "test"}) for each in lines(Path("out") / ANNOTATIONS_FILE))
    Path("all.jsonl").write_text("\n".join(unseen))
    return annotator


def test_true_states_are_the_turns_own_and_shuffled_ones_another_chats(annotated):
    reply(annotated, "--true-states", "true.jsonl")
    reply(annotated, "--shuffled-states", "shuffled.jsonl")
    true, shuffled = lines("true.jsonl"), lines("shuffled.jsonl")
    assert len(true) == 20 and all(each["inferred_state"] == each["mental_state"] for each in true)
    chat_of = {each["mental_state"]["Belief"]: each["data_idx"].split("_")[0] for each in true}
    for each in shuffled:
        assert chat_of[each["inferred_state"]["Belief"]] != each["data_idx"].split("_")[0]
    refused = reply(annotated, "--true-states", "none.jsonl", "chats.json", status=1)
    assert "need annotated chats" in refused.stderr


def test_a_judge_that_likes_a_letter_prefers_nothing_and_one_that_reads_passes(annotated):
    reply(annotated, "--true-states", "true.jsonl")
    reply(annotated, "--no-states", "plain.jsonl")
    command = (
        "score",
        "true.jsonl",
        "--compare",
        "plain.jsonl",
        "--embedder",
        "none",
        "--judge",
        annotated.url,
    )
    annotated.target.noise, annotated.target.letter_bias[0] = 0, 5
    annotated.target.strengths = lambda prompt: [0.0] * len(prompt.options)
    found = json.loads(explore(*command, "--json").stdout)["differences"]
    assert [found[kind]["first"] for kind in (PREFERRED, ELSEWHERE, REPEATED)] == pytest.approx([0.5] * 3)
    assert "not shown to prefer" in " ".join(explore(*command).stdout.split())

    def reading(prompt):
        own = [word for at, word in enumerate(WORDS) if f"job {at}." in prompt.context] + ["short"]
        return [20.0 * (any(map(each.count, own)) and each not in prompt.context) for each in prompt.options]

    annotated.target.strengths = reading
    command += ("--run", "again")
    found = json.loads(explore(*command, "--json").stdout)["differences"]
    assert all(found[kind]["first"] > 0.99 for kind in (PREFERRED, ELSEWHERE, REPEATED))
    assert "not shown to prefer" not in " ".join(explore(*command).stdout.split())
