"""Has the judge retell a run's stories step by step, checks each step, and measures the target again.

Yes-or-no questions that tell whether a retelling of a step means what the step does.
"""

import random
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.core.seeds import shuffled, stream
from explore.judge.verification import Judge, clean
from explore.models.backends import open_model
from explore.models.protocol import Model
from explore.prompts.render import Prompt
from explore.runner.pool import Worker, open_searched
from explore.runner.stage import StageSpec, open_stage
from explore.runs.records import Prose
from explore.runs.run import PROSE, Run
from explore.settings.schema import Settings
from explore.stories.story import Story
from explore.worlds.actions.talk import Distrust
from explore.worlds.generator import ActionSequence, replay
from explore.worlds.objective import WorldObjective
from explore.worlds.questions import YES, YES_OR_NO, belief_questions, fact_questions
from explore.worlds.stage import sequence_of

_OF_EACH_ANSWER = 4
_ORDER = 2


def checks_for(before: ActionSequence, after: ActionSequence, rng: random.Random) -> list[tuple[str, bool]]:
    """Some whose right answer is yes and some no, so that a judge who always agrees passes nothing.

    What the step changed comes first. Then come false beliefs, which a retelling most easily loses.
    """
    earlier = {text: is_true for text, is_true, _ in _statements(before)}
    ranked = sorted(
        shuffled(_statements(after), rng), key=lambda each: (earlier.get(each[0]) == each[1], not each[2])
    )
    checks: list[tuple[str, bool]] = []
    for answer in (True, False):
        fitting = [each for each in ranked if each[1] == answer]
        false_beliefs = [each for each in fitting if each[2]][:1]
        checks += [(text, answer) for text, _, _ in dict.fromkeys(false_beliefs + fitting)][:_OF_EACH_ANSWER]
    return checks


def _statements(sequence: ActionSequence) -> Iterator[tuple[str, bool, bool]]:
    """Each question, whether its answer is yes, and whether it needs theory of mind."""
    world = sequence.world
    for person in dict.fromkeys(action.actor for action in sequence.actions):
        for room, people in world.present.items():
            yield f"Is {person} in the {room} now?", person in people, False
            yield f"Is {person} outside the {room} now?", person not in people, False
    for action in sequence.actions:
        if isinstance(action, Distrust):
            yield f"Does {action.actor} still trust {action.speaker}?", False, False
    for question in (*belief_questions(world, _ORDER), *fact_questions(sequence)):
        if question.answer in YES_OR_NO:
            yield question.text, question.answer == YES, question.needs_tom
        else:
            for place in (question.answer, *question.rivals):
                yield f"{question.text} Is it the {place}?", place == question.answer, question.needs_tom


_RETELL = """The next thing that happens is this: {sentence}

Retell just that in one to three sentences of natural prose, to follow on from any story above. Keep every \
name, and keep clear who does and does not see or hear it. Add no event, and do not say what anyone \
believes. Reply with the sentences only."""
_MOST_GROWTH = 4
_ROOM_TO_GROW = 200


async def retell_run(run: Run, settings: Settings, afresh: bool, progress: Progress) -> None:
    if not run.kind.is_proved:
        raise ExploreError(f"{run.path} was not made by `explore worlds search`, so it has no tracker.")
    if not settings.has_judge:
        raise ExploreError("Prose needs a model to write it. Name one with --judge MODEL.")
    names = ("scoring", "system_prompt", "attempts", "max_tokens")
    fixed = {"seed": settings.seed, **{f"judge.{name}": getattr(settings.judge, name) for name in names}}
    spec, wanted = StageSpec(PROSE, fixed, "judge", afresh=afresh), list(run.results)[: settings.limit]
    async with open_stage(run, spec, partial(_open, run.for_workers()), settings, progress) as stage:
        await stage.map(wanted, partial(_write, run.for_workers()), set(run.prose))


async def retell(
    name: str, sequence: ActionSequence, model: Model, settings: Settings
) -> tuple[list[str], list[bool]]:
    """Each step's text, and whether it is the judge's. A step that fails keeps its plain sentence."""
    texts: list[str] = []
    retold, before = [], replay(sequence.world.setting, ())
    for action in sequence.actions:
        after = replay(sequence.world.setting, (*before.actions, action))
        judge = Judge(model, Story.of_text(name, " ".join(texts)), settings.judge, settings.seed)
        text = await _retold(judge, before, after)
        texts.append(text or action.sentence())
        retold.append(text is not None)
        before = after
    return texts, retold


async def says_yes(judge: Judge, context: str, question: str) -> bool | None:
    answer = await steady_choice(judge, context, question, YES_OR_NO)
    return None if answer is None else answer == YES


async def steady_choice(judge: Judge, context: str, question: str, options: tuple[str, ...]) -> str | None:
    """None if it gives no answer, or the order of the options decides it."""
    orders = (options, options[::-1])
    choices = [await judge.choose(Prompt(context, question, order)) for order in orders]
    first, second = (None if at is None else order[at] for order, at in zip(orders, choices, strict=True))
    return first if first == second else None


async def _retold(judge: Judge, before: ActionSequence, after: ActionSequence) -> str | None:
    sentence = after.actions[-1].sentence()
    checks = checks_for(before, after, stream(judge.seed, after.text()))
    for request in judge.attempts(_RETELL.format(sentence=sentence)):
        completion = await judge.write(request)
        text = clean(completion.text)
        if completion.complete and _keeps_names(text, sentence, after) and await _passes(judge, text, checks):
            return text
    return None


def _keeps_names(text: str, sentence: str, sequence: ActionSequence) -> bool:
    """It names what the step names, and brings in no other container, which a question might offer."""
    setting, told = sequence.world.setting, text.casefold()
    names = (*setting.people, *setting.room_of, *setting.objects)
    if text == sentence or len(text) > _MOST_GROWTH * len(sentence) + _ROOM_TO_GROW:
        return False
    others = (each for containers in setting.rooms.values() for each in containers if each not in sentence)
    return all(name.casefold() in told for name in names if name in sentence) and not any(
        each.casefold() in told for each in others
    )


async def _passes(judge: Judge, text: str, checks: Sequence[tuple[str, bool]]) -> bool:
    context = f"{judge.context} {text}".strip()
    for question, answer in checks:
        if await says_yes(judge, context, question) is not answer:
            return False
    return True


async def _write(run: Run, worker: Worker, name: str) -> None:
    result = run.results[name]
    with worker.asking(run, PROSE, name) as judge:
        texts, retold = await retell(name, sequence_of(result), judge, worker.settings)
    items = result.kept
    if any(retold):
        with run.replies(f"{PROSE}/target", name) as replies:
            items = await WorldObjective(worker.cached(replies, 1)).measured(" ".join(texts), items)
    run.prose[name] = Prose(name, tuple(texts), tuple(retold), items)


@asynccontextmanager
async def _open(run: Run, settings: Settings, progress: Progress) -> AsyncIterator[Worker]:
    async with open_model(settings.judge) as judge, open_searched(run, settings) as target:
        yield Worker([judge, target], settings, progress)
