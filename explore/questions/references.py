"""Ways to point at a scenario without giving its number. A question that uses one is *composed*.

An anchor is something that is so in exactly one scenario. A reference is an anchor and some steps from it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import msgspec

from explore.core.seeds import shuffled, stream
from explore.questions.paraphrases import ParaphraseFilter
from explore.questions.similarity import plain, roots, short_name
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


def anchors_of(story: Story, paraphrases: ParaphraseFilter) -> list[Anchor]:
    """The anchors depend on the story alone, and on no seed."""
    rng = stream(0, story.text_hash(), "anchors")
    kept = list(_find_states(story, paraphrases))
    for anchors, most in ((_find_quotes(story, paraphrases), _MOST_QUOTES), (_find_ends(story), _MOST_ENDS)):
        by_scenario = defaultdict(list)
        for anchor in shuffled(list(anchors), rng):
            by_scenario[anchor.scenario].append(anchor)
        kept += [anchor for anchors in by_scenario.values() for anchor in anchors[:most]]
    return sorted(kept, key=lambda anchor: (anchor.scenario, anchor.kind, anchor.clause))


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
    name, places = short_name(story.main_character), range(len(story.scenarios))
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
    first_names = [short_name(speaker) for speaker in speakers if _is_person(speaker)]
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
