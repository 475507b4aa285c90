"""Makes a workspace from a corpus, and folders of questions from stories.

Rebuilds a story's sketch from the answers to its published questions, since valid stories have none.
"""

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
    load_questions,
    published_questions,
    shortcut_proof_questions,
    write_plain_question_file,
    write_question_file,
)
from explore.questions.similarity import plain
from explore.questions.types import questions_of
from explore.stories import corpus
from explore.stories.corpus import trial_folders
from explore.stories.dyntom import without_sketch
from explore.stories.json_fields import Field, read_json
from explore.stories.story import LINKS, STATES, ChoiceQuestion, Sketch, Story, Track
from explore.system.files import write_json
from explore.system.outputs import new_folder

log = logging.getLogger(__name__)


def with_recovered_sketch(story: Story, questions: Sequence[ChoiceQuestion]) -> Story | None:
    """None unless every state, reason and influence is asked for. Its long wording is the short one."""
    answers = {
        plain(each.question): each.options[each.answer] for each in questions if each.answer is not None
    }
    marked = _marked_sketch(len(story.scenarios))
    found = {
        each.answer: answers.get(plain(each.text)) for each in questions_of(replace(story, sketch=marked))
    }

    def filled(marks: Sequence[str]) -> tuple[str, ...]:
        return tuple(found[mark] or "" for mark in marks)

    tracks = {
        state: Track(filled(track.short), filled(track.short), filled(track.reasons))
        for state, track in marked.tracks.items()
    }
    influences = {state: filled(marks) for state, marks in marked.influences.items()}
    rows = (*influences.values(), *(each.short + each.reasons for each in tracks.values()))
    return replace(story, sketch=Sketch(tracks, influences)) if all(map(all, rows)) else None


def _marked_sketch(scenarios: int) -> Sketch:
    """Each text names its own place, so a question's answer tells which place it asks about."""

    def marks(name: str, count: int) -> tuple[str, ...]:
        return tuple(f"{name} {at}" for at in range(count))

    tracks = {
        state: Track(marks(state, scenarios), (), marks(f"{state} reason", scenarios - 1)) for state in STATES
    }
    return Sketch(tracks, {state: marks(f"{state} influence", scenarios) for state in LINKS.values()})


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
    questions: list[ChoiceQuestion]

    @property
    def answered(self) -> bool:
        return all(entry.answer is not None for entry in self.questions)


def write_questions(
    stories: Path, out: Path, seed: int, limit: int | None, shortcut_proof: bool = False
) -> Written:
    """Writes each story, less its sketch, with its questions. Of a workspace, takes `train/`.

    If `out` is the folder that holds those stories, they only gain the question files that they lack.
    """
    skipped: list[DataError] = []
    counts = Counter[str]()
    trials = {trial.id: trial for trial in corpus.find_trials(stories, ["train"])}
    homes = {name: each.file.parent for name, each in trials.items() if isinstance(each, corpus.FolderTrial)}
    is_in_place = {home.parent.resolve() for home in homes.values()} == {out.resolve()}
    names = trial_folders(trials)
    with nullcontext(out) if is_in_place else new_folder(out) as folder:
        index, balance = CorpusIndex(list(trials.values())) if shortcut_proof else None, Balance()
        for story in islice(corpus.sketched_stories(trials.values(), skipped), limit):
            questions = (
                shortcut_proof_questions(story, index, seed, balance)
                if index is not None
                else published_questions(story, seed)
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
            raise corpus.nothing_usable(stories, skipped)
    return Written(counts, skipped)


def write_shortcut_proof_valid(workspace: Path, out: Path, seed: int, limit: int | None) -> int:
    """Shortcut-proof questions about the valid stories, which no model trains on. Returns their number."""
    index, balance, count = CorpusIndex(corpus.find_trials(workspace, ["train"])), Balance(), 0
    trials = corpus.find_trials(workspace / "valid")[:limit]
    names = trial_folders(trial.id for trial in trials)
    with new_folder(out) as folder:
        for trial in trials:
            story = corpus.load_story(trial)
            sketched = (
                story if story.sketch else with_recovered_sketch(story, _questions(trial, story, None, seed))
            )
            if sketched and (questions := shortcut_proof_questions(sketched, index, seed, balance)):
                _write_trial(folder / names[story.id], trial.story(), questions)
                count += len(questions)
    return count


def _add_missing(folder: Path, questions: list[ChoiceQuestion], rng: random.Random) -> bool:
    """Whether it wrote a file. Where the user has one of the two, the other gets the same questions."""
    present = {file.name.casefold() for file in folder.iterdir()}
    writers = {corpus.LETTERED_FILE: write_question_file, corpus.PLAIN_FILE: write_plain_question_file}
    if not (missing := [name for name in writers if name not in present]):
        return False
    try:
        questions = (
            load_questions(corpus.FolderTrial(folder.name, folder / corpus.STORY_FILE), rng) or questions
        )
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
    write_json(folder / corpus.LETTERED_FILE, write_question_file(questions))


def split_corpus(source: Path, out: Path, sizes: Sizes, seed: int, limit: int | None) -> Written:
    """Splits by story. Valid and test stories lose their sketch, and test answers go in a file apart."""
    skipped: list[DataError] = []
    with new_folder(out) as folder:
        loaded = list(islice(_load(source, seed, skipped), limit))
        if not loaded:
            raise corpus.nothing_usable(source, skipped)
        splits, folders = _assign(loaded, sizes, seed), trial_folders(member.story.id for member in loaded)
        for name, members in splits.items():
            (folder / name).mkdir()
            for member in members:
                _write_member(folder / name / folders[member.story.id], member)
        write_json(folder / corpus.ANSWERS_FILE, _answer_key(splits["test"], folders))
    return Written({name: len(members) for name, members in splits.items()}, skipped)


def _load(source: Path, seed: int, skipped: list[DataError]) -> Iterator[_Loaded]:
    key_file = source / corpus.ANSWERS_FILE
    key = read_json(key_file) if key_file.is_file() else None
    first_with_text: dict[str, str] = {}
    for trial in corpus.find_trials(source):
        try:
            story = corpus.load_story(trial)
            questions = _questions(trial, story, key.find(trial.id) if key else None, seed)
            first = first_with_text.setdefault(story.text_hash(), story.id)
            if first != story.id:
                raise trial.story().error(f"is a copy of {first}, and copies could land in different splits")
            yield _Loaded(story, trial.story(), questions)
        except DataError as error:
            skip(error, skipped)


def _questions(trial: corpus.Trial, story: Story, key: Field | None, seed: int) -> list[ChoiceQuestion]:
    """The published questions where the corpus has them, so that scores compare with other people's."""
    questions = load_questions(trial, stream(seed, story.id, "sheet"), key)
    if questions is None:
        if story.sketch is None:
            raise trial.story().error("has neither a sketch nor questions")
        return published_questions(story, seed)
    if story.sketch and any(entry.answer is None for entry in questions):
        return published_questions(story, seed)
    return questions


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


def _write_member(folder: Path, member: _Loaded) -> None:
    split = folder.parent
    if split.name == "valid":
        _write_trial(folder, member.content, member.questions)
    elif split.name == "test":
        _write_trial(folder, member.content, [replace(entry, answer=None) for entry in member.questions])
    else:
        write_json(folder / corpus.STORY_FILE, member.content.value)
    if split.name == "reference":
        write_json(folder / corpus.PLAIN_FILE, write_plain_question_file(member.questions))


def _answer_key(members: list[_Loaded], folders: dict[str, str]) -> dict[str, dict[str, str]]:
    return {
        folders[member.story.id]: {
            entry.id: LETTERS[entry.answer] for entry in member.questions if entry.answer is not None
        }
        for member in sorted(members, key=lambda member: corpus.natural_order(member.story.id))
        if member.answered
    }
