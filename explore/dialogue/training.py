"""Fine-tunes a model to infer a supporter's states from a chat's history."""

from collections.abc import Iterator
from itertools import islice

from explore.core.errors import DataError, ExploreError
from explore.core.progress import Progress
from explore.dialogue.annotate import ANNOTATIONS_FILE
from explore.dialogue.chats import Exchange, read_chats
from explore.dialogue.states import training_turns
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.train.dataset import TrainingData
from explore.train.rows import Conversation
from explore.train.stage import fine_tune


async def train_states(run: Run, settings: Settings, afresh: bool, progress: Progress) -> None:
    file, skipped = run.path / ANNOTATIONS_FILE, list[DataError]()
    if not file.exists():
        raise ExploreError(
            f"{run.path} has no annotated chats. To train on sketches, `explore search` them first."
        )
    chats = (
        chat for chat in read_chats(file, skipped).values() if all(each.split == "train" for each in chat)
    )
    conversations = [
        row
        for chat in islice(chats, settings.limit)
        for exchange in chat
        for row in _conversations(exchange)
        if settings.train.state in (None, row.source)
    ]
    if not conversations:
        raise ExploreError(f"{file} has no annotated turn in the split 'train'. Annotate more chats.")
    data = TrainingData(conversations=conversations)
    await fine_tune(run, data, settings.replace_in("train", rows="stock"), progress, afresh)


def _conversations(exchange: Exchange) -> Iterator[Conversation]:
    if exchange.states and not exchange.states.first_missing:
        for state, asked, answer in training_turns(exchange.history, exchange.states):
            yield Conversation(exchange.chat, exchange.text_hash(), exchange.id, state, ((asked, answer),))
