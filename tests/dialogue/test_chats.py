import asyncio
import json
from pathlib import Path

import pytest

from explore.core.errors import PromptTooLongError
from explore.dialogue.chats import BASIC, read_chats, read_emotion
from explore.models.identity import Provenance
from explore.models.local.backend import Batcher
from explore.models.protocol import Completion
from explore.prompts.render import GenerationRequest
from tests.cli.support import config, explore
from tests.dialogue.conftest import chat, lines
from tests.fake_vllm import refusal
from tests.models.local.test_backend import LAPTOP
from tests.train.test_script import SAVING


def annotate(annotator, *flags, path="chats.json", **expected):
    return explore("annotate", path, "--judge", annotator.url, "--out", "out", *flags, **expected)


def test_every_shared_chat_parses(dyntom):
    skipped = []
    chats = read_chats(dyntom.with_name("esconv") / "sample.json", skipped)
    assert (len(chats), skipped) == (20, [])
    for exchange in (each for listed in chats.values() for each in listed):
        speakers = [turn.speaker for turn in exchange.turns]
        assert speakers[-1] == "supporter" and all(map(str.__ne__, speakers, speakers[1:]))


def test_chats_become_tomescs_lines(annotator):
    assert "Model-labelled 6 turns. 2 are held out" in annotate(annotator).stdout
    written = lines("out/annotations.jsonl")
    assert [each["data_idx"] for each in written] == ["0_1", "0_2", "1_1", "1_2", "2_1", "2_2"]
    line = written[2]
    assert line["conversation"][0] == {"speaker": "seeker", "text": "Hello. I lost job 1."}
    assert line["conversation"][3] == {
        "speaker": "supporter",
        "text": "That sounds hard, barley. Since when?",
        "strategy": "Reflection of feelings",
        "all_strategy": ["Reflection of feelings", "Question"],
    }
    assert (line["labels"], line["split"]) == ("model-labelled by served", "test")
    emotion = line["mental_state"]["Emotion"]
    assert (
        emotion.startswith("[Basic] Sadness: 2, Disgust: 0")
        and "[Mixed] Hopelessness: 3, Remorse: 0" in emotion
    )
    assert sum(read_emotion(emotion).values()) == 2 + 2 + 1 + 3


def test_each_state_sees_those_before_it_and_a_rerun_asks_nothing(annotator):
    annotate(annotator, "--limit", 1)
    states = lines("out/annotations.jsonl")[0]["mental_state"]
    asked = [text for text in annotator.asked if "Since May" not in text]
    assert [
        (states["Belief"] in text, "moderate fear" in text, "strong hopelessness" in text) for text in asked
    ] == [
        (False, False, False),
        (True, False, False),
        (True, True, False),
        (True, True, True),
    ]
    annotate(annotator)
    assert len(annotator.asked) == 24 and not list(Path("out").glob("*.old*"))
    annotate(annotator, "--limit", 1)
    assert len(annotator.asked) == 24 and len(lines("out/annotations.old1")) == 6


@pytest.mark.parametrize(
    ("change", "state"),
    [
        ({"belief": " "}, "belief"),
        ({"belief": "word " * 41}, "belief"),
        ({"belief": "x" * 360}, "belief"),
        ({"joy": 4}, "emotion"),
        ({"joy": True}, "emotion"),
        ({"hopelessness": "2"}, "emotion"),
        ({"intent": ["to help"]}, "intent"),
    ],
)
def test_what_fails_the_schema_is_retried_reported_and_never_filled_in(annotator, change, state):
    def faulty(text, fields):
        return fields | change if change.keys() <= fields.keys() and "job 0" in text else fields

    annotator.change = faulty
    assert "Nothing could be annotated" in annotate(annotator, "--limit", 1, status=1).stderr
    assert annotator.asked.count(annotator.asked[-1]) == 3 and not Path("out/annotations.jsonl").exists()
    assert f"0_2: the {state} failed the schema in 3 attempts" in annotate(annotator).stdout
    assert [each["id"] for each in lines("out/failures.jsonl")] == ["0_1", "0_2"]
    assert len(lines("out/annotations.jsonl")) == 4


def test_tomescs_own_lines_are_read_with_no_model_and_keep_their_ratings(annotator):
    basic = ", ".join(
        f"{name.title()} (opposite Joy): {2 if name in ('sadness', 'trust') else 0}" for name in BASIC
    )
    emotion = f"[Basic] {basic}\n[Mixed] Sentimental (sadness + trust): 1, Hope (trust + anticipation): 3"
    turns = [
        {"speaker": "seeker", "text": "Hi."},
        {"speaker": "supporter", "text": "Hello.", "strategy": "Other"},
    ]
    line = {
        "data_idx": "7_1",
        "conversation": turns,
        "mental_state": {"Belief": "B", "Emotion": emotion, "Intent": "I"},
    }
    partial = line | {"data_idx": "8_1", "mental_state": {"Emotion": "[Basic] Joy: 1"}}
    Path("theirs.jsonl").write_text(f"{json.dumps(line)}\n{json.dumps(partial)}\n")
    done = explore("annotate", "theirs.jsonl", "--out", "out")
    assert "line 2 > mental_state > Emotion: has no rating for sadness" in done.stderr
    [written] = lines("out/annotations.jsonl")
    ratings = read_emotion(written["mental_state"]["Emotion"])
    assert {name: each for name, each in ratings.items() if each} == {
        "sadness": 2,
        "trust": 2,
        "sentimentality": 1,
        "hope": 3,
    }


def test_bad_chats_and_copies_are_skipped(annotator):
    Path("chats.json").write_text(json.dumps([chat(0), chat(1, ("cat", "dog")), chat(0), {"dialog": []}]))
    done = annotate(annotator)
    assert "Model-labelled 2 turns. Skipped 3" in done.stdout
    assert "item 2 > dialog > item 1 > speaker: should be seeker" in done.stderr


def test_replies_come_from_inferred_states_and_never_see_the_true_one(annotator):
    annotate(annotator)
    annotator.requests.clear()
    assert "limit: " in explore("reply", "out", "--model", annotator.url, "--limit", -1, status=1).stderr
    explore("reply", "out", "--model", annotator.url, "--limit", 1)
    explore("reply", "out", "--model", annotator.url, "--no-states", "--out", "plain.jsonl")
    first, last = lines("replies.jsonl")
    assert (first["reply"], lines("plain.jsonl")[0]["reply"]) == ("Try a short walk.", "Oh dear.")
    assert last["inferred_state"]["Intent"] in next(
        text for text in annotator.asked[::-1] if "May" in text and "these states" in text
    )
    for text in annotator.asked:
        assert (
            "long walk" not in text
            and "Reflection" not in text
            and last["mental_state"]["Belief"] not in text
        )
        assert "sounds hard" not in text or "Since May" in text
    found = json.loads(
        explore(
            "score",
            "replies.jsonl",
            "--compare",
            "plain.jsonl",
            "--embedder",
            "none",
            "--judge",
            annotator.url,
            "--json",
        ).stdout
    )
    assert found["differences"]["ROUGE-L"]["difference"]["mean"] == pytest.approx(1 / 3)
    assert found["metrics"]["emotion error"]["value"]["mean"] == 0
    assert 1 < found["other"]["metrics"]["coherence"]["value"]["mean"] < 3


@pytest.mark.parametrize("label", [{"id": "tuned"}, {"root": "/elsewhere/tuned"}])
def test_a_light_fine_tune_never_gets_another_models_stored_replies(annotator, label):
    flags = ("reply", "chats.json", "--model", annotator.url, "--no-states")
    explore(*flags)
    annotator.models, annotator.write = [annotator.models[0] | label], lambda *_: "Something else."
    explore(*flags, "--out", "tuned.jsonl")
    assert {each["reply"] for each in lines("tuned.jsonl")} == {"Something else."}


def test_with_no_states_there_is_no_reply(annotator):
    annotator.change = lambda text, fields: {} if "joy" in fields else fields
    assert "No reply was written" in explore("reply", "chats.json", "--model", annotator.url, status=1).stderr
    assert {(each["reply"], each["inferred_state"]["Emotion"]) for each in lines("replies.jsonl")} == {
        (None, None)
    }
    assert "6 replies and 6 emotions" in " ".join(
        explore("score", "replies.jsonl", "--embedder", "none").stdout.split()
    )


def test_replies_are_scored_in_part_only_when_that_is_asked_for(annotator):
    explore("reply", "chats.json", "--model", annotator.url, "--no-states")
    first, *others = lines("replies.jsonl")
    kept = [
        first | {"reply": first["conversation"][-1]["text"]},
        *(line | {"reply": None} for line in others),
    ]
    Path("replies.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in kept))
    command = ("score", "replies.jsonl", "--embedder", "none")
    for flags, mean in (((), 1 / 6), (("--partial",), 1)):
        card = json.loads(explore(*command, *flags, "--json").stdout)
        assert card["metrics"]["ROUGE-L"]["value"]["mean"] == pytest.approx(mean)
    assert "only 1 of the 6 turns" in explore(*command, "--partial").stdout


def test_chats_that_the_model_was_trained_on_are_left_out(annotator, tmp_path):
    [seen, *_], *others = read_chats(Path("chats.json"), []).values()
    Provenance("base", "hash", "letter", "", {seen.text_hash(): seen.id}).save(tmp_path / "tuned")
    annotator.models[0]["root"] = str(tmp_path / "tuned")
    assert "Left out 1 of the 3 chats" in explore("reply", "chats.json", "--model", annotator.url).stderr
    assert [line["data_idx"] for line in lines("replies.jsonl")] == [
        turn.id for chat in others for turn in chat
    ]


@pytest.mark.parametrize("names", [("Ida", "Therapist"), ("Client", "Dr. Lu")])
def test_a_supporter_who_speaks_last_is_not_taken_for_the_seeker(annotator, names):
    Path("talk.txt").write_text("{}: I failed.\n{}: Tell me.".format(*names))
    assert "should end with a line of the seeker's" in explore("reply", "talk.txt", status=1).stderr


def test_a_transcript_is_answered_at_its_end(annotator):
    Path("talk.txt").write_text("Ida: I failed.\nOtto: Tell me.\nIda: It was close.")
    assert explore("reply", "talk.txt", "--model", annotator.url).stdout.startswith("Try a short walk.")
    assert "Seeker: I failed.\n\nSupporter: Tell me.\n\nSeeker: It was close." in annotator.asked[0]


@pytest.mark.model
@pytest.mark.parametrize(("flags", "rows"), [((), 16), (("--state", "emotion"), 8)])
def test_training_has_the_prompts_of_inference_and_no_test_chat(annotator, tmp_path, flags, rows):
    annotator.change = lambda text, fields: {
        key: "So." if isinstance(each, str) else each for key, each in fields.items()
    }
    annotate(annotator)
    Path("train.sh").write_text(SAVING)
    explore(
        "train",
        "out",
        "--script",
        "train.sh",
        *flags,
        *config(tmp_path, f"target: {{model: {LAPTOP.model}}}"),
    )
    annotator.requests.clear()
    explore("reply", "chats.json", "--model", annotator.url)
    data = lines("out/train/data/training_data.jsonl")
    assert len(data) == rows and {each["story"] for each in data} == {"0", "2"}
    for row in data:
        assert any(f"<user>{row['input']}\n" in text for text in annotator.asked)
        assert "long walk" not in row["input"] and json.loads(row["output"])


def test_a_chat_stays_whole_and_in_its_split(annotator):
    def held_out(folder):
        return [
            each["conversation"][0]["text"]
            for each in lines(f"{folder}/annotations.jsonl")
            if each["split"] == "test"
        ]

    annotate(annotator)
    unnamed = [
        each | {"data_idx": at, "split": None} for at, each in enumerate(lines("out/annotations.jsonl"))
    ]
    Path("unnamed.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in unnamed) + '{"torn')
    explore("annotate", "unnamed.jsonl", "--out", "other")
    Path("chats.json").write_text(json.dumps([chat(1), chat(2)]))
    annotate(annotator)
    assert held_out("out") == held_out("other") == ["Hello. I lost job 1."] * 2


def test_given_states_stand(annotator):
    turns = [{"speaker": "seeker", "text": "Hi."}, {"speaker": "supporter", "text": "Hello."}]
    line = {
        "data_idx": "7_1",
        "conversation": turns,
        "mental_state": {"Belief": "Mine", "Desire": "Also mine"},
    }
    Path("theirs.jsonl").write_text(json.dumps(line))
    annotate(annotator, path="theirs.jsonl")
    [written] = lines("out/annotations.jsonl")
    assert written["mental_state"].items() > line["mental_state"].items() and written["labels"].startswith(
        "partly"
    )
    assert "has no 'reply'" in explore("score", "out/annotations.jsonl", status=1).stderr


def test_named_roles_stand_and_an_earlier_file_is_kept(annotator):
    Path("talk.txt").write_text("Seeker: I failed.\nSupporter: Tell me.")
    assert "should end with a line of the seeker's" in explore("reply", "talk.txt", status=1).stderr
    Path("talk.txt").write_text("Seeker: I failed.\nSupporter:")
    Path("replies.jsonl").write_text("mine")
    explore("reply", "talk.txt", "--model", annotator.url)
    assert "Seeker: I failed." in annotator.asked[0] and Path("replies.old1").read_text() == "mine"


def test_a_history_that_is_too_long_costs_only_its_own_reply(annotator):
    annotator.fault = lambda body: "Since May" in body["prompt"][0] and refusal(400, "maximum context length")
    assert "Replied to 3 of 6 turns" in explore("reply", "chats.json", "--model", annotator.url).stdout


def test_in_a_batch_only_the_long_prompt_fails():
    async def write(requests):
        if any(each.task == "long" for each in requests):
            raise PromptTooLongError
        return [Completion(each.task, True) for each in requests]

    async def ask():
        batcher = Batcher(write, 8)
        calls = (batcher.generate([GenerationRequest("", task, 1)]) for task in ("a", "long", "b"))
        return await asyncio.gather(*calls, return_exceptions=True)

    first, long, last = asyncio.run(ask())
    assert (first[0].text, type(long), last[0].text) == ("a", PromptTooLongError, "b")


@pytest.mark.parametrize(("written", "read"), [('"Go on."', "Go on."), ('"No" is "no"', '"No" is "no"')])
def test_quotation_marks_around_a_whole_reply_are_dropped(annotator, written, read):
    annotator.write = lambda *_: written
    explore("reply", "chats.json", "--model", annotator.url, "--no-states")
    assert {each["reply"] for each in lines("replies.jsonl")} == {read}


def test_the_baseline_can_be_given_another_instruction(annotator):
    Path("told.yaml").write_text("reply: {baseline_instruction: Say it back.}")
    explore("reply", "chats.json", "--model", annotator.url, "--no-states", "--config", "told.yaml")
    assert sum("Say it back." in text for text in annotator.asked) == len(lines("replies.jsonl")) == 6
