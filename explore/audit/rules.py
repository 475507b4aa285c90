"""Story-blind solvers that need no training. Each gives every option a score, and picks the highest."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations, pairwise

from explore.audit.exhibits import Exhibit
from explore.questions.similarity import roots

Scores = Sequence[float]

_CHANGE = re.compile(r"yes\W+from (.*)", re.IGNORECASE)
_ARROW = re.compile(r"\s*->\s*")
_NUMBER = re.compile(r"\d{1,3}")


class Blind:
    """An item without its story and its answer."""

    def __init__(self, exhibit: Exhibit) -> None:
        self.question, self.options, self.names = exhibit.prompt.question, exhibit.options, exhibit.names
        self.words = [roots(option) for option in self.options]
        # The first that the question names.
        self.scenario = int(match[0]) if (match := _NUMBER.search(self.question)) else None

    @cached_property
    def parts(self) -> list[tuple[str, ...]]:
        """Each option's states, if it is a change or a sequence."""
        changes = [match[1] if (match := _CHANGE.fullmatch(each)) else "" for each in self.options]
        return [
            _cut(change, changes) if change else tuple(_ARROW.split(option))
            for option, change in zip(self.options, changes, strict=True)
        ]

    @cached_property
    def overlap(self) -> list[list[float]]:
        """The share of words and of word pairs that each two options have in common."""
        grams = [{*words, *pairwise(words)} for words in self.words]
        shares = [[1.0] * len(grams) for _ in grams]
        for (row, one), (column, other) in combinations(enumerate(grams), 2):
            shared = len(one & other)
            shares[row][column] = shares[column][row] = shared / max(1, len(one) + len(other) - shared)
        return shares

    @cached_property
    def agreement(self) -> list[list[int]]:
        """In how many places each two options have the same state."""
        return [[sum(map(str.__eq__, one, other)) for other in self.parts] for one in self.parts]


def length(item: Blind) -> Scores:
    return [len(option) for option in item.options]


def names(item: Blind) -> Scores:
    return [sum(word in item.names for word in words) for words in item.words]


def closeness(item: Blind) -> Scores:
    return [sum(row) - row[at] for at, row in enumerate(item.overlap)]


def twin(item: Blind) -> Scores:
    return [max(row[:at] + row[at + 1 :]) for at, row in enumerate(item.overlap)]


def consensus(item: Blind) -> Scores:
    return [sum(row) - row[at] for at, row in enumerate(item.agreement)]


def echo(item: Blind) -> Scores:
    asked = set(roots(item.question)) - item.names
    return [len(asked.intersection(words)) for words in item.words]


def beside_the_centre(item: Blind) -> Scores:
    """Where wrong options are variations on one wrong order, the answer is its nearest reordering."""
    votes = consensus(item)
    centre = votes.index(max(votes))
    states = sorted(item.parts[centre])
    return [
        item.agreement[centre][at] if at != centre and sorted(parts) == states else -1
        for at, parts in enumerate(item.parts)
    ]


def chain(item: Blind) -> Scores:
    """Links "from X to Y" options end to end, and counts along the chain to the step that is asked about."""
    changes = [parts for parts in item.parts if len(parts) == 2]
    sources = {after: before for before, after in changes}

    def steps_before(state: str) -> int:
        seen = {state}
        while state in sources and (state := sources[state]) not in seen:
            seen.add(state)
        return len(seen) - 1

    step = (item.scenario or 0) - 1
    return [(steps_before(parts[0]) == step) if len(parts) == 2 else -1 for parts in item.parts]


def _least(measure: Callable[[Blind], Scores]) -> Callable[[Blind], Scores]:
    return lambda item: [-value for value in measure(item)]


MEASURES = (length, names, closeness, twin, consensus, echo, beside_the_centre, chain)
RULES: dict[str, Callable[[Blind], Scores]] = {
    "longest": length,
    "shortest": _least(length),
    "most names": names,
    "fewest names": _least(names),
    "most like the others": closeness,
    "least like the others": _least(closeness),
    "has the closest twin": twin,
    "most agreed order": consensus,
    "least agreed order": _least(consensus),
    "next to the agreed order": beside_the_centre,
    "chain position": chain,
    "echoes the question": echo,
}


def credit(scores: Scores, answer: int) -> float:
    """Tied options share it, so a solver that cannot tell them apart is exactly at chance."""
    top = max(scores) - 1e-9
    return (scores[answer] >= top) / sum(score >= top for score in scores)


def _cut(change: str, changes: Sequence[str]) -> tuple[str, ...]:
    """A state can hold "to" as well. The likeliest cut leaves states that other options start or end with."""
    rest = [other for other in changes if other != change]

    def fit(cut: tuple[str, str]) -> tuple[int, bool, int]:
        shared = sum(
            any(other.startswith(f"{state} to ") or other.endswith(f" to {state}") for other in rest)
            for state in cut
        )
        return shared, cut[1][:1].isupper(), -abs(len(cut[0]) - len(cut[1]))

    cuts = [
        (change[: match.start()], change[match.start() + 4 :]) for match in re.finditer("(?= to )", change)
    ]
    return max(cuts, key=fit) if cuts else (change,)
