"""Splits a corpus into a workspace, and writes folders of questions about stories."""

import logging
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from explore.core.errors import DataError, ExploreError, skip
from explore.core.seeds import stream
from explore.questions.blind_model import CorpusIndex
from explore.questions.choices import Balance
from explore.questions.question import LETTERS
from explore.questions.question_file import (
    encode_plain_questions,
    encode_questions,
    load_questions,
    make_published_questions,
    make_shortcut_proof_questions,
)
from explore.questions.similarity import plain
from explore.questions.types import questions_of
from explore.stories import corpus
from explore.stories.corpus import FolderTrial, name_trial_folders
from explore.stories.dyntom import without_sketch
from explore.stories.json_fields import Field, read_json
from explore.stories.story import LINKS, STATES, ChoiceQuestion, Sketch, Story, Track
from explore.system.files import new_folder, write_json

log = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.05
_REFERENCE_STORIES = 3


@dataclass(frozen=True)
class Sizes:
    """The number of stories to set aside for each use; the rest are for training. None takes the default."""

    valid: int | None = None
    test: int | None = None
    reference: int | None = None


@dataclass(frozen=True)
class Written:
    counts: dict[str, int]
    skipped: list[DataError]


@dataclass(frozen=True)
class _CorpusEntry:
    story: Story
    content: Field
    questions: list[ChoiceQuestion]

    @property
    def answered(self) -> bool:
        return all(entry.answer is not None for entry in self.questions)


def split_corpus(source: Path, out: Path, sizes: Sizes, seed: int, limit: int | None) -> Written:
    """Splits by story. Valid and test stories lose their sketch, and test answers go in a file apart."""
    skipped: list[DataError] = []
    with new_folder(out) as folder:
        loaded = list(islice(_load_members(source, seed, skipped), limit))
        if not loaded:
            raise corpus.nothing_usable_error(source, skipped)
        splits = _assign_splits(loaded, sizes, seed)
        folders = name_trial_folders(member.story.id for member in loaded)
        for name, members in splits.items():
            (folder / name).mkdir()
            for member in members:
                _write_member(folder / name / folders[member.story.id], member)
        write_json(folder / corpus.ANSWERS_FILE, _make_answer_key(splits["test"], folders))
    return Written({name: len(members) for name, members in splits.items()}, skipped)


def write_questions(
    stories: Path, out: Path, seed: int, limit: int | None, shortcut_proof: bool = False
) -> Written:
    """Writes each story, without its sketch, with its questions. From a workspace, it takes `train/`.

    If `out` is the folder that holds those stories, they only gain the question files that they lack.
    """
    skipped: list[DataError] = []
    counts = Counter[str]()
    trials = {trial.id: trial for trial in corpus.find_trials(stories, ["train"])}
    homes = {trial.id: trial.file.parent for trial in trials.values() if isinstance(trial, FolderTrial)}
    is_in_place = {home.parent.resolve() for home in homes.values()} == {out.resolve()}
    names = name_trial_folders(trials)
    with nullcontext(out) if is_in_place else new_folder(out) as folder:
        index, balance = CorpusIndex(list(trials.values())), Balance()
        for story in islice(corpus.load_sketched_stories(trials.values(), skipped), limit):
            questions = (
                make_shortcut_proof_questions(story, index, seed, balance)
                if shortcut_proof
                else make_published_questions(story, seed)
            )
            if not questions:
                skip(DataError(story.id, "sketch", "gives no question with enough distractors"), skipped)
                continue
            if not is_in_place:
                _write_trial(folder / names[story.id], trials[story.id].story(), questions)
            elif not _add_missing(homes[story.id], questions, stream(seed, story.id, "sheet")):
                counts.update(untouched=1)
                continue
            counts.update(stories=1, questions=len(questions), possible=len(questions_of(story)))
        if not counts:
            raise corpus.nothing_usable_error(stories, skipped)
    return Written(counts, skipped)


def write_shortcut_proof_valid(workspace: Path, out: Path, seed: int, limit: int | None) -> int:
    """Writes shortcut-proof questions about the valid stories, which no model trains on, and counts them."""
    index, balance = CorpusIndex(corpus.find_trials(workspace, ["train"])), Balance()
    count = 0
    trials = corpus.find_trials(workspace / "valid")[:limit]
    names = name_trial_folders(trial.id for trial in trials)
    with new_folder(out) as folder:
        for trial in trials:
            story = corpus.load_story(trial)
            sketched = (
                story if story.sketch else recover_sketch(story, _find_questions(trial, story, None, seed))
            )
            if sketched and (questions := make_shortcut_proof_questions(sketched, index, seed, balance)):
                _write_trial(folder / names[story.id], trial.story(), questions)
                count += len(questions)
    return count


def recover_sketch(story: Story, questions: Sequence[ChoiceQuestion]) -> Story | None:
    """Rebuilds the sketch from the answers to the published questions, since valid stories have none.

    The result is None unless every state, reason and influence is asked for. Long wordings repeat the short.
    """
    answers = {
        plain(asked.question): asked.options[asked.answer] for asked in questions if asked.answer is not None
    }
    marked = _mark_sketch(len(story.scenarios))
    about_marks = questions_of(replace(story, sketch=marked))
    by_mark = {question.answer: answers.get(plain(question.text)) for question in about_marks}

    def fill(marks: Sequence[str]) -> tuple[str, ...]:
        return tuple(by_mark[mark] or "" for mark in marks)

    tracks = {
        state: Track(fill(track.short), fill(track.short), fill(track.reasons))
        for state, track in marked.tracks.items()
    }
    influences = {state: fill(marks) for state, marks in marked.influences.items()}
    rows = (*influences.values(), *(track.short + track.reasons for track in tracks.values()))
    return replace(story, sketch=Sketch(tracks, influences)) if all(map(all, rows)) else None


def _mark_sketch(scenarios: int) -> Sketch:
    """Each text names its own place, so a question's answer tells which place it asks about."""

    def marks(name: str, count: int) -> tuple[str, ...]:
        return tuple(f"{name} {at}" for at in range(count))

    tracks = {
        state: Track(marks(state, scenarios), (), marks(f"{state} reason", scenarios - 1)) for state in STATES
    }
    return Sketch(tracks, {state: marks(f"{state} influence", scenarios) for state in LINKS.values()})


def _add_missing(folder: Path, questions: list[ChoiceQuestion], rng: random.Random) -> bool:
    """Returns whether it wrote a file. Where the user has one of the two, the other gets its questions."""
    present = {file.name.casefold() for file in folder.iterdir()}
    writers = {corpus.LETTERED_FILE: encode_questions, corpus.PLAIN_FILE: encode_plain_questions}
    if not (missing := [name for name in writers if name not in present]):
        return False
    try:
        questions = load_questions(FolderTrial(folder.name, folder / corpus.STORY_FILE), rng) or questions
    except DataError as error:
        log.warning("Left as it is: %s", error)
        return False
    if any(entry.answer is None for entry in questions):
        return False
    for name in missing:
        write_json(folder / name, writers[name](questions))
    return True


def _write_trial(folder: Path, content: Field, questions: list[ChoiceQuestion]) -> None:
    write_json(folder / corpus.STORY_FILE, without_sketch(content))
    write_json(folder / corpus.LETTERED_FILE, encode_questions(questions))


def _load_members(source: Path, seed: int, skipped: list[DataError]) -> Iterator[_CorpusEntry]:
    key_file = source / corpus.ANSWERS_FILE
    key = read_json(key_file) if key_file.is_file() else None
    first_with_text: dict[str, str] = {}
    for trial in corpus.find_trials(source):
        try:
            story = corpus.load_story(trial)
            questions = _find_questions(trial, story, key.find(trial.id) if key else None, seed)
            first = first_with_text.setdefault(story.text_hash(), story.id)
            if first != story.id:
                raise trial.story().error(f"is a copy of {first}, and copies could land in different splits")
            yield _CorpusEntry(story, trial.story(), questions)
        except DataError as error:
            skip(error, skipped)


def _find_questions(trial: corpus.Trial, story: Story, key: Field | None, seed: int) -> list[ChoiceQuestion]:
    """Prefers the corpus's published questions, so that scores compare with other people's."""
    questions = load_questions(trial, stream(seed, story.id, "sheet"), key)
    if questions is None:
        if story.sketch is None:
            raise trial.story().error("has neither a sketch nor questions")
        return make_published_questions(story, seed)
    if story.sketch and any(entry.answer is None for entry in questions):
        return make_published_questions(story, seed)
    return questions


def _assign_splits(loaded: list[_CorpusEntry], sizes: Sizes, seed: int) -> dict[str, list[_CorpusEntry]]:
    # Each story draws its own rank, so a corpus that gains or loses a story splits almost the same way.
    ranked = sorted(loaded, key=lambda member: stream(seed, member.story.id, "split").random())
    share = max(1, round(_HELD_OUT_SHARE * len(loaded)))
    wanted = {
        "test": share if sizes.test is None else sizes.test,
        "valid": share if sizes.valid is None else sizes.valid,
        "reference": min(_REFERENCE_STORIES, len(loaded) // 8)
        if sizes.reference is None
        else sizes.reference,
    }
    splits: dict[str, list[_CorpusEntry]] = {name: [] for name in corpus.SPLITS}
    # A story with no sketch cannot be trained on, and one with no answers cannot be validated on.
    for member in sorted(ranked, key=lambda member: (member.answered, member.story.sketch is not None)):
        room = [name for name in wanted if len(splits[name]) < wanted[name]]
        if not member.answered:
            name = "test"
        elif member.story.sketch is None:
            name = min(("test", "valid"), key=lambda name: len(splits[name]) - wanted[name])
        else:
            name = room[0] if room else "train"
        splits[name].append(member)
    if not splits["train"]:
        raise ExploreError(
            f"None of the {len(loaded)} stories is left for training, which needs stories with a sketch. "
            "Give a larger corpus, or lower --valid, --test and --reference."
        )
    return splits


def _write_member(folder: Path, member: _CorpusEntry) -> None:
    split = folder.parent
    if split.name == "valid":
        _write_trial(folder, member.content, member.questions)
    elif split.name == "test":
        _write_trial(folder, member.content, [replace(entry, answer=None) for entry in member.questions])
    else:
        write_json(folder / corpus.STORY_FILE, member.content.value)
    if split.name == "reference":
        write_json(folder / corpus.PLAIN_FILE, encode_plain_questions(member.questions))


def _make_answer_key(members: list[_CorpusEntry], folders: dict[str, str]) -> dict[str, dict[str, str]]:
    return {
        folders[member.story.id]: {
            entry.id: LETTERS[entry.answer] for entry in member.questions if entry.answer is not None
        }
        for member in sorted(members, key=lambda member: corpus.natural_order(member.story.id))
        if member.answered
    }
