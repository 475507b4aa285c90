"""Makes a workspace from a corpus, and folders of questions from stories."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from explore.errors import DataError, ExploreError
from explore.files import new_folder, write_json
from explore.questions.library import Library
from explore.questions.question import LETTERS, questions_of
from explore.questions.sheet import (
    Entry,
    fair_sheet,
    published_sheet,
    read_sheet,
    write_plain_sheet,
    write_sheet,
)
from explore.seeds import stream
from explore.stories import corpus
from explore.stories.fields import Field
from explore.stories.format import without_sketch
from explore.stories.story import Story

_HELD_OUT_SHARE = 0.05
_REFERENCE = 3


@dataclass(frozen=True)
class Sizes:
    """How many stories to set aside; the rest are for training. None takes the default."""

    valid: int | None = None
    test: int | None = None
    reference: int | None = None


@dataclass(frozen=True)
class Written:
    counts: dict[str, int]
    skipped: list[DataError]


@dataclass(frozen=True)
class _Loaded:
    story: Story
    content: Field
    sheet: list[Entry]

    @property
    def answered(self) -> bool:
        return all(entry.answer is not None for entry in self.sheet)


def write_questions(
    stories: Path, out: Path, seed: int, limit: int | None, shortcut_proof: bool = False
) -> Written:
    """Writes each story, less its sketch, with its questions. Of a workspace, takes `train/`."""
    skipped: list[DataError] = []
    counts = Counter[str]()
    with new_folder(out) as folder:
        trials = {trial.id: trial for trial in corpus.find_trials(stories, ["train"])}
        library = Library(list(trials.values()))
        for story in islice(corpus.sketched_stories(trials.values(), skipped), limit):
            sheet = fair_sheet(story, library, seed) if shortcut_proof else published_sheet(story, seed)
            if not sheet:
                corpus.skip(
                    DataError(story.id, "sketch", "gives no question with enough distractors"), skipped
                )
                continue
            _write_trial(folder / story.id, trials[story.id].story(), sheet)
            counts.update(stories=1, questions=len(sheet), possible=len(questions_of(story)))
        if not counts:
            raise corpus.nothing_usable(stories, skipped)
    return Written(dict(counts), skipped)


def _write_trial(folder: Path, content: Field, sheet: list[Entry]) -> None:
    write_json(folder / corpus.STORY_FILE, without_sketch(content))
    write_json(folder / corpus.LETTERED_FILE, write_sheet(sheet))


def split_corpus(source: Path, out: Path, sizes: Sizes, seed: int, limit: int | None) -> Written:
    """Splits by story. Valid and test stories lose their sketch, and test answers go in a file apart."""
    skipped: list[DataError] = []
    with new_folder(out) as folder:
        loaded = list(islice(_load(source, seed, skipped), limit))
        if not loaded:
            raise corpus.nothing_usable(source, skipped)
        splits = _assign(loaded, sizes, seed)
        for name, members in splits.items():
            (folder / name).mkdir()
            for member in members:
                _write_member(folder / name, member)
        write_json(folder / corpus.ANSWERS_FILE, _answer_key(splits["test"]))
    return Written({name: len(members) for name, members in splits.items()}, skipped)


def _load(source: Path, seed: int, skipped: list[DataError]) -> Iterator[_Loaded]:
    key_file = source / corpus.ANSWERS_FILE
    key = corpus.read_json(key_file) if key_file.is_file() else None
    first_with_text: dict[str, str] = {}
    for trial in corpus.find_trials(source):
        try:
            story = corpus.load_story(trial)
            sheet = _sheet(trial, story, key.find(trial.id) if key else None, seed)
            first = first_with_text.setdefault(story.text_hash(), story.id)
            if first != story.id:
                raise trial.story().error(f"is a copy of {first}, and copies could land in different splits")
            yield _Loaded(story, trial.story(), sheet)
        except DataError as error:
            corpus.skip(error, skipped)


def _sheet(trial: corpus.Trial, story: Story, key: Field | None, seed: int) -> list[Entry]:
    """The published questions where the corpus has them, so that scores compare with other people's."""
    field = trial.questions()
    if field is None:
        if story.sketch is None:
            raise trial.story().error("has neither a sketch nor questions")
        return published_sheet(story, seed)
    sheet = read_sheet(field, stream(seed, story.id, "sheet"), key)
    if story.sketch and any(entry.answer is None for entry in sheet):
        return published_sheet(story, seed)
    return sheet


def _assign(loaded: list[_Loaded], sizes: Sizes, seed: int) -> dict[str, list[_Loaded]]:
    # Each story draws its own rank, so a corpus that gains or loses a story splits almost the same way.
    ranked = sorted(loaded, key=lambda each: stream(seed, each.story.id, "split").random())
    share = max(1, round(_HELD_OUT_SHARE * len(loaded)))
    wanted = {
        "test": share if sizes.test is None else sizes.test,
        "valid": share if sizes.valid is None else sizes.valid,
        "reference": min(_REFERENCE, len(loaded) // 8) if sizes.reference is None else sizes.reference,
    }
    splits: dict[str, list[_Loaded]] = {name: [] for name in corpus.SPLITS}
    # A story with no sketch cannot be trained on, and one with no answers cannot be validated on.
    for each in sorted(ranked, key=lambda each: (each.answered, each.story.sketch is not None)):
        room = [name for name in wanted if len(splits[name]) < wanted[name]]
        if not each.answered:
            name = "test"
        elif each.story.sketch is None:
            name = min(("test", "valid"), key=lambda name: len(splits[name]) - wanted[name])
        else:
            name = room[0] if room else "train"
        splits[name].append(each)
    if not splits["train"]:
        raise ExploreError(
            f"None of the {len(loaded)} stories is left for training, which needs stories with a sketch. "
            "Give a larger corpus, or lower --valid, --test and --reference."
        )
    return splits


def _write_member(split: Path, member: _Loaded) -> None:
    folder = split / member.story.id
    if split.name == "valid":
        _write_trial(folder, member.content, member.sheet)
    elif split.name == "test":
        _write_trial(folder, member.content, [replace(entry, answer=None) for entry in member.sheet])
    else:
        write_json(folder / corpus.STORY_FILE, member.content.value)
    if split.name == "reference":
        write_json(folder / corpus.PLAIN_FILE, write_plain_sheet(member.sheet))


def _answer_key(members: list[_Loaded]) -> dict[str, dict[str, str]]:
    return {
        member.story.id: {
            entry.id: LETTERS[entry.answer] for entry in member.sheet if entry.answer is not None
        }
        for member in sorted(members, key=lambda member: corpus.natural_order(member.story.id))
        if member.answered
    }
