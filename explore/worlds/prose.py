"""Has the judge retell a run's stories step by step, checks each step, and measures the target again."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.core.seeds import stream
from explore.judge.client import Judge, clean
from explore.models.backends import open_model
from explore.models.protocol import Model
from explore.prompts.render import Prompt
from explore.runner.stage import StageSpec, open_stage
from explore.runner.worker import Worker, open_searched
from explore.runs.records import Prose
from explore.runs.run import PROSE, Run
from explore.settings.schema import Settings
from explore.stories.story import Story
from explore.worlds.generator import ActionSequence, replay
from explore.worlds.objective import WorldObjective
from explore.worlds.prose_checks import checks_for
from explore.worlds.questions import YES, YES_OR_NO
from explore.worlds.stage import sequence_of

_RETELL = """The next thing that happens is this: {sentence}

Retell just that in one to three sentences of natural prose, to follow on from any story above. Keep every \
name, and keep clear who does and does not see or hear it. Add no event, and do not say what anyone \
believes. Reply with the sentences only."""
_MOST_GROWTH = 4
_ROOM_TO_GROW = 200


async def retell_run(run: Run, settings: Settings, afresh: bool, progress: Progress) -> None:
    if not run.is_of_worlds():
        raise ExploreError(f"{run.path} was not made by `explore worlds search`, so it has no tracker.")
    if not settings.has_judge:
        raise ExploreError("Prose needs a model to write it. Name one with --judge MODEL.")
    names = ("scoring", "system_prompt", "attempts", "max_tokens")
    fixed = {"seed": settings.seed, **{f"judge.{name}": getattr(settings.judge, name) for name in names}}
    spec, wanted = StageSpec(PROSE, fixed, "judge", afresh=afresh), run.story_ids()[: settings.limit]
    async with open_stage(run, spec, partial(_open, run.for_workers()), settings, progress) as stage:
        await stage.map(wanted, partial(_write, run.for_workers()), set(run.story_ids(PROSE)))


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
    result = run.result(name)
    with worker.asking(run, PROSE, name) as judge:
        texts, retold = await retell(name, sequence_of(result), judge, worker.settings)
    items = result.kept
    if any(retold):
        with run.replies(f"{PROSE}/target", name) as replies:
            items = await WorldObjective(worker.cached(replies, 1)).measured(" ".join(texts), items)
    run.save_prose(Prose(name, tuple(texts), tuple(retold), items))


@asynccontextmanager
async def _open(run: Run, settings: Settings, progress: Progress) -> AsyncIterator[Worker]:
    async with open_model(settings.judge) as judge, open_searched(run, settings) as target:
        yield Worker([judge, target], settings, progress)
