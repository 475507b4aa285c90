"""One round: search, judge, train, validate. Each step is skipped if it has been finished before."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from explore.crews.worker import open_worker
from explore.files import read_record
from explore.infer import scoring
from explore.infer.key import read_key, read_predictions
from explore.infer.stage import Answers, Exam, answer_exam
from explore.judge.stage import Start, judge_run
from explore.models.loading import is_url, open_model
from explore.models.origin import name_to_serve
from explore.progress import Progress
from explore.rounds.hosting import Hosts, Weights
from explore.rounds.quiz import Problem, accuracy_of, hard_problems, mark
from explore.rounds.record import CONTROL, Game, Round, matched_round
from explore.runs.run import WORLDS, Run
from explore.runs.training import DataReport, TrainingFiles
from explore.search.stage import Source, search_corpus
from explore.settings import PROMPTS_PER_KEPT_ITEM, PlainWorkflow, Settings, changed
from explore.stats import Estimate, Tally
from explore.train.stage import Lesson, train_run
from explore.worlds.stage import search_worlds

log = logging.getLogger(__name__)

Name = int | str


@dataclass
class Table:
    """Everything that a round is played with. `base` is the untouched model's hub name or folder."""

    game: Game
    workspace: Path
    base: str
    settings: Settings
    forgetting: Sequence[Problem]
    hosts: Hosts
    progress: Progress

    def weights(self, name: Name) -> Weights:
        if name == 0:
            return Weights(self.base, name_to_serve(self.base, "round0"))
        run = self.game.folder(name)
        parent = self.game.folder(self._tuned_from(name)).manifest().stages["infer"].model
        folder = str(TrainingFiles(run).model)
        return Weights(folder, name_to_serve(folder, run.path.name), parent)

    async def play(self, name: Name) -> None:
        run = self.game.folder(name)
        if name != 0:
            await self._find_items(name, run)
            await self._train(name, run)
        log.info("%s: validating.", run.path.name)
        with self.game.run.working(f"play/{run.path.name}"):
            record = await self._validate(name, run)
        self.game.save_round(name, record)

    def set_aside(self, name: Name) -> None:
        """Clears an unfinished round's judging or training, whichever began last."""
        run = self.game.folder(name)
        begun = run.manifest().stages
        if "train" in begun:
            # The stored answers to valid are those of the weights that go.
            run.set_aside("infer")
            run.set_aside("train")
        elif "judge" in begun:
            run.set_aside("judge")

    async def answer(self, name: Name, split: str, workflow: PlainWorkflow, out: Path) -> Answers:
        target, limit = await self.hosts.target(self.weights(name)), self.settings.play.valid_stories
        settings = changed(self.settings, "infer", workflow=workflow)
        settings = settings.model_copy(
            update={"target": target, "limit": limit if split == "valid" else None}
        )
        return await answer_exam(
            Exam(self.workspace / split, out, self.game.folder(name)), settings, self.progress
        )

    async def score_valid(self, name: Name, workflow: PlainWorkflow) -> scoring.Accuracy:
        out = self.game.predictions(name, workflow)
        await self.answer(name, "valid", workflow, out)
        return scoring.score(read_predictions(out), read_key(self.workspace / "valid", ())).groups[
            scoring.ALL
        ]

    def _tuned_from(self, name: Name) -> int:
        return name - 1 if isinstance(name, int) and self.settings.play.train_from == "last" else 0

    def _settings_of(self, name: Name) -> Settings:
        """Each round draws afresh. The control differs from round 1 only in not searching."""
        if isinstance(name, int):
            return self.settings.model_copy(update={"seed": self.settings.seed + name - 1})
        kept = self.settings.search.kept
        settings = changed(self.settings, "worlds", strategy="random")
        return changed(settings, "search", strategy="random", keep=kept, budget=PROMPTS_PER_KEPT_ITEM * kept)

    async def _find_items(self, name: Name, run: Run) -> None:
        if run.status("judge").finished:
            return
        earlier = name - 1 if isinstance(name, int) else 0
        target = await self.hosts.target(self.weights(earlier), with_judge=True)
        settings = self._settings_of(name).model_copy(update={"target": target})
        if not run.status().finished:
            if is_url(settings.judge.model or ""):
                async with open_model(settings.judge):
                    log.info("The judge is ready.")
            log.info("%s: searching.", run.path.name)
            after = self.game.folder(earlier) if earlier else None
            await search_corpus(
                Source(self.workspace, after, earlier * (settings.limit or 0)), settings, run, self.progress
            )
        if settings.play.worlds:
            log.info("%s: searching for whole stories.", run.path.name)
            await search_worlds(settings, Run(run.path / WORLDS), self.progress)
        log.info("%s: judging.", run.path.name)
        await judge_run(run, settings, Start(settings.play.override_gate), self.progress)

    async def _train(self, name: Name, run: Run) -> None:
        if TrainingFiles(run).model.exists():
            return
        log.info("%s: training.", run.path.name)
        await self.hosts.stop()
        if is_url(self.settings.target.model or "") and not self.settings.serve.manage:
            log.warning("Training starts now. If your servers hold these GPUs, stop them and rerun.")
        settings = changed(
            self._settings_of(name), "train", model=self.weights(self._tuned_from(name)).source
        )
        await train_run(Lesson(run, like=matched_round(run)), settings, self.progress)

    async def _validate(self, name: Name, run: Run) -> Round:
        weights, clock = self.weights(name), f"play/{run.path.name}/valid"
        await self.hosts.target(weights)
        with self.game.run.working(clock):
            valid = await self.score_valid(name, "direct")
        record = Round(weights.source, valid, self.game.run.status(clock).seconds)
        hard = hard_problems(run)
        if hard or self.forgetting:
            settings = self.settings.model_copy(update={"target": await self.hosts.target(weights)})
            async with open_worker("target", settings, self.progress) as worker:
                solved = await mark(hard, worker, run)
                marks = await mark(self.forgetting, worker, run)
            record = self._with_forgetting(record, marks) if marks else record
            record = replace(record, solved=accuracy_of(hard, solved)) if hard else record
        return record if name == 0 else self._with_training(name, run, record)

    def _with_forgetting(self, record: Round, marks: list[bool]) -> Round:
        first, change = self.game.round(0), None
        if first:
            pairs = zip(self.forgetting, marks, first.forgetting_marks, strict=True)
            change = Tally((problem.group, now - int(then)) for problem, now, then in pairs).difference()
        accuracy, text = accuracy_of(self.forgetting, marks), "".join(str(int(each)) for each in marks)
        return replace(record, forgetting=accuracy, forgetting_change=change, forgetting_marks=text)

    def _with_training(self, name: Name, run: Run, record: Round) -> Round:
        data = read_record(TrainingFiles(run).report, DataReport)
        accepted = [(each.story, v) for each in run.judgements() for v in each.verdicts if v.accepted]
        before = Tally((story, verdict.item.accuracy) for story, verdict in accepted)
        return replace(
            record,
            gain=self._difference(name, 0),
            gain_over=self._difference(1, name) if name == CONTROL else None,
            rows=data.rows,
            questions=sum(data.examples.values()),
            unverified=sum(verdict.status == "unverified" for _, verdict in accepted),
            solved_before=before.share() if before else None,
        )

    def _difference(self, first: Name, second: Name) -> Estimate:
        one, other = (read_predictions(self.game.predictions(name)) for name in (first, second))
        return scoring.compare(one, other, read_key(self.workspace / "valid", ()))[scoring.ALL].difference
