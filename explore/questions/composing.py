"""Words a question, naming its scenario by number or by a reference, and reads such a text back.

An anchor is something that is so in exactly one scenario. A reference is an anchor and some steps from it.
A question that uses a reference is *composed*.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, cached_property
from itertools import product
from typing import Literal, NamedTuple

import msgspec

from explore.core.seeds import shuffled, stream
from explore.questions.question import OTHER, Parts, Question
from explore.questions.similarity import TWIN_STATES, ParaphraseFilter, plain, roots, shorten_name
from explore.questions.types import TYPES, type_of
from explore.stories.story import STATES, Scenario, State, Story

AnchorKind = Literal["quote", "state", "first", "last"]

# More steps only make a question long.
MOST_STEPS = 2
WORDINGS = 3
# One scenario has at most so many quotes, and so many firsts and lasts.
_MOST_QUOTES, _MOST_ENDS = 3, 2
_WORDS_IN_A_QUOTE, _WORDS_IN_A_STATE = range(5, 15), range(3, 17)
_FEWEST_MEANINGFUL_WORDS = 2
# The shares of a state's meaningful words that its own scenario must have, and that no other may reach.
_TOLD, _TOLD_ELSEWHERE = 0.6, 0.4
_TITLES = "".join(
    rf"(?<!\b{title}\.)" for title in ("[A-Z]", "Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Jr", "Sr")
)
_SENTENCE = re.compile(rf"{_TITLES}(?<!\.\.)(?<=[.!?])\s+(?=[A-Z])")
_ASIDE = re.compile(r"[(\[*]")
_NOBODY = re.compile(r"narrat|action|scene|note|stage|both|all\b", re.IGNORECASE)
_QUOTABLE = re.compile(r"[A-Z][^\"“”()\[\]*\n]*[^.][.!?]")
_NAME = re.compile(r"[A-Z][\w.'\u2019-]*(?: [A-Z][\w.'\u2019-]*){0,2}")
_LONG_WORD = re.compile(r"(?<![\w'\u2019-])[a-z]{6,}(?![\w'\u2019-])")
_EMPTY_WORDS = re.compile(r"\w+(?:thing|one|body|ly|self|selves)|should|before|because|though|through|around")
# Readers differ on whether "Take care, okay?" is a question.
_TAG = re.compile(
    r", (?:\w+(?:n['\u2019]t)? (?:I|you|he|she|it|we|they|there)|you know|all right|[a-z]+|OK)\?"
)
# These lean on another scenario, or say what is so in several.
_RELATIVE = re.compile(
    r"\b(?:scenario|still|again|continu\w+|remains?|keeps?|initial\w*|earlier|previous\w*)\b"
)

# For each wording, the sentences that lead up to a question, by the steps from the anchor.
_LEAD_INS = (
    {
        -2: "Start from the {which}scenario in which {clause} Now count back two scenarios.",
        -1: "Consider the scenario just before the {which}one in which {clause}",
        0: "Consider the {which}scenario in which {clause}",
        1: "Consider the scenario just after the {which}one in which {clause}",
        2: "Start from the {which}scenario in which {clause} Now count forward two scenarios.",
    },
    {
        -2: "Find the {which}scenario where {clause} Then go back two scenarios.",
        -1: "Find the {which}scenario where {clause} Then go back one scenario.",
        0: "Find the {which}scenario where {clause}",
        1: "Find the {which}scenario where {clause} Then go forward one scenario.",
        2: "Find the {which}scenario where {clause} Then go forward two scenarios.",
    },
    {
        -2: "Look two scenarios before the {which}one where {clause}",
        -1: "Look at the scenario right before the {which}one where {clause}",
        0: "Look at the {which}scenario where {clause}",
        1: "Look at the scenario right after the {which}one where {clause}",
        2: "Look two scenarios after the {which}one where {clause}",
    },
)
# An anchor with this share of an option's meaningful words, or with this many, points at that option.
_ECHOED_SHARE, _ECHOED_WORDS = 1 / 3, 2
_OPENINGS = ("", "Think about the story above. ", "Answer from the story. ")

_STATES = "|".join(STATES)
_STATE = re.compile(rf"\bthe (?:main )?({_STATES})s? of\b|'s (?:main )?({_STATES})\b", re.IGNORECASE)
_NUMBER = re.compile(r"\d{1,3}")
_THIS_SCENARIO = re.compile(r"\bthis (?:scenario|one)\b")
_PLACE = re.compile(rf"{_NUMBER.pattern}|{_THIS_SCENARIO.pattern}|\bthe (?:next|preceding)\b")
_QUOTE = re.compile(r'["“]([^"“”]+)["”]')
# A clause ends with a full stop or a quote, and never within a quote.
_CLAUSE = r'(?P<clause>(?:[^"]|"[^"]*")+?(?<=[."]))'


class Anchor(msgspec.Struct, frozen=True):
    """`clause` completes "the scenario in which", and ends the sentence. `scenario` counts from 1.

    A program has checked an anchor against the story's text, unless it tells a `state`: that is the sketch's.
    """

    kind: AnchorKind
    scenario: int
    clause: str
    state: State | None = None


class Reference(msgspec.Struct, frozen=True):
    """`steps` lead from the anchor to the scenario that is meant. They are negative if that is earlier."""

    anchor: Anchor
    steps: int

    @property
    def scenario(self) -> int:
        return self.anchor.scenario + self.steps

    def lead_in(self, wording: int) -> str:
        which = f"{self.anchor.kind} " if self.anchor.kind in ("first", "last") else ""
        return _LEAD_INS[wording][self.steps].format(which=which, clause=self.anchor.clause)


def find_anchors(paraphrases: ParaphraseFilter) -> list[Anchor]:
    """The anchors depend on the story alone, and on no seed."""
    story = paraphrases.story
    rng = stream(0, story.text_hash(), "anchors")
    kept = list(_find_states(story, paraphrases))
    for anchors, most in ((_find_quotes(story, paraphrases), _MOST_QUOTES), (_find_ends(story), _MOST_ENDS)):
        by_scenario = defaultdict(list)
        for anchor in shuffled(list(anchors), rng):
            by_scenario[anchor.scenario].append(anchor)
        kept += [anchor for anchors in by_scenario.values() for anchor in anchors[:most]]
    return sorted(kept, key=lambda anchor: (anchor.scenario, anchor.kind, anchor.clause))


def reword_question(question: str) -> str:
    """Gives another wording of any question, even one that we did not write."""
    return _OPENINGS[1] + question


def pick_own_wording(story_id: str, reference: Reference | None) -> int:
    """Picks the wording in which an item is kept. The others are left for choosing the item.

    A story's composed items share one. If each had its own, a search would favour the items whose own wording
    is the easiest, since the two that it sees would be the hardest.
    """
    return zlib.crc32(story_id.encode()) % WORDINGS if reference else 0


def list_wordings(question: Question, character: str, reference: Reference | None = None) -> tuple[str, ...]:
    """Puts a question in `WORDINGS` ways. With no reference, the first is the question's own text."""
    kind = type_of(question)
    if not kind.wordings:
        return tuple(opening + question.text for opening in _OPENINGS)
    if reference is None:
        numbered = [f"scenario {number}" for number in kind.scenarios(question)]
        return (question.text, *(kind.worded(question, character, at, numbered) for at in range(1, WORDINGS)))
    places = kind.places(question, reference.scenario)
    return tuple(
        f"{reference.lead_in(at)} {kind.worded(question, character, at, places)}" for at in range(WORDINGS)
    )


class Composer:
    """Finds the references that a story's questions may take. `questions` must be all of its questions.

    `barred` has the clauses of the anchors that a judge has ruled against.
    """

    def __init__(
        self, paraphrases: ParaphraseFilter, questions: Sequence[Question], barred: Collection[str] = ()
    ) -> None:
        self._paraphrases, self._barred = paraphrases, barred
        self._answers: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._named: dict[tuple[str, str], tuple[int, ...]] = {}
        for question in questions:
            self._answers[question.type, question.state].update(question.parts)
            self._named[question.type, plain(question.answer)] = type_of(question).scenarios(question)
        self._echoes: dict[str, frozenset[Anchor]] = {}

    @cached_property
    def anchors(self) -> list[Anchor]:
        return [anchor for anchor in find_anchors(self._paraphrases) if anchor.clause not in self._barred]

    def scenarios_of(self, question_type: str, option: str) -> tuple[int, ...]:
        """Gives the scenarios of the question that the option answers, if there is such a question."""
        return self._named.get((question_type, plain(option)), ())

    def references(self, question: Question, distractors: Sequence[Parts] = ()) -> tuple[Reference, ...]:
        """Lists references whose anchor tells nothing of what is asked, anywhere, nor of a distractor.

        If only the right answer were guarded, an option that the anchor echoes could be ruled out unread.
        """
        kind = type_of(question)
        if not (scenarios := kind.scenarios(question)):
            return ()
        states = {twin for state in kind.states(question) for twin in (state, TWIN_STATES.get(state, state))}
        texts = self._answers[question.type, question.state].union(*distractors)
        echoing = frozenset[Anchor]().union(*map(self._find_echoes, texts))
        needed = [at for at in scenarios if not distractors or kind.needs(question, at, distractors)]
        fair = (anchor for anchor in self.anchors if anchor.state not in states and anchor not in echoing)
        references = (_refer_to_nearest(scenarios, anchor) for anchor in fair)
        return tuple(ref for ref in references if abs(ref.steps) <= MOST_STEPS and ref.scenario in needed)

    def _find_echoes(self, text: str) -> frozenset[Anchor]:
        if text not in self._echoes:
            words = self._paraphrases.similarity.words
            own, least = words(text).meaning, min(_ECHOED_WORDS, _ECHOED_SHARE * words(text).weight)
            self._echoes[text] = frozenset(
                anchor for anchor in self.anchors if (own & words(anchor.clause).meaning).bit_count() >= least
            )
        return self._echoes[text]


class LeadIn(NamedTuple):
    """A reference as seen without the story. "This scenario" is at `place` among the scenarios named."""

    kind: AnchorKind
    steps: int
    place: int


class QuestionText(NamedTuple):
    """`scenarios` has the numbers that a question names, in order, with None where it gives no number."""

    state: str
    scenarios: tuple[int | None, ...]
    lead_in: LeadIn | None = None


def read_question(text: str) -> QuestionText:
    """Reads the text alone. A lead-in is set apart first, since its quote may hold any number or state."""
    for kind, steps, pattern in _compile_lead_ins() if _THIS_SCENARIO.search(text) else ():
        if (match := pattern.match(text)) and (
            this_one := _THIS_SCENARIO.search(asked := text[match.end() :])
        ):
            places = _PLACE.findall(asked)
            is_quote = kind == "state" and match["clause"].endswith('"')
            lead_in = LeadIn("quote" if is_quote else kind, steps, places.index(this_one[0]))
            numbers = tuple(int(place) if place.isdecimal() else None for place in places)
            return QuestionText(_read_state(asked), numbers, lead_in)
    return QuestionText(_read_state(text), tuple(map(int, _NUMBER.findall(text))))


def find_quoted_scenario(question: str, story: Story) -> int | None:
    """Finds the number of the one scenario, among several, that has what the question quotes."""
    if len(story.scenarios) == 1 or not (quote := _QUOTE.search(question)):
        return None
    texts = enumerate((plain(scenario.words()) for scenario in story.scenarios), 1)
    numbers = [number for number, text in texts if f" {plain(quote[1])} " in f" {text} "]
    return numbers[0] if len(numbers) == 1 else None


def _read_state(asked: str) -> str:
    """In a question about influence, the last state named is the one that is influenced."""
    states: list[tuple[str, str]] = _STATE.findall(asked)
    return "".join(states[-1]).lower() if states else OTHER


@cache
def _compile_lead_ins() -> list[tuple[AnchorKind, int, re.Pattern[str]]]:
    """Lead-ins with no step come last, since one of them is the start of others."""
    openings = "|".join({f"{wording.split()[0]} " for kind in TYPES.values() for wording in kind.wordings})
    kinds: tuple[AnchorKind, ...] = ("state", "first", "last")
    every_step = sorted(range(-MOST_STEPS, MOST_STEPS + 1), key=abs, reverse=True)
    patterns = []
    for steps, kind, wording in product(every_step, kinds, range(WORDINGS)):
        template = re.escape(Reference(Anchor(kind, 0, "CLAUSE"), steps).lead_in(wording))
        patterns.append((kind, steps, re.compile(f"{template.replace('CLAUSE', _CLAUSE)} (?={openings})")))
    return patterns


def _refer_to_nearest(scenarios: Sequence[int], anchor: Anchor) -> Reference:
    return Reference(anchor, min((scenario - anchor.scenario for scenario in scenarios), key=abs))


def _find_quotes(story: Story, paraphrases: ParaphraseFilter) -> Iterator[Anchor]:
    """Yields whole sentences of which no other scenario has the words or a close likeness."""
    similarity = paraphrases.similarity
    said = [
        (number, turn.speaker, sentence)
        for number, scenario in enumerate(story.scenarios, 1)
        for turn in scenario.dialogue
        for sentence in _SENTENCE.split(turn.line.strip())
    ]
    texts = [plain(scenario.words()) for scenario in story.scenarios]
    for number, speaker, sentence in said:
        if (
            len(sentence.split()) in _WORDS_IN_A_QUOTE
            and _QUOTABLE.fullmatch(sentence)
            and _is_person(speaker)
            and "scenario" not in sentence.casefold()
            and similarity.words(sentence).weight >= _FEWEST_MEANINGFUL_WORDS
            and sum(text.count(plain(sentence)) for text in texts) == 1
            and not any(at != number and similarity.says(other, sentence) for at, _, other in said)
        ):
            yield Anchor("quote", number, f'{speaker} says, "{sentence}"')


def _find_states(story: Story, paraphrases: ParaphraseFilter) -> Iterator[Anchor]:
    """Yields the main character's states that the story tells in their own scenario, and nowhere else."""
    name, places = shorten_name(story.main_character), range(len(story.scenarios))
    for state in STATES:
        track = paraphrases.sketch.tracks[state]
        for at in places:
            if not (clause := _word_state(name, state, track.long[at])):
                continue
            if paraphrases.share_told(clause, at) >= _TOLD and not any(
                paraphrases.share_told(clause, other) >= _TOLD_ELSEWHERE
                or paraphrases.similarity.alike(track.short[at], track.short[other])
                or paraphrases.similarity.alike(track.long[at], track.long[other])
                for other in places
                if other != at
            ):
                yield Anchor("state", at + 1, clause, state)


def _word_state(name: str, state: State, long: str) -> str:
    """The clause is empty unless the sketch has the state as one short sentence about the character.

    A bare emotion will not do, since the scenario may have that word for someone else.
    """
    rest = long.removeprefix(f"{name} ").removeprefix("now ").removesuffix(".")
    if not long.startswith(f"{name} ") or re.search(r'[.;:"]', rest) or _RELATIVE.search(rest):
        return ""
    if state == "belief":  # A belief may last, so only its start marks a scenario.
        rest = f"first {rest}" if rest.startswith("believes ") else ""
    return f"{name} {rest}." if len(rest.split()) in _WORDS_IN_A_STATE else ""


def _find_ends(story: Story) -> Iterator[Anchor]:
    """Yields the first and the last scenario in which a speaker does something, if only some have it."""
    speakers = dict.fromkeys(turn.speaker for scenario in story.scenarios for turn in scenario.dialogue)
    first_names = [shorten_name(speaker) for speaker in speakers if _is_person(speaker)]
    # With running text, a narrator, or one speaker under two labels, a program cannot tell who says what.
    if len(set(first_names)) < len(speakers) or not all(scenario.dialogue for scenario in story.scenarios):
        return
    for speaker in speakers:
        for clause, numbers in _list_doings(story.scenarios, speaker):
            if 1 < len(numbers) < len(story.scenarios):
                yield Anchor("first", numbers[0], f"{speaker} {clause}")
                yield Anchor("last", numbers[-1], f"{speaker} {clause}")


def _is_person(speaker: str) -> bool:
    return bool(_NAME.fullmatch(speaker)) and not _NOBODY.match(speaker)


def _list_doings(scenarios: Sequence[Scenario], speaker: str) -> Iterator[tuple[str, list[int]]]:
    """Yields what the speaker does, each with the numbers of the scenarios in which they do it."""

    def where(holds: Callable[[int], bool]) -> list[int]:
        return [at + 1 for at in range(len(scenarios)) if holds(at)]

    lines = [" ".join(turn.line for turn in scene.dialogue if turn.speaker == speaker) for scene in scenarios]
    if any(map(_ASIDE.search, lines)):  # A stage direction is not speech, but readers may take it for some.
        return
    if (asking := where(lambda at: "?" in lines[at])) == where(lambda at: "?" in _TAG.sub("", lines[at])):
        yield "asks a question.", asking
    yield "opens the conversation.", where(lambda at: scenarios[at].dialogue[0].speaker == speaker)
    by_word, by_root = defaultdict(list), defaultdict(list)
    for number, line in enumerate(lines, 1):
        for word in dict.fromkeys(_LONG_WORD.findall(line)):
            by_word[word].append(number)
        for root in set(roots(line)):
            by_root[root].append(number)
    for word, numbers in by_word.items():
        # Another form of the word would leave it open which scenarios count.
        if len(numbers) > 1 and by_root[roots(word)[0]] == numbers and not _EMPTY_WORDS.fullmatch(word):
            yield f'uses the word "{word}".', numbers
