"""Fine-tunes on a judged run, resuming from the last whole checkpoint."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.runner.pool import resuming
from explore.runner.stage import StageSpec, begin_stage, restarts
from explore.runs.lineage import earlier_runs
from explore.runs.run import Run
from explore.runs.training import DATA_HASH, DataReport, TrainingFiles
from explore.settings.schema import Settings, changed, with_published
from explore.stories import corpus
from explore.stories.task import DATA_FILE
from explore.system.files import read_record
from explore.system.processes import visible_gpus, wait_for_earlier
from explore.train import llamafactory, recipe
from explore.train.base_model import (
    TrainingTemplate,
    any_chat,
    base_name,
    check_is_searched,
    export_layout,
    load_base,
    training_layout,
)
from explore.train.dataset import (
    Dataset,
    SharedDataset,
    build_dataset,
    build_shared_dataset,
    check_trainable,
    conversation_dataset,
    shared_conversation_dataset,
    training_material,
)
from explore.train.mix import StoryExamples, matched, plain_examples
from explore.train.row_format import settled_rows
from explore.train.rows import Conversation
from explore.train.task import users_template
from explore.train.training import Training, has_weights

log = logging.getLogger(__name__)

STAGE = "train"
_MOST_FOR_A_CPU = 2_000_000_000

# It is given the settings with `train.rows` settled, and with any cutoff that the user's YAML sets. Last is
# the number of epochs to write.
Builder = Callable[[Settings, TrainingTemplate, int], Awaitable[Dataset | SharedDataset]]


@dataclass(frozen=True)
class TrainJob:
    """With `like`, it trains on the same mix as that run, as far as its own items allow."""

    run: Run
    afresh: bool = False
    like: Run | None = None


async def export_training(
    job: TrainJob, settings: Settings, out: Path
) -> tuple[Path, DataReport, str | None]:
    """`out` is a folder, or a `.jsonl` file. Also returns LLaMA-Factory's template, if that is known."""
    file = out if out.suffix == ".jsonl" else out / DATA_FILE
    if out.suffix == ".json" or file.parent.is_file():
        raise ExploreError(
            f"Training data is JSON Lines. Give a folder or a .jsonl file as --out, not {out}."
        )
    job.run.refuse_to_overwrite(file)
    check_trainable(job.run)
    settings = _with_fitting_mix(job.run, settings)
    by_story = _examples(job, settings)
    if settings.train.overlay or settings.train.arguments:
        settings = recipe.with_data_arguments(settings, recipe.chosen_arguments(settings.train, 0)[1])
    async with any_chat(_in_style(job.run, settings, afresh=False)) as chat:
        layout = await export_layout(chat, _template(job.run, settings))
        dataset = await build_dataset(by_story, settings, layout)
    dataset.write(file)
    return file, dataset.report, layout.template


async def train_run(job: TrainJob, settings: Settings, progress: Progress) -> None:
    check_trainable(job.run)
    settings = _with_fitting_mix(job.run, settings)
    if not settings.train.model:
        check_is_searched(base_name(settings), job.run.search_stage().model)
    await _fine_tune(job.run, _builder(partial(_examples, job)), settings, job.afresh, progress)


async def train_plain(run: Run, like: Run, workspace: Path, settings: Settings, progress: Progress) -> None:
    """Plain SFT, on as many tokens as `like` was trained on: on its stories, then on others, then again."""
    files, trials = TrainingFiles(like), corpus.find_trials(workspace, ["train"])
    searched = {story for each in (like, *earlier_runs(like)) for story in each.story_ids()}
    stories = sorted(corpus.sketched_stories(trials, []), key=lambda story: story.id not in searched)
    data = read_record(files.report, DataReport)
    # As many tokens hold several times the questions in shared rows.
    settings = changed(
        _in_style(like, settings, False), "train", rows="shared" if data.has_shared_rows else "stock"
    )
    await tune_on_examples(run, plain_examples(stories, settings), data.tokens, settings, progress)


async def tune_on_examples(
    run: Run, by_story: Iterable[StoryExamples], tokens: int | None, settings: Settings, progress: Progress
) -> None:
    """With `tokens`, on only as many of the stories as come to that."""
    await _fine_tune(run, _builder(lambda _: by_story, tokens), settings, False, progress)


async def tune_on(
    run: Run, conversations: Sequence[Conversation], settings: Settings, afresh: bool, progress: Progress
) -> None:
    """A story's conversations come one after another."""

    async def build(settings: Settings, layout: TrainingTemplate, epochs: int) -> Dataset | SharedDataset:
        if settings.train.rows == "shared":
            return await shared_conversation_dataset(conversations, settings, layout, epochs)
        return await conversation_dataset(conversations, settings, layout)

    await _fine_tune(run, build, settings, afresh, progress)


def _builder(examples: Callable[[Settings], Iterable[StoryExamples]], tokens: int | None = None) -> Builder:
    async def build(settings: Settings, layout: TrainingTemplate, epochs: int) -> Dataset | SharedDataset:
        if settings.train.rows == "shared":
            return await build_shared_dataset(examples(settings), settings, layout, tokens, epochs)
        return await build_dataset(examples(settings), settings, layout, tokens)

    return build


async def check_training(run: Run, settings: Settings, afresh: bool) -> None:
    """Refuses all that training would, short of its data. It writes nothing."""
    prepared = await _prepare(run, settings, afresh)
    if not afresh and has_weights(prepared.training.files):
        run.check(STAGE, prepared.fixed)


@dataclass(frozen=True)
class _Prepared:
    """`fixed` lacks only the data's hash. `asked` are the settings before their rows were settled."""

    training: Training
    asked: Settings
    recipe: str
    gpus: int
    epochs: int
    fixed: dict[str, Any]


async def _prepare(run: Run, settings: Settings, afresh: bool) -> _Prepared:
    nodes, files = llamafactory.Nodes.from_environment(), TrainingFiles(run)
    gpus = len(visible_gpus()) * nodes.count
    name, chosen = recipe.chosen_arguments(settings.train, gpus)
    settings = recipe.with_data_arguments(settings, chosen)
    base = load_base(base_name(settings))
    if not (gpus or settings.train.recipe or settings.train.script) and base.parameters() > _MOST_FOR_A_CPU:
        raise ExploreError(
            f"nvidia-smi shows no GPU to train {base.name} on. To use the CPU, choose the recipe 'cpu'."
        )
    chat = await base.chat(_in_style(run, settings, afresh).target)
    layout = await training_layout(chat, settings.train.template, users_template(settings.train))
    is_stock = not (afresh or settings.train.rows) and _has_learned_from_stock_rows(files)
    rows, epochs = "stock" if is_stock else settled_rows(settings, chosen, base, layout), 1
    if rows == "shared":
        epochs, chosen = recipe.in_one_pass(recipe.for_shared_rows(settings.train, chosen))
    asked, settings = settings, changed(settings, "train", rows=rows)
    arguments = recipe.training_arguments(chosen, settings, str(layout.template))
    paths = recipe.path_arguments(base.name, files)
    training = Training(files, settings, base, layout, arguments | paths, nodes)
    fixed = _fixed(arguments, settings, gpus)
    return _Prepared(training, asked, name, gpus, epochs, fixed)


async def _fine_tune(run: Run, build: Builder, settings: Settings, afresh: bool, progress: Progress) -> None:
    """On every node but the first, this only lends its GPUs."""
    prepared = await _prepare(run, settings, afresh)
    training, base, files = prepared.training, prepared.training.base, prepared.training.files
    place = f"{prepared.gpus} GPUs" if prepared.gpus else "the CPU"
    log.info("Training %s with the recipe '%s' on %s.", base.name, prepared.recipe, place)
    if rank := training.nodes.rank:
        if afresh or not files.model.exists():
            await training.launch(run.path / f"train-node{rank}.log", progress)
        return
    with run.locked():
        dataset = await build(training.settings, training.layout, prepared.epochs)
        await wait_for_earlier(files / llamafactory.LOG)
        fixed = {DATA_HASH: dataset.digest(), **prepared.fixed}
        identity = replace(base.identity(), style=training.layout.chat.style)
        spec = StageSpec(STAGE, fixed, has_results=partial(has_weights, files), afresh=afresh)
        is_own = Path(base.name).resolve().is_relative_to(files.output.parent.resolve())
        if is_own and restarts(run, spec, identity):
            raise ExploreError(f"{base.name} is this run's own result. Copy it elsewhere to train it on.")
        with begin_stage(run, spec, identity, prepared.asked):
            if files.model.exists():
                log.info("This run is already trained, so nothing is run. --afresh trains it again.")
                return
            await training.train(dataset, progress)
            await training.finish(dataset)


def _has_learned_from_stock_rows(files: TrainingFiles) -> bool:
    """It then goes on with them, though the default for such a run may have changed."""
    return (
        has_weights(files)
        and files.report.exists()
        and not read_record(files.report, DataReport).has_shared_rows
    )


def _with_fitting_mix(run: Run, settings: Settings) -> Settings:
    """Built stories alone have no plain set to improve, so their counts decide unless shares are given.

    Under cloze they are the only source, so that changes nothing but to rule out shared rows.
    """
    if settings.train.mix.shares is not None or not run.is_of_worlds() or settings.target.scoring == "cloze":
        return settings
    return with_published(settings, 1.0)


def _in_style(run: Run, settings: Settings, afresh: bool) -> Settings:
    """Rows are worded as the search prompted. An earlier start supplies what no search has chosen."""
    settings = resuming(settings, "target", run.begun_with("search"))
    return settings if afresh else resuming(settings, "target", run.begun_with(STAGE))


def _template(run: Run, settings: Settings) -> str | None:
    """A run that has been trained is exported as it was trained."""
    trained = run.manifest().stages.get(STAGE)
    return settings.train.template or (trained.fixed["arguments"]["template"] if trained else None)


def _examples(job: TrainJob, settings: Settings) -> list[StoryExamples]:
    if job.like is None:
        return training_material(job.run, settings)
    model = training_material(job.like, settings)
    if settings.train.mix.published_per_item is None:
        return list(matched(training_material(job.run, settings), model))
    most = max(len(each.examples) for each in model)
    return list(matched(training_material(job.run, with_published(settings, float(most))), model))


def _fixed(arguments: dict[str, Any], settings: Settings, gpus: int) -> dict[str, Any]:
    deciding = {name: value for name, value in arguments.items() if name not in recipe.FREE}
    if isinstance(deciding.get("deepspeed"), str):
        deciding["deepspeed"] = Path(deciding["deepspeed"]).name
    return {
        "the number of GPUs": gpus,
        "train.script": settings.train.script,
        "arguments": deciding,
    }
