"""Teaches a small model composed questions, on a CPU, so that a search cannot fool it by a new form alone.

It trains as `explore train` does under cloze, on unsearched questions in every wording. Each step reads one
story. The stories are gone through again with other questions until `--steps` is reached. A rerun resumes.
"""

import asyncio
import json
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from benchmarks.common import chosen_stories, parser
from benchmarks.wordings import held_out_wordings
from explore.config.loading import load_settings
from explore.core.seeds import shuffled, stream
from explore.models.backends import open_model
from explore.models.identity import read_provenance
from explore.models.packing import pack_all
from explore.prompts.render import NEUTRAL_QUESTION, Prompt, render_question, render_story
from explore.questions.composing import WORDINGS, Composer, list_wordings
from explore.questions.similarity import ParaphraseFilter
from explore.questions.types import TYPES, published_distractors, questions_of
from explore.train.launcher.explore_launcher import cpu_kernels, loss

# Each story's questions and their distractors, by type. Short options teach the most for their tokens.
MIX = {"type_a_what": (10, 4), "type_d_why": (4, 3), "type_c_how": (3, 2), "type_d_whether": (3, 2)}
PLAIN_SHARE, SEQUENCE_SHARE = 0.12, 0.25
RATE, WARM_UP, DECAY = 1.2e-4, 8, 0.35
FROZEN_LAYERS, SAVE_EVERY = 5, 40
OPTIMIZER = "optimizer.pt"


def examples(story, rng):
    """Each is a question and its options, with the answer first."""
    questions = [each for each in questions_of(story, TYPES) if each.parts]
    composer, name = Composer(ParaphraseFilter(story), questions), story.main_character
    # Questions that open alike share those tokens, and those of one state share their neutral readings.
    wording_of = {anchor: rng.randrange(WORDINGS) for anchor in composer.anchors}
    anchors = set(shuffled(composer.anchors, rng)[:9])
    for kind, (count, rivals) in MIX.items():
        states = shuffled(sorted({each.state for each in questions if each.type == kind}), rng)[
            : 1 + count // 8
        ]
        alike = [each for each in questions if each.type == kind and each.state in states]
        composed = [(q, r) for q in alike for r in composer.references(q) if r.anchor in anchors]
        for question, reference in shuffled(composed, rng)[:count]:
            at, named = wording_of[reference.anchor], set(TYPES[kind].scenarios(question))
            if rng.random() < PLAIN_SHARE:
                reference = None
            others = [
                q for q in shuffled(alike, rng) if q.state == question.state and q.answer != question.answer
            ]
            others.sort(key=lambda other: named.isdisjoint(TYPES[kind].scenarios(other)))
            yield (
                list_wordings(question, name, reference)[at],
                [q.answer for q in (question, *others[:rivals])],
            )
    if rng.random() < SEQUENCE_SHARE:
        question = rng.choice([each for each in questions if each.type == "type_d_how"])
        wrong = [each.text for each in published_distractors(story, question, rng.random())[:2]]
        yield rng.choice(list_wordings(question, name)), [question.answer, *wrong]


def row_of(story, target, rng):
    """In the format of `train/shared_rows.py`."""
    context, replies, rankings = render_story(story), {}, []

    def numbers(question, options):
        [start] = target.encode([target.frame.wrap(render_question(Prompt(context, question, ()), "cloze"))])
        return [replies.setdefault((start, each + target.end_of_turn), len(replies)) for each in options]

    for question, texts in (asked := list(examples(story, rng))):
        options = target.encode(texts)
        both = {"asked": numbers(question, options), "neutral": numbers(NEUTRAL_QUESTION, options)}
        rankings.append({"weight": 1 / len(asked), **both})
    [pack] = pack_all([start + reply[:-1] for start, reply in replies], sys.maxsize)
    targets = [
        {"after": pack.paths[number][len(start) - 1 :], "wanted": reply, "weight": 0.0}
        for (start, reply), number in replies.items()
    ]
    return json.dumps(
        {"tokens": pack.tokens, "depths": pack.depths, "replies": targets, "rankings": rankings}
    )


async def rows_of(stories, arguments):
    settings = load_settings(None, {"target.model": arguments.model, "target.scoring": "cloze"})
    async with open_model(settings.target) as target:
        rows = []
        for step in range(arguments.steps):
            rng = stream(arguments.seed, "teach", str(step))
            with held_out_wordings() if arguments.held_out_wordings and step % 2 else nullcontext():
                rows.append(row_of(stories[step % len(stories)], target, rng))
        return rows


def save(model, stories, arguments):
    model.save_pretrained(arguments.out)
    AutoTokenizer.from_pretrained(arguments.model).save_pretrained(arguments.out)
    note = read_provenance(arguments.model)
    seen = note.stories | {story.text_hash(): story.id for story in stories}
    replace(note, stories=seen, weights="").save(arguments.out)


def teach(stories, arguments):
    rows, kept = asyncio.run(rows_of(stories, arguments)), arguments.out / OPTIMIZER
    model = AutoModelForCausalLM.from_pretrained(
        arguments.out if kept.exists() else arguments.model, dtype=torch.float32
    )
    for frozen in (model.model.embed_tokens, *model.model.layers[:FROZEN_LAYERS]):
        frozen.requires_grad_(False)
    cpu_kernels.speed_up(model)
    weights = [each for each in model.parameters() if each.requires_grad]
    optimizer, done = torch.optim.AdamW(weights, betas=(0.9, 0.98), weight_decay=0, fused=True), 0
    if kept.exists():
        state, done = torch.load(kept)
        optimizer.load_state_dict(state)
    for step, row in enumerate(rows[done:], done + 1):
        left = (len(rows) + 1 - step) / (DECAY * len(rows))
        optimizer.param_groups[0]["lr"] = RATE * min(1, step / WARM_UP, left)
        batch = loss.collate([row])
        with torch.autocast("cpu", enabled=cpu_kernels.has_bfloat16()):
            value = loss.row_loss(
                model, batch, torch.bfloat16 if cpu_kernels.has_bfloat16() else torch.float32
            )
        value.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: {batch['input_ids'].numel()} tokens, loss {value.item():.3f}", flush=True)
        if step % SAVE_EVERY == 0 or step == len(rows):
            save(model, stories, arguments)
            torch.save((optimizer.state_dict(), step), kept)
    # The kernel is for training only, and this process may go on to score.
    del ALL_ATTENTION_FUNCTIONS["sdpa"]


def main():
    options = parser(__doc__, stories=240)
    options.add_argument("--model", required=True, help="a folder that `explore train` wrote under cloze")
    options.add_argument("--out", type=Path, required=True)
    options.add_argument("--steps", type=int, default=300)
    options.add_argument("--held-out-wordings", action="store_true", help="use them in every other step")
    arguments = options.parse_args()
    teach(chosen_stories(arguments)[0], arguments)


if __name__ == "__main__":
    main()
