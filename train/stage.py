"""Fine-tunes on a judged run, resuming from the last whole checkpoint. This is the place to start reading.

A training has four steps, in four files:

1. `gather_data` has `mix.py` choose the examples: published questions, items and rationales.
2. `prepare_training`, in this file, settles the starting model, its template, the rows' kind and the recipe.
3. `dataset.py` has the examples worded and packed into rows, afresh for each epoch, and weighs each source.
   Shared rows, the default, read a story once for many questions, and need our launcher. Stock rows suit any
   trainer, so a user's script and the one in the task's folder get those.
4. `training.py` runs the trainer as a child process, and leaves a model to serve.
"""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.core.seeds import shuffled, stream
from explore.runner.pool import with_begun_style
from explore.runner.stage import StageSpec, begin_stage, will_restart
from explore.runs.lineage import earlier_runs
from explore.runs.run import Run
from explore.runs.training import DATA_HASH, DataReport
from explore.settings.schema import Settings
from explore.stories import corpus
from explore.stories.choice_sets import CHOICE_SETS
from explore.stories.story import Story
from explore.stories.task import DATA_FILE
from explore.system.processes import visible_gpus, wait_for_earlier_child
from explore.train import base_model, llamafactory, recipe
from explore.train.dataset import TrainingData, build_shared_dataset, build_stock_dataset
from explore.train.mix import gather_examples, make_plain_examples
from explore.train.proved import choose_proved_examples, find_proved_runs
from explore.train.task import read_users_template
from explore.train.training import Training, has_weights

log = logging.getLogger(__name__)

STAGE = "train"
MOST_FOR_A_CPU = 2_000_000_000


@dataclass(frozen=True)
class TrainJob:
    """A run that is the baseline of another trains on as many tokens as that one."""

    run: Run
    afresh: bool = False
    baseline_of: Run | None = None


async def train_run(job: TrainJob, settings: Settings, progress: Progress) -> None:
    data = gather_data(job.run, settings)
    _say_why_no_item_is_searched(job.run, settings)
    if not settings.train.model:
        base_model.check_is_searched(base_model.base_name(settings), job.run.search_stage().model)
    if data.shares is None:  # Unweighted data defaults to stock rows.
        settings = settings.replace_in("train", rows=settings.train.rows or "stock")
    await train_job(job, data, settings, progress)


async def train_plain(
    job: TrainJob, stories: Sequence[Story], settings: Settings, progress: Progress, replay: Run | None = None
) -> None:
    """Trains on the stories' published-style questions. With `replay`, they join the data of that run."""
    data = gather_data(replay, settings.replace(limit=None)) if replay else TrainingData()
    had = {examples.story.text_hash() for examples in data.by_story}
    others = make_plain_examples([story for story in stories if story.text_hash() not in had], settings)
    await train_job(job, replace(data, by_story=[*data.by_story, *others]), settings, progress)


def _say_why_no_item_is_searched(run: Run, settings: Settings) -> None:
    is_tuned = next(iter(run.results.values())).target_is_tuned
    if not (run.kind.is_proved or is_tuned) and settings.train.mix.learned is None:
        log.info(
            "The searched model is not one that explore tuned, so unsearched items take the place of those "
            "that fooled it. If it has learned the task elsewhere, set train.mix.learned to true."
        )


async def train_job(job: TrainJob, data: TrainingData, settings: Settings, progress: Progress) -> None:
    if job.baseline_of:
        report = job.baseline_of.training.read_report()
        data = _match_tokens(data, report, settings.seed)
        rows = "shared" if report.has_shared_rows else "stock"  # As many tokens hold far more in shared rows.
        settings = _in_style(job.baseline_of, settings, afresh=False).replace_in("train", rows=rows)
    await fine_tune(job.run, data, settings, progress, job.afresh)


def _match_tokens(data: TrainingData, report: DataReport, seed: int) -> TrainingData:
    """The stories are shuffled, so that cutting or repeating their end leaves each source its share."""
    return replace(data, by_story=shuffled(data.by_story, stream(seed, "baseline")), tokens=report.tokens)


def gather_data(run: Run, settings: Settings) -> TrainingData:
    runs, is_proved, mix = [run, *earlier_runs(run)], run.kind.is_proved, settings.train.mix
    _check_trainable(runs)
    by_story = [] if is_proved else list(gather_examples(runs, settings))
    proved = find_proved_runs(runs, settings)
    by_story += choose_proved_examples(proved, settings, settings.limit if is_proved else None)
    if not by_story:
        raise ExploreError(
            f"{run.path} has nothing to train on: no item was accepted, or train.mix takes none."
        )
    sources = dict.fromkeys(Path(searched.search_settings()["stories"]) for searched in runs if not is_proved)
    for gone in (source for source in sources if not source.exists()):
        log.warning("%s is gone, so only the search has checked for held-out stories. See `held_out`.", gone)
    folders = [folder for source in sources for folder in corpus.find_held_out_folders(source)]
    held_out = corpus.HeldOut(dict.fromkeys([*folders, *map(Path, settings.held_out)]))
    held_out.refuse(text for examples in by_story for text in examples.texts)
    # Proved items alone have no plain set to improve, so each keeps its rationale unless shares are given.
    is_unweighted = is_proved and mix.shares is None and settings.target.scoring != "cloze"
    return TrainingData(by_story, shares=None if is_unweighted else mix.loss_shares)


def _check_trainable(runs: list[Run]) -> None:
    """The first run is the one to train, and the others are those that it came after."""
    for run in runs:
        for source in run.table_sources():
            CHOICE_SETS[source].refuse_training(run.path)
    run = runs[0]
    run.require_proved_to_be_finished()
    judged, searched = len(run.judged), len(run.results)
    if not run.status("judge").finished:
        state = f"has {judged} of its {searched} stories judged" if judged else "has not been judged"
        raise ExploreError(
            f"{run.path} {state}. Run `explore judge` on it to the end; with --judge none, the answers "
            "stand unchecked."
        )
    if judged < searched:
        log.warning(
            "Only %d of the %d searched stories are judged, and the rest are left out.", judged, searched
        )
    if not run.status().finished:
        log.warning("The search has not finished, so this uses only the stories that have.")


async def fine_tune(
    run: Run, data: TrainingData, settings: Settings, progress: Progress, afresh: bool = False
) -> None:
    """On every node but the first, this only lends its GPUs."""
    training = await prepare_training(run, settings, afresh)
    base, files = training.base, run.training
    place = f"{training.gpus} GPUs" if training.gpus else "the CPU"
    log.info("Training %s with the recipe '%s' on %s.", base.name, training.recipe_name, place)
    if rank := training.nodes.rank:
        if afresh or not files.model.exists():
            await training.launch(run.path / f"train-node{rank}.log", progress)
        return
    with run.locked():
        build = build_shared_dataset if training.settings.train.rows == "shared" else build_stock_dataset
        dataset = await build(data, training.settings, training.layout, training.epochs)
        digest = hashlib.sha256()
        for line in dataset.lines():
            digest.update(line)
        await wait_for_earlier_child(files / llamafactory.LOG)
        fixed = {DATA_HASH: digest.hexdigest()[:16], **training.fixed}
        identity = replace(base.identity(), style=training.layout.chat.style)
        spec = StageSpec(STAGE, fixed, has_results=lambda: has_weights(files), afresh=afresh)
        is_own = Path(base.name).resolve().is_relative_to(files.output.parent.resolve())
        if is_own and will_restart(run, spec, identity):
            raise ExploreError(f"{base.name} is this run's own result. Copy it elsewhere to train it on.")
        recorded = training.settings.replace_in("train", rows=settings.train.rows)
        with begin_stage(run, spec, identity, recorded):
            if files.model.exists():
                log.info("This run is already trained, so nothing is run. --afresh trains it again.")
                return
            await training.train(dataset, progress)
            await training.finish(dataset)


async def prepare_training(run: Run, settings: Settings, afresh: bool, gpus: int = 0) -> Training:
    """Refuses all that training would, short of its data. It writes nothing. A plan may assume `gpus`."""
    nodes = llamafactory.Nodes.from_environment()
    gpus = gpus or len(visible_gpus()) * nodes.count
    name, chosen = recipe.choose_arguments(settings.train, gpus)
    settings = recipe.with_data_arguments(settings, chosen)
    base = base_model.load_base(base_model.base_name(settings))
    if not (gpus or settings.train.recipe or settings.train.script) and base.parameters() > MOST_FOR_A_CPU:
        raise ExploreError(
            f"nvidia-smi shows no GPU to train {base.name} on. To use the CPU, choose the recipe 'cpu'."
        )
    chat = await base.chat(_in_style(run, settings, afresh).target)
    layout = await base_model.choose_training_template(
        chat, settings.train.template, read_users_template(settings.train)
    )
    rows = recipe.choose_rows(settings.train, chosen, base, layout.template)
    if rows == "shared":
        chosen = recipe.fit_to_shared_rows(settings.train, chosen)
    settings = settings.replace_in("train", rows=rows)
    epochs, chosen = recipe.unroll_epochs(settings.train, chosen)
    arguments = recipe.complete_arguments(chosen, settings, str(layout.template))
    return Training(run.training, settings, base, layout, name, arguments, epochs, nodes, gpus)


async def export_training(
    job: TrainJob, settings: Settings, out: Path, epochs: int = 1
) -> tuple[Path, DataReport, str | None]:
    """`out` is a folder, or a `.jsonl` file. Also returns LLaMA-Factory's template, if that is known."""
    run, file = job.run, out if out.suffix == ".jsonl" else out / DATA_FILE
    if out.suffix == ".json" or file.parent.is_file():
        raise ExploreError(
            f"Training data is JSON Lines. Give a folder or a .jsonl file as --out, not {out}."
        )
    run.refuse_to_overwrite(file)
    data = gather_data(run, settings)
    if settings.train.overlay or settings.train.arguments:
        settings = recipe.with_data_arguments(settings, recipe.choose_arguments(settings.train, 0)[1])
    trained = run.stage(STAGE)
    template = settings.train.template or (trained.fixed["arguments"]["template"] if trained else None)
    async with base_model.open_export_chat(_in_style(run, settings, afresh=False)) as chat:
        layout = await base_model.choose_export_template(chat, template)
        if job.baseline_of:  # That run may have trained on shared rows, whose tokens do not compare.
            own = await build_stock_dataset(gather_data(job.baseline_of, settings), settings, layout)
            data = _match_tokens(data, own.report, settings.seed)
        dataset = await build_stock_dataset(data, settings, layout, epochs)
    dataset.write(file)
    return file, dataset.report, layout.template


def _in_style(run: Run, settings: Settings, afresh: bool) -> Settings:
    """Rows are worded as the search prompted. An earlier start supplies what no search has chosen."""
    settings = with_begun_style(settings, "target", run.model_of("search"))
    return settings if afresh else with_begun_style(settings, "target", run.model_of(STAGE))
