"""Plays one arm: search, judge, train, validate. Each step is skipped if it has been finished before."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from explore.core.progress import Progress
from explore.core.stats import ClusteredMean, Estimate
from explore.generation.checks import CannotWriteError
from explore.generation.stage import WritingJob, count_written, write_stories
from explore.infer import scoring
from explore.infer.answer_key import read_predictions
from explore.infer.stage import InferJob, VerifierOpener, answer_questions
from explore.infer.workflows import Answers
from explore.judge.stage import Start, check_judging, judge_run
from explore.models.backends import is_served, open_model
from explore.models.identity import name_to_serve, read_provenance
from explore.rounds.arm import SFT, UNTOUCHED, Arm
from explore.rounds.preflight import EvalSet, PlayInputs
from explore.rounds.record import DIRECT, FORGETTING, SHORTCUT_PROOF, STAGE, TEST, VALID, PlayRun, Round
from explore.rounds.schedule import Schedule
from explore.rounds.serving import ModelServers, ServedWeights
from explore.runner.pool import make_local_pool, open_worker, with_begun_style
from explore.runner.stage import check_settings, find_namesake, set_aside
from explore.runs.run import WORLDS, Run
from explore.search.stage import SearchJob, check_search, search_corpus
from explore.settings.schema import Settings
from explore.train.averaging import average_models
from explore.train.base_model import base_name, load_base
from explore.train.stage import TrainJob, prepare_training, train_plain, train_run
from explore.train.training import has_weights
from explore.worlds.stage import search_worlds

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlayJob:
    """`end` is the monotonic time by which all must be done."""

    workspace: Path
    game: PlayRun
    afresh: bool = False
    end: float | None = None
    is_rehearsal: bool = False


class RoundContext:
    """Everything that an arm is played with. `base` is the untouched model."""

    def __init__(self, job: PlayJob, settings: Settings, inputs: PlayInputs, progress: Progress) -> None:
        self.job, self.game = job, job.game
        self.settings, self.inputs, self.progress = settings, inputs, progress
        self.base, self.schedule = load_base(base_name(settings)), Schedule(job.game, settings, inputs)
        self.servers = ModelServers(settings, job.game.run.path / STAGE / "servers")

    async def play(self, arm: Arm, limit: int | None = None) -> None:
        """A `limit` gives the arm fewer stories than the schedule does."""
        if arm.is_closing:
            self.game.save_parents(arm, self.schedule.choose_parents(arm))
        await self.find_items(arm, limit)
        if arm != UNTOUCHED and not self.game.is_trained(arm):
            await self._train(arm, limit)
        log.info("%s: validating.", arm.name)
        with self.game.run.working(f"play/{arm.name}"):
            record = await self._validate(arm)
        self.game.save_round(arm, record)

    async def serve(self, arm: Arm, with_judge: bool = False) -> Settings:
        """Returns the settings in which the arm's model is the target."""
        return self.settings.replace(target=await self.servers.serve_target(self.weights(arm), with_judge))

    def weights(self, arm: Arm) -> ServedWeights:
        first = self.game.folder(UNTOUCHED).model_of("infer")
        if arm == UNTOUCHED:
            return ServedWeights(self.base.name, name_to_serve(self.base.name, arm.name), first=first)
        # A rehearsal's few steps, or an average of like models, may move one by less than a server drifts.
        may_stay = self.job.is_rehearsal or arm.kind == "average"
        parent = None if may_stay else self.game.folder(self.schedule.parent(arm)).model_of("infer")
        folder = str(self.game.folder(arm).training.model)
        return ServedWeights(folder, name_to_serve(folder, arm.name), parent, first)

    def restart(self, arm: Arm) -> None:
        """Clears an unfinished arm's judging or training, whichever began last."""
        run, stage = self.game.folder(arm), self.game.last_begun(arm)
        if stage == "train":
            set_aside(run, "infer")  # The stored answers to valid are those of the weights that go.
        if stage:
            set_aside(run, stage)

    async def check_resumable(self, arm: Arm) -> None:
        """Refuses what the stage in which an unfinished arm stopped would refuse. It writes nothing."""
        run, settings = self.game.folder(arm), arm.adapt(self.settings)
        restarted = self.game.last_begun(arm) if self.job.afresh else None
        if self.game.is_trained(arm) and not restarted:
            return
        if run.stage("search") and not run.status().finished:
            check_search(self._search_job(arm), settings.replace(limit=self.schedule.count_stories(arm)), run)
        elif run.status().finished and not run.status("judge").finished:
            check_judging(run, settings, Start(settings.play.override_gate, restarted == "judge"))
        training = await prepare_training(run, self._training_settings(arm), restarted == "train")
        if restarted != "train" and has_weights(run.training):
            check_settings(run, "train", training.fixed)

    async def answer(
        self, arm: Arm, test: str, workflow: str, out: Path, verifier: VerifierOpener | None = None
    ) -> Answers:
        return await self._answer(arm, test, out, {"workflow": workflow, "by_type": {}}, verifier)

    async def answer_by_type(self, arm: Arm, by_type: Mapping[str, str], out: Path) -> Answers:
        return await self._answer(arm, TEST, out, {"workflow": DIRECT, "by_type": by_type})

    async def _answer(
        self, arm: Arm, test: str, out: Path, how: dict[str, object], verifier: VerifierOpener | None = None
    ) -> Answers:
        questions, settings = self._tests[test], (await self.serve(arm)).replace_in("infer", **how)
        job = InferJob(questions.path, out, self.game.folder(arm), verifier, questions.trials)
        return await answer_questions(job, settings.replace(limit=len(questions.stories)), self.progress)

    async def score(
        self, arm: Arm, test: str, workflow: str = DIRECT, verifier: VerifierOpener | None = None
    ) -> scoring.Accuracy:
        out = self.game.predictions(arm, test, workflow)
        await self.answer(arm, test, workflow, out, verifier)
        key = self._tests[test].read_key(self.settings.columns)
        return scoring.score_file(out, read_predictions(out), key).groups[scoring.ALL]

    @cached_property
    def _tests(self) -> dict[str, EvalSet]:
        """The user's sets, and the shortcut-proof one that the game has written."""
        folder = self.game.shortcut_proof
        return ({SHORTCUT_PROOF: EvalSet.read(folder)} if any(folder.glob("*")) else {}) | self.inputs.tests

    def _search_job(self, arm: Arm) -> SearchJob:
        start, written = self.schedule.count_earlier(arm.round), self.game.written(arm.round)
        more = written.path if count_written(written) else None
        return SearchJob(self.job.workspace, self._find_run_before(arm.round), start, more=more)

    def _find_run_before(self, number: int) -> Run | None:
        previous = self.schedule.previous(number)
        return None if previous == UNTOUCHED else self.game.folder(previous)

    async def _write_stories(self, number: int, size: int, settings: Settings) -> None:
        """A judge that cannot write does not cost the round, which then takes seen stories."""
        if not (count := self.schedule.count_to_write(number, size)[-1]):
            return
        log.info("round%d: writing %d stories, for want of unseen ones.", number, count)
        job = WritingJob(self.job.workspace, self.game.written(number), count, self._find_run_before(number))
        try:
            await write_stories(job, settings.replace(limit=None), self.progress)
        except CannotWriteError as error:
            log.warning("%s The round takes stories that its target has seen.", error)

    def _training_settings(self, arm: Arm) -> Settings:
        return arm.adapt(self.settings).replace_in(
            "train", model=self.weights(self.schedule.parent(arm)).source
        )

    async def find_items(self, arm: Arm, limit: int | None) -> None:
        run = self.game.folder(arm)
        if not arm.finds_items or run.status("judge").finished:
            return
        settings = arm.adapt(await self.serve(self.schedule.previous(arm.round), with_judge=True))
        if not run.status().finished:
            if is_served(settings.judge.model):
                async with open_model(settings.judge):
                    log.info("The judge is ready.")
            size = self.game.stories_planned(arm) or limit or self.schedule.count_stories(arm)
            if arm.kind == "round" and not run.stage("search"):
                await self._write_stories(arm.round, size, settings)
            log.info("%s: searching.", arm.name)
            await search_corpus(self._search_job(arm), settings.replace(limit=size), run, self.progress)
        if settings.play.worlds:
            log.info("%s: searching for whole stories.", arm.name)
            await search_worlds(settings, Run(run.path / WORLDS), self.progress)
        log.info("%s: judging.", arm.name)
        if settings.has_judge and not run.stage("judge"):
            first = await find_namesake(settings.judge, [self.game.folder(Arm(1)).model_of("judge")])
            settings = with_begun_style(settings, "judge", first)
        await judge_run(run, settings, Start(settings.play.override_gate), self.progress)

    async def _train(self, arm: Arm, limit: int | None) -> None:
        log.info("%s: training.", arm.name)
        await self.servers.stop()
        if is_served(self.settings.target.model) and not self.settings.serve.manage:
            log.warning("Training starts now. If your servers hold these GPUs, stop them and rerun.")
        its_round, settings = self.game.folder(Arm(arm.round)), self._training_settings(arm)
        if arm.kind == "average":
            models = [self.game.folder(parent).training.model for parent in self.schedule.choose_parents(arm)]
            await asyncio.to_thread(average_models, self.game.folder(arm), models, settings)
            return
        job = TrainJob(self.game.folder(arm), baseline_of=its_round if arm.is_baseline else None)
        if arm.finds_items:
            await train_run(job, settings, self.progress)
            return
        stories = self.schedule.list_stories(arm, limit)
        replay = self._find_run_before(arm.round + 1) if arm.kind == "final" else None
        await train_plain(job, stories, settings.replace(limit=len(stories)), self.progress, replay)

    async def _validate(self, arm: Arm) -> Round:
        clock = f"play/{arm.name}/valid"
        await self.serve(arm)
        with self.game.run.working(clock):
            valid = await self.score(arm, VALID)
        tests = {test: await self.score(arm, test) for test in self._tests if test not in (VALID, TEST)}
        forgetting, seconds = tests.pop(FORGETTING, None), self.game.run.status(clock).seconds
        record = Round(self.weights(arm).source, valid, seconds, forgetting=forgetting, tests=tests)
        if arm == UNTOUCHED:
            return record
        gains = self._subtract(arm, UNTOUCHED, [VALID, FORGETTING])
        leads = self._subtract(Arm(arm.round), arm, [VALID, *tests]) if arm.is_baseline else {}
        data, seen = self.game.folder(arm).training.read_report(), read_provenance(record.model)
        earlier = filter(None, map(self.game.round, self.schedule.ancestors(arm)))
        return replace(
            await self._with_item_figures(arm, record),
            gain=gains[VALID],
            forgetting_change=gains.get(FORGETTING),
            gain_over=leads[VALID] if arm.kind == "control" else None,
            leads=leads,
            over_sft=self._subtract(arm, SFT, [VALID, *tests]) if not (arm.is_baseline or arm == SFT) else {},
            tokens=data.tokens,
            all_tokens=data.tokens + sum(ancestor.tokens for ancestor in earlier),
            all_stories=self.schedule.count_seen(seen.stories if seen else ()),
            rows=data.rows,
            questions=sum(data.examples.values()),
        )

    async def _with_item_figures(self, arm: Arm, record: Round) -> Round:
        """Adds how the searched model and the new one do on the arm's hardest items."""
        run = self.game.folder(arm)
        exclusions, written = {}, 0
        for story, result in run.results.items():
            exclusions[story] = result.exclusion
            written += bool(result.story.writer)
        seen = {story for story, reason in exclusions.items() if reason == "trained_on"}
        if hard := [(story, asked) for story, asked in scoring.list_quiz_items(run) if story.id not in seen]:
            async with open_worker("target", await self.serve(arm), self.progress) as worker:
                marks = await scoring.evaluate(hard, await make_local_pool(worker), run, self.progress)
            record = replace(record, solved=scoring.measure_accuracy(hard, marks))
        accepted = [
            (judged.story, verdict)
            for judged in run.judgements()
            for verdict in judged.verdicts
            if verdict.accepted
        ]
        before = ClusteredMean(
            (story, verdict.item.accuracy)
            for story, verdict in accepted
            if verdict.item.is_measured and not exclusions[story]
        )
        return replace(
            record,
            unverified=sum(verdict.status == "unverified" for _, verdict in accepted),
            solved_before=before.share() if before else None,
            seen_stories=len(seen),
            written_stories=written,
        )

    def _subtract(self, first: Arm, second: Arm, tests: list[str]) -> dict[str, Estimate]:
        """Returns the paired difference in accuracy, on each of the tests that both arms have answered."""
        differences = {}
        for test in tests:
            files = [self.game.predictions(arm, test) for arm in (first, second)]
            if all(file.exists() for file in files):
                own, other = map(read_predictions, files)
                key = self._tests[test].read_key(self.settings.columns)
                differences[test] = scoring.compare(own, other, key)[scoring.ALL].difference
        return differences
