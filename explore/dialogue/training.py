"""Fine-tunes a model to infer a supporter's states from a chat's history."""

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.dialogue.chats import ANNOTATIONS_FILE, read_chats
from explore.dialogue.states import make_conversations
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.train.dataset import TrainingData
from explore.train.stage import fine_tune


async def train_states(run: Run, settings: Settings, afresh: bool, progress: Progress) -> None:
    """Fine-tunes a model to infer a supporter's states from a chat's history."""
    if not (file := run.path / ANNOTATIONS_FILE).exists():
        cure = "To train on sketches, `explore search` them first."
        raise ExploreError(f"{run.path} has no annotated chats. {cure}")
    chats = [chat for chat in read_chats(file, []).values() if all(turn.split == "train" for turn in chat)]
    rows = [row for chat in chats[: settings.limit] for turn in chat for row in make_conversations(turn)]
    if not (rows := [row for row in rows if settings.train.state in (None, row.source)]):
        raise ExploreError(f"{file} has no annotated turn in the split 'train'. Annotate more chats.")
    data = TrainingData(conversations=rows)
    await fine_tune(run, data, settings.replace_in("train", rows="stock"), progress, afresh)
