"""Has the judge retell a run's stories step by step, checks each step, and measures the target again."""

import random
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.core.seeds import shuffled, stream
from explore.judge.verification import Judge, clean
from explore.models.backends import open_model
from explore.prompts.render import Prompt
from explore.runner.pool import Worker, open_searched
from explore.runner.stage import StageSpec, open_stage
from explore.runs.records import Prose
from explore.runs.run import PROSE, Run
from explore.settings.schema import Settings
from explore.stories.story import Story
from explore.worlds.actions import Distrust
from explore.worlds.generator import ActionSequence, replay
from explore.worlds.objective import WorldObjective
from explore.worlds.questions import YES, YES_OR_NO, belief_questions, fact_questions
from explore.worlds.stage import sequence_of
from explore.worlds.tracker import StorySetting

_RETELL = """The next thing that happens is this: {sentence}

Retell just that in one to three sentences of natural prose, to follow on from any story above. Keep every \
name, and keep clear who does and does not see or hear it. Add no event, and do not say what anyone \
believes. Reply with the sentences only."""
_MOST_GROWTH, _ROOM_TO_GROW = 4, 200
_CHECKS_PER_ANSWER, _CHECKED_ORDER = 4, 2


async def retell_run(run: Run, settings: Settings, afresh: bool, progress: Progress) -> None:
    if not run.kind.is_proved:
        raise ExploreError(f"{run.path} was not made by `explore worlds search`, so it has no tracker.")
    if not settings.has_judge:
        raise ExploreError("Prose needs a model to write it. Name one with --judge MODEL.")
    names = ("scoring", "system_prompt", "attempts", "max_tokens")
    fixed = {"seed": settings.seed, **{f"judge.{name}": getattr(settings.judge, name) for name in names}}
    spec, wanted = StageSpec(PROSE, fixed, "judge", afresh=afresh), list(run.results)[: settings.limit]
    async with open_stage(run, spec, partial(_open_models, run.for_workers()), settings, progress) as stage:
        await stage.map(wanted, partial(_retell_story, run.for_workers()), set(run.prose))


@asynccontextmanager
async def _open_models(run: Run, settings: Settings, progress: Progress) -> AsyncIterator[Worker]:
    async with open_model(settings.judge) as judge, open_searched(run, settings) as target:
        yield Worker([judge, target], settings, progress)


async def _retell_story(run: Run, worker: Worker, name: str) -> None:
    """A step whose retelling fails keeps its plain sentence."""
    result, settings = run.results[name], worker.settings
    sequence, items = sequence_of(result), result.kept
    texts, retold = list[str](), list[bool]()
    with worker.asking(run, PROSE, name) as model:
        for end, action in enumerate(sequence.actions, 1):
            judge = Judge(model, Story.of_text(name, " ".join(texts)), settings.judge, settings.seed)
            text = await _retell_last_step(judge, replay(sequence.world.setting, sequence.actions[:end]))
            texts.append(text or action.sentence())
            retold.append(text is not None)
    if any(retold):
        with run.replies(f"{PROSE}/target", name) as replies:
            items = await WorldObjective(worker.cached(replies, 1)).measure_items(" ".join(texts), items)
    run.prose[name] = Prose(name, tuple(texts), tuple(retold), items)


async def _retell_last_step(judge: Judge, sequence: ActionSequence) -> str | None:
    sentence = sequence.actions[-1].sentence()
    checks = choose_checks(sequence, stream(judge.seed, sequence.text()))
    for request in judge.attempts(_RETELL.format(sentence=sentence)):
        completion = await judge.write(request)
        text = clean(completion.text)
        is_whole = completion.complete and _keeps_names(text, sentence, sequence.world.setting)
        if is_whole and await _passes_checks(judge, text, checks):
            return text
    return None


def _keeps_names(text: str, sentence: str, setting: StorySetting) -> bool:
    """The text names what the step names, and brings in no other container, which a question might offer."""
    if text == sentence or len(text) > _MOST_GROWTH * len(sentence) + _ROOM_TO_GROW:
        return False
    told, names = text.casefold(), (*setting.people, *setting.room_of, *setting.objects)
    others = (name for containers in setting.rooms.values() for name in containers if name not in sentence)
    has_all = all(name.casefold() in told for name in names if name in sentence)
    return has_all and not any(name.casefold() in told for name in others)


async def _passes_checks(judge: Judge, text: str, checks: Sequence[tuple[str, bool]]) -> bool:
    for question, answer in checks:
        if await says_yes(judge, question, f"{judge.context} {text}".strip()) is not answer:
            return False
    return True


def choose_checks(sequence: ActionSequence, rng: random.Random) -> list[tuple[str, bool]]:
    """Some checks of the last step want a yes and some a no, so a judge who always agrees passes nothing.

    What the step changed comes first. Then come false beliefs, which a retelling most easily loses.
    """
    before = replay(sequence.world.setting, sequence.actions[:-1])
    earlier = {text: is_true for text, is_true, _ in _list_checks(before)}
    ranked = shuffled(_list_checks(sequence), rng)
    ranked.sort(key=lambda check: (earlier.get(check[0]) == check[1], not check[2]))
    checks: list[tuple[str, bool]] = []
    for answer in (True, False):
        fitting = [(text, needs_tom) for text, is_true, needs_tom in ranked if is_true == answer]
        false_belief = [(text, needs_tom) for text, needs_tom in fitting if needs_tom][:1]
        checks += [(text, answer) for text, _ in dict.fromkeys(false_belief + fitting)][:_CHECKS_PER_ANSWER]
    return checks


def _list_checks(sequence: ActionSequence) -> Iterator[tuple[str, bool, bool]]:
    """Yields each question, whether its answer is yes, and whether it needs theory of mind."""
    for person in dict.fromkeys(action.actor for action in sequence.actions):
        for room, people in sequence.world.present.items():
            yield f"Is {person} in the {room} now?", person in people, False
            yield f"Is {person} outside the {room} now?", person not in people, False
    for action in sequence.actions:
        if isinstance(action, Distrust):
            yield f"Does {action.actor} still trust {action.speaker}?", False, False
    for question in (*belief_questions(sequence.world, _CHECKED_ORDER), *fact_questions(sequence)):
        if question.answer in YES_OR_NO:
            yield question.text, question.answer == YES, question.needs_tom
        else:
            for place in (question.answer, *question.rivals):
                yield f"{question.text} Is it the {place}?", place == question.answer, question.needs_tom


async def says_yes(judge: Judge, question: str, context: str = "") -> bool | None:
    answer = await ask_both_ways(judge, question, YES_OR_NO, context)
    return None if answer is None else answer == YES


async def ask_both_ways(judge: Judge, question: str, options: tuple[str, ...], context: str) -> str | None:
    """Returns None if the judge gives no answer, or if the order of the options decides it."""
    orders = (options, options[::-1])
    choices = [await judge.choose(Prompt(context, question, order)) for order in orders]
    first, second = (None if at is None else order[at] for order, at in zip(orders, choices, strict=True))
    return first if first == second else None
