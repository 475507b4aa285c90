"""Checks a config before hours are spent on it. It starts no server and trains nothing."""

import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from explore.core.errors import ExploreError
from explore.models.backends import is_served, urls_of
from explore.models.served.client import connect
from explore.models.served.replicas import check_scoring, probe_server
from explore.rounds.estimate import LESS_DISK, disk_bytes
from explore.rounds.play import with_base
from explore.rounds.preflight import PlayInputs, read_inputs
from explore.rounds.record import FORGETTING, TEST, VALID, PlayRun
from explore.rounds.schedule import Schedule
from explore.rounds.serving import (
    ROLES,
    ServedRole,
    manages,
    plan_servers,
    section,
    vllm_executable,
    vllm_version,
    weights_of,
)
from explore.settings.schema import NO_JUDGE, ModelSettings, Settings
from explore.stories.json_fields import read_json
from explore.system.processes import (
    Gpu,
    ask_python,
    find_executable,
    install_command,
    parse_release,
    versions_beside,
    visible_gpus,
)
from explore.train import recipe
from explore.train.base_model import StartingModel, base_name, choose_training_template, load_base
from explore.train.llamafactory import find_llamafactory, find_script, weight_files
from explore.train.task import check_task, read_users_arguments, read_users_template, task_of

Level = Literal["ok", "warning", "failed"]
Finding = tuple[Level, str]
Check = Callable[[], Awaitable[Finding]]

_GIB = 2**30
_USABLE_MEMORY = 0.9
_FULL_TRAINING_BYTES = 16
_TRYING = """import json
try:
    {}
    print(json.dumps(""))
except Exception as error:
    print(json.dumps(f"{{type(error).__name__}}: {{error}}"))"""
_CUDA = "import torch; torch.ones(2, 2, device='cuda').matmul(torch.ones(2, device='cuda')).sum().item()"
_RENDER = """import json, sys
from transformers import AutoTokenizer
from llamafactory.data.template import get_template_and_fix_tokenizer
from llamafactory.hparams import DataArguments
name, template, system, asked = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(name)
template = get_template_and_fix_tokenizer(tokenizer, DataArguments(template=template))
turns = [{"role": "user", "content": asked}, {"role": "assistant", "content": "a"}]
print(json.dumps(tokenizer.decode(template.encode_oneturn(tokenizer, turns, system)[0])))"""


async def run_checks(checks: Mapping[str, Check]) -> AsyncIterator[tuple[str, Finding]]:
    """One check's failure does not stop the others."""
    for name, check in checks.items():
        try:
            yield name, await check()
        except ExploreError as error:
            yield name, ("failed", str(error))


def list_checks(workspace: Path, settings: Settings, game: PlayRun) -> dict[str, Check]:
    doctor = _Doctor(workspace, settings, game, visible_gpus())
    return {
        "data": doctor.data,
        "weights": doctor.weights,
        "target": lambda: doctor.model("target"),
        "judge": lambda: doctor.model("judge"),
        "vLLM": doctor.vllm,
        "training GPUs": doctor.training_gpus,
        "disk": doctor.disk,
        "LLaMA-Factory": doctor.llamafactory,
        "DeepSpeed": doctor.deepspeed,
        "CUDA": doctor.cuda,
        "template": doctor.template,
    }


@dataclass
class _Doctor:
    """Each public method is a check. The later ones need the model that `weights` finds."""

    workspace: Path
    settings: Settings
    game: PlayRun
    gpus: list[Gpu]
    base: StartingModel | None = None
    inputs: PlayInputs | None = None

    async def data(self) -> Finding:
        self.inputs = inputs = read_inputs(self.workspace, self.settings)
        valid, test = (len(inputs.tests[name].stories) for name in (VALID, TEST))
        text = f"{len(inputs.stories)} train, {valid} valid, {test} test."
        if forgetting := inputs.tests.get(FORGETTING):
            _, (asked, *_) = forgetting.stories[0]
            text += f" One forgetting question is {asked.question[:80]!r}, keyed {asked.right_option[:80]!r}."
        if skipped := inputs.skipped:
            return "warning", f"{text} {len(skipped)} more will be skipped, such as {skipped[0]}"
        return "ok", text

    async def weights(self) -> Finding:
        self.settings = await with_base(self.settings, self.game.run)
        self.base = load_base(base_name(self.settings))
        size = f"{self.base.name}, about {self.base.parameters() / 1e9:.2f} billion parameters."
        return _lacks_weights(self.base) or ("ok", size)

    async def model(self, role: ServedRole) -> Finding:
        model = section(self.settings, role)
        if model.model in (None, NO_JUDGE):
            return "warning", "There is none, so items will be unverified."
        if not is_served(model.model):
            if find_spec("torch") is None:
                return "failed", f"It runs in-process, which needs: {install_command('local')}"
            return _lacks_weights(load_base(str(model.model))) or ("ok", f"{model.model} runs in-process.")
        check_scoring(model)
        return self._check_managed(role) if self.settings.serve.manage else await check_server(model)

    async def vllm(self) -> Finding:
        settings = self.settings
        if not manages(settings, *ROLES):
            return "ok", "Not needed: play starts no server."
        executable = vllm_executable(settings)
        if (version := vllm_version(settings)) is None:
            return "warning", f"Found {executable}, but not its version."
        if parse_release(version) < (0, 6):
            return "failed", f"{version} lacks flags that we pass. Serve the models, and pass --own-servers."
        return "ok", f"{version} at {executable}"

    async def training_gpus(self) -> Finding:
        name, arguments = self._recipe()
        if arguments.get("use_cpu"):
            return "warning" if self.gpus else "ok", f"The recipe '{name}' trains on the CPU."
        if not self.gpus:
            return "failed", f"The recipe '{name}' needs GPUs, and none is visible."
        parameters, is_full = self._base().parameters(), arguments.get("finetuning_type") == "full"
        shards = len(self.gpus) if arguments.get("deepspeed") else 1
        needed = parameters * (_FULL_TRAINING_BYTES if is_full else 2) / shards / _GIB
        return _check_memory(f"'{name}' on {len(self.gpus)} GPUs, before activations,", needed, self.gpus)

    async def disk(self) -> Finding:
        if self.inputs is None:
            return "warning", "Not checked, since the number of models depends on the data."
        parameters, schedule = self._base().parameters(), Schedule(self.game, self.settings, self.inputs)
        needed = disk_bytes(schedule, schedule.arms_left(), parameters, self._recipe()[1])
        task = task_of(self.settings.train)
        saves = Path(str(read_users_arguments(task.config).get("output_dir", ""))) if task else Path()
        places = [self.game.run.path.absolute(), *([saves] if saves.is_absolute() else [])]
        existing = (next(filter(Path.exists, (place, *place.parents))) for place in places)
        free = min(shutil.disk_usage(folder).free for folder in existing)
        text = f"Models and checkpoints need about {needed / _GIB:,.1f} GiB, and {free / _GIB:,.0f} are free."
        if free < needed:
            return "failed", f"{text} {LESS_DISK}"
        return "ok", text

    async def llamafactory(self) -> Finding:
        if self.settings.train.script:
            return "ok", f"The script {find_script(self.settings.train)}"
        if task := task_of(self.settings.train):
            check_task(task)
            if self._trainer() is None:
                return "warning", f"{task.script} trains. It must find LLaMA-Factory, which we do not."
        executable, arguments = find_llamafactory(self.settings.train), self._recipe()[1]
        versions = versions_beside(executable)
        if "llamafactory" not in versions:
            return "warning", f"Found {executable}, but not its version."
        if arguments.get("flash_attn") == "fa2" and versions.get("transformers") == "5.6.0":
            return "failed", "flash_attn: fa2 crashes on transformers 5.6.0. Use sdpa, or another version."
        if (version := versions["llamafactory"]) != "0.9.5":
            return "warning", f"{version} at {executable}; only 0.9.5 is tested."
        return "ok", f"{version} at {executable}"

    async def deepspeed(self) -> Finding:
        if not (config := self._recipe()[1].get("deepspeed")):
            return "ok", "Not needed."
        if (trainer := self._trainer()) is None or "llamafactory" not in versions_beside(trainer):
            return "warning", "The trainer's environment is unknown, so it cannot be checked."
        if fault := _find_fault(trainer, "import deepspeed"):
            return "failed", (
                f"It does not import ({fault}). Install 0.19.5 or later beside {trainer}. To train without "
                "it, set train.arguments to {deepspeed: null, finetuning_type: lora, learning_rate: 1.0e-4}."
            )
        version, torch = (versions_beside(trainer).get(name, "0") for name in ("deepspeed", "torch"))
        is_faulty = parse_release(version) < (0, 18, 8) and parse_release(torch) >= (2, 10)
        if is_faulty and _overlaps_under_zero3(config):
            return "failed", (
                f"{version} on torch {torch} can train NaN weights under ZeRO-3. Use a DeepSpeed config "
                f"in which overlap_comm is false, such as {recipe.RECIPES / 'zero3.json'}."
            )
        return "ok", f"{version} imports."

    async def cuda(self) -> Finding:
        if not self.gpus:
            return "ok", "Not needed: no GPU is visible."
        settings, is_local = self.settings, not is_served(self.settings.target.model)
        programs = {
            "vLLM": find_executable(settings.serve.command[0], "vllm") if manages(settings, *ROLES) else None,
            "LLaMA-Factory": None if self._recipe()[1].get("use_cpu") else self._trainer(),
            "explore": Path(sys.executable) if is_local and settings.target.device != "cpu" else None,
        }
        known = {name: path for name, path in programs.items() if path and "torch" in versions_beside(path)}
        for name, program in known.items():
            if fault := _find_fault(program, _CUDA):
                return "failed", (
                    f"The torch of {name} cannot use a GPU ({fault}). Its default build needs driver 580 or "
                    "later. With an older one, install the cu126 build."
                )
        if not known:
            return "warning", "No environment with torch was found, so it cannot be checked."
        return "ok", f"It works for {' and '.join(known)}."

    async def template(self) -> Finding:
        train = self.settings.train
        if train.script or (train.task and self._trainer() is None):
            return "warning", "It cannot be checked until your script has run."
        base = self._base()
        chat = await base.chat(self.settings.target)
        wanted = recipe.with_data_arguments(self.settings, self._recipe()[1]).train.template
        layout = await choose_training_template(chat, wanted, read_users_template(train))
        name, [(asked, _)] = str(layout.template), await layout.written([("Who?", "a")])
        trained = ask_python(find_llamafactory(train), _RENDER, base.name, name, layout.system_prompt, asked)
        served = (await chat.frame()).wrap("Who?")
        if trained is None:
            return "failed", f"LLaMA-Factory could not render '{name}' for {base.name}. Check train.template."
        if trained != served:
            return "failed", f"'{name}' trains on {trained!r}, but the model is sent {served!r}."
        return "ok", f"LLaMA-Factory's '{name}' renders what the model's own template does."

    def _check_managed(self, role: ServedRole) -> Finding:
        model = self._base() if role == "target" else load_base(weights_of(self.settings, role))
        servers = plan_servers(self.settings, role, model.name, role, self.gpus)
        for server in servers:
            server.check_startable()
        if not model.can_split(size := section(self.settings, role).gpus):
            return "failed", f"{size} GPUs cannot share the heads of {model.name}. Change {role}.gpus."
        if not self.gpus:
            return "failed" if size > 1 else "warning", f"No GPU is visible for {model.name}."
        where = "; ".join(",".join(gpu.id for gpu in server.gpus) for server in servers)
        own = [gpu for server in servers for gpu in server.gpus]
        needed = 2 * model.parameters() / size / _GIB
        fit = _check_memory(f"{model.name} on GPUs {where}", needed, own)
        return fit if fit[0] == "failed" else _lacks_weights(model) or fit

    def _base(self) -> StartingModel:
        if self.base is None:
            raise ExploreError("This needs the weights, which were not found.")
        return self.base

    def _trainer(self) -> Path | None:
        train = self.settings.train
        return None if train.script else find_executable(train.executable, "train")

    def _recipe(self) -> tuple[str, dict[str, Any]]:
        return recipe.choose_arguments(self.settings.train, len(self.gpus))


async def check_server(model: ModelSettings) -> Finding:
    """Asks the user's own servers what they can do."""
    lines, is_exact = [], True
    for url in urls_of(model.model):
        async with connect(url, model) as connection:
            server = await probe_server(connection, model)
            lines.append(f"{url} serves {server.identity.name}: {await server.abilities()}")
            is_exact &= server.identity.route.top_logprobs != 0
    return "ok" if is_exact else "warning", "; ".join(lines)


def _lacks_weights(model: StartingModel) -> Finding | None:
    if weight_files(model.folder):
        return None
    if Path(model.name).is_dir():
        return "failed", f"{model.name} has a config but no weights."
    gib = 2 * model.parameters() / _GIB
    return "warning", (
        f"About {gib:.1f} GiB are still to download. Do that first, on a computer that has a network and "
        f"this cache: hf download {model.name}"
    )


def _check_memory(what: str, gib: float, gpus: list[Gpu]) -> Finding:
    smallest = min(gpu.gib for gpu in gpus)
    level: Level = "failed" if 0 < _USABLE_MEMORY * smallest < gib else "ok"
    return level, f"{what} needs about {gib:.0f} of each GPU's {smallest:.0f} GiB."


def _find_fault(executable: Path, statement: str) -> str:
    """Returns what goes wrong when the Python beside `executable` runs it, if anything."""
    said = ask_python(executable, _TRYING.format(statement))
    return "its Python could not run it, or crashed" if said is None else str(said).partition("\n")[0]


def _overlaps_under_zero3(config: Any) -> bool:
    """`overlap_comm` is on in stage 3 unless it is switched off."""
    zero = (read_json(Path(config)).value if isinstance(config, str) else config).get("zero_optimization", {})
    return bool(zero.get("stage") == 3 and zero.get("overlap_comm") is not False)
