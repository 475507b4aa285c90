"""One round: search, judge, train, validate. Each step is skipped if it has been finished before."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from explore.core.progress import Progress
from explore.core.stats import ClusteredMean, Estimate
from explore.infer import scoring
from explore.infer.answer_key import read_key, read_predictions
from explore.infer.scoring import accuracy_of, evaluate, kept_eval_items
from explore.infer.stage import Answers, InferJob, VerifierOpener, answer_questions
from explore.judge.stage import Start, check_judging, judge_run
from explore.models.backends import is_served, open_model
from explore.models.identity import name_to_serve
from explore.rounds.preflight import PlayInputs
from explore.rounds.record import (
    CONTROL,
    SHORTCUT_PROOF,
    TRANSFER,
    VALID,
    Name,
    PlayRun,
    Round,
    is_plain,
    matched_round,
    number_of,
    plain_name,
    settings_of,
)
from explore.rounds.serving import ModelServers, Weights
from explore.runner.pool import local_pool, open_worker, resuming
from explore.runs.default_paths import with_same_name
from explore.runs.hardness import Exclusions
from explore.runs.run import WORLDS, Run
from explore.runs.training import DataReport, TrainingFiles
from explore.search.stage import SearchJob, check_search, search_corpus
from explore.settings.schema import Settings, changed
from explore.system.files import read_record
from explore.train.stage import TrainJob, check_training, train_plain, train_run
from explore.worlds.stage import search_worlds

log = logging.getLogger(__name__)


@dataclass
class RoundContext:
    """Everything that a round is played with. `base` is the untouched model's hub name or folder."""

    game: PlayRun
    workspace: Path
    base: str
    settings: Settings
    inputs: PlayInputs
    servers: ModelServers
    progress: Progress
    # A few steps of training may not move a model by more than a server drifts.
    is_rehearsal: bool = False

    def weights(self, name: Name) -> Weights:
        first = self.game.folder(0).begun_with("infer")
        if name == 0:
            return Weights(self.base, name_to_serve(self.base, "round0"), first=first)
        run = self.game.folder(name)
        parent = self.game.folder(self._tuned_from(name)).manifest().stages["infer"].model
        folder, must_differ_from = str(TrainingFiles(run).model), None if self.is_rehearsal else parent
        return Weights(folder, name_to_serve(folder, run.path.name), must_differ_from, first)

    async def play(self, name: Name, limit: int | None) -> None:
        """`limit` is the most stories to search."""
        run = self.game.folder(name)
        if name != 0 and not is_plain(name):
            await self._find_items(name, run, limit)
        if name != 0:
            await self._train(name, run)
        log.info("%s: validating.", run.path.name)
        with self.game.run.working(f"play/{run.path.name}"):
            record = await self._validate(name, run)
        self.game.save_round(name, record)

    def set_aside(self, name: Name) -> None:
        """Clears an unfinished round's judging or training, whichever began last."""
        run, stage = self.game.folder(name), self.game.last_begun(name)
        if stage == "train":
            # The stored answers to valid are those of the weights that go.
            run.set_aside("infer")
        if stage:
            run.set_aside(stage)

    async def check_resumable(self, name: Name, afresh: bool) -> None:
        """Refuses what the stage in which an unfinished round stopped would refuse. It writes nothing."""
        run, settings = self.game.folder(name), settings_of(self.settings, name)
        restarted = self.game.last_begun(name) if afresh else None
        if self.game.is_trained(name) and not restarted:
            return
        if run.begun_with("search") and not run.status().finished:
            limit = self.game.stories_planned(number_of(name)) or settings.limit
            check_search(self._search_job(name), settings.model_copy(update={"limit": limit}), run)
        elif run.status().finished and not run.status("judge").finished:
            check_judging(run, settings, Start(settings.play.override_gate, restarted == "judge"))
        await check_training(run, self._training_settings(name), restarted == "train")

    async def answer(
        self, name: Name, test: str, workflow: str, out: Path, verifier: VerifierOpener | None = None
    ) -> Answers:
        target, limit = await self.servers.target(self.weights(name)), self.settings.play.valid_stories
        settings = changed(self.settings, "infer", workflow=workflow)
        settings = settings.model_copy(update={"target": target, "limit": limit if test == VALID else None})
        job = InferJob(
            self._other_tests().get(test, self.workspace / test), out, self.game.folder(name), verifier
        )
        return await answer_questions(job, settings, self.progress)

    async def score(
        self, name: Name, workflow: str, test: str = VALID, verifier: VerifierOpener | None = None
    ) -> scoring.Accuracy:
        out = self.game.predictions(name, workflow, test)
        await self.answer(name, test, workflow, out, verifier)
        return scoring.score_file(out, read_predictions(out), self._key(test)).groups[scoring.ALL]

    def _other_tests(self) -> dict[str, Path]:
        proof, transfer = self.game.shortcut_proof, self.settings.play.transfer
        found = {SHORTCUT_PROOF: proof} if any(proof.glob("*")) else {}
        return found | ({TRANSFER: Path(transfer)} if transfer else {})

    def _key(self, test: str) -> scoring.Key:
        """Of valid, only the stories that `play.valid_stories` asks for."""
        key = read_key(self._other_tests().get(test, self.workspace / test), (), self.settings.columns)
        limit = self.settings.play.valid_stories if test == VALID else None
        asked = set(list(dict.fromkeys(story for story, _ in key))[:limit])
        return {place: truth for place, truth in key.items() if place[0] in asked}

    def _tuned_from(self, name: Name) -> Name:
        last = number_of(name) - 1 if self.settings.play.train_from == "last" else 0
        return plain_name(last) if last and is_plain(name) else last

    def _search_job(self, name: Name) -> SearchJob:
        earlier = number_of(name) - 1
        after = self.game.folder(earlier) if earlier else None
        return SearchJob(self.workspace, after, earlier * (self.settings.limit or 0))

    def _training_settings(self, name: Name) -> Settings:
        model = self.weights(self._tuned_from(name)).source
        return changed(settings_of(self.settings, name), "train", model=model)

    async def _find_items(self, name: Name, run: Run, limit: int | None) -> None:
        if run.status("judge").finished:
            return
        target = await self.servers.target(self.weights(number_of(name) - 1), with_judge=True)
        settings = settings_of(self.settings, name).model_copy(update={"target": target})
        if not run.status().finished:
            if is_served(settings.judge.model):
                async with open_model(settings.judge):
                    log.info("The judge is ready.")
            log.info("%s: searching.", run.path.name)
            limited = settings.model_copy(update={"limit": limit})
            await search_corpus(self._search_job(name), limited, run, self.progress)
        if settings.play.worlds:
            log.info("%s: searching for whole stories.", run.path.name)
            await search_worlds(settings, Run(run.path / WORLDS), self.progress)
        log.info("%s: judging.", run.path.name)
        if settings.has_judge and not run.begun_with("judge"):
            first = await with_same_name(settings.judge, [self.game.folder(1).begun_with("judge")])
            settings = resuming(settings, "judge", first)
        await judge_run(run, settings, Start(settings.play.override_gate), self.progress)

    async def _train(self, name: Name, run: Run) -> None:
        if self.game.is_trained(name):
            return
        log.info("%s: training.", run.path.name)
        await self.servers.stop()
        if is_served(self.settings.target.model) and not self.settings.serve.manage:
            log.warning("Training starts now. If your servers hold these GPUs, stop them and rerun.")
        settings = self._training_settings(name)
        if is_plain(name):
            await train_plain(run, self.game.folder(number_of(name)), self.workspace, settings, self.progress)
        else:
            await train_run(TrainJob(run, like=matched_round(run)), settings, self.progress)

    async def _validate(self, name: Name, run: Run) -> Round:
        weights, clock = self.weights(name), f"play/{run.path.name}/valid"
        await self.servers.target(weights)
        with self.game.run.working(clock):
            valid = await self.score(name, "direct")
        tests = {test: await self.score(name, "direct", test) for test in self._other_tests()}
        record = Round(weights.source, valid, self.game.run.status(clock).seconds, tests=tests)
        seen = {result.story.id for result in run.results() if result.trained_on}
        hard = [(story, asked) for story, asked in kept_eval_items(run) if story.id not in seen]
        if hard or self.inputs.forgetting:
            target = await self.servers.target(self.weights(name))
            settings = self.settings.model_copy(update={"target": target})
            async with open_worker("target", settings, self.progress) as worker:
                pool = await local_pool(worker)
                solved = await evaluate(hard, pool, run, self.progress)
                marks = await evaluate(self.inputs.forgetting, pool, run, self.progress)
            record = self._with_forgetting(record, marks) if marks else record
            record = replace(record, solved=accuracy_of(hard, solved)) if hard else record
        return record if name == 0 else self._with_training(name, run, record, seen)

    def _with_forgetting(self, record: Round, marks: list[bool]) -> Round:
        first, change = self.game.round(0), None
        if first:
            pairs = zip(self.inputs.forgetting, marks, first.forgetting_marks, strict=True)
            change = ClusteredMean(
                (story.id, now - int(then)) for (story, _), now, then in pairs
            ).difference()
        accuracy, text = accuracy_of(self.inputs.forgetting, marks), "".join(str(int(each)) for each in marks)
        return replace(record, forgetting=accuracy, forgetting_change=change, forgetting_marks=text)

    def _with_training(self, name: Name, run: Run, record: Round, seen: set[str]) -> Round:
        data = read_record(TrainingFiles(run).report, DataReport)
        accepted = [(each.story, v) for each in run.judgements() for v in each.verdicts if v.accepted]
        fair = {result.story.id for result in run.results() if not Exclusions(run).of(result)}
        counted = ((story, v.item) for story, v in accepted if v.item.is_measured and story in fair)
        before = ClusteredMean((story, item.accuracy) for story, item in counted)
        return replace(
            record,
            gain=self._difference(name, 0),
            gain_over=self._difference(1, name) if name == CONTROL else None,
            leads=self._leads(name, record) if is_plain(name) else {},
            tokens=data.tokens,
            rows=data.rows,
            questions=sum(data.examples.values()),
            unverified=sum(verdict.status == "unverified" for _, verdict in accepted),
            solved_before=before.share() if before else None,
            seen_stories=len(seen),
        )

    def _leads(self, name: Name, record: Round) -> dict[str, Estimate]:
        """A round from an earlier version was scored on valid alone."""
        number = number_of(name)
        tests = (test for test in record.tests if test in self.game.rounds()[number].tests)
        return {test: self._difference(number, name, test) for test in (VALID, *tests)}

    def _difference(self, first: Name, second: Name, test: str = VALID) -> Estimate:
        one, other = (read_predictions(self.game.predictions(name, test=test)) for name in (first, second))
        return scoring.compare(one, other, self._key(test))[scoring.ALL].difference
