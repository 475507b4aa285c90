"""The content of DynToM's `question_new.json` and `question.json`."""

import math
import random
from dataclasses import replace

from msgspec import UNSET

from explore.core.seeds import shuffled, stream
from explore.questions.blind_model import CorpusIndex
from explore.questions.choices import FAIR_OPTIONS, Balance, ItemChoices, Picks
from explore.questions.features import StoryWords
from explore.questions.pools import ShortcutProofPools
from explore.questions.question import LETTERS, question_id, spread_places
from explore.questions.types import PUBLISHED_TYPES, TYPES, published_distractors, questions_of
from explore.stories.corpus import Trial
from explore.stories.dyntom import LoadedTrial
from explore.stories.json_fields import Field
from explore.stories.lettering import names_others, without_labels
from explore.stories.story import ChoiceQuestion, Story

# Which questions are asked does as much for balance as which distractors they get.
FAIR_SHARE = 0.4


def published_questions(story: Story, seed: int) -> list[ChoiceQuestion]:
    """Every question about a story with a sketch, in the published style, options shuffled."""
    rng = stream(seed, story.id, "sheet")
    questions = []
    for question in questions_of(story):
        wrong = [distractor.text for distractor in published_distractors(story, question, seed)]
        if wrong:
            questions.append(
                ChoiceQuestion(question.id, question.text, (question.answer, *wrong), 0).shuffled(rng)
            )
    return questions


def shortcut_proof_questions(
    story: Story, index: CorpusIndex, seed: int, balance: Balance
) -> list[ChoiceQuestion]:
    """The questions and distractors that best keep the set free of shortcuts. They are added to `balance`."""
    rng = stream(seed, story.id, "sheet")
    pools = ShortcutProofPools(story, index, seed)
    words = StoryWords.of(story)
    drawn = []
    for question in questions_of(story, PUBLISHED_TYPES):
        wanted = min(FAIR_OPTIONS - 1, len(published_distractors(story, question, seed)))
        choices = ItemChoices(
            question, pools.of(question), wanted, {}, words, balance.prices.get(question.type)
        )
        if choices.slots:
            drawn.append((choices, *choices.fairly_drawn(rng)))
    taken = set()
    for kind in TYPES:
        rivals = sorted((each for each in drawn if each[0].question.type == kind), key=lambda each: each[1])
        taken.update(rivals[: math.ceil(FAIR_SHARE * len(rivals))])
    items = [(choices, pick.picks) for choices, cost, pick in drawn if (choices, cost, pick) in taken]
    balance.add(choices.kept(picks) for choices, picks in items)
    places = spread_places([len(picks) + 1 for _, picks in items], rng)
    return [_fair_entry(*item, place, rng) for item, place in zip(items, places, strict=True)]


def _fair_entry(choices: ItemChoices, picks: Picks, place: int, rng: random.Random) -> ChoiceQuestion:
    question, options = choices.question, [choices.options.texts[at] for at in shuffled(picks, rng)]
    options.insert(place, choices.answer)
    return ChoiceQuestion(question.id, question.text, tuple(options), place)


def load_questions(
    trial: Trial, rng: random.Random | None = None, key: Field | None = None
) -> list[ChoiceQuestion] | None:
    """None if it has no file of questions. The arguments are those of `read_question_file`."""
    if not isinstance(trial, LoadedTrial):
        return read_question_file(field, rng, key) if (field := trial.questions()) else None
    questions = [replace(asked, id=question_id(asked.id)) for asked in trial.content[1]]
    if len({asked.id for asked in questions}) < len(questions):
        raise trial.story().error("has two spellings of one question's id; change one")
    return questions


def read_question_file(
    field: Field, rng: random.Random | None, key: Field | None = None
) -> list[ChoiceQuestion]:
    """Lettered options keep their order. Unlettered ones have the answer first, so `rng` shuffles them.

    `key` maps ids to letters, for a file that has no answers of its own.
    """
    questions: dict[str, ChoiceQuestion] = {}
    for written, value in field.entries():
        if (name := question_id(written)) in questions:
            raise value.error("is given twice; keep one")
        questions[name] = _entry(name, value, rng, key)
    if not questions:
        raise field.error("holds no questions")
    return list(questions.values())


def write_question_file(questions: list[ChoiceQuestion]) -> dict[str, object]:
    """The content of a `question_new.json`."""
    return {
        entry.id: _written(entry, [f"{LETTERS[at]}. {text}" for at, text in enumerate(entry.options)])
        for entry in questions
    }


def write_plain_question_file(questions: list[ChoiceQuestion]) -> dict[str, object]:
    """The content of a `question.json`: no letters, and the answer first."""
    return {
        entry.id: _written(entry, list(entry.options))
        for entry in map(ChoiceQuestion.answer_first, questions)
    }


def read_letter(field: Field, option_count: int) -> int:
    letter = field.text().casefold().strip("([.):]")
    if len(letter) != 1 or letter not in LETTERS[:option_count]:
        raise field.error(f"should be a letter from a to {LETTERS[option_count - 1]}, but is {letter[:40]!r}")
    return LETTERS.index(letter)


def _written(entry: ChoiceQuestion, options: list[str]) -> dict[str, object]:
    return {
        "question": entry.question,
        **({} if entry.answer is None else {"true answer": LETTERS[entry.answer]}),
        "options": options,
        "question type": "_".join(entry.id.split("_")[:2]),
        **({"groups": list(entry.groups)} if entry.groups else {}),
    }


def _entry(name: str, field: Field, rng: random.Random | None, key: Field | None) -> ChoiceQuestion:
    listed = field.get("options")
    options = [option.line() for option in listed.elements()]
    if not 2 <= len(options) <= len(LETTERS):
        raise listed.error(f"should have 2 to {len(LETTERS)} options, but has {len(options)}")
    letter = field.find("true answer") or (key.find(name) if key else None)
    answer = read_letter(letter, len(options)) if letter else None
    groups = tuple(each.line() for each in named.elements()) if (named := field.find("groups")) else UNSET
    entry = ChoiceQuestion(name, field.get("question").line(), tuple(options), answer, groups=groups)
    if texts := without_labels(options, listed):
        return replace(entry, options=texts)
    if names_others(options, entry.question):
        raise listed.error("speak of each other's places, but have no letters. Letter them a, b, c and so on")
    return entry.shuffled(rng) if rng else replace(entry, lettered=False)
