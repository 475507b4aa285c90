"""Makes, reads and writes the content of DynToM's `question_new.json` and `question.json`."""

import math
import random
from dataclasses import replace

from msgspec import UNSET

from explore.core.seeds import shuffled, stream
from explore.questions.blind_model import CorpusIndex
from explore.questions.choices import FAIR_OPTIONS, Balance, ItemChoices, Picks, PricedPicks
from explore.questions.features import StoryWords
from explore.questions.pools import ShortcutProofPools
from explore.questions.question import LETTERS, question_id, spread_places
from explore.questions.similarity import ParaphraseFilter
from explore.questions.types import PUBLISHED_TYPES, published_distractors, questions_of
from explore.stories.choice_cells import strip_labels
from explore.stories.corpus import Trial
from explore.stories.dyntom import LoadedTrial
from explore.stories.json_fields import Field
from explore.stories.story import ChoiceQuestion, Story, names_others

# Which questions are asked does as much for balance as which distractors they get.
_FAIR_SHARE = 0.4


def make_published_questions(story: Story, seed: int) -> list[ChoiceQuestion]:
    """Makes every question about a story with a sketch, in the published style, with shuffled options."""
    rng = stream(seed, story.id, "sheet")
    questions = []
    for question in questions_of(story):
        wrong = [distractor.text for distractor in published_distractors(story, question, seed)]
        if wrong:
            answer_first = ChoiceQuestion(question.id, question.text, (question.answer, *wrong), 0)
            questions.append(answer_first.shuffled(rng))
    return questions


def make_shortcut_proof_questions(
    story: Story, index: CorpusIndex, seed: int, balance: Balance
) -> list[ChoiceQuestion]:
    """Picks the questions and distractors that best keep out shortcuts, and adds them to `balance`."""
    rng = stream(seed, story.id, "sheet")
    pools = ShortcutProofPools(ParaphraseFilter(story), index, seed)
    words = StoryWords.of(story)
    drawn: dict[ItemChoices, tuple[float, PricedPicks]] = {}
    for question in questions_of(story, PUBLISHED_TYPES):
        wanted = min(FAIR_OPTIONS - 1, len(published_distractors(story, question, seed)))
        price = balance.prices.get(question.type)
        choices = ItemChoices(question, pools.of(question), wanted, {}, words, price)
        if choices.slots:
            drawn[choices] = choices.fairly_drawn(rng)
    taken = set()
    for name in PUBLISHED_TYPES:
        rivals = [choices for choices in drawn if choices.question.type == name]
        rivals.sort(key=lambda choices: drawn[choices][0])
        taken.update(rivals[: math.ceil(_FAIR_SHARE * len(rivals))])
    items = [(choices, pick.picks) for choices, (_, pick) in drawn.items() if choices in taken]
    balance.add(choices.kept(picks) for choices, picks in items)
    places = spread_places([len(picks) + 1 for _, picks in items], rng)
    return [_place_answer(*item, place, rng) for item, place in zip(items, places, strict=True)]


def load_questions(
    trial: Trial, rng: random.Random | None = None, key: Field | None = None
) -> list[ChoiceQuestion] | None:
    """Reads a trial's questions, or returns None if it has no file of them.

    Lettered options keep their order. Unlettered ones have the answer first, so `rng` shuffles them. `key`
    maps ids to letters, for a file that has no answers of its own.
    """
    if not isinstance(trial, LoadedTrial):
        return _read_entries(field, rng, key) if (field := trial.questions()) else None
    questions = [replace(asked, id=question_id(asked.id)) for asked in trial.content[1]]
    if len({asked.id for asked in questions}) < len(questions):
        raise trial.story().error("has two spellings of one question's id; change one")
    return questions


def encode_questions(questions: list[ChoiceQuestion]) -> dict[str, object]:
    """Gives the content of a `question_new.json`."""
    return {
        entry.id: _encode_entry(entry, [f"{LETTERS[at]}. {text}" for at, text in enumerate(entry.options)])
        for entry in questions
    }


def encode_plain_questions(questions: list[ChoiceQuestion]) -> dict[str, object]:
    """Gives the content of a `question.json`, which has no letters and the answer first."""
    entries = map(ChoiceQuestion.answer_first, questions)
    return {entry.id: _encode_entry(entry, list(entry.options)) for entry in entries}


def read_answer_letter(field: Field, option_count: int) -> int:
    letter = field.text().casefold().strip("([.):]")
    if len(letter) != 1 or letter not in LETTERS[:option_count]:
        raise field.error(f"should be a letter from a to {LETTERS[option_count - 1]}, but is {letter[:40]!r}")
    return LETTERS.index(letter)


def _place_answer(choices: ItemChoices, picks: Picks, place: int, rng: random.Random) -> ChoiceQuestion:
    options = [choices.options.texts[at] for at in shuffled(picks, rng)]
    options.insert(place, choices.answer)
    return ChoiceQuestion(choices.question.id, choices.question.text, tuple(options), place)


def _encode_entry(entry: ChoiceQuestion, options: list[str]) -> dict[str, object]:
    return {
        "question": entry.question,
        **({} if entry.answer is None else {"true answer": LETTERS[entry.answer]}),
        "options": options,
        "question type": "_".join(entry.id.split("_")[:2]),
        **({"groups": list(entry.groups)} if entry.groups else {}),
    }


def _read_entries(field: Field, rng: random.Random | None, key: Field | None) -> list[ChoiceQuestion]:
    questions: dict[str, ChoiceQuestion] = {}
    for written, value in field.entries():
        if (name := question_id(written)) in questions:
            raise value.error("is given twice; keep one")
        questions[name] = _read_entry(name, value, rng, key)
    if not questions:
        raise field.error("holds no questions")
    return list(questions.values())


def _read_entry(name: str, field: Field, rng: random.Random | None, key: Field | None) -> ChoiceQuestion:
    listed = field.get("options")
    options = [option.line() for option in listed.elements()]
    if not 2 <= len(options) <= len(LETTERS):
        raise listed.error(f"should have 2 to {len(LETTERS)} options, but has {len(options)}")
    letter = field.find("true answer") or (key.find(name) if key else None)
    answer = read_answer_letter(letter, len(options)) if letter else None
    groups = tuple(group.line() for group in named.elements()) if (named := field.find("groups")) else UNSET
    entry = ChoiceQuestion(name, field.get("question").line(), tuple(options), answer, groups=groups)
    if texts := strip_labels(options, listed):
        return replace(entry, options=texts)
    if names_others(options, entry.question):
        raise listed.error("speak of each other's places, but have no letters. Letter them a, b, c and so on")
    return entry.shuffled(rng) if rng else replace(entry, lettered=False)
