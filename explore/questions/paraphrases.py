"""Tests of whether a key is borne out and whether an option may also be right, from one story's words.

An option that only shares some words with the scenario passes, since that is what tempts a reader.
"""

from functools import cached_property
from itertools import pairwise, product
from statistics import fmean

from explore.questions.question import sketch_of
from explore.questions.similarity import Similarity, characters_of
from explore.stories.story import Sketch, State, Story

# These are shares of a text's meaningful words. A scenario with less than `_SOME` does not tell the text.
_SOME, _HALF, _MOST = 1 / 3, 0.5, 0.6
# A story that was written from its sketch has the words of more than this share of the states.
_FEW_STATES = 0.25
# A reason must point to its own step this many times as strongly as to the one that is asked about.
_CLEARLY = 2
# Votes are whole numbers, so that a tie does not depend on the order of a sum.
_VOTE = 1680
# What someone means to do and what they do are often one thing in two wordings.
TWIN_STATES: dict[State, State] = {"intention": "action", "action": "intention"}

# Where a story tells one of these feelings, a reader may well see the others too.
_GLAD = "happy satisfied excited"
# Reasons and influences are made of these, whatever happens in the story.
_VAGUE = """belief emotion emotional intention action state scenario change shift turn move transition adjust
evolve evolution progress development increase continue further new deeper direct directly
positive negative response reaction outcome result feedback interaction conversation discussion situation
behavior approach need desire want decide decision realize realization recognition understanding perceive
perception observation based due after during following because lead cause make drive driven prompt motivate
influence guide fuel trigger combined translate manifest take"""


class ParaphraseFilter:
    """Tests, from one story's words, whether a key is borne out and whether an option may also be right.

    An option that only shares some words with the scenario passes, since that is what tempts a reader.
    """

    def __init__(self, story: Story) -> None:
        self._story = story
        self.similarity = Similarity(" ".join(character.name for character in characters_of(story)))
        self._holding: dict[tuple[str, State, int], bool] = {}
        self._votes: dict[str, list[int]] = {}

    @cached_property
    def sketch(self) -> Sketch:
        return sketch_of(self._story)

    def share_told(self, text: str, at: int) -> float:
        """Gives the share of the text's meaningful words that the scenario has."""
        words = self.similarity.words(text)
        return (words.meaning & self._told[at]).bit_count() / words.weight

    def is_told_elsewhere(self, text: str, at: int) -> bool:
        """Stories sometimes stray from their sketch, and tell a state in another scenario."""
        shares = self._list_shares(text)
        return shares[at] < _HALF and max(shares) >= max(_MOST, shares[at] + _SOME)

    def bears_out(self, state: State, at: int) -> bool:
        """Whether the scenario tells the sketch's state, in either of its wordings."""
        is_told = self._has_words_of(state, at) or self._is_sketched_in_other_words
        return is_told and not self.is_told_elsewhere(self.sketch.tracks[state].short[at], at)

    def may_hold(self, text: str, state: State, at: int) -> bool:
        """Whether the sketch has that state there in like words, or the story tells it as well as the key."""
        if (key := (text, state, at)) not in self._holding:
            track, similarity = self.sketch.tracks[state], self.similarity
            twin = self.sketch.tracks[TWIN_STATES.get(state, state)]
            wordings = (track.long[at], twin.short[at], twin.long[at])
            self._holding[key] = (
                similarity.alike(text, track.short[at])
                or any(similarity.says(wording, text) for wording in wordings)
                or (state == "emotion" and all(map(self._is_glad, (text, track.short[at]))))
                or self._is_told_as_well(text, track.short[at], at)
            )
        return self._holding[key]

    def specifics(self, text: str) -> int:
        """Gives the meaningful words of a reason or an influence as bits, minus the vague ones."""
        return self.similarity.words(text).meaning & ~self.similarity.words(_VAGUE).meaning

    def share_specifics(self, first: str, second: str) -> bool:
        """Whether one text has half of the other's specific words. A text with none may stand for any."""
        ours, theirs = self.specifics(first), self.specifics(second)
        return 2 * (ours & theirs).bit_count() >= min(ours.bit_count(), theirs.bit_count())

    def explains(self, reason: str, at: int) -> bool:
        """Whether the reason names something in the step to that scenario, as much as in any other step."""
        steps = self._vote_on_steps(reason)
        return steps[at - 1] == max(steps) > 0

    def may_explain(self, reason: str, answer: str, at: int) -> bool:
        """A reason such as "Positive response" explains any step. So a wrong one must name something that
        belongs to another step, and be unlike every state's reason for the step to that scenario."""
        steps = self._vote_on_steps(reason)
        told, own = self._vote_on_scenarios(reason), self._vote_on_scenarios(answer)
        # If the answer lies in the scenario that the step leaves, whatever else happens there may do too.
        here = told[at - 1] + told[at] if own[at - 1] >= max(own[at], 1) else steps[at - 1]
        reasons = (track.reasons[at - 1] for track in self.sketch.tracks.values())
        return (
            not any(steps)
            or _CLEARLY * here > max(steps)
            or any(self.specifics(other) and self.share_specifics(reason, other) for other in reasons)
        )

    def _has_words_of(self, state: State, at: int) -> bool:
        track = self.sketch.tracks[state]
        return self.share_told(track.short[at], at) >= _SOME or self.share_told(track.long[at], at) >= _HALF

    @cached_property
    def _is_sketched_in_other_words(self) -> bool:
        """An annotator's sketch may be, since it infers the states. Missing words then say nothing."""
        cells = product(self.sketch.tracks, range(len(self._told)))
        return fmean(self._has_words_of(*cell) for cell in cells) <= _FEW_STATES

    def _is_told_as_well(self, text: str, answer: str, at: int) -> bool:
        """In a tie, a text that another scenario tells better is a mere echo."""
        shares, own = self._list_shares(text), self.share_told(answer, at)
        return shares[at] >= _HALF and (shares[at] > own or shares[at] == own == max(shares))

    def _list_shares(self, text: str) -> list[float]:
        return [self.share_told(text, at) for at in range(len(self._told))]

    def _is_glad(self, feeling: str) -> bool:
        return bool(self.similarity.words(feeling).meaning & self.similarity.words(_GLAD).meaning)

    def _vote_on_steps(self, reason: str) -> list[int]:
        """Says how strongly the reason points to each step. The scenario that a step leaves counts half."""
        return [before // 2 + after for before, after in pairwise(self._vote_on_scenarios(reason))]

    def _vote_on_scenarios(self, reason: str) -> list[int]:
        """Each specific word has one vote, which is shared among the scenarios that have it."""
        if reason not in self._votes:
            votes, left = [0] * len(self._told), self.specifics(reason)
            while word := left & -left:
                left ^= word
                places = [at for at, words in enumerate(self._told) if words & word]
                for at in places:
                    votes[at] += _VOTE // len(places)
            self._votes[reason] = votes
        return self._votes[reason]

    @cached_property
    def _told(self) -> list[int]:
        """The meaningful words of each scenario, as bits."""
        return [self.similarity.words(scenario.words()).meaning for scenario in self._story.scenarios]
