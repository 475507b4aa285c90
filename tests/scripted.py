"""Scripted judges behind the fake vLLM server."""

import json
import random
import re
import zlib
from functools import cached_property

import numpy as np

from explore.prompts.render import render_story, render_story_blocks
from explore.questions.composing import Composer, list_wordings
from explore.questions.question import LETTERS
from explore.questions.similarity import ParaphraseFilter
from explore.questions.types import TYPES, questions_of
from explore.stories.story import STATES
from tests.fake_vllm import VOCABULARY, FakeVllm

VERDICT = re.compile(r"<user>(.*)\n\nDoes the story show .*?\nClaim: (.*)\n<assistant>", re.DOTALL)
# A pool takes only states in the grammar of the bundled stories.
OPENINGS = {"intention": "Intends to get ", "action": "Sells "}
MADE_UP = re.compile(r"\bZo[a-z]{6}a\b")
ANCHOR_CLAIM = re.compile(r"In this scenario, ([A-Z].*)")
ANCHOR_QUESTION = re.compile(r"Which is the scenario in which (.*)\?")


def composer_of(story):
    return Composer(ParaphraseFilter(story), questions_of(story, TYPES))


class Reader:
    """Picks the longest option that its context quotes."""

    def logits(self, prompt):
        lengths = [len(option) * (option in prompt.context) for option in prompt.options]
        return np.array(lengths) / 100 - np.arange(len(lengths)) / 1000


class ScriptedJudge(FakeVllm):
    """`manner` is "sound", "agreeing" or "refusing". The sound one knows the truth, but in long reasoning it
    misses the first step of every `type_d_why`. It rules `also_right` texts right, and `unsupported`
    questions wrong. It agrees with any claim that has one of the `gullible` phrases. An anchor holds in its
    own scenario, unless `anchor_places` has other numbers for its clause. `others` are the second character's
    states, which are the same in every scenario."""

    def __init__(self, stories):
        super().__init__(Reader())
        self.manner = "sound"
        self.also_right, self.unsupported, self.gullible = set(), set(), ()
        self.rationale = "In scenario 2 it is plain to see what she feels: {answer}"
        self.write, self.others = self.reply, {}
        self.stories = {render_story(story): story for story in stories}
        self.truths, self.anchor_places, self._asked = {}, {}, {}
        self.finding = "The clue fits scenario {0.anchor.scenario}, which leads to scenario {0.scenario}. "
        for story in stories:
            self._learn(story)

    def _learn(self, story):
        blocks = render_story_blocks(story)[-len(story.scenarios) :]
        for question in questions_of(story):
            kind = TYPES[question.type]
            for parts in (question.parts, kind.reworded(story.sketch, question)):
                for claim in kind.claims(question, question.word(parts), parts, story.main_character):
                    passage = "\n\n".join(blocks[at] for at in claim.scenarios) or render_story(story)
                    self.truths.setdefault((passage, claim.statement), question.id)

    def next_logits(self, text):
        if not (verdict := VERDICT.search(text)):
            return super().next_logits(text)
        logits = np.full(VOCABULARY, -12.0) - np.arange(VOCABULARY) / 1000
        noise = zlib.crc32(text.encode()) / 2**32
        logits[[ord("Y"), ord("N")]] = (6 if self.believes(*verdict.groups()) else -6) + noise, 0
        return logits

    def believes(self, passage, claim):
        if self.manner != "sound":
            return self.manner == "agreeing"
        if claim.endswith(tuple(self.also_right)) or any(phrase in claim for phrase in self.gullible):
            return True
        if anchor := ANCHOR_CLAIM.fullmatch(claim):
            return bool(self.places_in(passage, anchor[1]))
        return self.truths.get((passage, claim)) not in (None, *self.unsupported)

    def places_in(self, text, clause):
        """The numbers of the text's scenarios in which an anchor holds. The gate may have copied one."""
        return {
            int(number)
            for story, anchor in self._anchors
            if anchor.clause.replace(" first ", " ")[:-1] == clause.replace(" first ", " ").removesuffix(".")
            for at in self.anchor_places.get(anchor.clause, [anchor.scenario])
            for number in re.findall(rf"Scenario (\d)\n{re.escape(story.scenarios[at - 1].background)}", text)
        }

    @cached_property
    def _anchors(self):
        stories = self.stories.values()
        return [(story, anchor) for story in stories for anchor in composer_of(story).anchors if anchor.state]

    def meant_by(self, story, asked):
        """The question that a text stands for, and its reference."""
        if story.id not in self._asked:
            composer = composer_of(story)
            self._asked[story.id] = {
                text: (question, reference)
                for question in questions_of(story, TYPES)
                for reference in (None, *composer.references(question))
                for text in list_wordings(question, story.main_character, reference)
            }
        return self._asked[story.id][asked]

    def anchor_decision(self, text, clause, key):
        right = [LETTERS[number - 1] for number in sorted(self.places_in(text, clause))]
        if self.manner != "sound":
            return {
                "reasons": "A guess.",
                "answer": "a",
                "supported": self.manner == "agreeing",
                "also_right": [],
            }
        if key:
            return {"reasons": "I checked.", "supported": key in right, "also_right": right}
        return {"reasons": "It is so.", "answer": [*right, "a"][0], "also_right": right or ["a", "b"]}

    def reply(self, text, body):
        if "one for each scenario" in text:
            story = next(story for context, story in self.stories.items() if context in text)
            return json.dumps(
                {state: [self.others.get(state, "")] * len(story.scenarios) for state in STATES}
            )
        asked = re.search(r"^Question: (.*)$", text, re.MULTILINE)[1]
        key = re.search(r"the answer is ([a-z])\.", text)
        if anchor := ANCHOR_QUESTION.fullmatch(asked):
            return json.dumps(self.anchor_decision(text, anchor[1], key and key[1]))
        story = next(story for context, story in self.stories.items() if context in text)
        question, reference = self.meant_by(story, asked)
        if "Work this answer out" in text:
            found = self.finding.format(reference) if reference else ""
            return found + self.rationale.format(answer=question.answer)
        if "wrong answers" in text:
            size = 2 if question.type == "type_d_whether" else len(question.parts)
            opening = OPENINGS.get(question.state, "") if question.type == "type_a_what" else ""
            invented = [[f"{opening}Zeppelin{n} quartz{at}" for at in range(size)] for n in range(3)]
            return json.dumps({"options": [list(question.parts), *invented]})
        options = dict(re.findall(r"^([a-z])\. (.*)$", text, re.MULTILINE))
        truths = {
            question.answer,
            question.word(TYPES[question.type].reworded(story.sketch, question)),
            *self.also_right,
        }
        right = [letter for letter, option in options.items() if option in truths]
        return json.dumps(self.decision(question, options, right, key and key[1]))

    def decision(self, question, options, right, key):
        is_sound, is_unsupported = self.manner == "sound", question.id in self.unsupported
        others = right if is_sound else []
        if key:
            supported = (
                options[key] == question.answer and not is_unsupported
                if is_sound
                else self.manner == "agreeing"
            )
            return {"reasons": "I checked.", "supported": supported, "also_right": others}
        if is_sound and question.type != "type_d_why" and not is_unsupported:
            return {"reasons": "It is so.", "answer": right[0], "also_right": others}
        return {
            "reasons": "A guess.",
            "answer": next(at for at in options if at not in right),
            "also_right": [],
        }


class TableJudge(ScriptedJudge):
    """For stories that came with their questions. `also_right` has pairs of an id and a text."""

    def _learn(self, story):
        self.truths |= {each.text: each for each in story.given.questions}

    def is_right(self, question, text):
        is_key = text.endswith(question.answer) and question.id not in self.unsupported
        return is_key or (question.id, text) in self.also_right

    def believes(self, passage, claim):
        asked, text = re.fullmatch(r'The answer to "(.*)" is: (.*)', claim).groups()
        return (
            self.is_right(self.truths[asked], text) if self.manner == "sound" else self.manner == "agreeing"
        )

    def reply(self, text, body):
        question = self.truths[re.search(r"^Question: (.*)$", text, re.MULTILINE)[1]]
        if "Work this answer out" in text:
            return f"In scenario 1 it is plain to see: {question.answer}"
        if "wrong answers" in text:
            return json.dumps({"options": [[question.answer], ["Zeppelin quartz"]]})
        options = dict(re.findall(r"^([a-z])\. (.*)$", text, re.MULTILINE))
        right = [letter for letter, option in options.items() if self.is_right(question, option)]
        if self.manner != "sound":
            right = list(options) * (self.manner == "refusing")
        if key := re.search(r"author says that the answer is ([a-z])\.", text):
            is_supported = key[1] in right if self.manner == "sound" else self.manner == "agreeing"
            return json.dumps({"reasons": "I checked.", "supported": is_supported, "also_right": right})
        return json.dumps({"reasons": "It is so.", "answer": [*right, "a"][0], "also_right": right})


class ScriptedWriter(ScriptedJudge):
    """Writes stories of made-up words. A scenario shows a state by having its two short words.

    `change(text, fields)` may alter a reply.
    """

    def __init__(self, stories):
        super().__init__(stories)
        self.change = lambda text, fields: fields

    def believes(self, passage, claim):
        words = MADE_UP.findall(claim)
        if words and self.manner == "sound":
            return all(word in passage for word in words[:2])
        return super().believes(passage, claim)

    def reply(self, text, body):
        wanted = body.get("structured_outputs", {}).get("json", {}).get("properties", {})
        rng = random.Random(f"{text}{body.get('seed')}")

        def words(count):
            return " ".join(f"Zo{''.join(rng.choices('bdfgklmnprt', k=6))}a" for _ in range(count))

        if "events" in wanted:
            fields = {"events": [f"{words(4)}." for _ in range(wanted["events"]["minItems"])]}
        elif "sentence" in wanted:
            short = words(2)
            fields = dict.fromkeys(wanted) | {"short": short, "sentence": f"Someone has {short} {words(7)}."}
            fields = {name: value or f"{short} {words(2)}" for name, value in fields.items()}
        elif "dialogue" in wanted:
            speakers = wanted["dialogue"]["items"]["properties"]["speaker"]["enum"]
            turns = range(wanted["dialogue"]["minItems"])
            fields = {
                "background": ", ".join(re.findall(r"Someone has (\S+ \S+)", text)),
                "dialogue": [{"speaker": speakers[at % 2], "line": f"{words(6)}."} for at in turns],
            }
        elif MADE_UP.search(text):
            return "I cannot say."
        else:
            return super().reply(text, body)
        return json.dumps(self.change(text, fields))
