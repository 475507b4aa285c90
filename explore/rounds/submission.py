"""Answers the test set: with each model that is the best so far, and at the end with each workflow."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from explore.infer.answer_key import mostly_fell_back, read_predictions
from explore.infer.scoring import Accuracy, choose_by_type
from explore.infer.stage import VerifierOpener
from explore.infer.workflows import BY_TYPE, WORKFLOWS, Answers, list_plain_workflows
from explore.models.backends import resolve_model
from explore.models.identity import name_to_serve
from explore.questions.types import TYPES
from explore.rounds.arm import Arm
from explore.rounds.record import (
    DIRECT,
    STAGE,
    TEST,
    VALID,
    Outcome,
    PlayRun,
    Submission,
    SubmissionSource,
    copy_answers,
)
from explore.rounds.round import RoundContext
from explore.rounds.serving import ServedWeights
from explore.rounds.task import leave_script
from explore.runs.run import Run
from explore.settings.schema import STYLE, Settings, VerifierSettings
from explore.train.llamafactory import CONFIG
from explore.train.task import put_in_place, task_of
from explore.verifier.stage import VerifierDirectory, make_data
from explore.verifier.training import train_verifier

log = logging.getLogger(__name__)

# A verifier that is served in the target's place keeps these settings of its own.
_OWN = ("system_prompt", "scoring", *STYLE)


def submissions(context: RoundContext) -> list[Submission]:
    """Returns the game's own submission, and the one at `play.out`."""
    own, out = context.game.submission, context.settings.play.out
    return [own, Submission(Path(out), own.game)] if out else [own]


async def submit_best_so_far(context: RoundContext) -> None:
    """Makes sure that there is a submission whenever the game is cut short."""
    game, best = context.game, context.game.winner()
    source = SubmissionSource(
        best.label, DIRECT, game.contenders()[best].valid, context.inputs.questions_hash
    )
    if game.outcome() is None and any(out.is_beaten_by(source) for out in submissions(context)):
        answers = game.predictions(best, TEST)
        log.info("Answering the test set with %s, which is the best so far.", best.name)
        await context.servers.restarting(partial(context.answer, best, TEST, DIRECT, answers))
        await _offer(context, answers, source, {})


async def submit(context: RoundContext, stopped: str) -> None:
    """Each workflow's file is written as soon as it can be."""
    game, best = context.game, context.game.winner()
    log.info("%s The best is %s.", stopped, best.name)
    await context.servers.stop("judge")
    _move_outdated(context, best)
    rounds, plain_rounds, others = game.count_played()
    outcome = Outcome(rounds, best.label, DIRECT, {}, stopped, plain_rounds, other_models=others)
    for workflow in sorted(set(context.settings.play.workflows), key=list(WORKFLOWS).index):
        outcome = await _with_workflow(context, outcome, workflow)
    if len(outcome.failed) == len(outcome.workflows):
        await _with_workflow(context, outcome, DIRECT)
    elif context.settings.play.fill:
        await _answer_by_type(context, outcome)
    if not (out := submissions(context)[-1]).own_source():
        log.warning("%s stays as it is: it is from another game, which did at least as well.", out.file)
    restore_handed_in(context.settings)


async def _with_workflow(context: RoundContext, outcome: Outcome, workflow: str) -> Outcome:
    log.info("Answering valid and test with the workflow '%s'.", workflow)
    answers = await context.servers.restarting(
        partial(_answer, context, Arm.of(outcome.best_round), workflow)
    )
    return await _with_answers(context, outcome, workflow, *answers)


async def _answer_by_type(context: RoundContext, outcome: Outcome) -> None:
    """Each type of question gets the workflow that does best on it. All the replies are stored by now."""
    game, best = context.game, Arm.of(outcome.best_round)
    working = [name for name in list_plain_workflows() if name in outcome.workflows.keys() - outcome.failed]
    if len(working) < 2:
        return
    given = {name: read_predictions(game.predictions(best, VALID, name)) for name in working}
    chosen, valid = choose_by_type(given, context.inputs.tests[VALID].read_key(context.settings.columns))
    if chosen.keys() <= TYPES.keys() and len(set(chosen.values())) > 1:
        answer = partial(context.answer_by_type, best, chosen, game.submission.of_workflow(BY_TYPE))
        test = await context.servers.restarting(answer)
        await _with_answers(context, replace(outcome, by_type=chosen), BY_TYPE, valid, test)


async def _with_answers(
    context: RoundContext, outcome: Outcome, workflow: str, valid: Accuracy, test: Answers
) -> Outcome:
    """Offers the best workflow so far that has not failed, and saves the outcome."""
    game, best = context.game, Arm.of(outcome.best_round)
    scores = outcome.workflows | {workflow: valid}
    if test.votes.samples:
        outcome = replace(outcome, test_fallbacks=outcome.test_fallbacks | {workflow: test.fallbacks})
    counts = ((valid.fallbacks or 0, valid.accuracy.count), (test.fallbacks, test.questions))
    if any(mostly_fell_back(*count) for count in counts):
        log.warning("The workflow '%s' failed: most questions fell back to direct.", workflow)
        outcome = replace(outcome, failed=(*outcome.failed, workflow))
        for submission in submissions(context):
            submission.withdraw(best, workflow)
    working = [name for name in scores if name not in outcome.failed]
    leader = max(working, key=lambda name: scores[name].accuracy.mean, default=DIRECT)
    if working:
        source = SubmissionSource(best.label, leader, scores[leader], context.inputs.questions_hash)
        source = replace(source, by_type=outcome.by_type if leader == BY_TYPE else {})
        await _offer(context, game.submission.of_workflow(leader), source, outcome.by_type)
    game.save_outcome(outcome := replace(outcome, workflows=scores, best_workflow=leader))
    _copy_workflows(context)
    return outcome


async def _answer(context: RoundContext, best: Arm, workflow: str) -> tuple[Accuracy, Answers]:
    await context.serve(best)
    with context.game.run.working(f"{STAGE}/{workflow}"):
        verifier = await _prepare_verifier(context, best) if WORKFLOWS[workflow].writes_traces else None
        valid = await context.score(best, VALID, workflow, verifier)
        out = context.game.submission.of_workflow(workflow)
        return valid, await context.answer(best, TEST, workflow, out, verifier)


async def _offer(
    context: RoundContext, answers: Path, source: SubmissionSource, by_type: dict[str, str]
) -> None:
    """`by_type` was chosen for the source's model. The script offers it even if another workflow leads."""
    for submission in submissions(context):
        submission.offer(answers, source)
    task, out = task_of(context.settings.train), submissions(context)[-1]
    if task and context.settings.play.out and (standing := out.own_source()):
        by_type = standing.by_type or (by_type if standing.round == source.round else {})
        await leave_script(context, task, replace(standing, by_type=by_type), out.file)


def _copy_workflows(context: RoundContext) -> None:
    own, *others = submissions(context)
    for out in filter(Submission.own_source, others):
        for workflow in (*WORKFLOWS, BY_TYPE):
            if own.of_workflow(workflow).exists():
                copy_answers(own.of_workflow(workflow), out.of_workflow(workflow))


def restore_handed_in(settings: Settings) -> None:
    """A task's data and YAML are left as they were for the model that gave its submission, in any game.

    An average has none of its own, and leaves those of the best model in it.
    """
    task, out = task_of(settings.train), Path(settings.play.out or "")
    source = task and settings.play.out and Submission(out, out).source()
    if task and source and source.round:
        game, arm = PlayRun(Run(out.resolve().parent / source.game)), Arm.of(source.round)
        files = game.folder(game.parents()[arm][0] if arm.kind == "average" else arm).training
        if (files / CONFIG).exists():
            put_in_place(task, files)


def _move_outdated(context: RoundContext, best: Arm) -> None:
    """Another round's answers must not be handed in beside this one's."""
    before, (own, *others) = context.game.last_outcome(), submissions(context)
    if before is None or before.best_round == best.label:
        return
    for workflow in (*WORKFLOWS, BY_TYPE):
        if (file := own.of_workflow(workflow)).exists():
            for copy in (out.of_workflow(workflow) for out in others):
                if copy.exists() and not copy.samefile(file) and copy.read_bytes() == file.read_bytes():
                    copy.unlink()
            file.replace(own.game / STAGE / f"{Arm.of(before.best_round).name}-{file.name}")


async def _prepare_verifier(context: RoundContext, best: Arm) -> VerifierOpener | None:
    """Unless the settings name a verifier, the untouched model is tuned on the best model's own traces."""
    settings, store = context.settings, VerifierDirectory(Run(context.game.folder(best).path / "verifier"))
    verifier, folder = settings.verifier, store.run.training.model

    async def open_named() -> VerifierSettings:
        return verifier.model_copy(update=dict(await resolve_model(verifier, keep_scoring=True)))

    async def open_tuned() -> VerifierSettings:
        """It takes the place of the target, which has written its traces by now."""
        first = context.weights(best).first
        weights = ServedWeights(str(folder), name_to_serve(str(folder), "verifier"), first=first)
        served = await context.servers.serve_target(weights)
        return verifier.model_copy(update={name: value for name, value in served if name not in _OWN})

    if verifier.model or not settings.tunes_verifier:
        return open_named if verifier.model else None
    if not folder.exists():
        log.info("Sampling traces of the training stories, to tune a verifier on.")
        await make_data([context.job.workspace], store, await context.serve(best), context.progress)
        await context.servers.stop()
        from_base = settings.replace_in("train", model=context.base.name)
        await train_verifier(store, from_base, False, context.progress)
    return open_tuned
