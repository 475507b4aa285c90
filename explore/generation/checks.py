"""Checks a new story: that it shows each state in its own scenario, in its own words, and copies no other."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from explore.core.errors import ExploreError
from explore.generation.briefs import list_names
from explore.judge.claims import Checker, PlantedEvidence, calibrate
from explore.judge.verification import Judge, JudgeInput
from explore.questions.question import Question, sketch_of
from explore.questions.similarity import plain
from explore.questions.types.state import StateQuestion
from explore.runs.verdicts import Calibration
from explore.stories.story import Scenario, Story

# A scenario recites a sentence if it has so many of its words in a row, or all that follow the subject.
_RECITED_WORDS, _MOST_RECITED = 8, 1
# Shares of the runs of three words, in a whole story and in one scenario, that one other story may have.
_COPIED_STORY, _COPIED_SCENARIO = 0.25, 0.5
_LEAST_CAUGHT = 0.5


class CannotWriteError(ExploreError):
    """This judge writes no usable story from these examples, however often it is asked."""


def recites(scenario: Scenario, sentences: Iterable[str]) -> bool:
    """Real stories often state one of a scenario's four states outright, so only more than one counts."""
    told, count = f" {scenario.words()} ", 0
    for sentence in sentences:
        _, *words = re.findall(r"\w+", sentence.casefold())
        starts = range(max(1, len(words) - _RECITED_WORDS + 1))
        count += any(f" {' '.join(words[at : at + _RECITED_WORDS])} " in told for at in starts)
    return count > _MOST_RECITED


def list_state_cases(story: Story) -> list[JudgeInput]:
    questions = StateQuestion().questions(sketch_of(story), story.main_character)
    return [_make_case(story, question, question) for question in questions]


async def find_unsupported(judge: Judge, threshold: float) -> list[Question]:
    """Finds the states of the judge's story that their own scenario does not show."""
    cases = list_state_cases(judge.story)
    evidence = await Checker(judge, Calibration()).read_evidence(cases)
    pairs = zip(cases, evidence, strict=True)
    return [case.question for case, found in pairs if not found.is_whole or found.key < threshold]


async def read_planted(judge: Judge) -> list[PlantedEvidence]:
    """Weighs each state of a real story in its own scenario, and in one that is two away."""
    story, checker = judge.story, Checker(judge, Calibration())
    controls, count = list_state_cases(story), len(story.scenarios)
    questions = {(case.question.state, case.question.at): case.question for case in controls}
    moved = ((asked, questions[state, (at + 2) % count]) for (state, at), asked in questions.items())
    faults = [_make_case(story, asked, other) for asked, other in moved if other.answer != asked.answer]
    sound, wrong = await checker.read_evidence(controls), await checker.read_evidence(faults)
    return [
        *(PlantedEvidence(StateQuestion.name, "control", evidence) for evidence in sound),
        *(PlantedEvidence(StateQuestion.name, "wrong_key", evidence) for evidence in wrong),
    ]


def fit_threshold(planted: Sequence[PlantedEvidence]) -> float:
    """Gives the support that a state needs. A judge that would let most wrong states through is refused."""
    fitted = calibrate(planted, doubtful=0).thresholds.get(StateQuestion.name)
    if fitted is None:
        raise CannotWriteError(
            "No example has states that differ between three scenarios. Give other stories."
        )
    caught = fmean(item.evidence.key < fitted.key for item in planted if item.kind == "wrong_key")
    if caught < _LEAST_CAUGHT:
        raise CannotWriteError(
            f"The judge cannot check stories. In real ones it noticed only {caught:.0%} of the states that "
            f"were put in the wrong scenario, and it needs {_LEAST_CAUGHT:.0%}. Use a stronger --judge."
        )
    return fitted.key


def _make_case(story: Story, asked: Question, answered: Question) -> JudgeInput:
    return JudgeInput(asked, (answered.answer,), 0, sketch_of(story))


class NearCopies:
    """Finds a story whose words another one has, whatever its people are called."""

    def __init__(self, stories: Iterable[Story]) -> None:
        self._holders: dict[int, list[str]] = defaultdict(list)
        for story in stories:
            self.add(story)

    def add(self, story: Story) -> None:
        name = story.text_hash()
        for trigram in set().union(*_list_trigrams(story)):
            self._holders[trigram].append(name)

    def has_copy(self, story: Story) -> bool:
        scenarios = list(_list_trigrams(story))
        parts = [
            (set[int]().union(*scenarios), _COPIED_STORY),
            *((own, _COPIED_SCENARIO) for own in scenarios),
        ]
        for trigrams, most in parts:
            shared = Counter(name for trigram in trigrams for name in self._holders.get(trigram, ()))
            if max(shared.values(), default=0) > most * len(trigrams):
                return True
        return False


def _list_trigrams(story: Story) -> Iterator[set[int]]:
    names = set(plain(" ".join(list_names(story))).split())
    for scenario in story.scenarios:
        words = [word for word in scenario.words().split() if word not in names]
        yield set(map(hash, zip(words, words[1:], words[2:], strict=False)))
